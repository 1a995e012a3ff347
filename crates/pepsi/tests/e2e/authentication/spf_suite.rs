//! The RFC 7208 test suite of pyspf, through Pepsi's resolver and SPF check.
//!
//! Its zones hold time-outs and records that no real name server would load, so they are scripted.

use std::collections::{BTreeMap, HashMap};
use std::fs;
use std::time::Duration;

use anyhow::{Context, bail};
use futures_util::future::{join_all, try_join_all};
use hickory_resolver::proto::op::{Message, ResponseCode};
use hickory_resolver::proto::rr::rdata::{CNAME, MX, PTR, TXT};
use hickory_resolver::proto::rr::{Name, RData, Record, RecordType};
use pepsi_net::auth::{Lookups, spf};
use pepsi_net::dns::Resolver;
use serde::Deserialize;
use serde_json::Value;
use tokio::net::UdpSocket;

use super::resolver_for;
use crate::support::{TestResult, vectors};

#[derive(Deserialize)]
struct Scenario {
    tests: BTreeMap<String, Case>,
    zonedata: HashMap<String, Vec<Value>>,
}

#[derive(Deserialize)]
struct Case {
    host: String,
    helo: String,
    mailfrom: String,
    result: Value,
    explanation: Option<String>,
}

#[tokio::test]
async fn every_case_gets_its_result_and_explanation() -> TestResult {
    let Some(folder) = vectors("spf-rfc7208")? else { return Ok(()) };
    let text = fs::read_to_string(folder.join("rfc7208-tests.yml"))?;
    let scenarios = serde_yaml_ng::Deserializer::from_str(&text).map(Scenario::deserialize);
    let scenarios = scenarios.collect::<Result<Vec<_>, _>>()?;
    assert_eq!(scenarios.iter().map(|scenario| scenario.tests.len()).sum::<usize>(), 203);

    let faults = try_join_all(scenarios.iter().map(run)).await?.concat();
    assert!(faults.is_empty(), "{faults:#?}");
    Ok(())
}

/// Describes the cases that go wrong.
async fn run(scenario: &Scenario) -> TestResult<Vec<String>> {
    let socket = UdpSocket::bind("127.0.0.1:0").await?;
    let resolver = resolver_for(socket.local_addr()?)?;
    // Building resolvers blocks, so all scenarios do that before any deadline runs.
    tokio::task::yield_now().await;
    let cases = join_all(scenario.tests.iter().map(async |(name, case)| {
        check(case, &resolver).await.err().map(|fault| format!("{name}: {fault}"))
    }));
    tokio::select! {
        faults = cases => Ok(faults.into_iter().flatten().collect()),
        ended = serve(&socket, scenario) => ended.map(|()| Vec::new()),
    }
}

async fn check(case: &Case, resolver: &Resolver) -> TestResult {
    let query = spf::Query {
        client: case.host.parse()?,
        helo: case.helo.clone(),
        mail_from: case.mailfrom.clone(),
        receiver: "mx.example.org".parse()?,
    };
    let found = spf::check(&Lookups::new(resolver, Duration::from_secs(5)), &query).await;
    let verdict = Value::from(found.verdict.to_string());
    let is_right =
        case.result.as_array().map_or(case.result == verdict, |any| any.contains(&verdict));
    let explanation = found.explanation.as_deref().unwrap_or("DEFAULT");
    if !is_right || case.explanation.as_ref().is_some_and(|expected| expected != explanation) {
        bail!("expected {} {:?}, got {found:?}", case.result, case.explanation);
    }
    Ok(())
}

/// Returns only with an error.
async fn serve(socket: &UdpSocket, scenario: &Scenario) -> TestResult {
    let mut packet = [0; 1500];
    loop {
        let (length, client) = socket.recv_from(&mut packet).await?;
        let mut message = Message::from_vec(&packet[..length])?.into_response();
        let query = message.queries.first().context("no question")?.clone();
        match scenario.entries(query.name()) {
            None => message.metadata.response_code = ResponseCode::NXDomain,
            Some(entries) => {
                let Some(answers) = answer(entries, query.query_type())? else { continue };
                let record = |data| Record::from_rdata(query.name().clone(), 300, data);
                message.add_answers(answers.into_iter().map(record));
            }
        }
        socket.send_to(&message.to_vec()?, client).await?;
    }
}

impl Scenario {
    fn entries(&self, asked: &Name) -> Option<&Vec<Value>> {
        let mut all = self.zonedata.iter();
        all.find_map(|(owner, entries)| (name(owner).ok()? == *asked).then_some(entries))
    }
}

/// `None` is a time-out. `SPF` entries stand in for `TXT` ones where there are none.
fn answer(entries: &[Value], kind: RecordType) -> TestResult<Option<Vec<RData>>> {
    let has_txt = entries.iter().any(|entry| entry.get("TXT").is_some());
    let key = if kind == RecordType::TXT && !has_txt { "SPF".to_owned() } else { kind.to_string() };
    let mut answers = Vec::new();
    for entry in entries {
        if answers.is_empty() && (entry == "TIMEOUT" || entry[&key] == "TIMEOUT") {
            return Ok(None);
        }
        if let Some(target) = entry["CNAME"].as_str() {
            answers.push(RData::CNAME(CNAME(name(target)?)));
        }
        let Some(value) = entry.get(&key).filter(|&value| value != "NONE") else { continue };
        let text = value.as_str().unwrap_or_default();
        answers.push(match kind {
            RecordType::A | RecordType::AAAA => text.parse::<std::net::IpAddr>()?.into(),
            RecordType::PTR => RData::PTR(PTR(name(text)?)),
            RecordType::MX => {
                let (preference, host): (u16, String) = Deserialize::deserialize(value)?;
                RData::MX(MX::new(preference, name(&host)?))
            }
            _ => {
                let strings = Vec::deserialize(value).unwrap_or_else(|_| vec![text.to_owned()]);
                // A record cannot be sent without any string.
                let strings = if strings.is_empty() { vec![String::new()] } else { strings };
                RData::TXT(TXT::try_new(strings.into_iter().map(String::into_bytes))?)
            }
        });
    }
    Ok(Some(answers))
}

fn name(text: &str) -> TestResult<Name> {
    Ok(Name::from_labels(text.split_terminator('.').map(str::as_bytes))?)
}
