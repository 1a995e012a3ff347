//! The log of who changed what.
//!
//! An entry is written after its change, so a crash in between loses it. It has no parameters,
//! which may be secret: only the first line of the change's notice, without any link.

use jiff::Timestamp;
use pepsi_mail::{clean, compose, fold_name};
use pepsi_store::{Record, Result, Statement, Value, later, like, sql};
use serde::Serialize;
use utoipa::ToSchema;

use crate::Call;

const COMMAND: &str = "command";
const MAX_SUMMARY_CHARS: usize = 500;

#[derive(Serialize, ToSchema)]
pub struct LoggedChange {
    pub id: String,
    pub at: Timestamp,
    /// A login or, for a command, a system user.
    pub who: String,
    /// `command`, `console` or `token NAME`.
    pub through: String,
    /// Its path in the API, such as `/users/add`.
    pub operation: String,
    /// The address or `@domain` that it was about, if any.
    pub object: Option<String>,
    /// What was done, for people.
    pub summary: String,
}

/// An entry must meet every condition that is set.
pub struct ChangeFilter<'a> {
    pub who: Option<&'a str>,
    /// A part of the object, the operation or the summary.
    pub text: Option<&'a str>,
    pub since: Option<Timestamp>,
    /// Only those before the one with this id.
    pub before: Option<&'a str>,
}

impl Call {
    /// Logs a change that is made. [`Operation::perform`](crate::Operation::perform) calls this; so
    /// must a command that changes something without an operation.
    pub async fn log_change(&self, operation: &str, summary: &str) {
        let now = self.store.now();
        let id = format!("{:020}{}", now.as_nanosecond(), &compose::unique_token()[..8]);
        let who = self.user().map_or_else(|_| self.who.clone(), |user| user.login.to_string());
        let through = match &self.token {
            Some(name) => format!("token {name}"),
            None if self.is_command() => COMMAND.into(),
            None => "console".into(),
        };
        let object = self.take_object().unwrap_or_default();
        let end = later(now, self.site.change_log_retention);
        let insert = "INSERT INTO change_log
                          (id, at, who, through, operation, object, summary, expires_at)
                      VALUES ($1, $2, $3, $4, $5, $6, $7, $8)";
        let insert = sql!(insert, id, now, who, through, operation, object, shorten(summary), end);
        // The change stands, so its caller must not be told that it failed.
        if let Err(error) = self.store.execute(insert).await {
            tracing::warn!(who = self.who, operation, "a change is not in the log: {error}");
        }
    }
}

fn shorten(notice: &str) -> String {
    let line = clean(notice.lines().next().unwrap_or_default());
    // Advice on commands is no part of what was done.
    let line = line.find(". `").map_or(&*line, |end| &line[..=end]);
    let words = line.split(' ').map(|word| if word.contains("://") { "(a link)" } else { word });
    Vec::from_iter(words).join(" ").chars().take(MAX_SUMMARY_CHARS).collect()
}

/// The newest first. A limited operator gets their own changes, and those to what they manage.
pub async fn read(
    call: &Call,
    filter: &ChangeFilter<'_>,
    limit: usize,
) -> Result<Vec<LoggedChange>> {
    let mut parameters: Vec<Value> = vec![limit.into(), call.store.now().into()];
    let mut visible = call.managed().condition("object", &mut parameters);
    let mut place = |value: Value| {
        parameters.push(value);
        format!("${}", parameters.len())
    };
    if let Ok(user) = call.user() {
        // The login may have been somebody else's before.
        let login = place(user.login.as_str().into());
        let start = place(user.created_at.into());
        visible += &format!(" OR who = {login} AND through <> '{COMMAND}' AND at >= {start}");
    }
    let mut conditions = format!("expires_at > $2 AND ({visible})");
    if let Some(who) = filter.who {
        let typed = place(clean(who).into());
        conditions += &format!(" AND who IN ({typed}, {})", place(fold_name(&clean(who)).into()));
    }
    if let Some(text) = filter.text {
        let pattern = place(like::containing(text).into());
        conditions += &format!(
            r" AND lower(object || ' ' || operation || ' ' || summary) LIKE lower({pattern}) ESCAPE '\'"
        );
    }
    if let Some(since) = filter.since {
        conditions += &format!(" AND at >= {}", place(since.into()));
    }
    if let Some(id) = filter.before {
        conditions += &format!(" AND id < {}", place(clean(id).into()));
    }
    let select = format!(
        "SELECT id, at, who, through, operation, object, summary FROM change_log
         WHERE {conditions} ORDER BY id DESC LIMIT $1"
    );
    let entry = |mut record: Record| {
        Ok(LoggedChange {
            id: record.take()?,
            at: record.take()?,
            who: record.take()?,
            through: record.take()?,
            operation: record.take()?,
            object: Some(record.take::<String>()?).filter(|it| !it.is_empty()),
            summary: record.take()?,
        })
    };
    call.store.query(Statement::new(select, parameters)).await?.into_iter().map(entry).collect()
}
