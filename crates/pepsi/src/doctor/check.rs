//! What a check is, and what comes of it.

use std::fmt::Display;

use futures_util::FutureExt;
use futures_util::future::{LocalBoxFuture, join_all};
use pepsi_mail::clean;
use pepsi_net::auth::Unanswered;
use pepsi_net::dns;
use pepsi_signing::records::Record;
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, timeout_at};

const ASK_AGAIN: &str = "Check that the zone's servers and those in [pepsi-dns] answer.";

/// What is in order, or what is not.
pub type Verdict = Result<String, Fault>;

pub struct Fault {
    pub level: Level,
    pub message: String,
    pub remedy: String,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Level {
    Ok,
    /// Mail flows, but with less protection than it could have, or not for long.
    Warning,
    Failure,
}

#[derive(Serialize)]
pub struct Finding {
    pub level: Level,
    pub check: &'static str,
    pub subject: String,
    pub message: String,
    pub remedy: Option<String>,
}

/// One that has to wait for something.
pub struct Check<'a> {
    name: &'static str,
    subject: String,
    verdict: LocalBoxFuture<'a, Verdict>,
}

impl<'a> Check<'a> {
    pub fn new(
        name: &'static str,
        subject: impl Display,
        verdict: impl Future<Output = Verdict> + 'a,
    ) -> Self {
        Self { name, subject: subject.to_string(), verdict: verdict.boxed_local() }
    }
}

/// The findings are in the order of the checks.
pub async fn run_all(checks: Vec<Check<'_>>, deadline: Instant) -> Vec<Finding> {
    join_all(checks.into_iter().map(|Check { name, subject, verdict }| async move {
        Finding::of(name, subject, in_time(deadline, verdict).await)
    }))
    .await
}

pub async fn in_time<T, E: Into<Fault>>(
    deadline: Instant,
    work: impl Future<Output = Result<T, E>>,
) -> Result<T, Fault> {
    let remedy = "Check that it runs and that no firewall is in the way, or raise --timeout.";
    let result = timeout_at(deadline, work).await;
    result.map_err(|_| Fault::failure("no answer in time", remedy))?.map_err(Into::into)
}

impl Finding {
    pub fn of(check: &'static str, subject: impl Display, verdict: Verdict) -> Self {
        let (level, message, remedy) = match verdict {
            Ok(message) => (Level::Ok, message, None),
            Err(Fault { level, message, remedy }) => (level, message, Some(remedy)),
        };
        // It may quote a peer.
        let message = clean(message).replace(char::is_control, " ");
        Self { level, check, subject: subject.to_string(), message, remedy }
    }
}

impl Fault {
    pub fn failure(message: impl Display, remedy: impl Display) -> Self {
        Self { level: Level::Failure, message: message.to_string(), remedy: remedy.to_string() }
    }

    pub fn warning(message: impl Display, remedy: impl Display) -> Self {
        Self { level: Level::Warning, ..Self::failure(message, remedy) }
    }
}

/// The remedy for a record that is missing or wrong.
pub fn publish(record: &Record) -> String {
    format!("Publish: {}", record.line())
}

impl From<dns::Error> for Fault {
    fn from(error: dns::Error) -> Self {
        match error {
            dns::Error::Bogus => {
                Self::failure(error, "Have the zone signed anew, or mend its DS record.")
            }
            _ => Self::failure(error, ASK_AGAIN),
        }
    }
}

impl From<Unanswered> for Fault {
    fn from(error: Unanswered) -> Self {
        Self::failure(error, ASK_AGAIN)
    }
}

impl From<pepsi_store::Error> for Fault {
    fn from(error: pepsi_store::Error) -> Self {
        let remedy = "Check DATA_DIR and DATABASE, and that the database runs. `pepsi serve` makes \
                      a new one, and migrates an old one.";
        Self::failure(error, remedy)
    }
}
