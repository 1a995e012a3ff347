//! The JSON `state` that travels with a message: the only channel between stages.
//!
//! The object is kept as JSON, so that keys of custom stages survive untouched. The constants in
//! [`key`] give the known keys their types. No stage sees one of the wrong shape: a state from
//! the database or from a custom stage must pass [`State::check`].

mod blocks;
mod crypto;
mod delivery;
mod distribution;
mod forwarded;
mod ingress;
mod junk;
pub mod key;
mod list;
mod policy;
pub mod schema;

use std::marker::PhantomData;

pub use blocks::Blocks;
pub use crypto::*;
pub use delivery::*;
pub use distribution::*;
pub use forwarded::Forwarded;
pub use ingress::*;
pub use junk::{Junk, SpamScore, SpamVerdict};
pub use list::*;
pub use policy::*;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

/// A JSON object, or `null` as the bounce stage leaves it. No string in it holds a NUL, which
/// PostgreSQL would refuse.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(from = "Option<Map<String, Value>>")]
pub struct State(Option<Map<String, Value>>);

/// A top-level key whose value is a `T`.
pub struct Key<T> {
    pub name: &'static str,
    value: PhantomData<fn() -> T>,
}

impl<T> Key<T> {
    pub const fn new(name: &'static str) -> Self {
        Self { name, value: PhantomData }
    }
}

impl State {
    pub const NULL: Self = Self(None);

    pub fn get<T: DeserializeOwned>(&self, key: Key<T>) -> Option<T> {
        T::deserialize(self.json(key.name)?).ok()
    }

    /// Names the first known key that has the wrong shape. `null` counts as absent.
    pub fn check(&self) -> Result<(), String> {
        for (name, value) in self.entries().filter(|(_, value)| !value.is_null()) {
            if let Err(error) = schema::check(name, value) {
                return Err(format!("state.{name} is one of Pepsi's keys, and malformed: {error}"));
            }
        }
        Ok(())
    }

    /// Whether a flag is present and true.
    pub fn is(&self, flag: Key<bool>) -> bool {
        self.get(flag) == Some(true)
    }

    pub fn has<T>(&self, key: Key<T>) -> bool {
        self.json(key.name).is_some_and(|value| !value.is_null())
    }

    pub fn json(&self, name: &str) -> Option<&Value> {
        self.0.as_ref()?.get(name)
    }

    pub fn set<T: Serialize>(&mut self, key: Key<T>, value: T) {
        // The state types have only strings as map keys, so this cannot fail.
        self.set_json(key.name, serde_json::to_value(value).unwrap_or_default());
    }

    pub fn set_json(&mut self, name: &str, mut value: Value) {
        replace_nul(&mut value);
        self.0.get_or_insert_default().insert(name.replace('\0', "\u{FFFD}"), value);
    }

    pub fn remove(&mut self, name: &str) -> Option<Value> {
        self.0.as_mut()?.remove(name)
    }

    /// Replaces whole top-level keys, as PostgreSQL's `||` does on objects. Merging an object into
    /// `null` gives that object, and merging `null` changes nothing.
    pub fn merge(&mut self, new: State) {
        if let Some(new) = new.0 {
            self.0.get_or_insert_default().extend(new);
        }
    }

    pub fn entries(&self) -> impl Iterator<Item = (&String, &Value)> {
        self.0.iter().flatten()
    }
}

impl From<Option<Map<String, Value>>> for State {
    fn from(mut object: Option<Map<String, Value>>) -> Self {
        if let Some(object) = &mut object {
            replace_nul_in_object(object);
        }
        Self(object)
    }
}

fn replace_nul(value: &mut Value) {
    match value {
        Value::String(text) if text.contains('\0') => *text = text.replace('\0', "\u{FFFD}"),
        Value::Array(items) => items.iter_mut().for_each(replace_nul),
        Value::Object(object) => replace_nul_in_object(object),
        _ => {}
    }
}

fn replace_nul_in_object(object: &mut Map<String, Value>) {
    if object.keys().any(|name| name.contains('\0')) {
        let rename = |(name, value): (String, Value)| (name.replace('\0', "\u{FFFD}"), value);
        *object = std::mem::take(object).into_iter().map(rename).collect();
    }
    object.values_mut().for_each(replace_nul);
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn state(value: Value) -> State {
        serde_json::from_value(value).unwrap()
    }

    #[test]
    fn the_merge_replaces_whole_keys_and_keeps_nulls() {
        let mut merged = state(json!({"a": {"x": 1}, "b": 1, "c": 1}));
        merged.merge(state(json!({"a": {"y": 2}, "b": null})));
        assert_eq!(json!(merged), json!({"a": {"y": 2}, "b": null, "c": 1}));
    }

    #[test]
    fn merging_into_null_gives_an_object() {
        let mut merged = State::NULL;
        merged.merge(State::NULL);
        assert_eq!(json!(merged), json!(null));
        merged.merge(state(json!({"attempts": 1})));
        assert_eq!(json!(merged), json!({"attempts": 1}));
    }

    #[test]
    fn no_nul_gets_in() {
        let mut state = state(json!({"k\0": ["\0"]}));
        state.set(key::LAST_ERROR, "a\0".into());
        assert_eq!(json!(state), json!({"k\u{FFFD}": ["\u{FFFD}"], "last_error": "a\u{FFFD}"}));
    }

    #[test]
    fn a_known_key_of_the_wrong_shape_is_named() {
        assert_eq!(state(json!({"spam": null, "paid": true, "own": "yes"})).check(), Ok(()));
        assert!(state(json!({"spam": "yes"})).check().unwrap_err().starts_with("state.spam "));
    }
}
