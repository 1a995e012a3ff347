//! `pepsi user`.

use super::*;

/// The hashes are of `PASSWORD`, by libxcrypt.
const PASSWD: &str = "\u{FEFF}# from two servers\r
a:$5$saltsalt$myjXcpMpE2Ofk7fj9hqyNYSn6lmWG4Mqnjx.KIRRr4/:19000:0:99999:7:::\r
B@example.org:{SHA512-CRYPT}$6$rounds=1000$saltsalt$4GMtaIz3E1AdDi2SmCokEW0ehi.HdxNDcL3fGE1XXuzvo6kbx7UOloZKONqEk5H3JrQA4NOfU8BmqFPrpGqwA1 \r
c:$y$j75$saltsalt$5wlMXHz82Iqiv0ywbT8h3LCVssbi3h0Xh43jM7E7Tr2\r
d:{blf-crypt}$2b$04$abcdefghijklmnopqrstuujydOTSfIH/d5oUHpsygqV5X9xJLQc6e::::::\r
e:{PLAIN}correct horse\r
locked:!$5$saltsalt$myjXcpMpE2Ofk7fj9hqyNYSn6lmWG4Mqnjx.KIRRr4/\r
daemon:*:19000:0:99999:7:::";

on_both_engines!(an_account_lives_from_add_to_remove);

fn an_account_lives_from_add_to_remove(engine: Engine) -> TestResult {
    let options = "[pepsi-ingress]\nRECIPIENTS = known\n[pepsi-ingress-listener-mx]\n!REQUIRE_AUTH";
    let server = start_with_ada(builder().engine(engine).config(options))?;
    let receives = |reply: &str| {
        let mut client = server.connect()?.hello()?;
        client.command("MAIL FROM:<>")?;
        client.command("RCPT TO:<Ada+x@example.org>")?.matching(reply)
    };
    assert!(server.run_failing(&["user", "add", "ADA"])?.contains("exists already"));
    assert!(server.run_failing(&["user", "add", "bo"])?.contains("holds no password"));
    let twin = run_with_password(&server, &["user", "add", ADA], PASSWORD);
    assert!(twin.is_err_and(|error| format!("{error:#}").contains("belongs to another account")));

    let mut open = as_ada(&server)?;
    server.run(&["user", "disable", "ada"])?;
    open.command("MAIL FROM:<>")?.matching("550 *disabled*")?;
    try_login(&server, "ada", PASSWORD)?.matching("535 *")?;
    receives("250 *")?;

    server.run(&["user", "enable", "ada"])?;
    run_with_password(&server, &["user", "passwd", "ada"], " neü ")?;
    try_login(&server, "Ada", " neü ")?.matching("235 *")?;

    server.run(&["user", "remove", "ada"])?;
    try_login(&server, "ada", " neü ")?.matching("535 *")?;
    receives("550 5.1.1 *")?;
    assert!(server.run_failing(&["user", "remove", "ada"])?.contains("no account ada"));
    Ok(())
}

#[test]
fn imported_passwords_work_and_are_hashed_anew() -> TestResult {
    let server = builder().file("passwd", PASSWD).start()?;
    let file = server.path("passwd").display().to_string();
    let said = server.run(&["user", "import", &file])?;
    assert!(said.contains("Imported 6") && said.contains("password: daemon."), "{said}");
    try_login(&server, "a", "wrong")?.matching("535 *")?;
    try_login(&server, "locked", PASSWORD)?.matching("535 *")?;
    for login in ["a", "b@example.org", "c", "d", "e", "a"] {
        try_login(&server, login, PASSWORD)?.matching("235 *")?;
    }
    assert!(server.run(&["user", "import", &file])?.contains("Imported 0"));
    for account in server.run_json(&["user", "list", "--json"])? {
        assert_eq!(account["hash_scheme"] == "argon2id", account["enabled"], "{account}");
    }
    Ok(())
}

#[test]
fn a_faulty_import_names_its_lines_and_adds_nothing() -> TestResult {
    let passwd = "a:{PLAIN}x\nb:$1$salt$hush\nc:$6$salt$hush\nd hush\ne:{SSHA}hush\nA:{PLAIN}x";
    let server = builder().file("passwd", passwd).build()?;
    let said = server.run_failing(&["user", "import", &server.path("passwd").to_string_lossy()])?;
    for part in [":2: b: the hash is none", ":3: c: the hash is cut", ":4: ", "SSHA", "line 1 too"]
    {
        assert!(said.contains(part), "{part} in {said}");
    }
    assert!(!said.contains("hush") && !server.path("data").exists());
    Ok(())
}
