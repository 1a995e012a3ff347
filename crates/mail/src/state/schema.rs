//! The known keys by name, for checking a state, and what a postmaster writes about one.

use serde::de::DeserializeOwned;
use serde_json::Value;

use super::Key;
use super::key::*;

macro_rules! known_keys {
    ($($key:ident)+) => {
        /// The top-level keys of the stock pipeline.
        pub const KEYS: &[&str] = &[$($key.name),+];

        /// Fails if `name` is a known key, and `value` is not of its type.
        pub fn check(name: &str, value: &Value) -> serde_json::Result<()> {
            $(if name == $key.name {
                return read($key, value).map(drop);
            })+
            Ok(())
        }

        /// `value` after a trip through the type of the key `name`, if that is a known key.
        #[cfg(test)]
        fn retype(name: &str, value: &Value) -> Option<Value> {
            $(if name == $key.name {
                return serde_json::to_value(read($key, value).ok()?).ok();
            })+
            None
        }
    };
}

known_keys! {
    LIST LIST_APPLICATION
    ORIGIN AUTH LOCAL_ORIGIN DSN SPAM BOUNCE ATTEMPTS LAST_ERROR DELAY_SENT SRS TLSRPT
    THROTTLED WAITED
    DOT_FORWARD PAYMENT REPORT_STAGE
    DOT_FORWARDERS LANGUAGE MILTER SECRETARY PAID PAY_DEADLINE VACATION CRYPTO ENCRYPTED
    SIGNATURE_VERIFIED KEYDISC DISPATCH_ERROR REQUIRETLS FORWARDED EXPANDED
    JUNK JUNK_RELEASED SPAM_FILTER
    DISTRIBUTION LIST_COPY
    NEXT_HOP
    ACCOUNT_HOLD
    SECURE COPIES
    BLOCKED_BY
}

fn read<T: DeserializeOwned>(_: Key<T>, value: &Value) -> serde_json::Result<T> {
    T::deserialize(value)
}

