//! What templates can do to a value.

use jiff::{SignedDuration, Timestamp};
use minijinja::value::Serde;
use minijinja::{Environment, Error, ErrorKind, Value};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use crate::console::rails;

pub fn environment() -> Environment<'static> {
    let mut environment = Environment::new();
    environment.add_filter("moment", moment);
    environment.add_filter("with", with_parameter);
    environment.add_filter("age", age);
    environment.add_filter("ceiling", ceiling);
    environment.add_filter("json", json);
    environment.add_filter("number", number);
    environment.add_filter("rails", rails);
    environment.add_filter("seconds", seconds);
    environment.add_filter("size", size);
    environment.add_filter("time", time);
    environment.add_filter("url", escape_in_url);
    environment
}

/// For one segment of a path, or one value of a query.
pub fn escape_in_url(text: &str) -> String {
    utf8_percent_encode(text, NON_ALPHANUMERIC).to_string()
}

/// `{{ arrived_at|age(now) }}` gives `5m`.
fn age(since: &str, now: &str) -> String {
    match (since.parse(), now.parse()) {
        (Ok(since), Ok(now)) => pepsi_store::age(since, now),
        _ => String::new(),
    }
}

fn seconds(count: i64) -> String {
    let end = Timestamp::UNIX_EPOCH.checked_add(SignedDuration::from_secs(count));
    pepsi_store::age(Timestamp::UNIX_EPOCH, end.unwrap_or(Timestamp::MAX))
}

/// A `<time>` in UTC, which the script puts into the reader's zone. `precision` is `minute`,
/// `second`, or `short` for no year.
fn moment(value: Value, precision: Option<&str>) -> Value {
    let Some(time) = value.as_str().and_then(|it| it.parse::<Timestamp>().ok()) else {
        return "".into();
    };
    let (precision, format) = match precision {
        Some("second") => ("second", "%Y-%m-%d %H:%M:%S"),
        Some("short") => ("short", "%m-%d %H:%M"),
        _ => ("minute", "%Y-%m-%d %H:%M"),
    };
    let text = time.strftime(format);
    Value::from_safe_string(format!(
        "<time datetime=\"{time:.0}\" data-local=\"{precision}\">{text} UTC</time>"
    ))
}

/// `{{ here|with("sort", "name") }}` sets one parameter of a link. An empty value removes it.
fn with_parameter(link: &str, name: &str, value: &str) -> String {
    let (path, query) = link.split_once('?').unwrap_or((link, ""));
    let is_kept = |pair: &&str| !pair.is_empty() && pair.split('=').next() != Some(name);
    let mut pairs = Vec::from_iter(query.split('&').filter(is_kept).map(str::to_owned));
    if !value.is_empty() {
        pairs.push(format!("{name}={}", escape_in_url(value)));
    }
    format!("{path}?{}", pairs.join("&"))
}

/// In UTC, like the log.
fn time(text: &str) -> String {
    let format = |time: Timestamp| time.strftime("%Y-%m-%d %H:%M:%S").to_string();
    text.parse().map_or_else(|_| text.into(), format)
}

pub fn number(count: u64) -> String {
    match count {
        ..1000 => count.to_string(),
        _ => format!("{},{:03}", number(count / 1000), count % 1000),
    }
}

fn size(bytes: u64) -> String {
    match bytes {
        ..10_000 => format!("{} B", number(bytes)),
        10_000..10_000_000 => format!("{} KiB", number(bytes >> 10)),
        _ => format!("{} MiB", number(bytes >> 20)),
    }
}

/// The top of a chart's scale: a round multiple of `unit`, with a round half.
fn ceiling(highest: u64, unit: u64) -> u64 {
    let units = highest.div_ceil(unit.max(1)).max(1);
    let step = 2 * 10_u64.pow((units / 2).max(1).ilog10());
    units.next_multiple_of(step).saturating_mul(unit)
}

fn json(value: Value) -> Result<String, Error> {
    serde_json::to_string_pretty(&value).map_err(fault)
}

fn rails(stages: Value) -> Result<Value, Error> {
    let stages = serde_json::to_value(&stages).and_then(serde_json::from_value::<Vec<_>>);
    Ok(Serde(&rails::lay_out(&stages.map_err(fault)?)).into())
}

fn fault(error: serde_json::Error) -> Error {
    Error::new(ErrorKind::InvalidOperation, error.to_string())
}
