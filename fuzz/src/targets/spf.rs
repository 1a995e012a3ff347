//! An SPF record is sound in any letter case and term by term, and its macros expand to printable
//! text of bounded length.

use pepsi_mail::spf::{Mechanism, Pattern, Record};

use crate::Target;

pub const TARGET: Target = Target {
    name: "spf",
    check,
    seeds: &[
        b"v=spf1 ip4:192.0.2.0/24 ?ip6:2001:db8::/32 a mx:x.test/24//64 ptr ~all",
        b"v=spf1 -exists:%{ir}.%{L1r+-}._spf.%{d2} include:x.test. redirect=%{o} exp=a%_%-%%.test",
        b"v=spf1 a//0 other=%{c}%{t}",
    ],
    words: " ¦%¦%{¦}¦%{s}¦%{p0}¦r¦/¦//¦/33¦/129¦:¦=¦.¦-¦ redirect=a.test¦ ptr:",
};

const VALUE: &str = "a-b.c+d@e/f.test";

fn check(input: &[u8]) -> bool {
    if let Some(explanation) = str::from_utf8(input).ok().and_then(Pattern::explanation) {
        check_pattern(&explanation, input.len());
    }
    let record = Record::parse(input);
    assert_eq!(Record::parse(&input.to_ascii_uppercase()).is_some(), record.is_some());
    let Some(record) = record.filter(|_| Record::is_announced_by(input)) else { return false };
    assert!(input.iter().all(|byte| (b' '..=b'~').contains(byte)));
    let alone = |term: &[u8]| Record::parse(&[b"v=spf1 ", term].concat()).unwrap().directives.len();
    assert_eq!(
        input.split(|&b| b == b' ').skip(1).map(alone).sum::<usize>(),
        record.directives.len()
    );

    let patterns = record.directives.iter().filter_map(|(_, mechanism)| match mechanism {
        Mechanism::A(pattern, prefixes) | Mechanism::Mx(pattern, prefixes) => {
            assert!(prefixes.v4 <= 32 && prefixes.v6 <= 128);
            pattern.as_ref()
        }
        Mechanism::Include(pattern) | Mechanism::Exists(pattern) => Some(pattern),
        Mechanism::Ptr(pattern) => pattern.as_ref(),
        Mechanism::All | Mechanism::Network(_) => None,
    });
    for pattern in patterns.chain(&record.redirect).chain(&record.exp) {
        assert!(!"crt".chars().any(|letter| pattern.uses(letter)), "RFC 7208 §7.2");
        check_pattern(pattern, input.len());
    }
    true
}

fn check_pattern(pattern: &Pattern, length: usize) {
    let expanded = pattern.expand(|letter| {
        assert!(pattern.uses(letter));
        VALUE.into()
    });
    assert!(expanded.bytes().all(|byte| (b' '..=b'~').contains(&byte)));
    assert!(expanded.len() <= 2 * length + 64 * 3 * VALUE.len());
}
