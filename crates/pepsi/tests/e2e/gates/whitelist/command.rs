//! `pepsi whitelist`.

use super::*;

fn import(site: &Site, file: &str) -> TestResult<String> {
    site.run(&format!("whitelist import {ANN} {}", site.server.path(file).display()))
}

on_both_engines!(imports_add_what_is_missing);
fn imports_add_what_is_missing(engine: Engine) -> TestResult {
    let site = Site::on(engine)?;
    site.run("whitelist add ann@example.org bo@far.test --signature-required")?;
    site.run("whitelist add cy@example.org al@far.test")?;
    let members: String = (0..1200).map(|n| format!("Member {n};m{n}@far.test\r\n")).collect();
    site.server.write_file("club.csv", format!("Name;E-Mail\r\nBo;Bo@far.test\r\n{members}"))?;
    assert_eq!(import(&site, "club.csv")?, "1200 added, 1 already there\n");
    site.server.write_file("friends", "@other.test\nM. <m7@far.test>\n")?;
    assert_eq!(import(&site, "friends")?, "1 added, 1 already there\n");

    let rows = site.server.run_json(&["whitelist", "list", ANN, "--json"])?;
    let strict = Vec::from_iter(rows.iter().filter(|row| row["signature_required"] == true));
    assert_eq!((rows.len(), strict.len(), &strict[0]["sender"]), (1202, 1, &json!(BO)));
    assert_eq!(site.run("whitelist list")?.lines().count(), 1 + 1203);
    assert!(site.admits("eve@other.test", from("eve@other.test"))?);
    Ok(())
}

#[test]
fn sent_mail_names_the_correspondents() -> TestResult {
    let site = Site::on(Engine::Sqlite)?;
    for (file, mail) in [
        (
            "cur/1:2,S",
            "To: Bo <bo+x@far.test>,\n ann@example.org\nBcc: di@far.test\n\nCc: no@far.test",
        ),
        ("cur/2:2,S", "To: eve@other.test\r\nAuto-Submitted: auto-replied\r\n\r\n"),
        ("new/3", "Cc: friends: al@far.test;\r\n\r\n"),
    ] {
        site.server.write_file(format!("Maildir/.Sent/{file}"), mail)?;
    }
    assert!(import(&site, "Maildir").is_err_and(|it| format!("{it:#}").contains("is an inbox")));
    import(&site, "Maildir/.Sent")?;
    assert_eq!(site.senders(ANN)?, ["al@far.test", BO, "di@far.test"]);
    Ok(())
}

#[test]
fn slips_are_named_and_change_nothing() -> TestResult {
    let server = TestServer::builder().config(STAGES).file("list", "bo@far.test\n\n*\n").build()?;
    server.make_database()?;
    let list = server.path("list").display().to_string();
    for (words, cause) in [
        (["add", ANN, "far.test"], "write user@domain, @domain"),
        (["add", ANN, "@far.*"], "must end in @domain"),
        (["add", "example.org", BO], "nor the name of a shared list"),
        (["remove", ANN, BO], "bo@far.test is not on the whitelist of ann@example.org"),
        (["import", ANN, &list], "list:3: "),
    ] {
        let complaint = server.run_failing(&[&["whitelist"], &words[..]].concat())?;
        assert!(complaint.contains(cause), "{complaint}");
    }
    assert_eq!(server.run(&["whitelist", "list", "--json"])?, "");
    Ok(())
}
