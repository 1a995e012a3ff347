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
    remote.on("RCPT TO:<boss@", "451 4.3.0 Not now");
    remote.on("RCPT TO:<x@", "451 4.3.0 Not now");
    remote.on("RCPT TO:<no@", "550 5.1.1 No such user");
    let server = TestServer::builder().config(remote.stage("relay")).config(PIPELINE);
    let server = server.config(CONSOLE).start()?;
    server.add_user("root", &["--admin"])?;
    server.sql(PAST_HOUR)?;
    server.add_user("ada", &[])?;
    let to = ["bo@far.test", "cy@example.org", "boss@customer.test", "x@dead.test", "no@far.test"];
    let split = server.send("ada@example.org", &to, "Subject: Minutes of the meeting\n\nHi.\n")?;
    let odd = send_as_stranger(&server, MARKUP)?;
    server.wait_for_queue(|rows| rows.len() == 2 && rows.iter().all(|it| it.status == "paused"))?;

    let browser = server.browse("root", "/")?;
    let visit = |path: &str| browser.open(&format!("http://{}{path}", server.console_address()?));
    let problems = browser.text("#problems")?;
    assert!(problems.contains("1 message waits") && problems.contains("Greylisted"), "{problems}");
    assert!(browser.text("#under-way")?.starts_with('1'));
    browser.check_page("overview")?;

    visit("/pipeline")?;
    let count = || browser.evaluate("document.getElementById('count-review-held')?.textContent");
    assert_eq!(browser.text("#count-review-held")?, "1 stopped");
    send_as_stranger(&server, "Another")?;
    wait_until("the page to refresh itself", || Ok(count()? == "2 stopped"))?;
    visit("/pipeline?live=no")?;
    browser.check_page("pipeline")?;

    visit("/search")?;
    browser.type_into("[name=q]", "example.org\n")?;
    let found = browser.text("table.messages")?;
    for outcome in ["deferred bo@far.test", "delivered cy@example.org", "bounced no@far.test"] {
        assert_eq!(found.matches(outcome).count(), 1, "{found}");
    }
    browser.check_page("search")?;
    visit("/search?from=no+address&to=far.test")?;
    assert_eq!(browser.evaluate("document.querySelector('[aria-invalid]').value")?, "no address");
    visit(&format!("/messages/{split}"))?;
    assert!(!browser.text("#history")?.contains("passed"));
    browser.check_page("message")?;
    visit("/queue")?;
    browser.check_page("queue")?;

    // The box is changed, and Filter is not pressed.
    browser.type_into("[name=to]", "@dead.test")?;
    browser.click("#all")?;
    browser.click("#delete")?;
    assert_eq!(browser.text(".question h1")?, "Delete 1 message for @dead.test?");
    assert!(browser.text(".question p")?.contains("leaves 2 recipients"));
    browser.check_page("queue-question")?;
    browser.click("#confirm")?;
    assert_eq!(browser.text("[role=status]")?, "Deleted 1 message.");
    let left = server.run(&["queue", "list"])?;
    assert!(left.contains("boss@customer.test") && !left.contains("x@dead.test"), "{left}");

    visit("/pipeline?live=no")?;
    browser.type_into("#count-review-held", "\n")?;
    assert!(browser.text("table.messages")?.contains(MARKUP));
    browser.type_into(&format!("[name=id][value='{odd}']"), " ")?;
    browser.type_into("#release", "\n")?;
    browser.type_into("#confirm", "\n")?;
    assert_eq!(browser.text("[role=status]")?, "Released 1 message.");
    server.wait_for_queue(|rows| rows.len() == 2)?;
    drop(browser);

    let browser = server.browse("ada", "/my-mail")?;
    let received = browser.text("table.messages")?;
    assert!(received.contains(MARKUP) && !received.contains("Another"), "{received}");
    browser.check_page("my-mail")?;
    browser.click("#sent")?;
    browser.text("#sent[aria-current]")?;
    assert!(browser.text("table.messages")?.contains("deleted x@dead.test"));
    browser.check_page("my-mail-sent")
}
