//! `pepsi doctor`: checks what the server depends on, and says how to mend each finding.
//!
//! It changes nothing and sends no mail. The checks run at the same time, and all end by one
//! deadline. One that cannot tell fails.

pub(crate) mod certificates;
mod check;
mod clients;
mod database;
mod dns;
mod permissions;
mod reports;
mod web;

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::Path;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::Args;
use pepsi_config::{Problems, Value};
use pepsi_operation::{output, privileges, say};
use pepsi_pipeline::{Peer, Pipeline};
use pepsi_server::ingress::Endpoint;
use pepsi_signing::keys;
use pepsi_signing::records::Presence;
use pepsi_store::Store;
use tokio::time::Instant;

use self::check::{Check, Fault};
pub(crate) use self::check::{Finding, Level};
use crate::configuration::Configuration;

const MAX_TIMEOUT: Duration = Duration::from_secs(3600);

#[derive(Args)]
pub struct Arguments {
    /// Print an object on each line
    #[arg(long)]
    json: bool,
    /// How long the checks may take
    #[arg(long, default_value = "20s", value_parser = Duration::from_text)]
    timeout: Duration,
}

impl Arguments {
    pub async fn run(self, path: &Path) -> Result<()> {
        let findings = match Configuration::read(path) {
            Ok(configuration) => examine(configuration, self.timeout.min(MAX_TIMEOUT)).await?,
            Err(problems) => of_configuration(path, &problems, Level::Failure),
        };
        for finding in &findings {
            if self.json { output::json(finding) } else { show(finding) }?;
        }
        let count = |level| findings.iter().filter(|finding| finding.level == level).count();
        let [passed, warned, failed] = [Level::Ok, Level::Warning, Level::Failure].map(count);
        let summary = format!("{failed} failed, {warned} warned, {passed} passed");
        ensure!(failed == 0, summary);
        if !self.json {
            say!("\n{summary}")?;
        }
        Ok(())
    }
}

async fn examine(mut all: Configuration, timeout: Duration) -> Result<Vec<Finding>> {
    let pipeline = &all.pipeline;
    let deadline = Instant::now() + timeout;
    let mut findings = of_files(pipeline);
    // Sockets and the database must be open to the server's user, and not merely to root.
    privileges::drop_keeping_helper(&pipeline.site, &all.policy)?;

    // It has domains to check, but must leave the other checks some time.
    let opening = Store::open_existing(pipeline.site.store_settings(&pipeline.options));
    let opened = check::in_time(deadline - timeout / 2, opening).await;
    if let Ok(store) = &opened {
        all = all.with_domains_of(store).await?;
    }
    findings.extend(of_services(&all, opened, deadline, timeout).await?);
    Ok(findings)
}

/// The same within a server, which has its user and its database already.
pub(crate) async fn examine_running(
    all: &Configuration,
    store: Store,
    timeout: Duration,
) -> Result<Vec<Finding>> {
    let mut findings = of_files(&all.pipeline);
    findings.extend(of_services(all, Ok(store), Instant::now() + timeout, timeout).await?);
    Ok(findings)
}

fn of_files(pipeline: &Pipeline) -> Vec<Finding> {
    let mut warnings = pipeline.order_warnings();
    pipeline.warnings.iter().for_each(|warning| warnings.push(warning.clone()));
    let mut findings = of_configuration(pipeline.file.path(), &warnings, Level::Warning);
    findings.extend(permissions::findings(&pipeline.file, &pipeline.site));
    findings
}

async fn of_services(
    all: &Configuration,
    opened: Result<Store, Fault>,
    deadline: Instant,
    timeout: Duration,
) -> Result<Vec<Finding>> {
    let Configuration { pipeline, services, .. } = all;
    let store = opened.as_ref().ok().cloned();
    let mut findings = Vec::new();
    if let (Some(_), Err(problems)) = (&store, pipeline.check_domains()) {
        findings.extend(of_configuration(pipeline.file.path(), &problems, Level::Failure));
    }
    let us = Presence::of(pipeline, keys::all(pipeline, store.as_ref()).await?)?;
    let mut checks = dns::checks(&us, &pipeline.dns, timeout);
    checks.extend(web::checks(&us, pipeline));
    checks.extend(store.iter().flat_map(|it| reports::checks(&us, pipeline, it, timeout / 2)));
    checks.extend(clients::checks(&us, &pipeline.dns));
    checks.extend(services.ingress.endpoints().map(listener));
    checks.extend(pipeline.peers().chain(services.ingress.peers(&pipeline.dns)).map(peer));
    let (outside, inside) =
        tokio::join!(check::run_all(checks, deadline), database::findings(all, opened, deadline));
    findings.extend(inside);
    findings
        .extend(certificates::findings(&pipeline.file, all, &us, store.as_ref(), deadline).await);
    findings.extend(outside);
    Ok(findings)
}

pub(crate) fn of_configuration(path: &Path, problems: &Problems, level: Level) -> Vec<Finding> {
    let finding = |result| Finding::of("config", path.display(), result);
    let remedy = "Edit that line. `pepsi config reference` explains every option.";
    if problems.is_empty() {
        return vec![finding(Ok("it loads".into()))];
    }
    let fault = |line: &str| Fault { level, message: line.into(), remedy: remedy.into() };
    problems.to_string().lines().map(|line| finding(Err(fault(line)))).collect()
}

fn listener(endpoint: &Endpoint) -> Check<'_> {
    Check::new("listener", endpoint, async move {
        let reachable = match endpoint {
            Endpoint::Tcp(address) => &Endpoint::Tcp(from_here(*address)),
            unix => unix,
        };
        reachable.connect().await.map(|_| "it takes connections".into()).map_err(|error| {
            Fault::warning(error, "Start the server, or reload it if this listener is new.")
        })
    })
}

fn from_here(listening: SocketAddr) -> SocketAddr {
    match listening {
        _ if !listening.ip().is_unspecified() => listening,
        SocketAddr::V4(it) => (Ipv4Addr::LOCALHOST, it.port()).into(),
        SocketAddr::V6(it) => (Ipv6Addr::LOCALHOST, it.port()).into(),
    }
}

fn peer(Peer { kind, address, remedy, probe }: Peer<'_>) -> Check<'_> {
    let probe = async move {
        probe.await.map(|()| "it answers".into()).map_err(|why| Fault::failure(why, remedy))
    };
    Check::new(kind, address, probe)
}

fn show(Finding { level, check, subject, message, remedy }: &Finding) -> io::Result<()> {
    let label = match level {
        Level::Ok => "ok",
        Level::Warning => "WARN",
        Level::Failure => "FAIL",
    };
    say!("{label:4}  {check:11}  {subject}: {message}")?;
    remedy.as_ref().map_or(Ok(()), |remedy| say!("{:19}{remedy}", ""))
}
