//! What ingress records: the connection, its verdicts and the sender's wishes for reports.

use std::net::IpAddr;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::{Address, Domain, Notify, Ret, is_within};

/// The connection that delivered the message. Mail that Pepsi itself writes has none.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Origin {
    /// Null for local injection.
    pub remote_ip: Option<IpAddr>,
    pub helo: Option<String>,
    pub esmtp: bool,
    pub smtputf8: bool,
    pub body_8bit: bool,
    pub declared_size: Option<u64>,
    pub tls: Option<OriginTls>,
    pub listener: Option<OriginListener>,
    pub reverse_dns: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub iprev: Option<Verdict>,
    /// Whether the envelope sender's domain can get mail. Absent if the DNS did not say.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sender_takes_mail: Option<bool>,
    /// The DNS lists that name the client, with too little weight to refuse it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub listed_by: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub auth_method: Option<AuthMethod>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub auth_mechanism: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub auth_identity: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub auth_authzid: Option<String>,
    /// For a submission: its `From` is one mailbox that is bound to the account.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub from_bound: Option<bool>,
    /// A relay that the listener names has vouched for the sender.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub trusted_relay: Option<bool>,
    /// The login or the address of a delivery agent that passed the message on. Such mail has no
    /// `auth_method`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub forwarded_by: Option<String>,
    /// The login under which the client's rights are kept, if it gave another name or spelling.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub login: Option<String>,
    pub authserv_id: String,
    /// The body of our `Authentication-Results` field after the authserv-id.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ar_results: Option<String>,
}

impl Origin {
    /// The login that submitted or forwarded it. For an agent without one, that is its address.
    pub fn account_login(&self) -> Option<&str> {
        self.login.as_deref().or(self.auth_identity.as_deref()).or(self.forwarded_by.as_deref())
    }

    /// The domain of the envelope sender that the client gave, if SPF was checked for one.
    pub fn checked_domain(&self) -> Option<&str> {
        self.ar_results.as_ref()?.split([' ', ';']).find_map(|it| it.strip_prefix("smtp.mailfrom="))
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct OriginTls {
    pub version: String,
    pub cipher: String,
    pub sni: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct OriginListener {
    pub local_addr: String,
    pub mode: String,
}

/// How a session proved that it may submit mail.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum AuthMethod {
    Sasl,
    Peercred,
    ClientCert,
    Mynetworks,
}

/// What the message claims, as checked on arrival.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Auth {
    pub spf: Verdict,
    pub dkim: Verdict,
    pub dmarc: Verdict,
    pub arc: Verdict,
    /// The domain for which SPF passed: the envelope sender's, or the client's for a bounce.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub spf_domain: Option<String>,
    /// The `d=` of each DKIM signature that passed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dkim_domains: Option<Vec<String>>,
    /// The `d=` of each ARC seal. To be trusted only if `arc` is `pass`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub arc_sealers: Option<Vec<String>>,
    /// The `d=` of the latest seal. Read it with [`Auth::valid_last_sealer`].
    #[serde(skip_serializing_if = "Option::is_none")]
    pub arc_last_sealer: Option<String>,
    /// The trusted sealer who saw DMARC pass, although it fails here.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub vouched_by: Option<String>,
    /// Members that a custom stage added, which rewriting this key must keep.
    #[serde(flatten)]
    pub other: Map<String, Value>,
}

impl Auth {
    /// Whether SPF or DKIM shows that the envelope sender is not forged, so that it may get a bounce.
    pub fn vouches_for_sender(&self, sender: &Address) -> bool {
        let domain = sender.domain();
        (self.spf == Verdict::Pass && self.spf_domain.as_deref() == Some(domain))
            || self.signers().any(|signer| is_within(domain, signer))
    }

    /// Whether a signature passed that speaks for `from`, the domain in the `From` field. One by a
    /// subdomain, which may be in other hands, counts only if DMARC passed too.
    pub fn has_dkim_aligned_with(&self, from: &Domain) -> bool {
        self.signers().any(|signer| {
            is_within(from, signer) || (self.dmarc == Verdict::Pass && is_within(signer, from))
        })
    }

    /// The sealer from whom the message has come unchanged.
    pub fn valid_last_sealer(&self) -> Option<&str> {
        // `arc_sealers` names each domain once, so its order does not tell who was last.
        let only = self.arc_sealers.as_ref().filter(|all| all.len() == 1).map(|all| &all[0]);
        let last = self.arc_last_sealer.as_ref().or(only)?;
        (self.arc == Verdict::Pass).then_some(last.as_str())
    }

    fn signers(&self) -> impl Iterator<Item = &String> {
        self.dkim_domains.iter().flatten().filter(|_| self.dkim == Verdict::Pass)
    }
}

/// The result of one check (RFC 8601 §2.7).
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    #[default]
    None,
    Pass,
    Fail,
    Softfail,
    Neutral,
    Policy,
    Temperror,
    Permerror,
}

impl Verdict {
    /// Lowest for `pass`, and next for `temperror`, which might yet be one.
    pub fn weakness(self) -> u8 {
        match self {
            Self::Pass => 0,
            Self::Temperror => 1,
            Self::Fail | Self::Softfail => 2,
            Self::Policy => 3,
            Self::Permerror => 4,
            Self::Neutral => 5,
            Self::None => 6,
        }
    }

    pub fn best(verdicts: impl IntoIterator<Item = Self>) -> Option<Self> {
        verdicts.into_iter().min_by_key(|verdict| verdict.weakness())
    }
}

impl std::fmt::Display for Verdict {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

/// The stored form of an [`crate::Envelope`]'s RFC 3461 parameters.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Dsn {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ret: Option<Ret>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub envid: Option<String>,
    /// Parallel to `rcpt_to`.
    pub rcpt: Vec<DsnRecipient>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct DsnRecipient {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub notify: Option<Vec<Notify>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub orcpt: Option<String>,
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_a_pass_for_a_related_domain_vouches() {
        let sender: Address = "ada@lists.example.org".parse().unwrap();
        let signed = |by, dmarc| json!({ "dkim": "pass", "dkim_domains": [by], "dmarc": dmarc });
        for (auth, vouches, is_aligned) in [
            (json!({ "spf": "pass", "spf_domain": "lists.example.org" }), true, false),
            (
                json!({ "spf": "pass", "spf_domain": "far.test", "dkim_domains": null }),
                false,
                false,
            ),
            (signed("example.org", "none"), true, true),
            (signed("ample.org", "pass"), false, false),
            (signed("a.lists.example.org", "none"), false, false),
            (signed("a.lists.example.org", "pass"), false, true),
        ] {
            let auth: Auth = serde_json::from_value(auth).unwrap();
            assert_eq!(auth.vouches_for_sender(&sender), vouches, "{auth:?}");
            assert_eq!(auth.has_dkim_aligned_with(sender.domain()), is_aligned, "{auth:?}");
        }
    }
}
