//! What a recipient sees in Chromium.

use super::{Gateway, Invitation, text_of, with_files};
use crate::support::{Browser, Engine, TestResult, on_both_engines};

on_both_engines!(a_recipient_reads_downloads_and_replies, hostile_mail_stays_text);

fn visit(gateway: &Gateway, link: &Invitation) -> TestResult<Browser> {
    let browser = Browser::start()?;
    browser.open(&format!("http://{}{}", gateway.server.web_address("http")?, link.path))?;
    Ok(browser)
}

fn enter(browser: &Browser, passcode: &str) -> TestResult {
    browser.type_into("#passcode", passcode)?;
    browser.click("#open")
}

fn a_recipient_reads_downloads_and_replies(engine: Engine) -> TestResult {
    let gateway = Gateway::start(engine, "")?;
    let text = "Dear Bo,\n\nThe figures are attached. Please keep them to yourself.\n\nAda";
    let header = "Subject: =?utf-8?q?Figures_for_Z=C3=BCrich?=\nMessage-ID: <figures@example.org>";
    let files = [("filename*=utf-8''Z%C3%BCrich.csv", &b"a,b\n1,2\n"[..])];
    let [bo] = gateway.submit(["bo@far.test"], &with_files(header, ("plain", text), &files))?;

    let browser = visit(&gateway, &bo)?;
    enter(&browser, "0000-0000-0000")?;
    assert_eq!(browser.text("[role=alert]")?, "That passcode is wrong. 9 attempts are left.");
    browser.check_page("link-passcode")?;
    enter(&browser, &bo.passcode.to_lowercase().replace('-', " "))?;
    assert_eq!(browser.text(".mail .text")?, text);
    assert_eq!(browser.text("h1")?, "Figures for Zürich");
    browser.screenshot("link-message")?;
    browser.click(".files a")?;
    assert_eq!(browser.downloaded("Zürich.csv")?, files[0].1);

    browser.become_phone()?;
    browser.type_into("#text", "Grüße,\nBo")?;
    browser.double_tap("#send")?;
    assert_eq!(browser.text("[role=status]")?, "Your reply was sent to ada@example.org.");
    browser.screenshot("link-phone")?;
    let reply = gateway.remote.next_message()?;
    assert_eq!(reply.rcpt_to, ["ada@example.org"]);
    assert_eq!(text_of(&reply)?, "Grüße,\r\nBo\r\n");
    assert_eq!(reply.mail.header("Reply-To").as_deref(), Some("<bo@far.test>"));
    assert_eq!(reply.mail.header("In-Reply-To").as_deref(), Some("<figures@example.org>"));

    assert!(reply.mail.header("From").is_some_and(|it| it.contains("<secure-link-noreply@")));
    assert_eq!(gateway.links()?[0]["replies_left"], 4);

    browser.click("#close")?;
    assert_eq!(browser.text("label[for=passcode]")?, "Passcode");
    Ok(())
}

#[test]
fn html_mail_says_what_its_author_saw() -> TestResult {
    let gateway = Gateway::start(Engine::Sqlite, "")?;
    let html = "<style>.gone { display: none }</style>Amount: 1500<div>2 payments</div>\n\
        <p>10<sup>3</sup></p><table border=1><tr><th>Item<th>Net<th>Gross\n\
        <tr><td>Fee<td><td>7</table><a href=https://bank.test/pay>Pay here</a>\n\
        <span style=display:none>inline</span><span class=gone>by class</span>";
    let [bo] =
        gateway.submit(["bo@far.test"], &with_files("Subject: Offer", ("html", html), &[]))?;
    let browser = visit(&gateway, &bo)?;
    browser.text("#passcode")?;
    browser.press(&format!("{}\n", bo.passcode))?;

    let shown = browser.text_in_frame("iframe")?;
    assert!(
        shown.starts_with("Amount: 1500\n2 payments") && shown.ends_with("Pay here"),
        "{shown}"
    );
    let document = browser.evaluate("document.querySelector('iframe').srcdoc")?.to_string();
    for kept in ["10<sup>3</sup>", "<td>Fee</td><td></td><td>7</td>", "https://bank.test/pay"] {
        assert!(document.contains(kept), "{kept} is not in {document}");
    }
    assert_eq!(browser.text(".links li")?, "https://bank.test/pay");
    browser.check_page("link-html")
}

fn hostile_mail_stays_text(engine: Engine) -> TestResult {
    let gateway = Gateway::start(engine, "")?;
    let subject = "</h1><script>document.title='run'</script>";
    let html = format!(
        "<p onclick=alert(1)>Hello</p><script>document.title='run'</script>\n\
         <img src=http://tracker.test/a><iframe src=/style.css></iframe><a href=javascript:1>x</a>\n\
         <p>&lt;img src=x onerror=alert(1)&gt;</p>{}",
        "W".repeat(300)
    );
    let files = [
        ("filename=\"<img src=x>.html\"", &b"<script>1</script>"[..]),
        ("filename*=utf-8''..%2F..%2Fa%22%0D%0AX-Evil%3A%201%E2%80%AEfdp.exe", b"2"),
    ];
    let message = with_files(&format!("Subject: {subject}"), ("html", &html), &files);
    let [bo] = gateway.submit(["bo@far.test"], &message)?;

    let browser = visit(&gateway, &bo)?;
    browser.become_phone()?;
    enter(&browser, &bo.passcode)?;
    let shown = browser.text_in_frame("iframe")?;
    assert!(
        shown.starts_with("Hello") && shown.contains("<img src=x onerror=alert(1)>"),
        "{shown}"
    );
    assert_eq!(browser.text("h1")?, subject);
    let active = "document.querySelectorAll('body script, img, iframe:not([sandbox])').length";
    assert_eq!(browser.evaluate(active)?, 0);
    assert_eq!(browser.evaluate("document.documentElement.scrollWidth")?, 360);
    let names = browser.evaluate("[...document.querySelectorAll('.files a')].map(a => a.text)")?;
    assert_eq!(
        names,
        serde_json::json!(["message.html", "_img src=x_.html", "a___X-Evil_ 1_fdp.exe"])
    );

    let file = gateway.get(&format!("{}/file/1", bo.path), &gateway.unlock(&bo)?)?;
    assert_eq!(file.header("Content-Type"), "application/octet-stream");
    assert!(file.header("Content-Disposition").starts_with("attachment; "));
    Ok(())
}
