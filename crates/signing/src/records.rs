//! `pepsi dns`: the records that a configuration needs in the DNS. It asks no name server.

use std::collections::BTreeSet;
use std::net::IpAddr;

use anyhow::Result;
use pepsi_config::{Problems, Value};
use pepsi_directory::domain::clients::{self, ClientPort, Protocol};
use pepsi_directory::domain::mta_sts::Policy;
use pepsi_mail::Domain;
use pepsi_net::dkim;
use pepsi_net::http::is_public;
use pepsi_operation::{Installation, Run, output, say};
use pepsi_pipeline::Pipeline;
use serde::Serialize;
use utoipa::ToSchema;

use crate::keys::{self, Key, State};

const WEB_LISTENERS: [&str; 2] = ["pepsi-web-listener-", "pepsi-console-listener-"];

#[derive(clap::Args)]
pub struct Command {
    /// Print an object on each line
    #[arg(long)]
    json: bool,
}

/// What a server shows to the Internet.
pub struct Presence {
    pub hostname: Domain,
    pub addresses: Vec<IpAddr>,
    /// The domains whose MX leads here.
    pub receives: Vec<Domain>,
    /// Those, and the others that it signs for.
    pub sends: Vec<Domain>,
    pub keys: Vec<Key>,
    /// It connects to recipients' servers itself, from its own addresses.
    pub delivers_directly: bool,
    /// The domains that a web listener answers for.
    pub served: Vec<Domain>,
    pub mta_sts: Option<Policy>,
    pub has_key_directory: bool,
    /// The domains whose users read their mail at `client_ports`.
    pub with_mailboxes: Vec<Domain>,
    pub client_ports: Vec<ClientPort>,
}

#[derive(Clone, Serialize, ToSchema)]
#[schema(as = DnsRecord)]
pub struct Record {
    pub name: String,
    #[serde(rename = "type")]
    pub kind: &'static str,
    /// Empty for an address that is not known.
    pub value: String,
    pub purpose: &'static str,
    /// It is to be taken out of the DNS.
    pub withdraw: bool,
}

impl Run for Command {
    async fn run(self, installation: &Installation) -> Result<()> {
        let (pipeline, store) = installation.open_pipeline_if_stored().await?;
        let keys = keys::all(&pipeline, store.as_ref()).await?;
        let records = wanted(&Presence::of(&pipeline, keys)?);
        if self.json {
            records.iter().try_for_each(output::json)?;
        } else if !records.is_empty() {
            say!("{}", zone_text(&records))?;
        }
        Ok(())
    }
}

impl Presence {
    pub fn of(pipeline: &Pipeline, keys: Vec<Key>) -> Result<Self, Problems> {
        let Pipeline { file, site, .. } = pipeline;
        let running = |program| pipeline.stages().filter(move |it| it.program.name == program);
        let srs = running("srs").filter_map(|it| Domain::from_text(it.section.get("DOMAIN")?).ok());
        let receives = distinct(site.domains.iter().cloned().chain(srs));
        let signed = keys.iter().map(|key| &key.domain).chain(&site.stored.added);
        let has_web = WEB_LISTENERS.iter().any(|prefix| file.sections(prefix).next().is_some());
        let client_ports = clients::ports(file);
        Ok(Self {
            hostname: site.hostname.clone(),
            addresses: site.public_addresses.clone(),
            sends: distinct(receives.iter().chain(signed).cloned()),
            receives,
            keys,
            delivers_directly: running("relay-to-internet").next().is_some(),
            served: if has_web { site.domains.clone() } else { Vec::new() },
            mta_sts: Policy::read(file, site)?,
            has_key_directory: running("encrypt").chain(running("decrypt")).next().is_some(),
            with_mailboxes: if client_ports.is_empty() { Vec::new() } else { site.domains.clone() },
            client_ports,
        })
    }

    /// The records of `domain` alone, without those of the host. `pipeline` need not have it yet.
    pub fn records_of(
        pipeline: &Pipeline,
        domain: &Domain,
        keys: Vec<Key>,
    ) -> Result<Vec<Record>, Problems> {
        let mut us = Self::of(pipeline, keys)?;
        let only_if = |applies: bool| Vec::from_iter(applies.then(|| domain.clone()));
        us.receives = only_if(!pipeline.site.domains.is_empty());
        us.served = only_if(!us.served.is_empty());
        us.with_mailboxes = only_if(!us.with_mailboxes.is_empty());
        us.sends = only_if(true);
        let mut records = wanted(&us);
        records.retain(|record| {
            let is_hosts = record.name == *us.hostname && *domain != us.hostname;
            !is_hosts && record.kind != "PTR"
        });
        Ok(records)
    }

