//! Addresses, domains, status codes and xtext read back as they are written.

use pepsi_mail::{Address, Domain, Status, xtext};

use crate::{Target, assert_clean};

pub const TARGET: Target = Target {
    name: "address",
    check,
    seeds: &[
        b"Ada+x@Example.org.",
        br#""a \"b\" @c"@[IPv6:2001:db8::1]"#,
        "jörg@bücher.example".as_bytes(),
        b"a.b@[192.0.2.1]",
        b"5.7.1@xn--bcher-kva.example",
    ],
    words: "@¦.¦\"¦\\¦+2B¦xn--¦\u{3002}¦\u{AD}¦ß¦\u{5D0}¦[¦]¦IPv6:¦utf-8;¦rfc822;¦\\x{E4}¦postmaster",
};

fn check(input: &[u8]) -> bool {
    assert_eq!(xtext::decode(&xtext::encode(input)).unwrap(), input);
    let Ok(text) = str::from_utf8(input) else { return false };
    for text in [Some(text.to_owned()), xtext::decode_orcpt(text).map(|(_, address)| address)] {
        let Some(text) = text.filter(|text| !text.is_empty()) else { continue };
        let orcpt = xtext::encode_orcpt(&text);
        assert!(orcpt.bytes().all(|byte| byte.is_ascii_graphic() && byte != b'='));
        assert_eq!(xtext::decode_orcpt(&orcpt).unwrap().1, text);
    }
    if let Ok(status) = text.split('@').next().unwrap().parse::<Status>() {
        assert_eq!(status.to_string().parse(), Ok(status));
    }
    text.parse().map(check_address).is_ok()
}

fn check_address(address: Address) {
    assert_clean(address.as_str());
    assert_eq!(address.as_str().parse().as_ref(), Ok(&address));
    let domain = address.domain();
    assert!(domain.bytes().all(|byte| byte.is_ascii_graphic() && !byte.is_ascii_uppercase()));
    assert_eq!(domain.parse::<Domain>().as_ref(), Ok(domain));

    // The other spellings are longer, and so may be too long.
    if address.as_str().len() < 300 {
        let rebuilt = Address::new(&address.local_part(), domain).unwrap();
        assert_eq!(rebuilt.local_part(), address.local_part());
        assert_eq!(rebuilt.mailbox(), address.mailbox());
        assert_eq!(address.to_ascii().is_some(), address.local_part().is_ascii());
    }
    if let Some(ascii) = address.to_ascii() {
        assert!(ascii.as_str().is_ascii());
        assert_eq!(ascii.canonical(), address.canonical());
    }
}
