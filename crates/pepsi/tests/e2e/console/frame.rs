//! What every page has: forms that keep their input, are carried out once, and work behind a proxy.

use std::thread;
use std::time::Duration;

use serde_json::json;

use crate::support::*;

on_both_engines!(a_form_is_carried_out_once);

const ADD: &str = "/app-passwords/add";
const PIPELINE: &str = "[stage-init]\nPROGRAM = discard";

fn node() -> TestServerBuilder {
    TestServer::builder().config(PIPELINE).config(CONSOLE)
}

/// Posts one form four times at once, and gives each answer's text.
fn post_together(sessions: [&Session; 2], key: &str) -> TestResult<Vec<String>> {
    let form = [("name", key), ("password", CONSOLE_PASSWORD), ("form_once", key)];
    thread::scope(|scope| {
        let posts = [0, 1, 0, 1].map(|at| scope.spawn(move || sessions[at].post(ADD, &form)));
        posts.into_iter().map(|post| Ok(post.join().expect("a post panicked")?.text())).collect()
    })
}

fn a_form_is_carried_out_once(engine: Engine) -> TestResult {
    let server = node().engine(engine).start()?;
    server.add_user("ada@example.org", &[])?;
    let session = server.log_in("ada@example.org")?;
    let answers = post_together([&session, &session], "phone")?;
    assert!(answers[0].contains("id=\"app-password\""), "{}", answers[0]);
    assert!(answers.iter().all(|answer| *answer == answers[0]));
    assert_eq!(server.sql("SELECT COUNT(*) FROM posted_form WHERE sealed IS NOT NULL")?, ["1"]);

    // Without its session, the same form shows nothing.
    let stranger =
        Session { form_key: session.form_key.clone(), ..Session::anonymous(session.address)? };
    assert!(post_together([&stranger, &stranger], "phone")?.iter().all(String::is_empty));

    let typed = [("name", "phone"), ("password", "not mine"), ("back", "/app-passwords")];
    let page = session.post(ADD, &typed)?.text();
    assert!(
        page.contains("name=\"password\" aria-invalid") && page.contains("value=\"phone\""),
        "{page}"
    );
    assert!(!page.contains("not mine"));
    Ok(())
}

#[test]
fn a_user_slips_taps_twice_and_outlasts_her_session() -> TestResult {
    let server = node().start()?;
    server.add_user("root", &["--admin"])?;
    let browser = server.browse("root", "/app-passwords")?;
    let list = format!("http://{}/app-passwords", server.console_address()?);
    for name in ["phone", "laptop"] {
        browser.type_into("[name=name]", name)?;
        browser.double_tap("#add")?;
        assert!(!browser.text("#app-password")?.is_empty());
        browser.open(&list)?;
    }
    browser.click("th:first-child .sort")?;
    browser.click("[aria-sort=ascending] a")?;
    browser.text("[aria-sort=descending]")?;
    assert_eq!([browser.text("td strong")?, browser.text(".total")?], ["phone", "2 in all"]);
    assert!(!browser.text("td time")?.contains("UTC"));

    browser.type_into("[name=name]", "phone\n")?;
    assert!(browser.text(".error")?.contains("called phone already"));
    let focused = "[document.activeElement.value, document.activeElement.ariaInvalid]";
    wait_until("the focus", || Ok(browser.evaluate(focused)? == json!(["phone", "true"])))?;
    browser.check_page("app-passwords")?;

    server.advance_clock(Duration::from_secs(13 * 3600))?;
    browser.press(&format!("{}2\n", Browser::END))?;
    browser.text("[name=login]")?;
    browser.check_page("login")?;
    browser.type_into("[name=login]", "root")?;
    browser.press(&format!("\t{CONSOLE_PASSWORD}\n"))?;
    assert!(browser.text("[role=alert]")?.contains("session had ended"));
    assert_eq!(browser.evaluate("document.querySelector('[name=name]').value")?, "phone2");

    browser.become_phone()?;
    browser.click("#open-menu")?;
    browser.screenshot("menu")?;
    browser.click("#menu [href='/account']")?;
    browser.click("main [href='/app-passwords']")?;
    browser.double_tap("[aria-label='Revoke phone']")?;
    assert_eq!(browser.text(".question h1")?, "Revoke the password for phone?");
    browser.check_page("question")?;
    browser.double_tap("#confirm")?;
    assert_eq!(browser.text(".total")?, "1 in all");
    Ok(())
}

#[test]
fn two_nodes_serve_below_a_path_of_a_proxy_with_tls() -> TestResult {
    let first = node().engine(Engine::Postgres).config(Proxy::CONFIG).start()?;
    let database = format!("[pepsi]\nDATABASE = {}", first.database_url().unwrap_or_default());
    let second = node().config(database).config(Proxy::CONFIG).start()?;
    first.add_user("root", &["--admin"])?;
    let proxy = Proxy::start(&[first.console_address()?, second.console_address()?])?;

    let browser = Browser::start()?;
    browser.open(&format!("https://{}/admin/", proxy.address))?;
    browser.type_into("[name=login]", "root")?;
    browser.type_into("[name=password]", &format!("{CONSOLE_PASSWORD}\n"))?;
    browser.text("#charts")?;
    let strays = "[...document.querySelectorAll('[href], [src], [action]')]
        .map(it => new URL(it.getAttribute('href') ?? it.src ?? it.action, location).pathname)
        .filter(path => !path.startsWith('/admin/'))";
    assert_eq!(browser.evaluate(strays)?, json!([]));
    browser.click("#menu [href='/admin/account']")?;
    browser.click("main [href='/admin/app-passwords']")?;
    browser.type_into(".scripted [name=name]", "phone")?;
    browser.double_tap("#add")?;
    browser.click("main [href^='/admin/app-passwords?']")?;
    browser.click("[aria-label='Revoke phone']")?;
    browser.double_tap("#confirm")?;
    assert!(browser.text("[role=status]")?.contains("phone"));
    browser.click("#logout")?;
    browser.text("[name=login]")?;

    // A proxy may also take the prefix off.
    let blank = Session::anonymous(first.console_address()?)?;
    assert_eq!(blank.get("/account")?.header("Location"), "/admin/login?back=%2Faccount");
    assert!(blank.get("/login")?.header("Set-Cookie").contains("Path=/admin/;"));
    let session = blank.log_in("root")?;
    let other = Session { address: second.console_address()?, ..session.clone() };
    let answers = post_together([&session, &other], "tablet")?;
    assert!(answers.iter().all(|it| *it == answers[0] && it.contains("id=\"app-password\"")));
    Ok(())
}

#[test]
fn a_public_page_names_the_organisation_in_the_readers_language() -> TestResult {
    let config = "[pepsi]\nORGANISATION = Acme & Co\n[pepsi-web-listener-http]";
    let server = node().config(config).start()?;
    let fetch = Fetch::connect(server.web_address("http")?)?;
    let page =
        fetch.send("GET /nothing", &["Accept-Language: sv, de-CH;q=0.8, en;q=0.5"], "")?.text();
    for text in ["lang=\"de\"", "Acme &amp; Co", "Diese Seite gibt es nicht."] {
        assert!(page.contains(text), "{page}");
    }
    Ok(())
}
