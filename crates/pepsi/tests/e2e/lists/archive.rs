//! The web archive, and a member's link.

use std::time::Duration;

use serde_json::json;

use super::LIST;
use super::forgery::Club;
use super::new_site::{CONSOLE_PAGE, CY, DI, PAGE, path_with};
use super::talk::only;
use crate::gates::text_of;
use crate::support::{Engine, TestResult, on_both_engines};

on_both_engines!(an_archive_shows_only_what_was_meant_for_its_reader, an_archive_has_its_limits);

const ARCHIVE: &str = "/list/dev@example.org/archive";

fn an_archive_shows_only_what_was_meant_for_its_reader(engine: Engine) -> TestResult {
    let club = Club::on(engine, &[CY])?;
    let post = |rest: &str| -> TestResult<_> { Ok(only(club.post(CY, rest)?)) };
    let copy = post("Subject: Unkept\n\nHi")?;
    assert_eq!((copy.header("Archived-At"), copy.header("List-Archive")), (None, None));
    assert_eq!(club.get(ARCHIVE)?.status, 404);

    club.run("set", &["web_archive", "members"])?;
    let copy = post("Subject: Salaries\nMessage-ID: <1@far.test>\n\nAmong us")?;
    assert_eq!(path_with(&copy.header("List-Archive").unwrap_or_default(), "/list/"), ARCHIVE);
    let private = path_with(&copy.header("Archived-At").unwrap_or_default(), "/list/");
    let letter =
        only(club.after(|| club.fetch(&format!("POST {PAGE}/link"), "address=cy@far.test"))?);
    let own_page = path_with(&text_of(&letter)?, "/member/");
    let reader = path_with(&text_of(&letter)?, "reader=").replace(ARCHIVE, "");
    for query in ["", "?reader=x", &own_page.replace("/list/member/", "?reader=")] {
        for path in [ARCHIVE, &private] {
            let page = club.get(&format!("{path}{query}"))?;
            assert!(page.status == 403 && !page.text().contains("Salaries"), "{path}{query}");
        }
    }
    assert!(club.get(&format!("{private}{reader}"))?.text().contains("Among us"));
    assert_eq!(club.get(&reader.replace("?reader=", "/list/member/"))?.status, 404);

    club.run("set", &["web_archive", "public"])?;
    let text = format!("Grüße 100% from Bo <bo+x@far.test>, bo%40far.test; serde@1.0 {own_page}");
    let first = post(&format!(
        "Subject: Plans of di@far.test\nMessage-ID: <2@far.test>\nIn-Reply-To: <1@far.test>\n\
         Content-Type: text/plain; charset=utf-8\n\n{text}"
    ))?;
    post(
        "Subject: Re: Plans\nMessage-ID: <3@far.test>\nIn-Reply-To: <2@far.test>\n\n> Grüße\nAgreed",
    )?;
    assert_eq!(post("Subject: Shy\nX-No-Archive: yes\n\nHi")?.header("Archived-At"), None);
    let threads = club.get(ARCHIVE)?.text();
    assert!(threads.contains("Plans of di@…") && threads.contains("2 posts"), "{threads}");
    assert!(!threads.contains("Salaries") && !threads.contains("Shy"));
    assert!(club.get(&format!("{ARCHIVE}{reader}"))?.text().contains("3 posts"));
    assert_eq!(club.get(&private)?.status, 404);
    let public = path_with(&first.header("Archived-At").unwrap_or_default(), "/list/");
    let thread = club.get(&public)?.text();
    assert!(
        thread.contains("&lt;bo@…&gt;, bo@…; serde@1.0") && thread.contains("Agreed"),
        "{thread}"
    );
    assert!(!thread.contains("far.test") && !thread.contains(&own_page["/list/member/".len()..]));
    assert!(!thread.contains("Earlier posts"));
    for (words, count) in [
        ("GR%C3%9C%C3%9FE+bo", 1),
        ("plans", 2),
        ("%25", 1),
        ("_", 0),
        ("far.test", 0),
        ("among", 0),
    ] {
        let found = club.get(&format!("{ARCHIVE}?q={words}"))?;
        assert_eq!((found.status, found.text().matches("<li>").count()), (200, count), "{words}");
    }

    club.0.server.run(&["list", "create", "ops@example.org"])?;
    club.0.server.run(&["list", "set", "ops@example.org", "web_archive", "members"])?;
    assert_eq!(club.get(&format!("/list/ops@example.org/archive{reader}"))?.status, 403);
    club.0.server.run_failing(&["list", "unarchive", "ops@example.org", &public])?;
    club.run("unarchive", &[&public])?;
    assert_eq!(club.get(&public)?.status, 404);
    club.run("remove", &[CY])?;
    assert_eq!(club.get(&format!("{private}{reader}"))?.status, 404);
    Ok(())
}

