//! A login's row in `sending_login`. Admission makes it, unless the login is exempt from limits.

use jiff::Timestamp;
use pepsi_store::{Record, Result, Statement, Store, sql};

use super::hold::Hold;
use super::limits::OwnLimits;

const SELECT: &str = "SELECT login, recipients, day_ends_at, sending_limit, recipients_per_day,
        new_recipients_per_hour, new_recipients_per_day, bounces_per_hour, spam_per_hour,
        hold_id, stopped_password, resumed_at, released_at, held_at, cause, reason
    FROM sending_login";

#[derive(Default)]
pub struct Sender {
    pub login: String,
    recipients: u64,
    day_ends_at: Timestamp,
    pub own_limits: OwnLimits,
    /// Set from its first hold on.
    pub hold_id: Option<String>,
    pub stopped_password: Option<String>,
    pub resumed_at: Timestamp,
    pub released_at: Timestamp,
    pub hold: Option<Hold>,
}

impl Sender {
    /// One that has no row yet.
    pub fn new(login: &str) -> Self {
        Self { login: login.into(), ..Self::default() }
    }

    pub async fn find(store: &Store, login: &str) -> Result<Option<Self>> {
        let select = sql!(format!("{SELECT} WHERE login = $1"), login);
        store.query_first(select).await?.map(Self::read).transpose()
    }

    /// Those whose mail is held, the latest first.
    pub async fn held(store: &Store) -> Result<Vec<Self>> {
        let select = format!(
            "{SELECT} WHERE held_at IS NOT NULL AND login NOT LIKE 'removed:%'
             ORDER BY held_at DESC, login"
        );
        store.query(sql!(select)).await?.into_iter().map(Self::read).collect()
    }

    pub fn recipients_today(&self, now: Timestamp) -> u64 {
        if now < self.day_ends_at { self.recipients } else { 0 }
    }

    /// Makes sure that it has a row.
    pub fn insert(&self) -> Statement {
        sql!("INSERT INTO sending_login (login) VALUES ($1) ON CONFLICT DO NOTHING", &self.login)
    }

    pub fn set_limits(&self, limits: OwnLimits) -> Statement {
        let update = "UPDATE sending_login SET sending_limit = $2, recipients_per_day = $3,
                new_recipients_per_hour = $4, new_recipients_per_day = $5, bounces_per_hour = $6,
                spam_per_hour = $7
            WHERE login = $1";
        sql!(
            update,
            &self.login,
            limits.sending_limit,
            limits.recipients_per_day,
            limits.new_recipients_per_hour,
            limits.new_recipients_per_day,
            limits.bounces_per_hour,
            limits.spam_per_hour,
        )
    }

    fn read(mut record: Record) -> Result<Self> {
        Ok(Self {
            login: record.take()?,
            recipients: record.take()?,
            day_ends_at: record.take()?,
            own_limits: OwnLimits {
                sending_limit: record.take()?,
                recipients_per_day: record.take()?,
                new_recipients_per_hour: record.take()?,
                new_recipients_per_day: record.take()?,
                bounces_per_hour: record.take()?,
                spam_per_hour: record.take()?,
            },
            hold_id: record.take()?,
            stopped_password: record.take()?,
            resumed_at: record.take()?,
            released_at: record.take()?,
            hold: match record.take()? {
                Some(since) => Some(Hold { since, cause: record.take()?, reason: record.take()? }),
                None => None,
            },
        })
    }
}
