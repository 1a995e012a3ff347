//! Who became a recipient through an alias, a forward or a list, and what the sender wrote instead.
//!
//! [`crate::Expansion`] writes this. A row keeps the entries of its own recipients only.

use std::collections::BTreeMap;

use serde_json::{Map, Value};

use super::{State, key};
use crate::{Address, Envelope};

/// By [`Address::canonical`] of the recipient.
pub type Forwarded = BTreeMap<String, Address>;

impl State {
    /// The address by which the sender's message came to `recipient`, through however many
    /// expansions. That is `recipient` itself if the sender named it.
    pub fn addressed_as(&self, recipient: &Address) -> Address {
        self.forwarded_from(recipient).unwrap_or_else(|| recipient.clone())
    }

    /// Whether the sender named `recipient`, rather than an address that leads to it.
    pub fn sender_named(&self, recipient: &Address) -> bool {
        self.forwarded_from(recipient).is_none()
    }

    /// A copy for the part of a message that has these recipients. It takes time for them alone, so
    /// that splitting a large expansion into single recipients stays linear.
    pub fn for_part(&self, envelope: &Envelope) -> Self {
        let name = key::FORWARDED.name;
        let Some(Value::Object(all)) = self.json(name) else { return self.clone() };
        let others = self.entries().filter(|(other, _)| *other != name);
        let mut state: Map<_, _> =
            others.map(|(key, value)| (key.clone(), value.clone())).collect();
        let entry = |key: String| all.get(&key).map(|original| (key, original.clone()));
        let own: Map<_, _> =
            envelope.addresses().map(Address::canonical).filter_map(entry).collect();
        if !own.is_empty() {
            state.insert(name.to_owned(), own.into());
        }
        Self(Some(state))
    }

    pub(crate) fn forwarded_from(&self, recipient: &Address) -> Option<Address> {
        self.json(key::FORWARDED.name)?.get(recipient.canonical())?.as_str()?.parse().ok()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_part_keeps_only_its_own_entries() {
        let forwarded = json!({"a@x.test": "All@x.test", "b@x.test": "All@x.test"});
        let state: State =
            serde_json::from_value(json!({"spam": false, "forwarded": forwarded})).unwrap();
        let part = |to: &str| json!(state.for_part(&Envelope::new(None, [to.parse().unwrap()])));
        assert_eq!(
            part("B@x.test"),
            json!({"spam": false, "forwarded": {"b@x.test": "All@x.test"}})
        );
        assert_eq!(part("c@x.test"), json!({"spam": false}));
    }
}