fn an_archive_has_its_limits(engine: Engine) -> TestResult {
    let club = Club::on(engine, &[CY])?;
    club.run("set", &["web_archive", "public"])?;
    let api = club.operator()?;
    let now = jiff::Timestamp::now().as_millisecond() - 1000;
    club.0.server.sql(&format!(
        "WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 2100)
         INSERT INTO list_archive_post (id, list, thread, message_id, posted_at, expires_at, is_public,
           author, subject, files, words, body)
         SELECT 'p' || i, '{LIST}', 't' || (i % 40), 'm' || i, {now} - i, {now} * 2, 1, 'Bo', 'S', '',
           'w' || i || 'w', 'Text' FROM n"
    ))?;
    let count = |path: &str, mark| club.get(path).map(|page| page.text().matches(mark).count());
    assert_eq!((count(ARCHIVE, "<li>")?, count(&format!("{ARCHIVE}?after=30"), "<li>")?), (30, 10));
    assert_eq!(count(&format!("{ARCHIVE}/p2100"), "class=\"post\"")?, 20);
    let newest = club.get(&format!("{ARCHIVE}?q=w2050w"))?.text();
    assert!(!newest.contains("<li>") && newest.contains("after=2000"), "{newest}");
    assert_eq!(count(&format!("{ARCHIVE}?q=w2050w&after=2000"), "<li>")?, 1);
    assert_eq!(
        (club.rows("archived", &["w2050w"])?.len(), club.rows("archived", &[])?.len()),
        (1, 2100)
    );

    let total = || api.get(&format!("{CONSOLE_PAGE}/archive")).map(|it| it["total"].clone());
    club.run("set", &["web_archive_posts", "2000"])?;
    club.post(CY, "Subject: New\n\nHi")?;
    assert_eq!(total()?, 2000);
    club.run("set", &["web_archive_for", "2 hours"])?;
    let lifetimes = "SELECT DISTINCT expires_at - posted_at FROM list_archive_post";
    assert_eq!(club.0.server.sql(lifetimes)?, ["7200000"]);
    club.0.server.advance_clock(Duration::from_secs(3 * 3600))?;
    assert_eq!(total()?, 0);
    api.post(&format!("{CONSOLE_PAGE}/archive/clear"), &json!({}))?;
    assert!(club.0.server.sql(lifetimes)?.is_empty());
    Ok(())
}

#[test]
fn each_post_says_how_to_leave_and_only_a_member_gets_a_link() -> TestResult {
    let club = Club::on(Engine::Sqlite, &[CY])?;
    club.run("set", &["subscription", "closed"])?;
    let copy = only(club.post(CY, "Subject: Hi\n\nLunch?")?);
    club.0.assert_signed(&copy);
    let text = text_of(&copy)?;
    assert!(
        text.contains("-- \r\nTo leave this list, write to dev-unsubscribe@example.org"),
        "{text}"
    );
    let signed = "Content-Type: multipart/signed; boundary=b\n\n--b\n\nHi\n--b\n\nsig\n--b--";
    let copy = only(club.post(CY, &format!("Subject: Signed\n{signed}"))?);
    assert!(copy.header("Content-Type").unwrap().starts_with("multipart/signed"));

    let form = format!("POST {}", path_with(&text, "/link"));
    let mut answers = Vec::new();
    let letter = only(club.after(|| {
        for user in ["di", "cy", "cy", "cy+again"] {
            let page = club.fetch_in(
                "de",
                &form,
                &format!("address={}@far.test", user.replace('+', "%2B")),
            )?;
            answers.push((page.status, page.text().replace(&format!("{user}@"), "")));
        }
        Ok(())
    })?);
    assert!(answers.iter().all(|answer| *answer == answers[0]), "{answers:?}");
    assert!(
        answers[0].1.contains("Sehen Sie in Ihr Postfach") && answers[0].1.contains("Example Club")
    );
    assert_eq!(letter.rcpt_to, [CY]);
    assert!(text_of(&letter)?.starts_with("Jemand hat den Link von cy@far.test"));
    assert!(text_of(&letter)?.trim_end().ends_with("Example Club"));
    assert_eq!(club.get(&path_with(&text_of(&letter)?, "/member/"))?.status, 200);

    let answer = only(club.post(DI, "Subject: Frage\nContent-Language: de\n\nHallo")?);
    assert_eq!(answer.header("Subject").unwrap(), "Wartet auf Freigabe: Frage");
    Ok(())
}