    /// Whether other servers meet it under its own name and addresses.
    pub fn is_seen(&self) -> bool {
        self.delivers_directly || !self.receives.is_empty()
    }

    pub fn address(&self, address: Option<IpAddr>) -> Record {
        let kind = if address.is_some_and(|it| it.is_ipv6()) { "AAAA" } else { "A" };
        let Some(address) = address else {
            let purpose = "This host has no public address of its own. Name the one that leads \
                           to it as PUBLIC_ADDRESSES.";
            return Record::new(&self.hostname, kind, "", purpose);
        };
        Record::new(&self.hostname, kind, address, "Where this host is.")
    }

    pub fn pointer(&self, address: IpAddr) -> Record {
        let name: String = match address {
            IpAddr::V4(it) => it.octets().iter().rev().map(|n| format!("{n}.")).collect(),
            IpAddr::V6(it) => {
                format!("{:032x}", it.to_bits()).chars().rev().flat_map(|c| [c, '.']).collect()
            }
        };
        let zone = if address.is_ipv4() { "in-addr.arpa" } else { "ip6.arpa" };
        let purpose = "Not in your zone: have whoever gave you the address set its reverse name.";
        Record::new(name + zone, "PTR", format!("{}.", self.hostname), purpose)
    }

    pub fn mx(&self, domain: &Domain) -> Record {
        Record::new(domain, "MX", format!("10 {}.", self.hostname), "Where mail for you goes.")
    }

    /// Reports have the null sender, and are checked under the host's name (RFC 7208 §2.4).
    pub fn spf_domains(&self) -> Vec<Domain> {
        let host = self.delivers_directly.then(|| self.hostname.clone());
        distinct(self.sends.iter().cloned().chain(host))
    }

    pub fn spf(&self, domain: &Domain) -> Record {
        let purpose = match self.delivers_directly {
            true => {
                "SPF: who may send. A name has one such record, so add the a: term to any that exists."
            }
            false => {
                "SPF: who may send. Add the include: term that your smarthost's operator names."
            }
        };
        Record::new(domain, "TXT", format!("v=spf1 a:{} ~all", self.hostname), purpose)
    }

    pub fn dmarc(&self, domain: &Domain) -> Record {
        // A domain whose mail arrives elsewhere is likely to have senders that we know nothing of.
        let policy = if self.receives.contains(domain) { "quarantine" } else { "none" };
        let value = format!("v=DMARC1; p={policy}; rua=mailto:postmaster@{domain}");
        let purpose = "DMARC: what becomes of forgeries. Keep any record that exists; with other \
                       senders, start with p=none.";
        Record::new(format!("_dmarc.{domain}"), "TXT", value, purpose)
    }

    /// Clients are to prefer TLS from the first byte (RFC 8314 §5.1).
    pub fn service(&self, port: &ClientPort, domain: &Domain) -> Record {
        let is_best = port.is_implicit_tls || port.protocol == Protocol::ManageSieve;
        let value =
            format!("{} 1 {} {}.", if is_best { 0 } else { 10 }, port.number, self.hostname);
        let name = format!("_{}._tcp.{domain}", port.service);
        Record::new(name, "SRV", value, "Where mail clients connect.")
    }

    pub fn web_name(&self, label: &str, domain: &Domain) -> Record {
        let purpose = match label {
            "mta-sts" => "MTA-STS: where senders fetch your TLS policy.",
            "openpgpkey" => "WKD: where senders fetch your users' OpenPGP keys.",
            _ => "Where Thunderbird and Outlook fetch their settings.",
        };
        Record::new(format!("{label}.{domain}"), "CNAME", format!("{}.", self.hostname), purpose)
    }
}

impl Record {
    fn new(
        name: impl ToString,
        kind: &'static str,
        value: impl ToString,
        purpose: &'static str,
    ) -> Self {
        Self { name: name.to_string(), kind, value: value.to_string(), purpose, withdraw: false }
    }

