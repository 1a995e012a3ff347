//! An SRS address leads back to its sender in any letter case, and no other with its hash leads
//! elsewhere.
//!
//! The input is a sender on a line, and text to put into the address that stands for it.

use jiff::Timestamp;
use pepsi_mail::Address;
use pepsi_mail::srs::{Alias, Day, Sender, is_srs};

use crate::{Target, first_line};

pub const TARGET: Target = Target {
    name: "srs",
    check,
    seeds: &[
        b"Kim=x@a.test\nk",
        b"srs0+k=TT=a.test=kim@b.test\n=",
        b"SRS1=j=b.test==k=TT=a.test=kim@c.test\n\xE2\x84\xAA",
        b"\"a b\"@[192.0.2.1]\nSRS0=h=AA=a.test=b",
    ],
    words: "SRS0=¦SRS1=¦SRS0-¦=¦==¦+¦.¦/¦%¦\"¦AA¦a.test",
};

const HASH: &str = "hhhhhhhh";

fn check(input: &[u8]) -> bool {
    let (sender, edit) = first_line(input);
    let edit = String::from_utf8_lossy(edit);
    let today = Day::of(Timestamp::from_second(input.len() as i64 * 9_999_991).unwrap_or_default());
    if let Some((hash, alias)) = Alias::parse(&edit, today) {
        assert!(is_srs(&edit) && alias.local_part(hash)[5..].eq_ignore_ascii_case(&edit[5..]));
    }
    let Ok(sender) = String::from_utf8_lossy(sender).parse::<Address>() else { return false };

    let alias = Alias::standing_for(&sender, today, |_| "token".into());
    let written = alias.local_part(HASH);
    assert!(written.len() <= 64 && written.is_ascii());
    assert_eq!(Address::new(&written, "x.test").unwrap().as_str(), format!("{written}@x.test"));
    let target = alias.target();
    match &alias {
        Alias::Direct { sender: Sender::Stored(_), .. } => {}
        Alias::Direct { .. } => assert_eq!(target.unwrap().canonical(), sender.canonical()),
        Alias::Chained { .. } => assert!(is_srs(&target.unwrap().local_part())),
    }

    // The hash covers the signed text in lower case.
    let is_vouched = |text: &str| {
        let Some((_, read)) = Alias::parse(text, today) else { return false };
        let is_vouched = read.signed_text().to_lowercase() == alias.signed_text().to_lowercase();
        let spelling = |alias: &Alias| alias.target().map(|it| it.as_str().to_ascii_lowercase());
        assert!(!is_vouched || spelling(&read) == spelling(&alias), "{text}");
        is_vouched
    };
    assert!([written.to_lowercase(), written.to_uppercase()].iter().all(|text| is_vouched(text)));
    for at in 0..written.len() {
        is_vouched(&format!("{}{edit}{}", &written[..at], &written[at + 1..]));
    }
    true
}
