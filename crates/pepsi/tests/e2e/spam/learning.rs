//! What the filter learns from users.

use std::time::Duration;

use super::*;
use crate::profiles::newcomer::PASSWORD;

const LIKE_JUNK: &str = "like a message that you called junk";

fn imap(new: &Newcomer, login: &str) -> TestResult<Imap> {
    Imap::open(new.address("imap-listener-imap"))?.log_in(login, PASSWORD)
}

/// Has neomutt save the first message of one folder in another, and delete it.
fn move_in_neomutt(new: &Newcomer, from: &str, to: &str) -> TestResult {
    let address = new.address("imap-listener-imap");
    let settings = format!(
        "set folder=imap://{address}/ spoolfile=+{from} imap_user={ADA} imap_pass=\"{PASSWORD}\"
        set ssl_starttls=no ssl_force_tls=no sleep_time=0 confirm_append=no delete=yes
        push <first-entry><save-message><kill-line>+{to}<enter><quit>\n"
    );
    new.server.write_file("muttrc", settings)?;
    let mut neomutt = program("timeout")?;
    neomutt.args(["60", "python3", "-c", "import pty, sys; pty.spawn(sys.argv[1:])"]);
    neomutt.args(["neomutt", "-n", "-F"]).arg(new.server.path("muttrc"));
    output_of(neomutt.env("HOME", new.server.path("")).env("TERM", "vt100")).map(drop)
}

/// Delivers a letter with each text, and has the user move them all to Junk.
fn junk_all(new: &Newcomer, user: &str, texts: impl Iterator<Item = String>) -> TestResult {
    let mut session = imap(new, user)?;
    session.ok("CREATE Sorting")?;
    for text in texts {
        session.append("Sorting", "", &letter(&text))?;
    }
    session.ok("SELECT Sorting")?;
    session.ok("MOVE 1:* Junk")?;
    session.ok("UNSELECT")?;
    session.ok("DELETE Sorting").map(drop)
}

on_both_engines!(spam_that_is_moved_to_junk_takes_its_like_along_until_it_is_moved_back);
fn spam_that_is_moved_to_junk_takes_its_like_along_until_it_is_moved_back(
    engine: Engine,
) -> TestResult {
    let new = site(engine)?;
    let offer = |name: &str| letter(&format!("Dear {name}, {}", text(OFFERS, 1)));
    assert_ends_in("INBOX", "good", deliver(&new, ADA, &offer("Ada"))?);

    move_in_neomutt(&new, "INBOX", "Junk")?;
    assert_eq!(new.junk("ada").messages()?.len(), 1);
    assert_ends_in("Junk", LIKE_JUNK, deliver(&new, ADA, &offer("friend"))?);
    assert_ends_in("INBOX", "good", deliver(&new, ADA, &letter(&text(OFFICE, 1)))?);
    assert_ends_in("INBOX", "good, score=0.0", deliver(&new, EVE, &offer("Eve"))?);
    new.server.write_file("offer", offer("you"))?;
    let file = new.server.path("offer").display().to_string();
    let explained = new.server.run(&["explain", "--from", CY, "--to", ADA, &file])?;
    assert!(explained.contains(LIKE_JUNK), "{explained}");

    move_in_neomutt(&new, "Junk", "INBOX")?;
    assert_ends_in("INBOX", "you said is not junk", deliver(&new, ADA, &offer("madam"))?);
    Ok(())
}

#[test]
fn emptying_junk_undoes_nothing_but_a_synchronised_move_does() -> TestResult {
    let new = site(Engine::Sqlite)?;
    let results = "Authentication-Results: mx.example.org; spf=pass smtp.mailfrom=far.test";
    let (offer, mut ada) = (format!("{results}\n{}", letter(&text(OFFERS, 1))), imap(&new, ADA)?);
    ada.append("Junk", "", &offer)?;
    ada.ok("SELECT Junk")?;
    ada.ok("STORE 1 +FLAGS (\\Answered)")?;
    ada.ok("CREATE \"Deleted Messages\"")?;
    ada.ok("COPY 1 \"Deleted Messages\"")?;
    ada.ok("MOVE 1 Trash")?;
    ada.append("INBOX", "", &letter(&text(OFFERS, 1)))?;
    assert_ends_in("Junk", LIKE_JUNK, deliver(&new, ADA, &letter(&text(OFFERS, 1)))?);

    ada.append("INBOX", "", &format!("X-TUID: 1\n{offer}"))?;
    assert_ends_in("INBOX", "is not junk", deliver(&new, ADA, &letter(&text(OFFERS, 1)))?);
    // A forger's copy gains nothing by that.
    let id =
        new.connect("mx", [127, 0, 0, 3].into())?.send(CY, &[ADA], letter(&text(OFFERS, 1)))?;
    new.server.wait_for_empty_queue()?;
    assert!(new.server.run(&["trace", &id])?.contains("doubtful, score=2.5"));
    Ok(())
}

