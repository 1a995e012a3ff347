//! Who has provably sent a message. It is read from the topmost `Authentication-Results` field
//! (RFC 8601), which is all that a stored message has of the checks on its arrival.

use std::net::IpAddr;

use ipnet::IpNet;
use pepsi_mail::{Address, is_within};

/// Each is empty if it is not known.
#[derive(Clone, Default, Debug, PartialEq, Eq)]
pub struct ProvenSender {
    /// The author's mailbox.
    pub address: String,
    /// The author's, or else one that has signed or sent the message.
    pub domain: String,
    /// The client's IPv4 /24 or IPv6 /48.
    pub network: String,
}

impl ProvenSender {
    pub fn of(results: &str, author: Option<&Address>) -> Self {
        let (mut domains, mut client) = (Vec::new(), None);
        let results = results.to_lowercase();
        for result in results.split(';') {
            let property = |name: &str| {
                let value = result.split_whitespace().find_map(|word| word.strip_prefix(name))?;
                Some(value.trim_matches('"').rsplit('@').next().unwrap_or_default())
            };
            match result.split_whitespace().next().unwrap_or_default() {
                "dmarc=pass" => domains.extend(property("header.from=")),
                "dkim=pass" => domains.extend(property("header.d=").or(property("header.i="))),
                "spf=pass" => domains.extend(property("smtp.mailfrom=")),
                _ => client = client.or(property("policy.iprev=").and_then(|it| it.parse().ok())),
            }
        }
        let author =
            author.filter(|it| domains.iter().any(|domain| is_within(it.domain(), domain)));
        let domain = author.map(|it| &**it.domain()).or(domains.last().copied());
        Self {
            address: author.map(Address::mailbox).unwrap_or_default(),
            domain: domain.unwrap_or_default().chars().take(255).collect(),
            network: client.and_then(network).unwrap_or_default(),
        }
    }
}

/// Whether `client` is on this host or behind its firewall. There it may pass on anybody's mail, and
/// needs no name in the DNS.
pub fn is_nearby(client: IpAddr) -> bool {
    match client.to_canonical() {
        IpAddr::V4(it) => it.is_loopback() || it.is_private() || it.is_link_local(),
        IpAddr::V6(it) => it.is_loopback() || it.is_unique_local() || it.is_unicast_link_local(),
    }
}

fn network(client: IpAddr) -> Option<String> {
    let network = IpNet::new(client, if client.is_ipv4() { 24 } else { 48 }).ok()?;
    (!is_nearby(client)).then(|| network.trunc().to_string())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_passed_is_proven() {
        let author = "Bo+x@news.far.test".parse().unwrap();
        for (results, expected) in [
            (
                "mx; dkim=pass header.d=far.test; iprev=fail policy.iprev=\"2001:db8:1:2::3\"",
                "bo@news.far.test news.far.test 2001:db8:1::/48",
            ),
            (
                "mx; iprev=pass policy.iprev=192.0.2.7; spf=pass smtp.mailfrom=out@relay.test",
                " relay.test 192.0.2.0/24",
            ),
            ("mx; iprev=pass policy.iprev=10.0.0.7; dkim=fail header.d=far.test", "  "),
        ] {
            let ProvenSender { address, domain, network } =
                ProvenSender::of(results, Some(&author));
            assert_eq!([address, domain, network].join(" "), expected);
        }
    }
}
