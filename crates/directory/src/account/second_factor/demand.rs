//! Who must have a second factor. Until they do, the console only lets them set one up.

use pepsi_config::{Value, choice};
use pepsi_store::{Error, Result, Statement, Store, sql};

use super::SecondFactor;
use crate::account::Account;

choice! {
    pub enum Demand {
        Nobody = "nobody",
        Operators = "operators",
        All = "all",
    }
}

impl Demand {
    pub async fn read(store: &Store) -> Result<Self> {
        let select = sql!("SELECT whom FROM second_factor_demand");
        match store.query_column::<String>(select).await?.pop() {
            Some(whom) => Self::from_text(&whom).map_err(Error::Data),
            None => Ok(Self::Nobody),
        }
    }

    pub fn write(self) -> Statement {
        let upsert = "INSERT INTO second_factor_demand (id, whom) VALUES (1, $1)
                      ON CONFLICT (id) DO UPDATE SET whom = excluded.whom";
        sql!(upsert, self.as_str())
    }

    pub fn applies_to(self, account: &Account) -> bool {
        self == Self::All || (self == Self::Operators && account.is_any_operator())
    }
}

/// Whether the account must have one, and has none.
pub async fn is_unmet(store: &Store, account: &Account) -> Result<bool> {
    Ok(Demand::read(store).await?.applies_to(account)
        && SecondFactor::of(store, &account.login).await?.is_none())
}
