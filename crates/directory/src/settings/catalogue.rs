//! The settings that exist, who may change them, and changes that have been checked.

use pepsi_config::{Invalid, OptionDoc, did_you_mean};
use pepsi_pipeline::{Pipeline, Program, Site};
use pepsi_store::{Statement, Transaction, sql};

use super::{Scope, is_under};
use crate::held_review;

const MAX_VALUE_LENGTH: usize = 8192;

/// The per-address options of some programs.
pub struct Catalogue(Vec<Definition>);

pub struct Definition {
    /// Such as `vacation.range`.
    pub name: String,
    pub option: OptionDoc,
}

/// A sound value to store, or one to remove.
#[derive(Debug, PartialEq, Eq)]
pub struct Change {
    name: String,
    value: Option<String>,
}

impl Catalogue {
    pub fn of(programs: &[Program]) -> Self {
        let definitions = programs.iter().flat_map(|program| {
            let options = (program.options)().into_iter().filter(|option| option.per_address);
            options.map(|option| Definition {
                name: format!("{}.{}", program.name, option.name.to_lowercase()),
                option,
            })
        });
        Self(definitions.collect())
    }

    /// Only what has an effect, since `pipeline` has a stage for it.
    pub fn in_use(pipeline: &Pipeline) -> Self {
        let mut programs = Vec::from_iter(pipeline.stages().map(|stage| stage.program));
        programs.sort_by_key(|program| program.name);
        programs.dedup_by_key(|program| program.name);
        Self::of(&programs)
    }

    pub fn definitions(&self) -> &[Definition] {
        &self.0
    }

    /// `name` may be in any letter case.
    pub fn find(&self, name: &str) -> Result<&Definition, String> {
        self.get(name).ok_or_else(|| self.unknown(name))
    }

    /// The same, without the cost of suggesting another name.
    pub fn get(&self, name: &str) -> Option<&Definition> {
        let name = name.to_lowercase();
        let option = name.split_once('.')?.1.to_uppercase();
        self.0.iter().find(|it| is_under(&name, &it.name) && it.option.is_named(&option))
    }

    /// The operator's change: sets `name` to `value`, or without one unsets it.
    pub fn change(&self, name: &str, value: Option<&str>) -> Result<Change, String> {
        let definition = self.find(name)?;
        let (name, value) = (name.to_lowercase(), value.map(|it| it.trim().replace("\r\n", "\n")));
        let checked = value.as_deref().map_or(Ok(()), |value| definition.check(value));
        checked.map_err(|reason| format!("{name}: {reason}"))?;
        Ok(Change { name, value })
    }

    /// The same for a user, who may only change what `USER_SETTINGS` lists.
    pub fn change_by_user(
        &self,
        site: &Site,
        name: &str,
        value: Option<&str>,
    ) -> Result<Change, String> {
        let definition = self.find(name)?;
        if !definition.is_open_to_users(site) {
            return Err(format!("only the postmaster can change {}", definition.name));
        }
        self.change(name, value)
    }

    /// Refuses an entry of `USER_SETTINGS` that stands for no setting.
    pub fn check(&self, site: &Site) -> Result<(), Invalid> {
        let is_idle = |pattern: &&String| !self.0.iter().any(|it| it.matches(pattern));
        match site.user_settings.iter().find(is_idle) {
            Some(pattern) => Err(Invalid::new("USER_SETTINGS", self.unknown(pattern))),
            None => Ok(()),
        }
    }

    fn unknown(&self, name: &str) -> String {
        let hint = did_you_mean(name, self.0.iter().map(|definition| &definition.name));
        format!("there is no setting {name:?}{hint}")
    }
}

impl Definition {
    pub fn is_open_to_users(&self, site: &Site) -> bool {
        site.user_settings.iter().any(|pattern| self.matches(pattern))
    }

    /// Says what is wrong with `value`.
    pub fn check(&self, value: &str) -> Result<(), String> {
        if value.len() > MAX_VALUE_LENGTH {
            return Err(format!("the value is longer than {MAX_VALUE_LENGTH} bytes"));
        }
        if value.contains(|c: char| c.is_control() && !matches!(c, '\n' | '\t')) {
            return Err("the value has a control character".into());
        }
        (self.option.check)(value).map_err(|reason| match &*self.option.kind {
            "yes, no" => "write yes or no".into(),
            kind if kind.contains(", ") => format!("write one of {kind}"),
            _ if value.is_empty() => "this cannot be blank".into(),
            _ => reason,
        })
    }

    fn matches(&self, pattern: &str) -> bool {
        let pattern = pattern.to_lowercase();
        pattern.strip_suffix('*').map_or(self.name == pattern, |start| self.name.starts_with(start))
    }
}

impl Change {
    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn value(&self) -> Option<&str> {
        self.value.as_deref()
    }

    /// The writes that make this change for `scope`, and have its held mail looked at again.
    pub fn writes(&self, scope: &Scope) -> Transaction {
        Transaction::from_iter([self.statement(scope), held_review::request(&scope.0, "")])
    }

    fn statement(&self, scope: &Scope) -> Statement {
        let (program, name) = self.name.split_once('.').unwrap_or_default();
        let upsert = "INSERT INTO setting (scope, program, name, value) VALUES ($1, $2, $3, $4)
                      ON CONFLICT (scope, program, name) DO UPDATE SET value = excluded.value";
        let delete = "DELETE FROM setting WHERE scope = $1 AND program = $2 AND name = $3";
        match &self.value {
            Some(value) => sql!(upsert, &scope.0, program, name, value),
            None => sql!(delete, &scope.0, program, name),
        }
    }
}