    pub fn dkim(key: &Key) -> Self {
        let purpose = match key.state {
            State::Active => "DKIM and ARC: the key that signs your mail.",
            State::Pending => "DKIM: publish this next key too. It signs once the DNS shows it.",
            State::Replaced => "DKIM: keep this former key for now, for mail that is on its way.",
            State::Obsolete => "DKIM: withdraw this former key, which no mail needs any more.",
        };
        let withdraw = key.state == State::Obsolete;
        Self { withdraw, ..Self::new(key.name(), "TXT", &key.record, purpose) }
    }

    /// Those of one state stand together.
    pub fn of_keys(keys: &[Key]) -> Vec<Self> {
        let states = [State::Active, State::Pending, State::Replaced, State::Obsolete];
        let in_state = |state| keys.iter().filter(move |key| key.state == state);
        states.into_iter().flat_map(in_state).map(Self::dkim).collect()
    }

    pub fn mta_sts(domain: &Domain, policy: &Policy) -> Self {
        let purpose = "MTA-STS: announces your TLS policy. The id changes when the policy does.";
        Self::new(
            format!("_mta-sts.{domain}"),
            "TXT",
            format!("v=STSv1; id={}", policy.id()),
            purpose,
        )
    }

    pub fn tlsrpt(domain: &Domain) -> Self {
        let value = format!("v=TLSRPTv1; rua=mailto:postmaster@{domain}");
        Self::new(
            format!("_smtp._tls.{domain}"),
            "TXT",
            value,
            "TLSRPT: where senders report TLS failures.",
        )
    }

    /// As a line of a zone file.
    pub fn line(&self) -> String {
        let Self { name, kind, value, .. } = self;
        match *kind {
            "TXT" => dkim::txt_line(name, value),
            _ if value.is_empty() => format!("{name}. IN {kind} ADDRESS"),
            _ => format!("{name}. IN {kind} {value}"),
        }
    }
}

/// Records with one purpose stand together.
pub fn wanted(us: &Presence) -> Vec<Record> {
    let mut records = Vec::new();
    if us.is_seen() {
        records.extend(us.addresses.is_empty().then(|| us.address(None)));
        records.extend(us.addresses.iter().map(|address| us.address(Some(*address))));
    }
    records.extend(us.receives.iter().map(|domain| us.mx(domain)));
    records.extend(us.spf_domains().iter().map(|domain| us.spf(domain)));
    records.extend(Record::of_keys(&us.keys));
    records.extend(us.sends.iter().map(|domain| us.dmarc(domain)));
    if let Some(policy) = &us.mta_sts {
        records.extend(us.served.iter().map(|domain| Record::mta_sts(domain, policy)));
        records.extend(us.served.iter().map(|domain| us.web_name("mta-sts", domain)));
    }
    records.extend(us.receives.iter().map(Record::tlsrpt));
    if us.has_key_directory {
        records.extend(us.served.iter().map(|domain| us.web_name("openpgpkey", domain)));
    }
    for domain in &us.with_mailboxes {
        records.extend(us.client_ports.iter().map(|port| us.service(port, domain)));
    }
    for domain in us.with_mailboxes.iter().filter(|domain| us.served.contains(domain)) {
        records.extend(clients::WEB_LABELS.map(|label| us.web_name(label, domain)));
    }
    if us.delivers_directly {
        records.extend(us.addresses.iter().map(|address| us.pointer(*address)));
    }
    records
}

/// As a zone file. What cannot stand in one is a comment.
pub fn zone_text(records: &[Record]) -> String {
    let paragraph = |group: &[Record]| {
        let mut text = format!("; {}", group[0].purpose);
        for record in group {
            let is_comment = record.kind == "PTR" || record.value.is_empty() || record.withdraw;
            text += if is_comment { "\n; " } else { "\n" };
            text += &record.line();
        }
        text
    };
    Vec::from_iter(records.chunk_by(|a, b| a.purpose == b.purpose).map(paragraph)).join("\n\n")
}

pub fn public_addresses_of_interfaces() -> Vec<IpAddr> {
    let addresses = pepsi_net::interfaces::addresses().into_iter();
    Vec::from_iter(BTreeSet::from_iter(addresses.filter(|address| is_public(*address))))
}

fn distinct(domains: impl Iterator<Item = Domain>) -> Vec<Domain> {
    let mut seen = BTreeSet::new();
    domains.filter(|domain| seen.insert(domain.to_string())).collect()
}
