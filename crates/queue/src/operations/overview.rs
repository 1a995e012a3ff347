//! What is wrong, the pipeline with what waits at each stage, and the figures for the charts.

use std::collections::BTreeSet;

use jiff::Timestamp;
use pepsi_config::{StageName, choice};
use pepsi_operation::{
    Call, Failure, Needs, Operation, Route, SiteProblem, request, site_problems,
};
use pepsi_pipeline::Pipeline;
use pepsi_store::{QueueCounts, Tally};
use serde::Serialize;
use utoipa::ToSchema;

use crate::describe::Count;
use crate::sample::{self, Sample};

const BOUNCE: &str = "BOUNCE_STAGE";

choice! {
    enum Range { Hour = "hour", Day = "day", Week = "week" }
}

request! {
    /// Shows what is wrong, the pipeline with what waits at each stage, and the traffic.
    pub struct Show {
        range: Range = "hour",
        /// Only the console's page heeds it.
        live: Option<String>,
    }
}

#[derive(Serialize, ToSchema)]
pub struct Overview {
    /// The urgent ones first.
    problems: Vec<SiteProblem>,
    /// The rows that wait for no person.
    under_way: Option<u64>,
    stages: Vec<StageRow>,
    /// When the queue was counted. Null until the first count is done.
    counted_at: Option<Timestamp>,
    /// The longest wait then, in seconds.
    oldest_age: Option<u64>,
    range: &'static str,
    /// The seconds from one sample to the next.
    step: i64,
    /// The oldest first.
    samples: Vec<Sample>,
}

#[derive(Serialize, ToSchema)]
struct StageRow {
    name: String,
    /// Null if the stage no longer exists.
    program: Option<&'static str>,
    exits: Vec<Exit>,
    counts: Option<Vec<Count>>,
}

#[derive(Serialize, ToSchema)]
struct Exit {
    option: String,
    stage: String,
}

impl Operation for Show {
    const ROUTE: Route = Route::get("/overview").needs(Needs::Pipeline);
    type Response = Overview;

    async fn run(self, call: &Call) -> Result<Overview, Failure> {
        let Self { range, live: _live } = self;
        let (steps, minutes) = match range {
            Range::Hour => (60, 1),
            Range::Day => (48, 30),
            Range::Week => (56, 180),
        };
        let counts = call.store.queue_counts().await?;
        let stages = stage_rows(&*call.pipeline()?, counts.as_ref());
        Ok(Overview {
            problems: site_problems(call).await,
            under_way: counts.as_ref().map(|it| it.backlogs.iter().map(|it| it.rows).sum()),
            stages,
            counted_at: counts.as_ref().map(|counts| counts.at),
            oldest_age: counts.as_ref().map(sample::oldest_age),
            range: range.as_str(),
            step: minutes * 60,
            samples: sample::series(&call.store, steps, minutes).await?,
        })
    }
}

request! {
    /// Shows the pipeline, with what waits at each stage.
    pub struct ShowPipeline {
        /// Only the console's page heeds it.
        live: Option<String>,
    }
}

#[derive(Serialize, ToSchema)]
pub struct PipelineStages {
    stages: Vec<StageRow>,
    /// When the queue was counted. Null until the first count is done.
    counted_at: Option<Timestamp>,
}

impl Operation for ShowPipeline {
    const ROUTE: Route = Route::get("/pipeline").needs(Needs::Pipeline);
    type Response = PipelineStages;

    async fn run(self, call: &Call) -> Result<PipelineStages, Failure> {
        let Self { live: _live } = self;
        let counts = call.store.queue_counts().await?;
        let stages = stage_rows(&*call.pipeline()?, counts.as_ref());
        Ok(PipelineStages { stages, counted_at: counts.map(|counts| counts.at) })
    }
}

fn stage_rows(pipeline: &Pipeline, counts: Option<&QueueCounts>) -> Vec<StageRow> {
    let tallies = counts.map(|counts| &counts.tallies[..]);
    let names = in_order(pipeline, tallies.unwrap_or_default());
    names.iter().map(|name| describe(name, pipeline, tallies)).collect()
}

fn describe(name: &StageName, pipeline: &Pipeline, tallies: Option<&[Tally]>) -> StageRow {
    let stage = pipeline.stage(name);
    let edges = stage.iter().flat_map(|stage| &stage.edges);
    let exits =
        edges.map(|edge| Exit { option: edge.option.clone(), stage: edge.stage.to_string() });
    let is_here = |tally: &&Tally| tally.stage == *name;
    StageRow {
        name: name.to_string(),
        program: stage.map(|stage| stage.program.name),
        exits: exits.collect(),
        counts: tallies.map(|all| all.iter().filter(is_here).map(Count::from).collect()),
    }
}

/// Each stage before those that it leads to, as far as cycles allow. Bounces go below the main
/// path, and last come the stages that no longer exist, but have rows.
fn in_order(pipeline: &Pipeline, tallies: &[Tally]) -> Vec<StageName> {
    let entries = [StageName::init(), pipeline.site.outbound_stage.clone()];
    let edges = pipeline.stages().flat_map(|stage| &stage.edges);
    let bounces = edges.filter(|edge| edge.option == BOUNCE).map(|edge| edge.stage.clone());
    let configured = pipeline.stages().map(|stage| stage.name.clone());
    let occupied = tallies.iter().map(|tally| tally.stage.clone());
    let mut order = Vec::new();
    let mut seen = BTreeSet::new();
    for start in entries.into_iter().chain(bounces).chain(configured).chain(occupied) {
        let mut finished = Vec::new();
        descend(&start, pipeline, &mut seen, &mut finished);
        order.extend(finished.into_iter().rev());
    }
    order
}

fn descend(
    name: &StageName,
    pipeline: &Pipeline,
    seen: &mut BTreeSet<StageName>,
    finished: &mut Vec<StageName>,
) {
    if seen.insert(name.clone()) {
        // The exit that is followed last comes first, right below its stage.
        let edges = pipeline.stage(name).into_iter().flat_map(|stage| &stage.edges);
        for edge in edges.filter(|edge| edge.option != BOUNCE).rev() {
            descend(&edge.stage, pipeline, seen, finished);
        }
        finished.push(name.clone());
    }
}