on_both_engines!(a_user_who_only_moves_spam_gets_a_classifier_that_follows_the_account);
fn a_user_who_only_moves_spam_gets_a_classifier_that_follows_the_account(
    engine: Engine,
) -> TestResult {
    let new = site(engine)?;
    let mut eve = imap(&new, EVE)?;
    for number in 0..40 {
        eve.append("INBOX", "(\\Seen)", &letter(&text(OFFICE, number)))?;
    }
    eve.ok("SELECT INBOX")?;
    eve.ok("STORE 1 +FLAGS (\\Answered)")?;
    assert_eq!(new.server.sql("SELECT occasion FROM spam_lesson")?, ["answered"]);
    new.server.advance_clock(Duration::from_hours(25))?;
    junk_all(&new, EVE, (0..19).map(|number| text(OFFERS, number)))?;
    wait_for_training(&new.server, EVE)?;
    assert!(new.server.run(&["spam", "status", "--user", EVE])?.contains("no say"));
    assert_ends_in("INBOX", "", deliver(&new, EVE, &letter(&text(OFFERS, 100)))?);

    junk_all(&new, EVE, (19..30).map(|number| text(OFFERS, number)))?;
    wait_for_training(&new.server, EVE)?;
    new.server.run(&["user", "rename", EVE, UMA])?;
    assert_ends_in("Junk", "reads like the spam", deliver(&new, UMA, &letter(&text(OFFERS, 101)))?);
    assert_ends_in(
        "INBOX",
        "reads like good mail",
        deliver(&new, UMA, &letter(&text(OFFICE, 101)))?,
    );
    assert_ends_in("INBOX", "", deliver(&new, ADA, &letter(&text(OFFERS, 101)))?);
    Ok(())
}

on_both_engines!(the_site_learns_only_what_two_users_agree_on);
fn the_site_learns_only_what_two_users_agree_on(engine: Engine) -> TestResult {
    let mut new = site(engine)?;
    new.run("pepsi user add uma@example.org")?;
    let (spam, ham) =
        (mbox(&new.server, "spam", OFFERS, 30)?, mbox(&new.server, "ham", OFFICE, 30)?);
    new.server.run(&["spam", "learn", "--spam", &spam, "--ham", &ham])?;
    let umas = |new: &Newcomer, topic| deliver(new, UMA, &letter(&text(topic, 500)));

    // Eve answers spam, calls all spam good, and all else spam.
    let mut eve = imap(&new, EVE)?;
    eve.ok("SELECT INBOX")?;
    for number in 100..110 {
        eve.append("INBOX", "", &letter(&text(OFFERS, number)))?;
        eve.ok("STORE * +FLAGS (\\Answered)")?;
    }
    new.server.run(&[
        "spam",
        "learn",
        "--user",
        EVE,
        "--ham",
        &mbox(&new.server, "lies", OFFERS, 60)?,
    ])?;
    junk_all(
        &new,
        EVE,
        (0..60).flat_map(|number| [text(GARDEN, number), text(OFFICE, 60 + number)]),
    )?;
    wait_for_training(&new.server, "")?;
    wait_for_training(&new.server, EVE)?;
    assert!(new.server.run(&["spam", "status"])?.contains("30 spam and 30 good"));
    assert_ends_in("Junk", "reads like the spam", umas(&new, OFFERS)?);
    assert_ends_in("INBOX", "reads like good mail", umas(&new, OFFICE)?);
    assert_ends_in("INBOX", "", umas(&new, GARDEN)?);
    assert_ends_in("INBOX", "", deliver(&new, EVE, &letter(&text(OFFERS, 500)))?);
    assert_ends_in("Junk", "reads like the spam", deliver(&new, EVE, &letter(&text(OFFICE, 500)))?);

    junk_all(&new, ADA, (0..30).map(|number| text(GARDEN, number)))?;
    wait_for_training(&new.server, "")?;
    assert_ends_in("Junk", "reads like the spam", umas(&new, GARDEN)?);

    new.server.run(&["user", "remove", EVE])?;
    wait_for_training(&new.server, "")?;
    assert_ends_in("INBOX", "", umas(&new, GARDEN)?);
    Ok(())
}

#[test]
fn verdicts_give_a_proven_sender_and_its_domain_a_name() -> TestResult {
    let mut new = site(Engine::Sqlite)?;
    new.run("pepsi user add uma@example.org")?;
    let from_cy = |number| {
        format!("From: {CY}\nMessage-ID: <{number}@far.test>\n\n{}\n", text(GARDEN, number))
    };
    for (number, user) in [(1, ADA), (2, ADA), (3, EVE)] {
        assert!(!deliver(&new, UMA, &from_cy(10 + number))?.1.contains("its domain"));
        assert_ends_in("INBOX", "", deliver(&new, user, &from_cy(number))?);
        let mut session = imap(&new, user)?;
        session.ok("SELECT INBOX")?;
        session.ok("MOVE 1 Junk")?;
        wait_for_training(&new.server, "")?;
    }
    assert_ends_in("Junk", "called this sender's mail junk", deliver(&new, ADA, &from_cy(4))?);
    assert_ends_in("INBOX", "its domain has been spam: far.test", deliver(&new, UMA, &from_cy(5))?);
    Ok(())
}

#[test]
fn a_decision_on_held_mail_is_a_lesson() -> TestResult {
    let new = site(Engine::Sqlite)?;
    new.server.run(&["settings", "set", ADA, "secretary.enabled", "yes"])?;
    for (topic, decision) in [(OFFERS, "delete"), (OFFICE, "release")] {
        let id = new.connect("mx", STRANGER)?.send(CY, &[ADA], letter(&text(topic, 1)))?;
        new.server.wait_for_row(|row| row.id == id && row.status == "paused")?;
        new.server.run(&["held", decision, &id])?;
        new.server.wait_for_empty_queue()?;
    }
    new.server.run(&["settings", "set", ADA, "secretary.enabled", "no"])?;
    assert_ends_in("Junk", LIKE_JUNK, deliver(&new, ADA, &letter(&text(OFFERS, 1)))?);
    assert_ends_in("INBOX", "is not junk", deliver(&new, ADA, &letter(&text(OFFICE, 1)))?);
    Ok(())
}
