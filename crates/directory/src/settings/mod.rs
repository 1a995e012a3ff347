//! Per-address settings: an address's own value, else its domain's, else the stage's section's.
//!
//! A stage declares them as a [`PerAddress`](pepsi_config::PerAddress) field of its options and
//! reads them with [`apply`]. Whatever edits them gets each [`Change`] from the [`Catalogue`], so
//! that only sound values are stored.

mod catalogue;
mod lookup;

pub use catalogue::{Catalogue, Change, Definition};
use derive_more::Display;
pub use lookup::{Whose, apply, of};
use pepsi_mail::{Address, Domain};
use pepsi_store::{Record, Result, Store, sql};
use serde::Serialize;

/// Whom a setting belongs to: a mailbox, whatever its letter case and `+detail`, or a domain.
#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Display)]
pub struct Scope(String);

/// A stored value.
#[derive(Debug, Clone, Serialize)]
pub struct Setting {
    #[serde(rename = "address")]
    pub scope: Scope,
    /// Such as `vacation.range`.
    pub name: String,
    pub value: String,
}

const SELECT: &str = "SELECT scope, program || '.' || name, value FROM setting";

impl Scope {
    pub fn of(address: &Address) -> Self {
        Self(address.mailbox())
    }

    pub fn domain(&self) -> &str {
        self.0.rsplit('@').next().unwrap_or_default()
    }

    /// The scopes whose values count here, the weaker first. For a domain both are itself.
    fn layers(&self) -> [Self; 2] {
        [Self(format!("@{}", self.domain())), self.clone()]
    }
}

pepsi_config::value!(Scope, "address or @domain", |text| match text.strip_prefix('@') {
    Some(domain) => Ok(Scope(format!("@{}", Domain::from_text(domain)?))),
    None => Ok(Scope::of(&Address::from_text(text)?)),
});

impl Setting {
    /// Every stored value, by scope and name.
    pub async fn all(store: &Store) -> Result<Vec<Self>> {
        // A removed account's scope is no address.
        let select = sql!(format!("{SELECT} WHERE scope LIKE '%@%'"));
        let mut all = Self::from_records(store.query(select).await?)?;
        all.sort_by(|a, b| (&a.scope, &a.name).cmp(&(&b.scope, &b.name)));
        Ok(all)
    }

    /// The stored values that count for `scope`, its own and its domain's, by name.
    pub async fn in_force(store: &Store, scope: &Scope) -> Result<Vec<Self>> {
        let [domain, own] = scope.layers();
        let select = sql!(format!("{SELECT} WHERE scope IN ($1, $2)"), domain.0, own.0);
        let stored = Self::from_records(store.query(select).await?)?;
        let (mut own, mut inherited): (Vec<_>, Vec<_>) =
            stored.into_iter().partition(|setting| setting.scope == *scope);
        inherited.retain(|it| !own.iter().any(|setting| is_under(&it.name, &setting.name)));
        own.append(&mut inherited);
        own.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(own)
    }

    fn from_records(records: Vec<Record>) -> Result<Vec<Self>> {
        let setting = |mut record: Record| {
            Ok(Self { scope: Scope(record.take()?), name: record.take()?, value: record.take()? })
        };
        records.into_iter().map(setting).collect()
    }
}

/// Whether `name` is `stem`, or `stem` with more after a dot.
fn is_under(name: &str, stem: &str) -> bool {
    name.strip_prefix(stem).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
}
