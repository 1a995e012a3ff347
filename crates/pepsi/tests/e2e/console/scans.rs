//! What the console and the commands do to a long queue, one step at a time.

use pepsi_config::{ConfigFile, Value};
use pepsi_pipeline::Pipeline;
use pepsi_pipeline::operator::Action;
use pepsi_queue::{ActionReport, Change, Selection, StatusFilter};
use pepsi_store::Store;
use tokio::runtime::Runtime;

use crate::support::*;

on_both_engines!(a_scan_goes_in_bounded_steps_and_misses_nothing);

/// A stopped server with one held message, whose id is 1.
fn stopped(engine: Engine) -> TestResult<TestServer> {
    let mut server =
        TestServer::builder().engine(engine).config("[stage-init]\nPROGRAM = hold").start()?;
    assert_eq!(server.send("ada@example.org", &["bo@far.test"], "Subject: one\n\n")?, "1");
    server.wait_for_row(|row| row.status == "paused")?;
    server.stop().map(|()| server)
}

async fn open(server: &TestServer) -> TestResult<(Pipeline, Store)> {
    let file = ConfigFile::read(&server.path("pepsi.conf"))?;
    let pipeline = Pipeline::read(&file, pepsi::registry())?;
    let store = Store::open(pipeline.site.store_settings(&pipeline.options)).await?;
    Ok((pipeline, store))
}

fn failed() -> TestResult<Selection> {
    let status = StatusFilter::from_text("failed").map_err(anyhow::Error::msg)?;
    Ok(Selection { statuses: vec![status], ..Selection::default() })
}

fn a_scan_goes_in_bounded_steps_and_misses_nothing(engine: Engine) -> TestResult {
    let server = stopped(engine)?;
    let ids =
        "WITH RECURSIVE ids (n) AS (SELECT 2 UNION ALL SELECT n + 1 FROM ids WHERE n < 10002)";
    let copied = "version, stage, status, lane, hops, deferrals, crashes, arrived_at, entered_at,
                  body_id, body_size, body_8bit, body_shared, mail_from, rcpt_to, state, header";
    server.sql(&format!(
        "{ids} INSERT INTO workqueue (id, {copied}) SELECT n, {copied} FROM ids, workqueue;
         UPDATE workqueue SET status = 'failed' WHERE id IN (10000, 10001)"
    ))?;
    Runtime::new()?.block_on(async {
        let ((_, store), selection) = (open(&server).await?, failed()?);
        let (mut pages, mut steps) = (selection.pages(&store), Vec::new());
        while let Some(rows) = pages.next().await? {
            steps.push(Vec::from_iter(rows.iter().map(|found| found.row.id.0)));
        }
        assert_eq!(steps, [[10_000], [10_001]]);
        Ok(())
    })
}

#[test]
fn a_row_that_has_ceased_to_match_is_spared() -> TestResult {
    let server = stopped(Engine::default())?;
    server.sql("UPDATE workqueue SET status = 'failed', hold = NULL")?;
    Runtime::new()?.block_on(async {
        let ((pipeline, store), selection) = (&open(&server).await?, &failed()?);
        let rows = selection.pages(store).next().await?.unwrap_or_default();
        server.run(&["queue", "retry", "1"])?;
        let change = Change { action: &Action::Delete, selection, who: "root", store, pipeline };
        let mut report = ActionReport::default();
        change.apply(rows, &mut report).await?;
        assert_eq!((report.done, report.refusals.len(), server.queue()?.len()), (0, 1, 1));
        Ok(())
    })
}

#[test]
fn a_listing_has_the_rows_that_are_made_meanwhile_but_a_change_has_not() -> TestResult {
    let server = stopped(Engine::default())?;
    Runtime::new()?.block_on(async {
        let ((pipeline, store), selection) = (&open(&server).await?, &Selection::default());
        let change = Change { action: &Action::Delete, selection, who: "root", store, pipeline };
        let begun = [(selection.pages(store), 1), (change.pages().await?, 0)];
        server.sql("UPDATE workqueue SET id = 2")?;
        for (mut pages, count) in begun {
            assert_eq!(pages.next().await?.map(|rows| rows.len()), Some(count));
        }
        Ok(())
    })
}
