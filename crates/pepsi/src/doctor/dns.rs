//! Whether the DNS says of us what it should. Records are judged as a receiver would judge them,
//! so any wording with the right effect passes.

use std::net::{IpAddr, Ipv4Addr};
use std::time::Duration;

use pepsi_mail::state::Verdict as Auth;
use pepsi_mail::{Domain, is_within};
use pepsi_net::auth::dmarc::{self, Action};
use pepsi_net::auth::{Lookups, iprev, spf};
use pepsi_net::dns::Resolver;
use pepsi_operation::output::some_of;
use pepsi_signing::keys::{Key, Published, State, tag};
use pepsi_signing::records::{Presence, Record};

use super::check::{Check, Fault, Verdict, publish};

const MOST_SHOWN: usize = 5;
/// RFC 5737. For evaluating a record when the sender's address is not known; nothing is sent to it.
const ANY_CLIENT: IpAddr = IpAddr::V4(Ipv4Addr::new(192, 0, 2, 1));

#[derive(Clone, Copy)]
struct Examiner<'a> {
    us: &'a Presence,
    dns: &'a Resolver,
    patience: Duration,
}

pub fn checks<'a>(us: &'a Presence, dns: &'a Resolver, patience: Duration) -> Vec<Check<'a>> {
    let it = Examiner { us, dns, patience };
    let mut checks = Vec::new();
    if us.is_seen() {
        checks.push(Check::new("address", &us.hostname, it.address()));
    }
    if us.delivers_directly {
        checks.push(Check::new("ptr", &us.hostname, it.pointers()));
    }
    checks.extend(us.receives.iter().map(|domain| Check::new("mx", domain, it.mx(domain))));
    checks.extend(
        us.spf_domains().into_iter().map(|name| Check::new("spf", name.clone(), it.spf(name))),
    );
    checks.extend(us.keys.iter().map(|key| Check::new("dkim", key.name(), it.dkim(key))));
    let is_unsigned = |domain: &&Domain| {
        !us.keys.iter().any(|key| key.state == State::Active && is_within(domain, &key.domain))
    };
    checks.extend(us.sends.iter().filter(is_unsigned).map(|domain| {
        let command =
            if us.keys.is_empty() { "generate".into() } else { format!("rotate {domain}") };
        let fault = Fault::warning("no key signs for it", format!("Run `pepsi dkim {command}`."));
        Check::new("dkim", domain, async { Err(fault) })
    }));
    checks.extend(us.sends.iter().map(|domain| Check::new("dmarc", domain, it.dmarc(domain))));
    checks.extend(us.receives.iter().map(|domain| Check::new("tlsrpt", domain, it.tlsrpt(domain))));
    checks
}

