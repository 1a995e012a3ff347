//! The local parts of the Sender Rewriting Scheme, written and read. The caller does the hashing.
//!
//! ```text
//! SRS0=hash=day=domain=local         a sender
//! SRS0=hash=day=token                a sender that is kept in the database
//! SRS1=hash=forwarder==opaque        the SRS0 address of the first forwarder
//! ```

use jiff::Timestamp;

use crate::{Address, Domain};

/// RFC 5321 §4.5.3.1.1.
const LONGEST_LOCAL_PART: usize = 64;
/// As long as a hash.
const ANY_HASH: &str = "00000000";
const SEPARATORS: [char; 3] = ['=', '+', '-'];

const DAY_ALPHABET: &[u8; 32] = b"ABCDEFGHIJKLMNOPQRSTUVWXYZ234567";
const DAY_CYCLE: i64 = 32 * 32;
const SECONDS_A_DAY: i64 = 86_400;

/// All of a local part but its hash.
#[derive(Debug, PartialEq, Eq)]
pub enum Alias {
    Direct {
        day: Day,
        sender: Sender,
    },
    /// `rest` is what follows `SRS0` in the forwarder's address. Only it can judge the age.
    Chained {
        forwarder: String,
        rest: String,
    },
}

#[derive(Debug, PartialEq, Eq)]
pub enum Sender {
    Spelt { domain: String, local_part: String },
    Stored(String),
}

/// Days since 1970.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Day(i64);

pub fn is_srs(local_part: &str) -> bool {
    after("SRS0", local_part).or(after("SRS1", local_part)).is_some()
}

/// What follows `tag`, from its separator on.
fn after<'a>(tag: &str, local_part: &'a str) -> Option<&'a str> {
    let (start, rest) = local_part.split_at_checked(tag.len())?;
    (start.eq_ignore_ascii_case(tag) && rest.starts_with(SEPARATORS)).then_some(rest)
}

impl Alias {
    /// `token` names a sender who cannot be spelt out.
    pub fn standing_for(sender: &Address, day: Day, token: fn(&Address) -> String) -> Self {
        let (domain, local_part) = (sender.domain().to_string(), sender.local_part().into_owned());
        let spelt = Self::chained(&domain, &local_part)
            .unwrap_or(Self::Direct { day, sender: Sender::Spelt { domain, local_part } });
        if is_portable(&spelt.local_part(ANY_HASH)) {
            return spelt;
        }
        Self::Direct { day, sender: Sender::Stored(token(sender)) }
    }

    /// However often a message is forwarded, its return goes to the first forwarder in one step.
    fn chained(domain: &str, local_part: &str) -> Option<Self> {
        match after("SRS0", local_part) {
            Some(rest) => Some(Self::Chained { forwarder: domain.into(), rest: rest.into() }),
            None => Self::parse_chained(local_part).map(|(_, alias)| alias),
        }
    }

    /// The hash, and the alias.
    pub fn parse(local_part: &str, today: Day) -> Option<(&str, Self)> {
        // The hash ignores letter case, and the Kelvin sign is a `k` in lower case.
        if !local_part.is_ascii() {
            return None;
        }
        let Some(fields) = after("SRS0", local_part) else {
            return Self::parse_chained(local_part);
        };
        let mut fields = fields[1..].splitn(4, '=');
        let (hash, day) = (fields.next()?, Day::parse(fields.next()?, today)?);
        let sender = match (fields.next()?.to_owned(), fields.next()) {
            (domain, Some(local_part)) => Sender::Spelt { domain, local_part: local_part.into() },
            (token, None) => Sender::Stored(token),
        };
        Some((hash, Self::Direct { day, sender }))
    }

    fn parse_chained(local_part: &str) -> Option<(&str, Self)> {
        let (hash, fields) = after("SRS1", local_part)?[1..].split_once('=')?;
        let (forwarder, rest) = fields.split_once('=')?;
        let is_sound = rest.starts_with(SEPARATORS) && forwarder.parse::<Domain>().is_ok();
        is_sound.then(|| (hash, Self::Chained { forwarder: forwarder.into(), rest: rest.into() }))
    }

    pub fn local_part(&self, hash: &str) -> String {
        match self {
            Self::Direct { day, sender: Sender::Spelt { domain, local_part } } => {
                format!("SRS0={hash}={}={domain}={local_part}", day.code())
            }
            Self::Direct { day, sender: Sender::Stored(token) } => {
                format!("SRS0={hash}={}={token}", day.code())
            }
            Self::Chained { forwarder, rest } => format!("SRS1={hash}={forwarder}={rest}"),
        }
    }

