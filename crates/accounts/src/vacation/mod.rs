//! Days away, and the time zone in which they begin and end.

pub mod operations;
pub mod translations;

use std::fmt;

use jiff::civil::Date;
use jiff::tz::TimeZone;
use pepsi_config::value;

/// Both ends belong to it, and either may be open.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Range {
    pub first: Option<Date>,
    pub last: Option<Date>,
}

pub struct Zone(pub TimeZone);

impl Range {
    /// Of the ranges that hold `day`, the one that ends last.
    pub fn around(day: Date, ranges: &[Self]) -> Option<Self> {
        let end = |range: &Self| range.last.unwrap_or(Date::MAX);
        let holds = |range: &Self| (range.first.unwrap_or(Date::MIN)..=end(range)).contains(&day);
        ranges.iter().copied().filter(holds).max_by_key(end)
    }
}

value!(Range, "date range", |text| {
    let date = |date: &str| {
        let parsed = (!date.is_empty()).then(|| date.parse::<Date>()).transpose();
        parsed.map_err(|_| format!("{text:?} is not a range of dates like 2026-08-01:2026-08-14"))
    };
    let (first, last) = text.split_once(':').unwrap_or((text, text));
    match (date(first)?, date(last)?) {
        // Would otherwise come of typing spaces around the colon, and mean "for ever".
        (None, None) => Err("a range needs a date, with no space beside the colon".into()),
        (Some(first), Some(last)) if last < first => Err(format!("{text} ends before it begins")),
        (first, last) => Ok(Range { first, last }),
    }
});

value!(Zone, "time zone", |text| {
    TimeZone::get(text).map(Zone).map_err(|_| format!("{text:?} is not a zone like Europe/Berlin"))
});

/// In a stored text, `\n` is a line break, and `\\n` is a backslash and an n.
pub fn unescape(stored: &str) -> String {
    Vec::from_iter(stored.split(r"\\n").map(|piece| piece.replace(r"\n", "\n"))).join(r"\n")
}

/// What to store so that `text` is sent as it is.
pub fn escape(text: &str) -> String {
    text.replace(r"\n", r"\\n")
}

impl fmt::Display for Range {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [first, last] = [self.first, self.last].map(|date| date.map(|it| it.to_string()));
        write!(f, "{}:{}", first.unwrap_or_default(), last.unwrap_or_default())
    }
}

#[cfg(test)]
mod tests {
    use pepsi_config::Value;

    use super::*;

    #[test]
    fn both_ends_count_and_may_be_open() {
        let ranges = Vec::from_text(":2026-01-02, 2026-03-01 2026-08-01:2026-08-14 2026-08-14:");
        let ranges = ranges.unwrap();
        let on = |day: &str| Range::around(day.parse().unwrap(), &ranges).map(|it| it.to_string());
        assert_eq!(on("2026-01-02").unwrap(), ":2026-01-02");
        assert_eq!(on("2026-03-01").unwrap(), "2026-03-01:2026-03-01");
        assert_eq!(on("2026-07-31"), None);
        assert_eq!(on("2026-08-01").unwrap(), "2026-08-01:2026-08-14");
        assert_eq!(on("2026-08-14").unwrap(), "2026-08-14:");
    }

    #[test]
    fn slips_are_refused() {
        for text in ["2026-02-30", "2026-08-14:2026-08-01", "2026-08-01 : 2026-08-14", "1.8.2026"] {
            assert!(Vec::<Range>::from_text(text).is_err(), "{text}");
        }
    }
}
