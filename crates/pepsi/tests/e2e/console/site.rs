//! A site with a list, a gate and a vacation stage, the users ada and bo, and the operator root.

use serde_json::Value;

use crate::gates::Gated;
use crate::support::{Api, CONSOLE, Engine, TestResult};

pub const ADA: &str = "ada@example.org";
pub const BO: &str = "bo@example.org";
pub const MARKUP: &str = "<img src=x onerror=alert(1)> & more";

const PIPELINE: &str = "
    [stage-init]
    PROGRAM = list
    NEXT_STAGE = known
    [stage-known]
    PROGRAM = check-whitelist
    NEXT_STAGE = gate
    [stage-gate]
    PROGRAM = secretary
    NEXT_STAGE = away
    [stage-away]
    PROGRAM = vacation
    NEXT_STAGE = deliver
";

pub fn start(engine: Engine) -> TestResult<Gated> {
    let site = Gated::start(engine, &format!("{CONSOLE}\n{PIPELINE}"))?;
    site.server.add_user("root", &["--admin"])?;
    site.server.add_user("ada", &[])?;
    site.server.add_user("bo", &[])?;
    Ok(site)
}

/// Bulk mail, which the gate holds rather than challenges. Gives its queue id.
pub fn send_bulk(site: &Gated, from: &str, to: &str, subject: &str) -> TestResult<String> {
    site.receive(
        from,
        &[to],
        &format!("From: {from}\nPrecedence: bulk\nSubject: {subject}\n\nHi.\n"),
    )
}

/// One member of each object in an array, as text.
pub fn column(objects: &Value, name: &str) -> Vec<String> {
    let texts = objects.as_array().into_iter().flatten().map(|object| &object[name]);
    texts.map(|it| it.as_str().map_or_else(|| it.to_string(), str::to_owned)).collect()
}

/// Follows `next` through a listing, two at a time. `path` ends in `?` or `&`.
pub fn whole_column(api: &Api, path: &str, array: &str, name: &str) -> TestResult<Vec<String>> {
    let (mut all, mut after) = (Vec::new(), String::new());
    loop {
        let part = api.get(&format!("{path}limit=2&after={after}"))?;
        let texts = column(&part[array], name);
        assert!(texts.len() <= 2, "{part}");
        all.extend(texts);
        match &part["next"] {
            Value::Null => return Ok(all),
            next => after = next.to_string().replace('"', ""),
        }
    }
}

/// The status and the reason of a change that fails.
pub fn refusal(api: &Api, path: &str, body: &Value) -> TestResult<String> {
    let (status, answer) = api.send("POST", path, body)?;
    Ok(format!("{status} {}", answer["error"].as_str().unwrap_or_default()))
}
