//! Scores a client's address by DNS block and allow lists (RFC 5782).
//!
//! A list that fails, is late or answers with an error code never leads to a refusal: a block list
//! then counts for nothing, and an allow list as if it had named the client.

use std::net::{IpAddr, Ipv4Addr};
use std::ops::RangeInclusive;
use std::time::Duration;

use futures_util::future::join_all;
use pepsi_config::{Invalid, options, value};
use pepsi_mail::Domain;
use pepsi_net::dns::{Error, Resolver};
use tokio::time::timeout;
use tracing::warn;

options! {
    #[derive(Clone)]
    pub struct Dnsbl {
        /// DNS lists, each as `zone=filter*weight`. Only the zone is needed, and an allow list has
        /// a negative weight.
        dnsbl_sites: Vec<List>,
        /// The sum of weights from which a client is refused.
        dnsbl_threshold: u16 = "1",
        /// How long the lists have to answer.
        dnsbl_timeout: Duration = "5s",
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Listing {
    /// By these lists.
    Blocked(String),
    /// These lists name it, but not with enough weight.
    Suspected(Vec<String>),
    Neutral,
    /// The allow lists that name it outweigh the block lists.
    Allowed,
}

#[derive(Debug, Clone)]
struct List {
    zone: Domain,
    filter: Option<Filter>,
    weight: i16,
}

/// The values that each octet of an answer may have, as in `127.0.0.[2;4..7]`.
#[derive(Debug, Clone)]
struct Filter([Vec<RangeInclusive<u8>>; 4]);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum ListAnswer {
    Listed,
    Unlisted,
    Unknown,
}

impl Dnsbl {
    pub fn check(&self) -> Result<(), Invalid> {
        let reason = "with 0, every client would be refused";
        Invalid::when(self.dnsbl_threshold == 0, "DNSBL_THRESHOLD", reason)?;
        let reason = "no answer can arrive in no time";
        Invalid::when(self.dnsbl_timeout.is_zero(), "DNSBL_TIMEOUT", reason)
    }

    pub async fn listing(&self, client: IpAddr, dns: &Resolver) -> Listing {
        let asking = self.dnsbl_sites.iter().map(|list| list.ask(client, dns, self.dnsbl_timeout));
        self.weigh(&join_all(asking).await)
    }

    /// `answers` run parallel to the lists.
    fn weigh(&self, answers: &[ListAnswer]) -> Listing {
        let mut score = 0;
        let mut doubt = 0;
        let mut blockers = Vec::new();
        for (&answer, list) in answers.iter().zip(&self.dnsbl_sites) {
            match answer {
                ListAnswer::Listed => score += i64::from(list.weight),
                ListAnswer::Unknown => doubt += i64::from(list.weight.min(0)),
                ListAnswer::Unlisted => {}
            }
            if answer == ListAnswer::Listed && list.weight > 0 && !blockers.contains(&list.name()) {
                blockers.push(list.name());
            }
        }
        match score {
            ..0 => Listing::Allowed,
            _ if score + doubt >= self.dnsbl_threshold.into() => {
                Listing::Blocked(blockers.join(", "))
            }
            _ if score + doubt > 0 => {
                Listing::Suspected(blockers.into_iter().map(Into::into).collect())
            }
            _ => Listing::Neutral,
        }
    }
}

impl List {
    async fn ask(&self, client: IpAddr, dns: &Resolver, time_limit: Duration) -> ListAnswer {
        let name = format!("{}.{}.", reversed(client), self.zone);
        let cause = match timeout(time_limit, dns.ipv4(&name)).await {
            Ok(Ok(codes)) => match codes.iter().find(|code| self.is_error(**code)) {
                Some(code) => format!("it answers with the error code {code}"),
                None if codes.iter().any(|code| self.counts(*code)) => return ListAnswer::Listed,
                None => return ListAnswer::Unlisted,
            },
            Ok(Err(Error::NoSuchName | Error::NoRecords)) => return ListAnswer::Unlisted,
            // The resolver's own words could name the whole zone.
            Ok(Err(_)) => "the look-up failed".into(),
            Err(_) => "it did not answer within DNSBL_TIMEOUT".into(),
        };
        warn!(list = self.name(), %client, "a DNS list is of no use: {cause}");
        ListAnswer::Unknown
    }

    fn counts(&self, code: Ipv4Addr) -> bool {
        self.filter.as_ref().is_none_or(|filter| filter.matches(code))
    }

    /// Lists turn a resolver away with 127.255.255.x, 127.0.0.255 or 127.0.0.1, and a lapsed domain
    /// answers with a web server's address. A filter can claim 127.0.0.1, which a few use to list.
    fn is_error(&self, code: Ipv4Addr) -> bool {
        match code.octets() {
            [127, 255, 255, _] | [127, 0, 0, 255] => true,
            [127, 0, 0, 1] => self.filter.is_none() || !self.counts(code),
            [first, ..] => first != 127,
        }
    }

    /// The last three labels, since a subscriber's zone starts with a key that must not be shown.
    fn name(&self) -> &str {
        self.zone.rmatch_indices('.').nth(2).map_or(&self.zone, |(dot, _)| &self.zone[dot + 1..])
    }
}

/// RFC 5782 §2.1 and §2.4.
fn reversed(client: IpAddr) -> String {
    let labels: Vec<_> = match client {
        IpAddr::V4(v4) => v4.octets().iter().rev().map(u8::to_string).collect(),
        IpAddr::V6(v6) => format!("{:032x}", v6.to_bits()).chars().rev().map(Into::into).collect(),
    };
    labels.join(".")
}

value!(List, "DNS list", |text| List::read(text).ok_or_else(|| {
    format!("{text:?} is not a DNS list like bl.example.org or bl.example.org=127.0.0.[2;4..7]*3")
}));

impl List {
    fn read(text: &str) -> Option<Self> {
        let (text, weight) = text.split_once('*').unwrap_or((text, "1"));
        let (zone, filter) = match text.split_once('=') {
            Some((zone, filter)) => (zone, Some(Filter::read(filter)?)),
            None => (text, None),
        };
        let zone = zone.parse().ok().filter(|zone: &Domain| zone.literal().is_none())?;
        Some(Self { zone, filter, weight: weight.parse().ok()? })
    }
}

impl Filter {
    fn read(text: &str) -> Option<Self> {
        let range = |text: &str| {
            let (low, high) = text.split_once('-').unwrap_or((text, text));
            Some(low.parse().ok()?..=high.parse().ok()?).filter(|range| !range.is_empty())
        };
        let octet = |text: &str| {
            let choices = text.strip_prefix('[').map_or(Some(text), |it| it.strip_suffix(']'))?;
            choices.split(';').map(range).collect::<Option<Vec<_>>>()
        };
        let octets = text.replace("..", "-").split('.').map(octet).collect::<Option<Vec<_>>>()?;
        octets.try_into().ok().map(Self)
    }

    fn matches(&self, code: Ipv4Addr) -> bool {
        let mut octets = self.0.iter().zip(code.octets());
        octets.all(|(ranges, octet)| ranges.iter().any(|range| range.contains(&octet)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_site_has_a_filter_a_weight_and_a_name_without_its_key() {
        let site = List::read("key.zen.dq.example.net=127.0.[0..1].[2;4..7]*-3").unwrap();
        assert_eq!((site.name(), site.weight), ("dq.example.net", -3));
        let counts = |last: &u8| site.counts(Ipv4Addr::new(127, 0, 1, *last));
        assert_eq!((0..=255).filter(counts).collect::<Vec<_>>(), [2, 4, 5, 6, 7]);
    }

    #[test]
    fn weights_add_up_and_doubt_refuses_nobody() {
        use ListAnswer::{Listed, Unknown, Unlisted};
        let lists = ["big.test*2", "a.test", "b.test", "allow.test*-1"];
        let dnsbl = Dnsbl {
            dnsbl_sites: lists.map(|text| List::read(text).unwrap()).into(),
            dnsbl_threshold: 2,
            dnsbl_timeout: Duration::ZERO,
        };
        let blocked = |lists: &str| Listing::Blocked(lists.into());
        let suspected = |list: &str| Listing::Suspected(vec![list.into()]);
        for (answers, listing) in [
            ([Listed, Unlisted, Unlisted, Unlisted], blocked("big.test")),
            ([Unknown, Listed, Listed, Unlisted], blocked("a.test, b.test")),
            ([Listed, Listed, Unlisted, Listed], blocked("big.test, a.test")),
            ([Unknown, Listed, Unknown, Unlisted], suspected("a.test")),
            ([Listed, Unlisted, Unlisted, Listed], suspected("big.test")),
            ([Listed, Unlisted, Unlisted, Unknown], suspected("big.test")),
            ([Unlisted, Unlisted, Unlisted, Unknown], Listing::Neutral),
            ([Unlisted, Unlisted, Unlisted, Listed], Listing::Allowed),
        ] {
            assert_eq!(dnsbl.weigh(&answers), listing, "{answers:?}");
        }
    }

    #[test]
    fn malformed_sites_are_refused() {
        for text in
            ["*2", "a.test*", "a.test=127.0.0", "a.test=127.0.0.[2", "a.test=127.0.0.[7..4]"]
        {
            assert!(List::read(text).is_none(), "{text}");
        }
    }
}
