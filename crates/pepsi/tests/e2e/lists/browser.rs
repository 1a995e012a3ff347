//! A list's pages in Chromium, on the site that `init` writes.

use super::forgery::Club;
use super::new_site::{CONSOLE_PAGE, CY, DI, PAGE, path_with};
use super::talk::{link, only};
use crate::gates::text_of;
use crate::support::{Browser, Engine, TestResult, wait_until};

const INVOICE: &str = "Subject: Invoice
Content-Type: multipart/mixed; boundary=b

--b
Content-Type: text/html

Amount: 1500<div>2 payments</div><a href=\"https://pay.far.test/now\">example.org</a>
--b
Content-Type: application/octet-stream; name=invoice.pdf.html

MZ
--b--";

/// Waits until the element has `words`.
fn sees(browser: &Browser, selector: &str, words: &str) -> TestResult {
    let text = format!("document.querySelector({selector:?})?.textContent");
    wait_until(words, || Ok(browser.evaluate(&text).is_ok_and(|it| it.to_string().contains(words))))
}

fn sees_the_invoice(browser: &Browser) -> TestResult {
    assert_eq!(browser.text(".links li")?, "https://pay.far.test/now");
    assert!(browser.text(".files")?.contains("invoice.pdf.html"));
    assert!(browser.text_in_frame("iframe")?.contains("1500\n2 payments"));
    Ok(())
}

#[test]
fn an_operator_runs_a_list() -> TestResult {
    let club = Club::on(Engine::Sqlite, &[CY])?;
    let browser = club.browse_as_operator()?;
    let open = |end: &str| club.visit(&browser, &format!("{CONSOLE_PAGE}{end}"));
    let replace = |name: &str, text: &str| {
        browser.evaluate(&format!("document.querySelector('[name={name}]').value = ''"))?;
        browser.type_into(&format!("[name={name}]"), text)
    };
    club.run("set", &["footer", "Two\nlines"])?;
    open("")?;
    browser.check_page("list-settings")?;
    // This tab is older than these changes.
    for (name, value) in [("posting", "moderated"), ("footer", "Newer"), ("reply_to_list", "yes")] {
        club.run("set", &[name, value])?;
    }
    browser.type_into("[name=owners]", "Bo Ray <bo@far.test>")?;
    browser.type_into("[name=web_archive]", "Any")?;
    replace("hold_for", "soon\n")?;
    sees(&browser, ".error", "not a length of time")?;
    replace("hold_for", "2 hours\n")?;
    sees(&browser, ".notice", "saved")?;
    let settings = &club.rows("show", &[])?[0]["settings"];
    let names = ["posting", "footer", "reply_to_list", "owners", "hold_for", "web_archive"];
    assert_eq!(
        names.map(|it| &settings[it]),
        ["moderated", "Newer", "yes", "bo@far.test", "2h", "public"]
    );

    let file = b"Name;Email;Manager email\r\nJ\xF6rg M\xFCller;jm@far.test;boss@far.test\r\nAl;al@far.test;\r\n";
    club.0.server.write_file("staff.csv", file)?;
    open("/members")?;
    browser.click("#import summary")?;
    browser.type_into("[name=file]", &club.0.server.path("staff.csv").to_string_lossy())?;
    browser.click("#import button")?;
    assert!(browser.text(".doubt")?.contains("Manager email"));
    assert!(!browser.text("tbody")?.contains("boss@"));
    browser.check_page("list-import")?;
    browser.type_into("#address_column", "Manager")?;
    browser.click("#again")?;
    sees(&browser, "tbody", "boss@")?;
    browser.type_into("#address_column", "Email")?;
    browser.double_tap("button#add")?;
    sees(&browser, ".notice", "2 added")?;
    browser.check_page("list-members")?;
    browser.click("#add summary")?;
    browser.type_into("#add [name=member]", "Di\n")?;
    sees(&browser, "#add .error", "not a mail address")?;
    browser.type_into("#add [name=member]", &format!("{} <{DI}>\n", Browser::END))?;
    sees(&browser, ".notice", "di@far.test is a member now")?;
    browser.type_into("[name=q]", "Müller\n")?;
    sees(&browser, ".total", "1 in all")?;
    open("/members")?;
    browser.click("[form=ticked][value='jm@far.test']")?;
    browser.click("[form=ticked][value='al@far.test']")?;
    browser.click("#ticked button")?;
    sees(&browser, "h1", "Remove 2 members")?;
    browser.double_tap("#confirm")?;
    sees(&browser, ".notice", "2 removed")?;

    club.post(CY, INVOICE)?;
    club.post(CY, "Subject: Next\n\nHi")?;
    club.visit(&browser, "/lists?sort=-held")?;
    browser.check_page("lists")?;
    open("/held")?;
    browser.check_page("list-waiting")?;
    browser.click(".read")?;
    sees_the_invoice(&browser)?;
    browser.check_page("list-post")?;
    let copies = club.after(|| {
        browser.double_tap(".approve")?;
        sees(&browser, ".notice", "is approved")
    })?;
    assert_eq!((copies.len(), club.rows("held", &[])?.len()), (2, 1));
    browser.click(".read")?;
    browser.click("#refuse summary")?;
    browser.click("#discard")?;
    sees(&browser, "h1", "Discard “Next”")?;
    browser.click("#confirm")?;
    sees(&browser, ".notice", "is discarded")?;

    open("/archive")?;
    browser.check_page("list-archived")?;
    browser.click("tbody button")?;
    sees(&browser, "h1", "Remove “Invoice”")?;
    browser.click("#confirm")?;
    sees(&browser, ".empty", "no posts")?;
    open("")?;
    browser.click("#delete button")?;
    sees(&browser, ".question", "2 members")?;
    browser.click("#confirm")?;
    sees(&browser, ".notice", "is deleted")
}

