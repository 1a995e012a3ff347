//! The syntax of an SPF record (RFC 7208 §12). An error anywhere spoils the whole record (§4.6).

mod macros;

use std::net::IpAddr;

use ipnet::IpNet;
pub use macros::{Pattern, dotted};

use crate::state::Verdict;

#[derive(Default)]
pub struct Record {
    /// Each mechanism, with the verdict that its match gives.
    pub directives: Vec<(Verdict, Mechanism)>,
    pub redirect: Option<Pattern>,
    pub exp: Option<Pattern>,
}

/// Without a pattern, a mechanism looks at the record's own domain.
pub enum Mechanism {
    All,
    Include(Pattern),
    A(Option<Pattern>, Prefixes),
    Mx(Option<Pattern>, Prefixes),
    Ptr(Option<Pattern>),
    Network(IpNet),
    Exists(Pattern),
}

/// How many leading bits of an address must agree with the client's.
#[derive(Clone, Copy)]
pub struct Prefixes {
    pub v4: u8,
    pub v6: u8,
}

impl Record {
    /// Whether this TXT record means to be an SPF record (§4.5).
    pub fn is_announced_by(text: &[u8]) -> bool {
        let version = text.split(|&byte| byte == b' ').next();
        version.is_some_and(|version| version.eq_ignore_ascii_case(b"v=spf1"))
    }

    pub fn parse(text: &[u8]) -> Option<Self> {
        let mut record = Self::default();
        for term in str::from_utf8(text).ok()?.split(' ').skip(1).filter(|term| !term.is_empty()) {
            match term.split_once('=').filter(|(name, _)| is_modifier_name(name)) {
                Some((name, value)) => record.add_modifier(name, value)?,
                None => record.directives.push(directive(term)?),
            }
        }
        Some(record)
    }

    /// §6: the known modifiers may appear once, and others need only be well-formed.
    fn add_modifier(&mut self, name: &str, value: &str) -> Option<()> {
        let known = match &*name.to_ascii_lowercase() {
            "redirect" => &mut self.redirect,
            "exp" => &mut self.exp,
            _ => return Pattern::explanation(value).map(drop),
        };
        known.replace(Pattern::domain(value)?).is_none().then_some(())
    }
}

fn is_modifier_name(name: &str) -> bool {
    name.starts_with(|c: char| c.is_ascii_alphabetic())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
}

fn directive(term: &str) -> Option<(Verdict, Mechanism)> {
    let (verdict, term) = match term.split_at_checked(1)? {
        ("+", rest) => (Verdict::Pass, rest),
        ("-", rest) => (Verdict::Fail, rest),
        ("~", rest) => (Verdict::Softfail, rest),
        ("?", rest) => (Verdict::Neutral, rest),
        _ => (Verdict::Pass, term),
    };
    let (name, rest) = term.split_at(term.find([':', '/']).unwrap_or(term.len()));
    let mechanism = match &*name.to_ascii_lowercase() {
        "all" if rest.is_empty() => Mechanism::All,
        "include" => Mechanism::Include(target(rest)??),
        "exists" => Mechanism::Exists(target(rest)??),
        "ptr" => Mechanism::Ptr(target(rest)?),
        "a" => hosts(rest, Mechanism::A)?,
        "mx" => hosts(rest, Mechanism::Mx)?,
        "ip4" => network(rest, 32).filter(|net| net.addr().is_ipv4()).map(Mechanism::Network)?,
        "ip6" => network(rest, 128).filter(|net| net.addr().is_ipv6()).map(Mechanism::Network)?,
        _ => return None,
    };
    Some((verdict, mechanism))
}

/// Reads `:domain`, or nothing.
fn target(text: &str) -> Option<Option<Pattern>> {
    match text {
        "" => Some(None),
        _ => Pattern::domain(text.strip_prefix(':')?).map(Some),
    }
}

/// Reads `:domain/24//64`, of which each part is optional.
fn hosts(text: &str, mechanism: fn(Option<Pattern>, Prefixes) -> Mechanism) -> Option<Mechanism> {
    let (text, v6) = split_prefix(text, "//", 128)?;
    let (text, v4) = split_prefix(text, "/", 32)?;
    Some(mechanism(target(text)?, Prefixes { v4, v6 }))
}

fn network(text: &str, bits: u8) -> Option<IpNet> {
    let (address, prefix) = split_prefix(text.strip_prefix(':')?, "/", bits)?;
    IpNet::new(address.parse::<IpAddr>().ok()?, prefix).ok()
}

/// Takes a prefix length off the end of `text`. Without one, all `bits` count.
fn split_prefix<'a>(text: &'a str, mark: &str, bits: u8) -> Option<(&'a str, u8)> {
    let is_number = |text: &str| !text.is_empty() && text.bytes().all(|b| b.is_ascii_digit());
    let Some((rest, digits)) = text.rsplit_once(mark).filter(|(_, end)| is_number(end)) else {
        return Some((text, bits));
    };
    let has_leading_zero = digits.len() > 1 && digits.starts_with('0');
    let prefix = digits.parse().ok().filter(|&prefix| prefix <= bits && !has_leading_zero)?;
    Some((rest, prefix))
}
