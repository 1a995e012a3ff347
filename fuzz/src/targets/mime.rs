//! A message that is made 7-bit, made fit for signing or given a footer keeps its parts and what
//! they decode to.

use bytes::Bytes;
use pepsi_mail::Header;
use pepsi_mail::mime::{HeaderBytes, Part, has_utf8, to_7bit, to_signable, with_footer};

use crate::{Target, with_crlf};

pub const TARGET: Target = Target {
    name: "mime",
    check,
    seeds: &[
        "Subject: ü\n\nGrüße \n= \n-- \n".as_bytes(),
        "Content-Type: multipart/mixed; boundary=\"b\"\n\nä\n--b\nContent-Type: image/png; name=ü\n\nü\n\
         --b \nContent-Transfer-Encoding: quoted-printable\n\n=41ü=\n \n--b--\nö".as_bytes(),
        "Content-Type: multipart/digest; boundary=a\n\n--a\n\nContent-Type: multipart/signed; boundary=b\n\n\
         --b\n\nü \n--b--\n--a\n\nA: 1\n\nü".as_bytes(),
        b"Content-Type: text/plain; charset=iso-8859-1; format=flowed\n\
          Content-Transfer-Encoding: base64\n\nY2Fm\xE9 \n6Q==\n",
        b"Content-Type: text/plain; charset=utf-8\nContent-Transfer-Encoding: quoted-printable\n\n\xC3\xBC=",
    ],
    words: "\n--b\n¦\n--b--\n¦--¦\n\n¦ \n¦=¦=3D¦=\n¦?¦\"¦(¦)¦;¦*=¦Content-Type: ¦\
            Content-Transfer-Encoding: ¦base64¦quoted-printable¦8bit¦message/rfc822¦message/global¦\
            multipart/mixed; boundary=b¦multipart/alternative¦multipart/encrypted¦text/html¦; charset=¦\
            Content-Disposition: attachment\n¦-----BEGIN PGP ¦MIME-Version: 1.0\n",
};

#[derive(Clone, Copy)]
struct Entity<'a> {
    message: &'a [u8],
    part: &'a Part,
}

#[derive(Clone, Copy, PartialEq)]
enum Goal {
    SevenBit(HeaderBytes),
    Signable,
}

fn check(input: &[u8]) -> bool {
    // Decrypted mail may have any line endings, but what its lines are is then a matter of opinion.
    _ = to_signable(&input.to_vec().into());
    let message = Bytes::from(with_crlf(input));
    let Ok(part) = &Part::parse(&message) else { return false };
    let old = Entity { message: &message, part };
    check_footer(old);
    let goals = [
        Goal::SevenBit(HeaderBytes::Utf8),
        Goal::SevenBit(HeaderBytes::Undeclared),
        Goal::Signable,
    ];
    let convert = |message: &Bytes, goal| match goal {
        Goal::SevenBit(headers) => to_7bit(message, headers),
        Goal::Signable => to_signable(message),
    };
    let is_converted = goals.map(|goal| {
        let Ok(new) = convert(&message, goal) else { return false };
        compare(old, Entity { message: &new, part: &Part::parse(&new).unwrap() }, goal);
        assert!(goal == Goal::Signable || !message.is_ascii() || new == message);
        assert_eq!(convert(&new, goal).as_ref(), Ok(&new), "converting it again");
        true
    });
    is_converted.contains(&true)
}

fn compare(old: Entity<'_>, new: Entity<'_>, goal: Goal) {
    assert!(goal != Goal::SevenBit(HeaderBytes::Utf8) || !has_utf8(&new.part.header));
    let mut done = new.part.body().start;
    for child in &new.part.children {
        assert!(new.message[done..child.range.start].is_ascii());
        done = child.range.end;
    }
    assert!(new.message[done..new.part.range.end].is_ascii());

    match (old.part.media_type.as_str(), new.part.media_type.as_str()) {
        ("message/rfc822", "message/global") => return assert_eq!(new.content(), old.content()),
        (old, new) => assert_eq!(new, old),
    }
    assert_eq!(new.part.children.len(), old.part.children.len());
    if ["multipart/signed", "multipart/encrypted"].contains(&old.part.media_type.as_str()) {
        assert_eq!(new.body(), old.body());
    } else if old.part.children.is_empty() {
        assert_eq!(new.content(), old.content());
        if goal == Goal::Signable && new.part.media_type == "text/plain" && new.content().is_some()
        {
            assert!(!new.body().windows(2).any(|pair| matches!(pair, b" \r" | b"\t\r")));
        }
    } else {
        for (before, after) in old.part.children.iter().zip(&new.part.children) {
            compare(Entity { part: before, ..old }, Entity { part: after, ..new }, goal);
        }
    }
}

fn check_footer(old: Entity<'_>) {
    if Header::length_in(old.message).is_none() {
        return;
    }
    for footer in ["bye", "tschüß"] {
        let Some((header, body)) = with_footer(&old.part.header, old.body(), footer) else {
            return;
        };
        let message = Bytes::from([&header.as_bytes()[..], &body].concat());
        let Ok(part) = &Part::parse(&message) else { return };
        let new = Entity { message: &message, part };
        let (kept, last) = match &part.children[..] {
            [] => (new, new),
            [kept, last] => (Entity { part: kept, ..new }, Entity { part: last, ..new }),
            _ => panic!("the footer made {} parts", part.children.len()),
        };
        assert_eq!(kept.part.media_type, old.part.media_type);
        assert!(
            kept.body() == old.body()
                || kept.content().unwrap().starts_with(&old.content().unwrap())
        );
        assert!(last.content().unwrap().ends_with(format!("{footer}\r\n").as_bytes()));
    }
}

impl<'a> Entity<'a> {
    fn body(self) -> &'a [u8] {
        &self.message[self.part.body()]
    }

    fn content(self) -> Option<Vec<u8>> {
        match self.part.encoding().as_deref() {
            Some("quoted-printable") => Some(unquote(self.body())),
            _ => self.part.decode(self.body()),
        }
    }
}

/// A second reader of quoted-printable, from RFC 2045 §6.7, in which a slip stands for itself.
fn unquote(body: &[u8]) -> Vec<u8> {
    let mut content = Vec::new();
    for line in body.split_inclusive(|&byte| byte == b'\n') {
        let text = line.strip_suffix(b"\r\n").unwrap_or(line);
        let (mut rest, mut ending) = line.split_at(text.len());
        while let [start @ .., b' ' | b'\t'] = rest {
            rest = start;
        }
        if let [start @ .., b'='] = rest {
            (rest, ending) = (start, b"");
        }
        while let Some(&byte) = rest.split_off_first() {
            let digit = |at| rest.get(at).and_then(|&it: &u8| char::from(it).to_digit(16));
            match (byte, digit(0), digit(1)) {
                (b'=', Some(high), Some(low)) => {
                    content.push((high * 16 + low) as u8);
                    rest = &rest[2..];
                }
                _ => content.push(byte),
            }
        }
        content.extend(ending);
    }
    content
}