#[test]
fn a_visitor_taps_twice_reads_the_archive_and_moderates() -> TestResult {
    let (club, browser) = (Club::on(Engine::Sqlite, &[])?, Browser::start()?);
    for (name, value) in
        [("subscription", "open"), ("web_archive", "members"), ("owners", "mod@far.test")]
    {
        club.run("set", &[name, value])?;
    }
    let tap_twice = |button: &str, words: &str| {
        club.after(|| {
            browser.double_tap(button)?;
            sees(&browser, "[role=status]", words)
        })
    };
    club.visit(&browser, PAGE)?;
    browser.check_page("list-join")?;
    browser.type_into("#address", &format!("Cy <{CY}>"))?;
    let confirmation = link(&only(tap_twice("#join", "a message to cy@far.test")?))?;
    club.visit(&browser, &confirmation)?;
    browser.check_page("list-confirm")?;
    only(tap_twice("#confirm", "is now a member")?);
    browser.check_page("list-done")?;
    club.visit(&browser, &confirmation)?;
    assert_eq!(browser.text("h1")?, "Confirmed");

    let notices = club.post(DI, INVOICE)?;
    let notice = notices.iter().find(|it| it.rcpt_to == ["mod@far.test"]).unwrap();
    club.visit(&browser, &link(notice)?)?;
    sees_the_invoice(&browser)?;
    browser.check_page("list-moderate")?;
    let copy = only(tap_twice("#approve", "was approved")?);
    assert_eq!(club.fetch(&format!("POST {}", link(notice)?), "decision=approve")?.status, 200);
    let id = copy.header("Message-ID").unwrap();
    let reply = format!(
        "Subject: Re: Invoice\nIn-Reply-To: {id}\n\n> Amount: 1500\n\n<b>Paid</b>. Ask {DI}."
    );
    club.post(&format!("Cy Young <{CY}>"), &reply)?;

    // By keyboard, from the post's link to the member's own.
    club.visit(&browser, &path_with(&copy.header("Archived-At").unwrap(), "/list/"))?;
    browser.check_page("list-link")?;
    let letter = only(club.after(|| {
        browser.press(&format!("\t{CY}\n"))?;
        sees(&browser, "[role=status]", "is a member, the link")
    })?);
    let own_page = path_with(&text_of(&letter)?, "/member/");
    club.visit(&browser, &own_page)?;
    browser.check_page("list-member")?;
    browser.click("#archive")?;
    assert!(browser.text(".entries")?.contains("2 posts"));
    browser.check_page("list-archive")?;
    browser.click(".entries a")?;
    assert!(browser.text(".post")?.contains("invoice.pdf.html"));
    assert!(browser.text(".post + .post")?.contains("<b>Paid</b>. Ask di@…."));
    browser.check_page("list-thread")?;
    browser.click("h1 + p a")?;
    browser.type_into("#q", "paid\n")?;
    sees(&browser, ".entries", "Re: Invoice")?;
    browser.check_page("list-search")?;

    club.visit(&browser, &own_page)?;
    browser.click("summary")?;
    only(tap_twice("#leave", "no longer a member")?);
    club.visit(&browser, &own_page)?;
    assert_eq!(browser.text("h1")?, "You have left");
    Ok(())
}
