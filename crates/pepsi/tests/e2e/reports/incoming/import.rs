//! `pepsi reports import`, and the ways in which reporters depart from the standards.

use super::*;

fn import(new: &Newcomer, name: &str, content: impl AsRef<[u8]>) -> TestResult<String> {
    new.server.write_file(name, content)?;
    new.server.run(&["reports", "import", &new.server.path(name).to_string_lossy()])
}

#[test]
fn odd_reports_are_read_as_they_are_meant() -> TestResult {
    let new = Newcomer::full(&[])?;
    let xml = |id| dmarc(id, 1, &(ours(3) + &record("192.0.2.9", 2, "fail", "")));
    let json = |id| tls(id, 1, 3, 2);
    let utf16 = format!("\u{FEFF}{}", xml("utf16").replace("UTF-8", "UTF-16"));
    let members = xml("members");
    let empty = "<record><row><source_ip/><count>0</count></row></record><record/></feedback>";
    let texts = [
        xml("bis").replace("<feedback", "<feedback xmlns=\"urn:ietf:params:xml:ns:dmarc-2.0\""),
        xml("prefix").replace('<', "<d:").replace("<d:/", "</d:").replace("<d:?", "<?"),
        xml("wrapped").replace("<feedback", "<xs:schema xmlns:xs=\"urn:x\"><feedback"),
        xml("unescaped")
            .replace("&amp;", "&")
            .replace("<report_id", "<email><a@far.test></email><report_id"),
        xml("spaced").replace("<count>", "<count>\r\n ").replace(">pass<", "> Pass <"),
        xml("<![CDATA[cdata]]>").replace("</feedback>", empty),
        xml("authorless").replacen("<domain>example.org</domain>", "<domain/>", 1),
        json("zoneless").replace("00Z", "00"),
        json("strings").replace(":3", ":\"3\"").replace("\"total-failure-session-count\"", "\"x\""),
    ];
    let mut files = Vec::from(texts.map(String::into_bytes));
    files.extend([
        utf16.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        gzip(gzip(json("twice"))?)?,
        [gzip(&members[..99])?, gzip(&members[99..])?].concat(),
        zip(&[("a.xml", &xml("mac")), ("__MACOSX/._a.xml", "")])?,
    ]);
    for (number, file) in files.iter().enumerate() {
        assert_has(&import(&new, &number.to_string(), file)?, "Reports: 1 new");
    }
    let all = kept(&new.server)?;
    assert_eq!(all.len(), files.len());
    assert!(all.iter().all(|it| it.ends_with(" (imported) 3 2")), "{all:?}");
    assert_eq!(all[2], "dmarc cdata (imported) 3 2");

    for (content, reason) in [
        ("Dear Ada".to_owned(), "it holds no DMARC or TLS report"),
        (xml("x").replace("<count>3", "<count>many"), "its <count> is not a count: many"),
        (xml("x").replace("example.org", "far.test"), "far.test, which is not one of our domains"),
        (xml("x").repeat(2), "several reports in one XML file"),
        (json("x").replace('}', ""), "its JSON is malformed"),
    ] {
        assert_has(&format!("{:?}", import(&new, "bad", content)), reason);
    }
    assert_has(
        &new.server.run_failing(&["reports", "import", "missing.xml"])?,
        "missing.xml: No such",
    );
    Ok(())
}

on_both_engines!(what_is_in_the_inbox_is_imported_with_the_trust_that_it_came_with);
fn what_is_in_the_inbox_is_imported_with_the_trust_that_it_came_with(engine: Engine) -> TestResult {
    let mut new = Newcomer::full_on(engine, &[])?;
    new.edit("[pepsi]", "[pepsi-reports]\nREAD = no\n[pepsi]")?;
    send(&new, REPORTER, &dmarc("real", 200, &ours(1)))?;
    let claim = "Authentication-Results: mx.example.org; dmarc=pass\n";
    send_message(
        &new,
        FORGER,
        SUBJECT,
        &(claim.to_owned() + &part("text/xml", tls("fake", 1, 2, 0))),
    )?;
    send_message(&new, REPORTER, "Lunch?", "\nFrom noon on.\n")?;
    let mut mbox = String::new();
    for mail in new.mailbox("ada").messages()? {
        mbox += &format!(
            "From a@far.test Sat Jul 25 10:00:00 2026\n{}\n",
            mail.text().replace('\r', "")
        );
    }

    let printed = import(&new, "inbox", mbox)?;

    assert_has(&printed, "Reports: 2 new, 0 known already. Other messages and files: 1.");
    assert_eq!(kept(&new.server)?, ["dmarc real far.test 1 0", "tls fake null 2 0"]);
    assert_has(&new.server.run(&["reports", "dmarc"])?, "There is no report");
    assert_has(&new.server.run(&["reports", "dmarc", "--days", "4000000000"])?, "0 of 1 message");

    let maildir = new.server.path("exported").to_string_lossy().into_owned();
    new.server.run(&["mailbox", "export", "ada@example.org", &maildir])?;
    assert_has(&new.server.run(&["reports", "import", &maildir])?, "0 new, 2 known already");
    new.server.run(&["reports", "import", "--trust", &maildir])?;
    assert_eq!(kept(&new.server)?, ["dmarc real far.test 1 0", "tls fake (imported) 2 0"]);
    Ok(())
}