/// The known members of the object at a path such as `origin.tls`.
pub fn members(path: &str) -> impl Iterator<Item = &'static str> + use<> {
    let names = match path {
        "origin" => {
            "remote_ip helo esmtp smtputf8 body_8bit declared_size tls listener reverse_dns iprev \
             auth_method auth_mechanism auth_identity auth_authzid from_bound trusted_relay \
             forwarded_by login authserv_id ar_results sender_takes_mail listed_by"
        }
        "origin.tls" => "version cipher sni",
        "origin.listener" => "local_addr mode",
        "auth" => {
            "spf dkim dmarc arc spf_domain dkim_domains arc_sealers arc_last_sealer vouched_by"
        }
        "junk" => "by reason routed bypassed",
        "spam_filter" => "score verdict reasons",
        "dsn" => "ret envid rcpt",
        "bounce" => {
            "kind diagnostic failed_recipient remote_mta smtp_code enhanced_status phase \
             reply_text notify orcpt envid action others"
        }
        "lane_wait" => "tenths counted_at",
        "dot_forward" => "kept done",
        "list" => "address id role reference",
        "list_application" => "address name digest",
        "account_hold" => "id login reason",
        "srs" => "original",
        "milter" => {
            "stage verdict version elapsed_ms actions reply_code quarantine_reason \
             rejected_recipients error"
        }
        "secretary" => "cookie deadline whitelist confirmed abandoned",
        "payment" => "order_id amount requested",
        "vacation" => "notified recipient range language",
        "keydisc" => "address since",
        "secure_subject" => "author",
        "encrypt_copies" => "encrypted cleartext",
        "distribution" => "step after copies since post",
        "list_copy" => "list author arrival",
        "list_copy.arrival" => "arc results",
        "crypto" => "out in store",
        "crypto.out" => {
            "signed protocol signer signer_fingerprint key_attached client_protected opportunistic \
             recipients"
        }
        "crypto.in" => {
            "encrypted decrypted decryption failure route protocol decrypted_with for_client \
             client_fingerprint outer_gossip signature layers"
        }
        "crypto.in.decrypted_with" => "identity address fingerprint",
        "crypto.in.signature" => {
            "status failure signer fingerprint key_source trust algorithm signed_at \
             covers_plaintext revocation_unknown"
        }
        "crypto.store" => "outcome protocol fingerprint container downgraded reason",
        _ => "",
    };
    names.split_whitespace()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const SPECIFICATION: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../../shared/spec");

    #[test]
    fn every_example_in_the_specification_round_trips() {
        let Ok(files) = std::fs::read_dir(SPECIFICATION) else {
            assert!(std::env::var("CI").as_deref() != Ok("true"), "{SPECIFICATION} is missing");
            return eprintln!("skipped: {SPECIFICATION} is missing");
        };
        let texts = files.map(|file| std::fs::read_to_string(file.unwrap().path()).unwrap());
        let examples: Vec<_> = texts.flat_map(|text| examples_in(&text)).collect();
        assert_eq!(examples.len(), 11);
        for mut example in examples {
            // The example for `arc_sealers` is an excerpt: no row lacks the other verdicts.
            if let Some(auth) = example.get_mut("auth").and_then(Value::as_object_mut) {
                for check in ["spf", "dkim", "dmarc"] {
                    auth.entry(check).or_insert("fail".into());
                }
            }
            assert_round_trips(example);
        }
    }

    #[test]
    fn members_that_the_specification_names_only_in_prose_round_trip() {
        let time = "2026-08-01T12:00:00Z";
        assert_round_trips(json!({
            "paid": true, "pay_deadline": time, "tlsrpt": true, "dot-forwarders": ["bob"],
            "payment": {"order_id": "o", "amount": "EUR:1", "requested": true},
            "language": "de, en;q=0.5", "encrypted": true, "signature_verified": true,
            "secretary": {"cookie": "c", "deadline": time, "whitelist": "w", "confirmed": true},
            "milter": {"stage": "m", "verdict": "failed", "elapsed_ms": 1, "actions": [], "error": "e"},
            "crypto": {
                "out": {"signed": false, "key_attached": true, "client_protected": true,
                        "recipients": {"a@x.test": {"outcome": "signed-only", "route": "r", "reason": "r"}}},
                "in": {"encrypted": true, "decrypted": false, "decryption": "for-client",
                       "for_client": true, "client_fingerprint": "AB", "outer_gossip": true,
                       "signature": {"status": "valid-untrusted", "trust": "wkd", "covers_plaintext": false},
                       "layers": [{"kind": "signed", "protocol": "smime", "encoding": "cms",
                                   "verdict": "good", "covers_ciphertext": true}]},
                "store": {"outcome": "reencrypted", "protocol": "openpgp", "fingerprint": "AB",
                          "container": "seipdv2-aead", "downgraded": false},
            },
        }));
    }

    #[test]
    fn the_manual_names_every_key_and_member() {
        let manual = include_str!("../../../../docs/state.md");
        let mut paths: Vec<_> = KEYS.iter().map(ToString::to_string).collect();
        while let Some(path) = paths.pop() {
            let name = path.rsplit('.').next().unwrap();
            let is_named = [name, &path].iter().any(|name| manual.contains(&format!("`{name}`")));
            assert!(is_named, "docs/state.md lacks {path}");
            paths.extend(members(&path).map(|member| format!("{path}.{member}")));
        }
    }

    /// Each JSON object that starts a line, read without its `//` comments.
    fn examples_in(text: &str) -> Vec<Value> {
        let lines: Vec<_> = text.lines().map(|line| line.split("//").next().unwrap()).collect();
        let text = lines.join("\n");
        let first_value =
            |rest| serde_json::Deserializer::from_str(rest).into_iter().next().unwrap().unwrap();
        text.match_indices("\n{").map(|(start, _)| first_value(&text[start..])).collect()
    }

    fn assert_round_trips(state: Value) {
        for (name, value) in state.as_object().unwrap() {
            let retyped = retype(name, value).expect(name);
            assert_eq!(without_nulls(retyped), without_nulls(value.clone()));
            assert_members_are_known(name, value);
        }
    }

    fn assert_members_are_known(path: &str, value: &Value) {
        let object = value.as_object().filter(|_| path != "crypto.out.recipients");
        for (name, value) in object.into_iter().flatten() {
            assert!(members(path).any(|member| member == name), "{path}.{name}");
            assert_members_are_known(&format!("{path}.{name}"), value);
        }
    }

    fn without_nulls(value: Value) -> Value {
        let Value::Object(object) = value else { return value };
        let present = object.into_iter().filter(|(_, value)| !value.is_null());
        present.map(|(name, value)| (name, without_nulls(value))).collect()
    }
}
