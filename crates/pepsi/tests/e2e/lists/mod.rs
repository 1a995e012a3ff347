//! Mailing lists, and the site that their tests share.

mod addresses;
mod approval;
mod archive;
mod bounce_accuracy;
mod bounces;
mod browser;
mod chores;
mod commands;
mod distribute;
mod forgery;
mod import;
mod life;
mod manage;
mod neighbours;
mod new_site;
mod pages;
mod policy;
mod talk;

use crate::gates::Gated;
use crate::support::{Engine, TestResult};

pub const LIST: &str = "dev@example.org";

/// Has the site report on mail that it cannot deliver.
const REPORTING: &str = "
    [stage-out]
    BOUNCE_STAGE = bounce
    [stage-bounce]
    PROGRAM = bounce
    NEXT_STAGE = out
";

/// A site with the list [`LIST`], whose stage is `init`. `config` is laid over its configuration.
pub fn site(engine: Engine, config: &str, members: &[&str]) -> TestResult<Gated> {
    let stage = "[stage-init]\nPROGRAM = list\nNEXT_STAGE = deliver";
    let site = Gated::start(engine, &format!("{stage}\n{config}"))?;
    site.server.run(&["list", "create", LIST])?;
    for member in members {
        site.server.run(&["list", "add", LIST, member])?;
    }
    Ok(site)
}

pub fn set(site: &Gated, name: &str, value: &str) -> TestResult {
    site.server.run(&["list", "set", LIST, name, value]).map(drop)
}

/// Each member as `address delivery`.
pub fn members(site: &Gated) -> TestResult<Vec<String>> {
    let members = site.server.run_json(&["list", "members", LIST, "--json"])?;
    let line = |it: &serde_json::Value| format!("{} {}", it["address"], it["delivery"]);
    Ok(members.iter().map(|member| line(member).replace('"', "")).collect())
}
