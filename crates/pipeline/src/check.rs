//! Checks the pipeline's graph: missing stages, endless cycles, and stages that no mail can reach.

use std::collections::HashSet;

use pepsi_config::{
    ConfigFile, Invalid, Problem, Problems, Section, StageName, StageReference, did_you_mean,
};

use crate::Site;

/// These name where other mail starts, not where this message goes, and so close no cycle.
const ENTRY_OPTIONS: [&str; 2] = ["REPLY_STAGE", "RETURN_STAGE"];

pub(crate) struct Vertex<'a> {
    pub name: StageName,
    pub section: &'a Section,
    pub edges: Vec<StageReference>,
    pub ends_cycles: bool,
    pub is_standby: bool,
}

impl<'a> Vertex<'a> {
    pub fn new(name: StageName, section: &'a Section) -> Self {
        Self { name, section, edges: Vec::new(), ends_cycles: false, is_standby: false }
    }
}

/// Refuses edges that lead nowhere or in a circle.
pub(crate) fn edges(file: &ConfigFile, graph: &[Vertex<'_>], site: &Site) -> Result<(), Problems> {
    let mut problems = Problems::default();
    if find(graph, &StageName::init()).is_none() {
        let message = "there is no [stage-init], where every accepted message starts";
        problems.push(Problem::in_file(file.path(), message));
    }
    let mut require = |section: &Section, option: &str, stage: &StageName| {
        if find(graph, stage).is_none() && *stage != StageName::init() {
            let hint = did_you_mean(stage, graph.iter().map(|vertex| &*vertex.name));
            let reason = format!("there is no [stage-{stage}]{hint}");
            problems.push(section.locate(Invalid::new(option, reason)));
        }
    };
    require(&file.section(Site::SECTION), "OUTBOUND_STAGE", &site.outbound_stage);
    for vertex in graph {
        vertex.edges.iter().for_each(|edge| require(vertex.section, &edge.option, &edge.stage));
    }
    let mut visited = HashSet::new();
    for vertex in graph {
        find_cycles(graph, vertex, &mut Vec::new(), &mut visited, &mut problems);
    }
    problems.or(())
}

fn find_cycles<'a>(
    graph: &'a [Vertex<'_>],
    vertex: &'a Vertex<'_>,
    path: &mut Vec<&'a str>,
    visited: &mut HashSet<&'a StageName>,
    problems: &mut Problems,
) {
    if vertex.ends_cycles || !visited.insert(&vertex.name) {
        return;
    }
    path.push(&vertex.name);
    for edge in vertex.edges.iter().filter(|edge| !ENTRY_OPTIONS.contains(&&*edge.option)) {
        if let Some(start) = path.iter().position(|name| *name == &*edge.stage) {
            let reason = format!("endless cycle: {} -> {}", path[start..].join(" -> "), edge.stage);
            problems.push(vertex.section.locate(Invalid::new(&edge.option, reason)));
        } else if let Some(next) = find(graph, &edge.stage) {
            find_cycles(graph, next, path, visited, problems);
        }
    }
    path.pop();
}

pub(crate) fn unreachable(graph: &[Vertex<'_>], site: &Site) -> Problems {
    let standby = graph.iter().filter(|vertex| vertex.is_standby).map(|vertex| vertex.name.clone());
    let mut open: Vec<_> =
        standby.chain([StageName::init(), site.outbound_stage.clone()]).collect();
    let mut reached = HashSet::new();
    while let Some(name) = open.pop() {
        if let Some(vertex) = find(graph, &name).filter(|_| reached.insert(name.clone())) {
            open.extend(vertex.edges.iter().map(|edge| edge.stage.clone()));
        }
    }
    let mut problems = Problems::default();
    for Vertex { name, section, .. } in
        graph.iter().filter(|vertex| !reached.contains(&vertex.name))
    {
        problems.push(section.problem(format!(
            "[stage-{name}] is unreachable: no stage leads to it (set STANDBY = yes if that is meant)"
        )));
    }
    problems
}

fn find<'a, 'b>(graph: &'a [Vertex<'b>], name: &StageName) -> Option<&'a Vertex<'b>> {
    graph.iter().find(|vertex| vertex.name == *name)
}
