//! What kind a CMS object is, and how it names certificates (RFC 5652).

use openssl::x509::{X509Name, X509Ref};

use super::ber::{CONTEXT_0, Element, PRIMITIVE_0, SEQUENCE, SET};

/// The contents of object identifiers.
pub(super) mod oid {
    pub const DATA: &[u8] = b"\x2a\x86\x48\x86\xf7\x0d\x01\x07\x01";
    pub const SIGNED_DATA: &[u8] = b"\x2a\x86\x48\x86\xf7\x0d\x01\x07\x02";
    pub const ENVELOPED_DATA: &[u8] = b"\x2a\x86\x48\x86\xf7\x0d\x01\x07\x03";
    pub const AUTH_ENVELOPED_DATA: &[u8] = b"\x2a\x86\x48\x86\xf7\x0d\x01\x09\x10\x01\x17";
    pub const SIGNING_TIME: &[u8] = b"\x2a\x86\x48\x86\xf7\x0d\x01\x09\x05";
    pub const CAPABILITIES: &[u8] = b"\x2a\x86\x48\x86\xf7\x0d\x01\x09\x0f";
    pub const SHROUDED_KEY_BAG: &[u8] = b"\x2a\x86\x48\x86\xf7\x0d\x01\x0c\x0a\x01\x02";
    pub const RSA_OAEP: &[u8] = b"\x2a\x86\x48\x86\xf7\x0d\x01\x01\x07";
    pub const TRIPLE_DES_CBC: &[u8] = b"\x2a\x86\x48\x86\xf7\x0d\x03\x07";
    pub const AES128_CBC: &[u8] = b"\x60\x86\x48\x01\x65\x03\x04\x01\x02";
    pub const AES128_GCM: &[u8] = b"\x60\x86\x48\x01\x65\x03\x04\x01\x06";
    pub const AES192_CBC: &[u8] = b"\x60\x86\x48\x01\x65\x03\x04\x01\x16";
    pub const AES192_GCM: &[u8] = b"\x60\x86\x48\x01\x65\x03\x04\x01\x1a";
    pub const AES256_CBC: &[u8] = b"\x60\x86\x48\x01\x65\x03\x04\x01\x2a";
    pub const AES256_GCM: &[u8] = b"\x60\x86\x48\x01\x65\x03\x04\x01\x2e";
    pub const SHA256: &[u8] = b"\x60\x86\x48\x01\x65\x03\x04\x02\x01";
    pub const SHA384: &[u8] = b"\x60\x86\x48\x01\x65\x03\x04\x02\x02";
    pub const SHA512: &[u8] = b"\x60\x86\x48\x01\x65\x03\x04\x02\x03";
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// EnvelopedData or AuthEnvelopedData.
    Enveloped,
    Signed,
    CertsOnly,
    Other,
}

/// Asks the object itself, since clients omit or mistake the `smime-type` parameter.
pub fn kind_of(der: &[u8]) -> Option<Kind> {
    let (content_type, content) = content_info(der)?;
    Some(match content_type {
        oid::ENVELOPED_DATA | oid::AUTH_ENVELOPED_DATA => Kind::Enveloped,
        oid::SIGNED_DATA if signer_infos(content).next().is_some() => Kind::Signed,
        oid::SIGNED_DATA => Kind::CertsOnly,
        _ => Kind::Other,
    })
}

/// The type and the content of a ContentInfo (§3).
pub(super) fn content_info(der: &[u8]) -> Option<(&[u8], Element<'_>)> {
    let info = Element::first_in(der).filter(|info| info.tag == SEQUENCE)?;
    Some((info.identifier()?, info.tagged(CONTEXT_0)?.member(0)?))
}

/// §5.1: they come last.
pub(super) fn signer_infos(signed_data: Element<'_>) -> impl Iterator<Item = Element<'_>> {
    let infos = signed_data.members().last().filter(|last| last.tag == SET);
    infos.into_iter().flat_map(Element::members)
}

/// Whether a signer's or recipient's identifier (§5.3, §6.2.1, §6.2.2) names `certificate`.
pub(super) fn names(identifier: Element, certificate: &X509Ref) -> bool {
    let has_key_id = |id: Element| {
        let own = certificate.subject_key_id();
        own.is_some_and(|own| own.as_slice() == id.content)
    };
    match identifier.tag {
        PRIMITIVE_0 => has_key_id(identifier),
        CONTEXT_0 => identifier.member(0).is_some_and(has_key_id),
        _ => has_issuer_and_serial(identifier, certificate).unwrap_or(false),
    }
}

fn has_issuer_and_serial(identifier: Element, certificate: &X509Ref) -> Option<bool> {
    let der = certificate.to_der().ok()?;
    let mut fields = Element::first_in(&der)?.member(0)?.members();
    let serial = fields.find(|field| field.tag != CONTEXT_0)?;
    if serial.content != identifier.member(1)?.content {
        return Some(false);
    }
    let issuer = X509Name::from_der(identifier.member(0)?.encoded).ok()?;
    Some(issuer.try_cmp(certificate.issuer_name()).ok()?.is_eq())
}
