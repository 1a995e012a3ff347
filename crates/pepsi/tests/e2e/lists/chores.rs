//! What an operator does to a list's members and waiting posts, by command and by plain HTTP.

use std::time::Duration;

use anyhow::Context;
use serde_json::json;

use super::LIST;
use super::forgery::Club;
use super::new_site::{CONSOLE_PAGE, CY, DI};
use super::talk::only;
use crate::support::{Engine, TestResult, on_both_engines, wait_until};

on_both_engines!(
    nothing_stays_in_the_queue_after_a_decision_or_a_deletion,
    who_leaves_the_digest_gets_what_was_collected,
    members_are_imported_found_and_removed
);

fn nothing_stays_in_the_queue_after_a_decision_or_a_deletion(engine: Engine) -> TestResult {
    let club = Club::on(engine, &[CY])?;
    let (server, api) = (&club.0.server, club.operator()?);
    let stop = |subject: &str| -> TestResult<String> {
        club.post(DI, &format!("Subject: {subject}\n\nHi"))?;
        let waiting = club.rows("held", &[])?;
        let id =
            waiting.iter().find(|it| it["subject"] == subject).context("it does not wait")?["id"]
                .to_string();
        api.post("/queue/hold", &json!({ "id": id }))?;
        Ok(id)
    };
    let id = stop("Stopped")?;
    let shown = api.get(&format!("{CONSOLE_PAGE}/waiting/{id}"))?;
    assert_eq!(shown["message"]["subject"], "Stopped");
    assert_eq!(only(club.after(|| club.run("approve", &[&id]))?).rcpt_to, [CY]);
    server.wait_for_empty_queue()?;

    club.run("change", &[CY, "--delivery", "digest"])?;
    club.post(CY, "Subject: Collected\n\nHi")?;
    club.post(DI, "Subject: Waiting\n\nHi")?;
    stop("Stopped too")?;
    let question = club.session()?.post(&format!("{CONSOLE_PAGE}/delete"), &[])?.text();
    assert!(question.contains("waiting for approval (2)") && question.contains("digest (1)"));
    let reports = club.after(|| club.run("delete", &["--force"]))?;
    server.wait_for_empty_queue()?;
    assert_eq!(reports.len(), 2);
    assert!(reports.iter().all(|it| it.rcpt_to == [DI] && it.text().contains("no longer exists")));
    Ok(())
}

fn who_leaves_the_digest_gets_what_was_collected(engine: Engine) -> TestResult {
    let club = Club::on(engine, &[CY, DI, "ed@far.test"])?;
    let choose = |member, delivery| club.run("change", &[member, "--delivery", delivery]);
    let next_digest = || -> TestResult<Vec<String>> {
        let before = club.0.world.messages().len();
        club.0.server.advance_clock(Duration::from_secs(25 * 3600))?;
        club.0.server.wait_for_empty_queue()?;
        let digests = club.0.world.messages().split_off(before);
        assert!(digests.iter().all(|it| it.text().contains("Subject: Collected")));
        let mut readers = Vec::from_iter(digests.iter().flat_map(|it| it.rcpt_to.clone()));
        readers.sort();
        Ok(readers)
    };
    choose(CY, "digest")?;
    choose(DI, "digest")?;
    club.post(CY, "Subject: Collected\n\nHi")?;
    choose(CY, "each")?;
    assert_eq!(next_digest()?, [CY, DI]);
    assert_eq!(club.post(CY, "Subject: Collected later\n\nHi")?.len(), 2);
    assert_eq!(next_digest()?, [DI]);
    Ok(())
}

fn members_are_imported_found_and_removed(engine: Engine) -> TestResult {
    let club = Club::on(engine, &[])?;
    let (server, api) = (&club.0.server, club.operator()?);
    let path = server.path("file").display().to_string();
    let staff = "Name,Email,Manager email\nJörg Müller,jm@x.test,boss@x.test\nÖzil,oz@x.test,\n";
    let departments = "Sales\tBob Ray\tbob@x.test\n\tAl Lee\tal@x.test\n";
    for (file, doubt, choice) in [
        (staff, "2 (\"Email\") and 3 (\"Manager email\")", ["--address-column", "email"]),
        (departments, "1 (\"Sales\") and 2 (\"Bob Ray\")", ["--name-column", "2"]),
        ("Cy,cy@x.test,boss@x.test", "2 (\"cy@x.test\") and 3", ["--address-column", "2"]),
    ] {
        server.write_file("file", file)?;
        let said = server.run_failing(&["list", "import", LIST, &path])?;
        assert!(said.contains(doubt) && said.contains(choice[0]), "{said}");
        let (status, _) =
            api.send("POST", &format!("{CONSOLE_PAGE}/members/import"), &json!({ "text": file }))?;
        assert_eq!(status, 422);
        let preview =
            api.post(&format!("{CONSOLE_PAGE}/members/preview"), &json!({ "text": file }))?;
        let printed = club.run("import", &[&path, choice[0], choice[1], "--dry-run"])?;
        let first = &preview["members"][0];
        let guessed = format!("{},{},", first["name"], first["address"]).replace('"', "");
        assert!(printed.contains(&guessed) && preview["present"] == 0, "{preview} {printed}");
        club.run("import", &[&path, choice[0], choice[1]])?;
    }
    assert!(!server.run(&["changes"])?.contains("would do"));
    let names = |query: &str| -> TestResult<String> {
        let found = api.get(&format!("{CONSOLE_PAGE}/members?{query}"))?;
        let members = found["members"].as_array().context("no members")?.iter();
        let names = Vec::from_iter(members.filter_map(|it| it["name"].as_str())).join(", ");
        Ok(format!("{names} of {}", found["total"]))
    };
    assert_eq!(names("")?, "Al Lee, Bob Ray, Cy, Jörg Müller, Özil of 5");
    assert_eq!(names("sort=-address&limit=2&after=2")?, "Cy, Bob Ray of 5");
    assert_eq!(names("q=M%C3%9CLLER")?, "Jörg Müller of 1");
    assert_eq!(names("q=%C3%B6zil")?, "Özil of 1");
    assert_eq!(names("q=Robert+%3CBOB@x.test%3E")?, "Bob Ray of 1");
    assert_eq!(names("q=%25")?, " of 0");

    server.write_file("file", departments)?;
    assert_eq!(
        club.run("remove", &["no@x.test", "--file", &path])?.trim(),
        "2 removed, 1 not on the list."
    );
    let removal = json!({ "member": ["CY@x.test"], "text": "cy@x.test\noz@x.test" });
    assert_eq!(api.post(&format!("{CONSOLE_PAGE}/members/remove-many"), &removal)?["removed"], 2);
    assert_eq!(names("")?, "Jörg Müller of 1");
    Ok(())
}

#[test]
fn only_a_post_that_has_waited_for_days_is_a_problem() -> TestResult {
    let club = Club::on(Engine::Sqlite, &[])?;
    club.post(DI, "Subject: Waiting\n\nHi")?;
    let api = club.operator()?;
    let is_named =
        || api.get("/overview").map(|it| it.to_string().contains("for approval at dev@"));
    assert!(!is_named()?);
    club.0.server.advance_clock(Duration::from_secs(4 * 86_400))?;
    wait_until("the problem", is_named)
}
