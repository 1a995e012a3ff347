//! What ingress records: the connection, its verdicts and the sender's wishes for reports.

use std::net::IpAddr;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::{Notify, Ret};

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
    pub authserv_id: String,
    /// The body of our `Authentication-Results` field after the authserv-id.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ar_results: Option<String>,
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
    /// The `d=` of each ARC seal. To be trusted only if `arc` is `pass`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub arc_sealers: Option<Vec<String>>,
    /// Members that a custom stage added, which rewriting this key must keep.
    #[serde(flatten)]
    pub other: Map<String, Value>,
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
