//! An operator's morning, in Chromium.

use crate::support::*;

const PIPELINE: &str = "
    [stage-init]
    PROGRAM = if
    CONDITION = local_origin
    THEN_STAGE = route
    ELSE_STAGE = language
    [stage-language]
    PROGRAM = detect-language
    NEXT_STAGE = review
    [stage-review]
    PROGRAM = hold
    NEXT_STAGE = route
    BOUNCE_STAGE = bounce
    [stage-route]
    PROGRAM = route
    LOCAL_STAGE = mailbox
    REMOTE_STAGE = relay
    [stage-mailbox]
    PROGRAM = relay-to-maildir
    MAILDIR = mail/{user}
    BOUNCE_STAGE = bounce
    [stage-bounce]
    PROGRAM = bounce
    NEXT_STAGE = route
    [stage-relay]
    BOUNCE_STAGE = bounce
    RETRY = 1h
";
const MARKUP: &str = "<img src=x onerror=alert(1)> \"Prize\" & more";

/// Made-up figures for the past hour, so that the charts have bars.
const PAST_HOUR: &str = "
    WITH RECURSIVE ago (n) AS (SELECT 2 UNION ALL SELECT n + 1 FROM ago WHERE n < 58)
    INSERT OR IGNORE INTO queue_sample
    SELECT unixepoch() / 60 - n, 1 << 60, 90 - n + n * n % 23, n % 3, 80 - n + n * n % 19,
           n * n % 13, n % 5, 3 + n * (60 - n) / 9, 40 * (60 - n) FROM ago";

fn send_as_stranger(server: &TestServer, subject: &str) -> TestResult<String> {
    let text = format!("From: eve@other.test\nSubject: {subject}\n\nHello there.\n");
    server.connect_from(STRANGER)?.hello()?.send("eve@other.test", &["ada@example.org"], text)
}

#[test]
fn an_operator_watches_finds_and_releases_mail() -> TestResult {
    let remote = FakeMx::start()?;
    remote.on("RCPT TO:<bo@", "451 4.7.1 Greylisted, please try again in five minutes");
    let server = TestServer::builder().config(remote.stage("relay")).config(PIPELINE);
    let server = server.config(CONSOLE).start()?;
    server.add_user("root", &["--admin"])?;
    server.sql(PAST_HOUR)?;
    let to = ["bo@far.test", "cy@example.org"];
    let split = server.send("ada@example.org", &to, "Subject: Minutes of the meeting\n\nHi.\n")?;
    let odd = send_as_stranger(&server, MARKUP)?;
    server.wait_for_queue(|rows| rows.len() == 2 && rows.iter().all(|it| it.status == "paused"))?;

    let browser = server.browse("root", "/")?;
    let visit = |path: &str| browser.open(&format!("http://{}{path}", server.console_address()?));
    let count = || browser.evaluate("document.getElementById('count-review-held')?.textContent");
    assert_eq!(browser.text("#count-review-held")?, "1 held");
    send_as_stranger(&server, "Another")?;
    wait_until("the page to refresh itself", || Ok(count()? == "2 held"))?;

    let paths = ["/overview", "/queue", "/search?q=@example.org", &format!("/messages/{odd}")];
    let paths = [&paths[..], &[&format!("/messages/{split}"), "/account"]].concat().join(" ");
    let look_at_pages = |screen: &str| {
        for (number, path) in paths.split(' ').enumerate() {
            visit(path)?;
            let fits =
                "document.documentElement.scrollWidth <= document.documentElement.clientWidth";
            assert_eq!(
                browser.evaluate(&format!("{fits} && !document.querySelector('main img')"))?,
                true,
                "{path}"
            );
            browser.screenshot(&format!("console-{screen}-{number}"))?;
        }
        TestResult::Ok(())
    };
    look_at_pages("desktop")?;
    browser.become_phone()?;
    look_at_pages("phone")?;

    visit("/overview")?;
    browser.type_into("#count-review-held", "\n")?;
    assert!(browser.text("table.messages")?.contains(MARKUP));
    browser.type_into(&format!("[name=id][value='{odd}']"), " ")?;
    browser.type_into("#release", "\n")?;
    assert_eq!(browser.text("[role=status]")?, "Released 1 message.");

    browser.click("#all")?;
    browser.click("#delete summary")?;
    browser.screenshot("console-phone-delete")?;
    browser.click("#delete button")?;
    assert_eq!(browser.text(".empty")?, "No message matches.");
    server.wait_for_queue(|rows| rows.len() == 1 && rows[0].stage == "relay")?;
    assert!(server.run(&["trace", &odd])?.contains("delivered"));
    Ok(())
}
