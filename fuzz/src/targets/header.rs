//! A header's fields read as clean text, an edit touches one field, and its ASCII form names the
//! same mailboxes and reads the same.
//!
//! The input is a message, whose body is the value of the edits.

use bytes::Bytes;
use pepsi_mail::compose::{is_line_data, text_field};
use pepsi_mail::mime::{encoded_text, has_utf8, to_ascii};
use pepsi_mail::{Address, Field, Header, clean};

use crate::{Target, assert_clean, with_crlf};

pub const TARGET: Target = Target {
    name: "header",
    check,
    seeds: &[
        "From: \"Ü, A\" (é (b)) <a@bücher.test>\nTo: b@x.test,\n c <d@x.test>\n\nx\r\nB: y"
            .as_bytes(),
        "Subject: =?iso-8859-1?q?caf=E9?= Grüße\n\t=?utf-8?B?w7w=?= !\nMessage-ID: <ü@x.test>\n\nü"
            .as_bytes(),
        "Content-Type: a/b; name=\"ü; 1\" (é); c*0*=utf-8''%C3; c*1=d\nCc: all: a@x.test;\n\n"
            .as_bytes(),
        b" stray\nFrom x 10:00\nA : caf\xE9\nReceived: by x for <a@x.test>; 1 May",
    ],
    words: "\n ¦\n\n¦:¦<¦>¦(¦)¦\"¦\\¦@¦,¦;¦=?¦?=¦=?utf-8?q?¦=?utf-16?b?¦=?utf-7?q?+AOQ-?=¦\nFrom: ¦\
            \nSubject: ¦\nResent-To: ¦\nReferences: ¦\nContent-Disposition: ",
};

fn check(input: &[u8]) -> bool {
    let (header, body) = Header::split(input.to_vec().into());
    let fields = Vec::from_iter(header.fields().map(|field| field.raw())).concat();
    let rest = header.as_bytes().strip_prefix(&fields[..]).unwrap();
    assert!(matches!(rest, b"" | b"\n" | b"\r\n"));
    for field in header.fields() {
        [field.name(), &field.text(), &field.decoded()].into_iter().for_each(assert_clean);
        field.addresses().iter().for_each(|address| assert_clean(address.as_str()));
        field.with_parameters();
    }
    header.message_id().inspect(|id| assert_clean(id));
    let value = String::from_utf8_lossy(&body);
    check_edits(&header, &value);
    check_written(&value);
    check_ascii(&Header::split(with_crlf(input).into()).0)
}

fn check_edits(header: &Header, value: &str) {
    let named = |header: &Header| {
        let fields =
            header.fields().filter(|it| !["", "New", "X-Stray-Text"].iter().any(|n| it.is(n)));
        Vec::from_iter(fields.map(|field| (field.name().to_owned(), field.text())))
    };
    for edit in [Header::prepend, Header::append, Header::set] {
        let mut edited = header.clone();
        edited.remove("New");
        edit(&mut edited, "New", value);
        assert!(Header::split(edited.as_bytes().clone()).1.is_empty());
        assert_eq!(named(&edited), named(header));
        let [new] = Vec::from_iter(edited.all("New"))[..] else { panic!("not one new field") };
        assert!(is_line_data(new.raw()));
        assert_eq!(without_spaces(&new.text()), without_spaces(&clean(value)));
    }
}

fn check_written(value: &str) {
    let text = clean(value);
    let decoded = |field: Vec<u8>| {
        assert!(field.is_ascii() && is_line_data(&field));
        let header = Header::from(Bytes::from(field));
        let [field] = Vec::from_iter(header.fields())[..] else { panic!("not one field") };
        without_spaces(&field.decoded())
    };
    assert_eq!(decoded(Field::compose("A", &encoded_text(&text)).into()), without_spaces(&text));
    decoded(text_field("A", value));
}

fn check_ascii(header: &Header) -> bool {
    let Ok(ascii) = to_ascii(header) else { return false };
    assert!(!has_utf8(&ascii) && Header::split(ascii.as_bytes().clone()).1.is_empty());
    assert!(ascii.fields().map(|it| it.name()).eq(header.fields().map(|it| it.name())));
    let mailboxes = |header: &Header, name| {
        Some(Vec::from_iter(header.mailboxes(name)?.iter().map(Address::canonical)))
    };
    for name in ["From", "To"] {
        // Outside quotes and comments, readers differ on whether a backslash escapes.
        let has_backslash = header.all(name).any(|field| field.raw().contains(&b'\\'));
        let before = mailboxes(header, name).filter(|_| !has_backslash);
        assert!(before.is_none() || mailboxes(&ascii, name) == before, "{ascii:?}");
    }
    // Mail programs differ on how to read a malformed encoded word.
    let is_sound = |word: &str| {
        let is_encoded = matches!(Vec::from_iter(word.split('?'))[..], ["=", _, _, _, "="]);
        !word.contains("=?") || (is_encoded && word.is_ascii())
    };
    let subject = header.first("Subject").filter(|it| it.raw().ends_with(b"\n"));
    if let Some(subject) = subject.filter(|it| it.text().split(' ').all(is_sound)) {
        let after = ascii.first("Subject").unwrap().decoded();
        assert_eq!(without_spaces(&after), without_spaces(&subject.decoded()));
    }
    true
}

/// Folding moves them.
fn without_spaces(text: &str) -> String {
    text.replace(|c: char| c.is_whitespace() || c == char::REPLACEMENT_CHARACTER, "")
}
