//! The stage `auto-whitelist`.

use super::*;

impl Site {
    fn submit(&self, sender: &str, to: &[&str], fields: &str) -> TestResult {
        self.server.send(sender, to, format!("{fields}{}", from(sender)))?;
        self.take(to.len()).map(drop)
    }
}

on_both_engines!(the_answer_of_someone_written_to_passes);
fn the_answer_of_someone_written_to_passes(engine: Engine) -> TestResult {
    let site = Site::on(engine)?;
    site.run("whitelist add ann@example.org bank@far.test --dkim-required")?;
    site.run("whitelist add ann@example.org club@far.test --sealer-domain lists.test")?;
    for _ in 0..2 {
        let to = ["Bo+x@far.test", "bank@far.test", "club@far.test", "*@far.test", ANN];
        site.submit("ann+a@example.org", &to, "")?;
    }
    assert_eq!(site.senders(ANN)?, ["\"*\"@far.test", "bank@far.test", BO, "club@far.test"]);
    let trace = site.run("trace ann+a@example.org")?;
    assert_eq!(trace.matches("joins the whitelist").count(), 2, "{trace}");

    assert_eq!(site.admitted(BO, &[ANN, CY], from(BO))?, [ANN]);
    assert!(!site.admits("eve@other.test", from(BO))?);
    for author in ["bank@far.test", "club@far.test", "al@far.test"] {
        assert!(!site.admits(author, from(author))?, "{author}");
    }
    Ok(())
}

#[test]
fn only_what_a_person_submitted_teaches() -> TestResult {
    let stages = "
        [stage-init]
        PROGRAM = aliases
        FILE = aliases
        NEXT_STAGE = learn
        [stage-learn]
        PROGRAM = auto-whitelist
        NEXT_STAGE = check";
    let builder = TestServer::builder().file("aliases", "away@example.org: private@far.test");
    let site = Site::start(builder, "", stages)?;
    site.run("settings set cy@example.org auto-whitelist.enabled no")?;
    site.submit(CY, &[BO], "")?;
    site.submit(ANN, &[BO], "Auto-Submitted: auto-replied\n")?;
    site.submit(ANN, &["away@example.org"], "")?;
    site.submit("al@other.test", &[BO], "")?;
    site.admitted(ANN, &[CY], from(ANN))?;
    assert_eq!(site.run("whitelist list --json")?, "");

    site.run("settings set ann@example.org auto-whitelist.list office")?;
    site.submit(ANN, &[BO], "")?;
    assert_eq!(site.senders("office")?, [BO]);
    Ok(())
}

on_both_engines!(a_full_list_forgets_the_oldest_that_it_learnt);
fn a_full_list_forgets_the_oldest_that_it_learnt(engine: Engine) -> TestResult {
    let site = Site::on(engine)?;
    site.run("whitelist add ann@example.org kept@far.test")?;
    site.server.sql(&format!(
        "UPDATE whitelist SET added_at = 0;
         WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 10000)
         INSERT INTO whitelist SELECT '{ANN}', i || '@far.test', '', '', 0, 0, 0, 'sent', i,
                                      '{ANN} ' || i || '@far.test' FROM n"
    ))?;
    site.submit(ANN, &[BO], "")?;
    let senders = site.senders(ANN)?;
    let has = |user| senders.contains(&format!("{user}@far.test"));
    assert_eq!(senders.len(), 10_001);
    assert_eq!(["1", "2", "bo", "kept"].map(has), [false, true, true, true]);
    Ok(())
}
