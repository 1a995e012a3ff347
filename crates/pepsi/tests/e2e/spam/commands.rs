//! `pepsi spam`, and its operations.

use serde_json::json;

use super::*;

fn scores(server: &TestServer, path: &str) -> TestResult<Vec<f64>> {
    let lines = server.run_json(&["spam", "score", "--json", path])?;
    Ok(lines.iter().filter_map(|line| line["score"].as_f64()).collect())
}

on_both_engines!(a_lesson_that_is_taken_back_leaves_no_trace);
fn a_lesson_that_is_taken_back_leaves_no_trace(engine: Engine) -> TestResult {
    let server = TestServer::builder().engine(engine).build()?;
    let [spam, ham, wrong] = [("spam", OFFERS), ("ham", OFFICE), ("wrong", GARDEN)]
        .map(|(name, topic)| mbox(&server, name, topic, 25));
    let (spam, ham, wrong) = (spam?, ham?, wrong?);
    assert!(
        server.run(&["spam", "learn", "--spam", &spam])?.contains("no say until it has 20 of each")
    );
    assert_eq!(scores(&server, &spam)?, [0.0; 25]);
    for _ in 0..2 {
        assert!(server.run(&["spam", "learn", "--ham", &ham])?.contains("25 spam and 25 good"));
    }
    let first = &server.run_json(&["spam", "score", "--json", &spam, &ham])?;
    assert!(first.len() == 50 && first[24]["spam"] == true && first[25]["spam"] == false);
    assert_eq!(first[25]["file"], ham);
    let before = scores(&server, &wrong)?;

    server.run(&["spam", "learn", "--spam", &wrong])?;
    assert!(scores(&server, &wrong)?.iter().all(|&score| score >= 5.0));
    assert_eq!(server.run(&["spam", "forget", &wrong])?, "forgot 25\n");
    assert_eq!(scores(&server, &wrong)?, before);
    assert!(server.run_failing(&["spam", "forget", &wrong])?.contains("none of these was learnt"));

    assert!(server.run(&["spam", "forget", "--all"])?.contains("50 messages"));
    assert_eq!(scores(&server, &spam)?, [0.0; 25]);
    Ok(())
}

#[test]
fn a_message_is_the_same_however_it_was_saved() -> TestResult {
    let server = TestServer::builder().build()?;
    let mail = letter(&text(OFFERS, 1));
    std::fs::create_dir_all(server.path("box/cur"))?;
    server.write_file("box/cur/1:2,S", crlf(&mail))?;
    server.write_file("box/dovecot-uidlist", "3 V1\n")?;
    server.write_file("marked.eml", format!("\u{FEFF}\n{mail}"))?;
    server.write_file("mbox", format!("From cy Mon Jan  1 12:00:00 2024\nStatus: RO\n{mail}\n"))?;
    server.write_file("typed.txt", mail.replace("\n\n", "\n"))?;
    server.write_file("picture.png", b"\x89PNG\r\n")?;
    let path = |name| server.path(name).display().to_string();
    let paths = ["box", "marked.eml", "mbox", "typed.txt"].map(path);

    let learnt = server
        .run(&[&["spam", "learn", "--spam"], &paths.each_ref().map(String::as_str)[..]].concat())?;
    assert!(learnt.contains("learnt 4 as spam") && learnt.contains("from 1 spam"), "{learnt}");
    for (name, fault) in
        [("picture.png", "picture.png is no message"), ("absent", "absent: No such file")]
    {
        let refusal = server.run_failing(&["spam", "learn", "--ham", &path(name)])?;
        assert!(refusal.contains(fault), "{refusal}");
    }
    let outsider = server.run_failing(&["spam", "learn", "--user", CY, "--ham", &paths[0]])?;
    assert!(outsider.contains("none of this site's domains"), "{outsider}");
    Ok(())
}

#[test]
fn a_user_keeps_only_the_newest_lessons_and_sees_only_their_own() -> TestResult {
    let config = format!("{CONSOLE}\n[stage-init]\nPROGRAM = relay-to-mailbox");
    let server = &TestServer::builder().config(config).start()?;
    server.add_user(UMA, &[])?;
    server.run(&["spam", "learn", "--user", UMA, "--spam", &mbox(server, "spam", OFFERS, 510)?])?;
    let api = server.api(UMA)?;
    assert_eq!(api.get("/spam")?["spam"], 500);
    assert_eq!(api.send("POST", "/spam/forget", &json!({ "address": ADA }))?.0, 403);

    api.post("/spam/forget", &json!({}))?;
    assert_eq!(server.sql("SELECT COUNT(*) FROM spam_lesson")?, ["0"]);
    Ok(())
}
