//! The pages of held mail, whitelists and block lists.

use serde_json::json;

use super::site::{self, ADA, BO, column, send_bulk, whole_column};
use crate::support::{Browser, Engine, TestResult, on_both_engines, wait_until};

on_both_engines!(listings_sort_and_count_and_only_the_recipient_reads);

fn notice(browser: &Browser, words: &str) -> TestResult {
    wait_until(words, || Ok(browser.text(".notice").is_ok_and(|it| it.contains(words))))
}

fn listings_sort_and_count_and_only_the_recipient_reads(engine: Engine) -> TestResult {
    let site = site::start(engine)?;
    let (ada, root) = (site.server.api("ada")?, site.server.api("root")?);
    for name in ["b", "c", "a"] {
        send_bulk(&site, "news@far.test", ADA, name)?;
        ada.post("/whitelist/add", &json!({ "sender": format!("{name}@good.test") }))?;
        ada.post("/blocks/add", &json!({ "sender": format!("{name}@bad.test") }))?;
    }
    let id = site.receive("cy@far.test", &[BO], "Precedence: bulk\n\nFor Bo alone.\n")?;
    site.wait_for_held(4)?;
    assert_eq!(whole_column(&ada, "/held?sort=subject&", "messages", "subject")?, ["a", "b", "c"]);
    for (path, domain) in [("/whitelist", "good"), ("/blocks", "bad")] {
        let senders = whole_column(&ada, &format!("{path}?sort=-sender&"), "senders", "sender")?;
        assert_eq!(senders, ["c", "b", "a"].map(|name| format!("{name}@{domain}.test")));
        assert_eq!(root.get(&format!("{path}?limit=1"))?["total"], 3);
    }
    assert_eq!([&ada.get("/held")?["total"], &root.get("/held?sort=-since")?["total"]], [3, 4]);

    let path = format!("/held/read?id={id}");
    assert!(site.server.log_in("bo")?.page(&path)?.contains("For Bo alone."));
    for login in ["ada", "root"] {
        assert_eq!(site.server.log_in(login)?.get(&path)?.status, 404, "{login}");
    }
    assert_ne!(site.server.api("bo")?.send("GET", &path, &json!(null))?.0, 200);
    let session = site.server.log_in("ada")?;
    for action in ["delete", "block"] {
        assert_eq!(session.post(&format!("/held/{action}"), &[("id", &id)])?.status, 404);
    }
    assert!(session.post("/held/release", &[])?.text().contains("Tick at least one"));
    Ok(())
}

#[test]
fn a_user_reads_deletes_and_blocks_with_double_taps() -> TestResult {
    let site = site::start(Engine::Sqlite)?;
    let api = site.server.api("ada")?;
    let pills = send_bulk(&site, "pills@forged.test", ADA, "Cheap pills")?;
    let news = send_bulk(&site, "news@far.test", ADA, "This week's news")?;
    let header = "From: Shop <shop@far.test>\nPrecedence: bulk\nContent-Type: text/html";
    let html = "Amount: 1500<div>2 payments</div><a href=https://shop.test/>Buy</a>";
    site.receive("out@far.test", &[ADA], &format!("{header}\nSubject: Offer\n\n{html}\n"))?;
    site.wait_for_held(3)?;
    let browser = site.server.browse("ada", "/held")?;
    let open =
        |path: &str| browser.open(&format!("http://{}{path}", site.server.console_address()?));
    browser.check_page("held")?;

    browser.click(&format!("[name=id][value='{pills}']"))?;
    browser.double_tap("#delete")?;
    assert!(browser.text(".question")?.contains("“Cheap pills” from pills@forged.test"));
    site.wait_for_held(3)?;
    browser.double_tap("#confirm")?;
    notice(&browser, "is deleted")?;
    browser.click(&format!("[name=id][value='{news}']"))?;
    browser.double_tap("#allow")?;
    notice(&browser, "on the whitelist")?;
    site.wait_for_held(1)?;

    browser.click(".subject a")?;
    browser.text("iframe")?;
    assert!(browser.text_in_frame("iframe")?.starts_with("Amount: 1500\n2 payments"));
    browser.check_page("held-message")?;
    browser.click("#block")?;
    assert_eq!(browser.text(".question h1")?, "Block shop@far.test?");
    browser.click("#confirm")?;
    notice(&browser, "shop@far.test is on the block list of ada@example.org")?;

    open("/blocks/own")?;
    browser.type_into("#add [name=sender]", "spam\n")?;
    assert!(browser.text("#add .error")?.contains("neither an address nor a domain"));
    browser.press(&format!("{}.test\n", Browser::END))?;
    notice(&browser, "@spam.test is on")?;
    browser.check_page("blocked-senders")?;
    let blocked = || TestResult::Ok(column(&api.get("/blocks")?["senders"], "sender").len());
    browser.double_tap("tbody button")?;
    notice(&browser, "is off")?;
    assert_eq!(blocked()?, 1);
    browser.click("#undo")?;
    notice(&browser, "is on")?;
    assert_eq!(blocked()?, 2);

    api.post("/whitelist/add", &json!({ "sender": "@shop.test" }))?;
    open("/whitelist")?;
    browser.check_page("whitelist")?;
    browser.double_tap("[aria-label='Remove @shop.test']")?;
    browser.double_tap("#confirm")?;
    notice(&browser, "@shop.test is off")?;
    assert_eq!(column(&api.get("/whitelist")?["senders"], "sender"), ["news@far.test"]);
    Ok(())
}

#[test]
fn operators_keep_the_block_lists_that_they_manage() -> TestResult {
    let site = site::start(Engine::Sqlite)?;
    let server = &site.server;
    server.run(&["domain", "add", "shop.test"])?;
    server.add_user("lea@shop.test", &[])?;
    server.run(&["user", "promote", "lea@shop.test", "--domain", "shop.test"])?;
    let lea = server.log_in("lea@shop.test")?;
    wait_until("the domain", || Ok(lea.page("/blocks")?.contains("value=\"@shop.test\"")))?;
    lea.submit("/blocks/add", &[("owner", "@shop.test"), ("sender", "rival.test")])?;
    send_bulk(&site, "news@far.test", ADA, "News")?;
    site.wait_for_held(1)?;

    let browser = server.browse("root", "/blocks")?;
    browser.type_into("#add [name=sender]", "Spam <spam@far.test>\n")?;
    notice(&browser, "spam@far.test is on the block list of the site")?;
    assert_eq!(browser.text(".total")?, "2 in all");
    browser.check_page("block-lists")?;
    for page in ["held", "whitelist"] {
        browser.open(&format!("http://{}/{page}", server.console_address()?))?;
        browser.check_page(&format!("{page}-operator"))?;
    }
    let page = lea.page("/blocks")?;
    assert!(page.contains("@rival.test") && !page.contains("spam@far.test"), "{page}");
    assert!(!page.contains("The whole site") && !page.contains("@example.org\""), "{page}");
    Ok(())
}