impl Examiner<'_> {
    fn lookups(self) -> Lookups {
        Lookups::new(self.dns, self.patience)
    }

    /// `PUBLIC_ADDRESSES`, or else those of `HOSTNAME`.
    async fn own_addresses(self) -> Result<Vec<IpAddr>, Fault> {
        Ok(match &self.us.addresses[..] {
            [] => self.dns.validated_addresses(&self.us.hostname).await?.records,
            named => named.to_vec(),
        })
    }

    async fn address(self) -> Verdict {
        let (us, answer) = (self.us, self.dns.validated_addresses(&self.us.hostname).await?);
        let found = &answer.records;
        if let Some(missing) = us.addresses.iter().find(|address| !found.contains(address)) {
            let remedy = publish(&us.address(Some(*missing)));
            return Err(Fault::failure(format!("it does not lead to {missing}"), remedy));
        }
        if found.is_empty() {
            return Err(Fault::failure("it has no address", publish(&us.address(None))));
        }
        let is_stray =
            |address: &&IpAddr| !us.addresses.is_empty() && !us.addresses.contains(address);
        if let Some(stray) = found.iter().find(is_stray) {
            let remedy = "Remove that record, or add the address to PUBLIC_ADDRESSES.";
            return Err(Fault::warning(format!("it also leads to {stray}"), remedy));
        }
        match answer.canonical_name {
            // RFC 5321 §2.3.5 and §5.1.
            Some(name) => Err(Fault::warning(
                format!("it is an alias of {name}, which a mail server's name must not be"),
                "Replace its CNAME with address records.",
            )),
            None => Ok(some_of(found, MOST_SHOWN)),
        }
    }

    async fn pointers(self) -> Verdict {
        let (addresses, mut warning) = (self.own_addresses().await?, None);
        for &address in &addresses {
            let remedy = format!("Have your provider set: {}", self.us.pointer(address).line());
            let found = iprev::check(&self.lookups(), address).await;
            let message = match (found.verdict, found.name) {
                (Auth::Pass, Some(name)) if name == self.us.hostname => continue,
                (Auth::Pass, Some(name)) => {
                    warning = Some(Fault::warning(format!("{address} is named {name}"), remedy));
                    continue;
                }
                (Auth::Temperror, _) => format!("the DNS gives no answer for {address}"),
                (_, Some(name)) => format!("{address} is named {name}, which does not lead back"),
                (_, None) => format!("{address} has no reverse name"),
            };
            return Err(Fault::failure(message, remedy));
        }
        if addresses.is_empty() {
            return Err(Fault::failure("no address is known", "Set PUBLIC_ADDRESSES in [pepsi]."));
        }
        warning.map_or(Ok(format!("it is the name of {}", some_of(addresses, MOST_SHOWN))), Err)
    }

    async fn mx(self, domain: &Domain) -> Verdict {
        let mut hosts = self.dns.validated_mx(domain).await?.records;
        hosts.sort_by_key(|mx| mx.preference);
        let remedy = publish(&self.us.mx(domain));
        let Some(first) = hosts.first() else { return Err(Fault::failure("it has no MX", remedy)) };
        let own = self.own_addresses().await?;
        for mx in hosts.iter().filter(|mx| !mx.host.is_empty()) {
            let is_ours = mx.host == *self.us.hostname
                || (self.dns.validated_addresses(&mx.host).await)
                    .is_ok_and(|found| found.records.iter().any(|it| own.contains(it)));
            if is_ours && mx.preference == first.preference {
                return Ok(format!("mail goes to {}", mx.host));
            } else if is_ours {
                let remedy = "Unless this is a backup, give its MX the lowest number.";
                return Err(Fault::warning(format!("mail goes to {} first", first.host), remedy));
            }
        }
        let names = some_of(hosts.iter().map(|mx| format!("{}.", mx.host)), MOST_SHOWN);
        Err(Fault::failure(format!("its MX is {names}, and not this host"), remedy))
    }

    async fn spf(self, domain: Domain) -> Verdict {
        let (us, remedy) = (self.us, publish(&self.us.spf(&domain)));
        let senders = if us.delivers_directly { self.own_addresses().await? } else { Vec::new() };
        for &client in if senders.is_empty() { &[ANY_CLIENT][..] } else { &senders } {
            let (helo, receiver) = (us.hostname.to_string(), us.hostname.clone());
            let query =
                spf::Query { client, helo, mail_from: format!("postmaster@{domain}"), receiver };
            let fault = match spf::check(&self.lookups(), &query).await.verdict {
                Auth::None => Fault::failure("it has no SPF record", remedy),
                Auth::Permerror => Fault::failure(
                    "its SPF record is invalid: there are two, the syntax is wrong, or it needs \
                     over ten look-ups",
                    format!("Keep a single record, such as: {}", us.spf(&domain).line()),
                ),
                Auth::Temperror => Fault::failure(
                    "the DNS gives no answer for its SPF record, or for a name in it",
                    "Check that the servers of those zones answer.",
                ),
                Auth::Pass => continue,
                _ if senders.is_empty() => continue,
                _ => Fault::failure(
                    format!("its SPF record does not admit {client}"),
                    format!(
                        "Put ip{}:{client} before its `all`.",
                        if client.is_ipv4() { 4 } else { 6 }
                    ),
                ),
            };
            return Err(fault);
        }
        Ok(match senders.is_empty() {
            true => "it is valid; whether it admits the host that sends is not checked".into(),
            false => format!("it admits {}", some_of(senders, MOST_SHOWN)),
        })
    }

    async fn dkim(self, key: &Key) -> Verdict {
        let message = match (key.look_up(self.dns).await?, key.state) {
            (Published::ThisKey, State::Active) => {
                return Ok("it matches the key that signs".into());
            }
            (Published::ThisKey, State::Pending) => return Ok("it signs within the hour".into()),
            (Published::ThisKey, State::Replaced) => {
                return Ok("it is kept for earlier mail".into());
            }
            (Published::Nothing, State::Obsolete) => return Ok("it is withdrawn".into()),
            (_, State::Obsolete) => {
                return Err(Fault::warning(
                    "no mail needs this key any more",
                    "Withdraw its record.",
                ));
            }
            (Published::Nothing, State::Pending) => "the next key is not published",
            (Published::Nothing, _) => "the key is not published",
            (Published::AnotherKey, _) => "the published key is another",
            (Published::SeveralRecords, _) => {
                "it has several records, of which a verifier may take any"
            }
        };
        let fault = if key.state == State::Active { Fault::failure } else { Fault::warning };
        Err(fault(message, publish(&Record::dkim(key))))
    }

    async fn dmarc(self, domain: &Domain) -> Verdict {
        let Some(policy) = dmarc::Policy::find(&self.lookups(), domain).await? else {
            let message = "it has no valid DMARC record, or more than one";
            return Err(Fault::failure(message, publish(&self.us.dmarc(domain))));
        };
        let fate = match policy.enforced_action() {
            Action::None => "only reported",
            Action::Quarantine => "quarantined",
            Action::Reject => "rejected",
        };
        Ok(format!("forgeries are {fate}"))
    }

    /// RFC 8460 §3.
    async fn tlsrpt(self, domain: &Domain) -> Verdict {
        let wanted = Record::tlsrpt(domain);
        let mut found = self.dns.texts(&wanted.name).await?;
        found.retain(|record| tag(record, "v").as_deref() == Some("TLSRPTv1"));
        let message = match (found.first().map(|record| tag(record, "rua")), found.len()) {
            (None, _) => "senders are not asked for TLS reports",
            (Some(Some(to)), 1) if to.starts_with("mailto:") || to.starts_with("https:") => {
                return Ok(format!("reports go to {to}"));
            }
            _ => "it needs a single record, with a mailto: or https: address as its rua",
        };
        Err(Fault::warning(message, publish(&wanted)))
    }
}
