//! The rules among an account's scripts. A write fails if a client has changed the script meanwhile.

use pepsi_operation::Failure;
use pepsi_store::{Store, sql};

use super::RuleSet;
use crate::Error;
use crate::owner::Owner;
use crate::sieve::scripts::{self, MOST_SCRIPTS, Script};

const NAME: &str = "Rules";

pub struct StoredRules {
    pub owner: Owner,
    pub set: RuleSet,
    /// The script that has the rules.
    pub own: Option<Script>,
    pub others: Vec<Script>,
}

impl StoredRules {
    pub async fn read(owner: Owner, store: &Store) -> Result<Self, Failure> {
        let mut others = scripts::all(store, &owner).await?;
        others.sort_by_key(|script| !script.is_active);
        let mut sets = others.iter().map(|script| RuleSet::of(&script.text)).enumerate();
        let (own, set) = match sets.find_map(|(place, set)| Some((place, set?))) {
            Some((place, set)) => (Some(others.remove(place)), set),
            None => (None, RuleSet::default()),
        };
        Ok(Self { owner, set, own, others })
    }

    /// The script that filters in place of the rules.
    pub fn foreign(&self) -> Option<&Script> {
        self.others.iter().find(|script| script.is_active)
    }

    /// Gives the script's name. A new one becomes active if no other is.
    pub async fn write(&self, store: &Store) -> Result<String, Failure> {
        let text = self.set.script();
        scripts::check(&text).await.map_err(|error| match error {
            Error::Impossible(cause) => Failure::invalid(format!("That is too much: {cause}.")),
            other => other.into(),
        })?;
        if self.own.is_none() && self.others.len() >= MOST_SCRIPTS {
            return Err(Failure::invalid(format!(
                "There are {MOST_SCRIPTS} scripts already. Delete one in your mail program."
            )));
        }
        let update =
            "UPDATE sieve_script SET text = $3 WHERE owner = $1 AND name = $2 AND text = $4";
        let insert = "INSERT INTO sieve_script (owner, name, text, is_active)
            SELECT $1, $2, $3, CASE WHEN EXISTS
                (SELECT 1 FROM sieve_script WHERE owner = $1 AND is_active = 1) THEN 0 ELSE 1 END
            WHERE EXISTS (SELECT 1 FROM account WHERE mailbox = $1) ON CONFLICT DO NOTHING";
        let name = self.own.as_ref().map_or_else(|| self.free_name(), |own| own.name.clone());
        let write = match &self.own {
            Some(own) => sql!(update, &self.owner, &name, &text, &own.text),
            None => sql!(insert, &self.owner, &name, &text),
        };
        match store.execute(write.guarded()).await {
            Ok(_) => Ok(name),
            Err(pepsi_store::Error::Guard) => {
                Err(Failure::invalid("The rules have just been changed elsewhere. Try again."))
            }
            Err(error) => Err(error.into()),
        }
    }

    fn free_name(&self) -> String {
        let mut name = NAME.to_owned();
        let mut number = 1;
        while self.others.iter().any(|script| script.name == name) {
            number += 1;
            name = format!("{NAME} {number}");
        }
        name
    }
}