    /// Where a return goes, unless only the database knows.
    pub fn target(&self) -> Option<Address> {
        match self {
            Self::Direct { sender: Sender::Stored(_), .. } => None,
            Self::Direct { sender: Sender::Spelt { domain, local_part }, .. } => {
                Address::new(local_part, domain).ok()
            }
            Self::Chained { forwarder, rest } => {
                Address::new(&format!("SRS0{rest}"), forwarder).ok()
            }
        }
    }

    /// What the hash vouches for. It has the whole date, so an old address never comes back to life.
    pub fn signed_text(&self) -> String {
        match self {
            Self::Direct { day, .. } => self.local_part(&day.0.to_string()),
            Self::Chained { .. } => self.local_part(""),
        }
    }
}

/// Whether every server takes it as it is: short, without quotes, and naming no route or file.
fn is_portable(local_part: &str) -> bool {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "#$&'*+-=?^_{}~".contains(c);
    local_part.len() <= LONGEST_LOCAL_PART
        && local_part.split('.').all(|atom| !atom.is_empty() && atom.chars().all(is_plain))
}

impl Day {
    pub fn of(time: Timestamp) -> Self {
        Self(time.as_second().div_euclid(SECONDS_A_DAY))
    }

    pub fn end(self) -> Timestamp {
        Timestamp::from_second((self.0 + 1) * SECONDS_A_DAY).unwrap_or(Timestamp::MAX)
    }

    fn code(self) -> String {
        let digits = [self.0 >> 5, self.0].map(|digit| DAY_ALPHABET[(digit & 31) as usize]);
        digits.into_iter().map(char::from).collect()
    }

    /// The last day with this code, up to tomorrow: another node's clock may be a little ahead.
    fn parse(code: &str, today: Self) -> Option<Self> {
        let value = |digit: &u8| DAY_ALPHABET.iter().position(|it| it.eq_ignore_ascii_case(digit));
        let [high, low] = code.as_bytes() else { return None };
        let (code, tomorrow) = ((value(high)? << 5 | value(low)?) as i64, today.0 + 1);
        Some(Self(tomorrow - (tomorrow - code).rem_euclid(DAY_CYCLE)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TODAY: Day = Day(20 * DAY_CYCLE + 33);

    fn written(sender: &str) -> String {
        let alias = Alias::standing_for(&sender.parse().unwrap(), TODAY, |_| "token".into());
        let local_part = alias.local_part("hhhhhhhh");
        assert_eq!(Alias::parse(&local_part, TODAY), Some(("hhhhhhhh", alias)));
        local_part
    }

    #[test]
    fn senders_and_forwarders_are_spelt_out() {
        for (sender, expected) in [
            ("Ann=x@a.test", "SRS0=hhhhhhhh=BB=a.test=Ann=x"),
            ("ann@bücher.test", "SRS0=hhhhhhhh=BB=xn--bcher-kva.test=ann"),
            ("srs0+k=TT=a.test=ann@b.test", "SRS1=hhhhhhhh=b.test=+k=TT=a.test=ann"),
            ("SRS1=j=b.test==k=TT=a.test=ann@c.test", "SRS1=hhhhhhhh=b.test==k=TT=a.test=ann"),
            ("SRS1=broken@c.test", "SRS0=hhhhhhhh=BB=c.test=SRS1=broken"),
        ] {
            assert_eq!(written(sender), expected);
        }
    }

    #[test]
    fn what_does_not_fit_becomes_a_token() {
        assert_eq!(written(&format!("{}@a.test", "a".repeat(40))).len(), LONGEST_LOCAL_PART);
        let long = format!("{}@a.test", "a".repeat(41));
        for sender in [&long, "\"a b\"@a.test", "jörg@a.test", "a@[192.0.2.1]", "a/b@a.test"] {
            let local_part = written(sender);
            assert!(is_portable(&local_part) && local_part.split('=').count() == 4, "{sender}");
        }
    }

    #[test]
    fn a_date_survives_the_end_of_its_cycle() {
        for day in [TODAY.0 - 1000, TODAY.0 - 34, TODAY.0, TODAY.0 + 1].map(Day) {
            assert_eq!(Day::parse(&day.code().to_lowercase(), TODAY), Some(day));
        }
    }

    #[test]
    fn malformed_local_parts_are_no_aliases() {
        for text in ["SRS0=", "SRS0=h=BB", "SRS0=h=ü=a=b", "SRS0=h=B1=a=b", "SRS1=h=a.test", "SRSü"]
        {
            assert_eq!(Alias::parse(text, TODAY), None, "{text}");
        }
    }

    #[test]
    fn no_other_letter_passes_for_a_signed_one() {
        assert_eq!(Alias::parse("SRS0=h=BB=a.test=\u{212A}im", TODAY), None);
    }
}
