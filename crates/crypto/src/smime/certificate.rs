//! An X.509 certificate: whose it is, what it may do, and who vouches for it (RFC 8550).
//!
//! It does not show whether it is revoked; its issuer must be asked.

use std::sync::Arc;

use jiff::Timestamp;
use openssl::asn1::{Asn1Time, Asn1TimeRef};
use openssl::error::ErrorStack;
use openssl::hash::MessageDigest;
use openssl::nid::Nid;
use openssl::pkey::Id;

use openssl::x509::verify::X509VerifyParam;
use openssl::x509::{
    X509, X509ExtendedKeyUsage, X509KeyUsage, X509Ref, X509StoreContext, X509VerifyResult,
};
use pepsi_mail::Address;

use super::ber::{self, OCTET_STRING};
use super::capabilities::Capabilities;
use super::{certificate_from, malformed, stack, trusting};
use crate::{Error, Purpose, Unusable};

/// Most certificates that are kept beside the holder's.
const MAX_RELATED: usize = 8;
/// RSA from 2,048 bits on (RFC 8550 §4.3).
const MIN_SECURITY_BITS: u32 = 112;
/// OpenSSL's name for the same strength, which also rules out SHA-1 in a chain.
const AUTH_LEVEL: i32 = 2;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Certificate {
    pub(super) leaf: X509,
    /// Its issuers, and the holder's other certificates.
    pub(super) related: Arc<[X509]>,
    pub(super) capabilities: Capabilities,
}

impl Certificate {
    /// Keeps those of `pool` that have to do with `leaf`.
    pub(super) fn new<'a>(leaf: &X509, pool: impl IntoIterator<Item = &'a X509> + Clone) -> Self {
        let holder = addresses(leaf);
        let mut kept = vec![leaf];
        while kept.len() <= MAX_RELATED {
            let is_related = |other: &&X509| {
                !kept.contains(other)
                    && (kept.iter().any(|known| other.issued(known) == X509VerifyResult::OK)
                        || addresses(other).iter().any(|address| holder.contains(address)))
            };
            let Some(other) = pool.clone().into_iter().find(is_related) else { break };
            kept.push(other);
        }
        Self {
            leaf: leaf.clone(),
            related: kept.into_iter().skip(1).cloned().collect(),
            capabilities: Capabilities::default(),
        }
    }

    /// Reads [`Self::to_bytes`], of which a single certificate in DER is a case.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self, Error> {
        let mut certificates = Vec::new();
        let mut capabilities = Capabilities::default();
        for element in ber::elements(bytes) {
            match element.tag {
                OCTET_STRING => {
                    capabilities = Capabilities::from_stored(element).unwrap_or_default()
                }
                _ => certificates.push(certificate_from(element.encoded)?),
            }
        }
        let (leaf, related) =
            certificates.split_first().ok_or_else(|| malformed("there is no certificate"))?;
        Ok(Self { leaf: leaf.clone(), related: related.into(), capabilities })
    }

    /// The certificates in DER, the holder's first, and then the capabilities if any are known.
    pub fn to_bytes(&self) -> Vec<u8> {
        let mut bytes = self.encode(X509Ref::to_der);
        if self.capabilities != Capabilities::default() {
            bytes.extend(self.capabilities.to_der());
        }
        bytes
    }

    pub fn to_text(&self) -> String {
        String::from_utf8_lossy(&self.encode(X509Ref::to_pem)).into_owned()
    }

    /// Encoding what was once decoded fails only for lack of memory.
    fn encode(&self, encode: fn(&X509Ref) -> Result<Vec<u8>, ErrorStack>) -> Vec<u8> {
        let all = std::iter::once(&self.leaf).chain(&*self.related);
        all.flat_map(|certificate| encode(certificate).unwrap_or_default()).collect()
    }

    /// SHA-256.
    pub fn fingerprint(&self) -> String {
        fingerprint(&self.leaf)
    }

    pub fn addresses(&self) -> Vec<Address> {
        addresses(&self.leaf)
    }

    pub fn is_authority(&self) -> bool {
        super::ffi::is_authority(&self.leaf)
    }

    /// The subject's common name, or else its organisation.
    pub fn name(&self) -> Option<String> {
        let subject = self.leaf.subject_name();
        let kinds = [Nid::COMMONNAME, Nid::ORGANIZATIONNAME];
        let entry = kinds.into_iter().find_map(|kind| subject.entries_by_nid(kind).last())?;
        entry.data().to_string().ok().map(pepsi_mail::clean)
    }

    pub fn check(
        &self,
        purpose: Purpose,
        address: &Address,
        now: Timestamp,
    ) -> Result<(), Unusable> {
        if !self.addresses().iter().any(|own| own.canonical() == address.canonical()) {
            return Err(Unusable::OtherAddress);
        }
        self.check_use(purpose, now)
    }

    pub(super) fn check_use(&self, purpose: Purpose, now: Timestamp) -> Result<(), Unusable> {
        if now < self.created_at() {
            Err(Unusable::NotYetValid)
        } else if self.expires_at().is_some_and(|end| end < now) {
            Err(Unusable::Expired)
        } else if purpose == Purpose::Encrypt && is_for_modern_key_agreement(&self.leaf) {
            Err(Unusable::UnsupportedEncryption)
        } else if !serves(&self.leaf, purpose) {
            Err(Unusable::NoSuitableKey)
        } else if self.leaf.public_key().is_ok_and(|key| key.security_bits() < MIN_SECURITY_BITS) {
            Err(Unusable::WeakAlgorithm)
        } else {
            Ok(())
        }
    }

    pub fn created_at(&self) -> Timestamp {
        timestamp(self.leaf.not_before()).unwrap_or(Timestamp::MAX)
    }

    pub fn expires_at(&self) -> Option<Timestamp> {
        timestamp(self.leaf.not_after())
    }

    /// Keeps the issuers of both, and the capabilities that were announced last.
    pub fn merge(&self, other: &Self) -> Self {
        let is_newer = other.capabilities.announced_at > self.capabilities.announced_at;
        Self {
            capabilities: if is_newer { other.capabilities } else { self.capabilities },
            ..Self::new(&self.leaf, self.related.iter().chain(&*other.related))
        }
    }

    /// Where to encrypt to for the signer of this certificate: itself, or another one that came
    /// with it (RFC 8551 §2.5.3). Whoever vouches for this one need not vouch for the other.
    pub fn for_encryption(&self, address: &Address, now: Timestamp) -> Option<Self> {
        let with_leaf =
            |leaf| Self { capabilities: self.capabilities, ..Self::new(leaf, &*self.related) };
        let mut candidates = std::iter::once(&self.leaf).chain(&*self.related).map(with_leaf);
        candidates.find(|candidate| candidate.check(Purpose::Encrypt, address, now).is_ok())
    }

    pub fn reads_aead(&self) -> bool {
        self.capabilities.aes256_gcm || self.capabilities.aes128_gcm
    }

    /// RSA or EC; none for what OpenSSL 3.0 cannot use in CMS.
    pub(super) fn key_type(&self) -> Option<Id> {
        let id = self.leaf.public_key().ok()?.id();
        [Id::RSA, Id::EC].contains(&id).then_some(id)
    }
}

/// Whether a chain that is valid at `now`, and meant for mail, leads to one of `anchors`.
pub fn is_anchored(certificate: &Certificate, anchors: &[Certificate], now: Timestamp) -> bool {
    anchored_chain(certificate, anchors, now).is_some()
}

/// That chain, from `certificate` up to the anchor.
pub(super) fn anchored_chain(
    certificate: &Certificate,
    anchors: &[Certificate],
    now: Timestamp,
) -> Option<Vec<X509>> {
    if anchors.is_empty() {
        return None;
    }
    let verify = || -> Result<Option<Vec<X509>>, ErrorStack> {
        let mut rules = X509VerifyParam::new()?;
        rules.set_time(now.as_second() as _);
        rules.set_auth_level(AUTH_LEVEL);
        let store = trusting(anchors.iter().map(|anchor| &anchor.leaf), rules)?;
        let untrusted = stack(&*certificate.related)?;
        // OpenSSL's own S/MIME purposes would refuse a certificate for key agreement.
        X509StoreContext::new()?.init(&store.build(), &certificate.leaf, &untrusted, |context| {
            let is_valid = context.verify_cert()?;
            let chain = context.chain().filter(|chain| is_valid && chain.iter().all(is_for_mail));
            Ok(chain.map(|chain| chain.iter().map(X509Ref::to_owned).collect()))
        })
    };
    verify().ok()?
}

pub(super) fn fingerprint(certificate: &X509Ref) -> String {
    let digest = certificate.digest(MessageDigest::sha256());
    let octets = digest.iter().flat_map(|digest| digest.iter());
    octets.map(|octet| format!("{octet:02X}")).collect()
}

/// RFC 8550 §3: the alternative names, and the subject's `emailAddress`.
pub(super) fn addresses(certificate: &X509Ref) -> Vec<Address> {
    let names = certificate.subject_alt_names();
    let alternative = names.iter().flatten().filter_map(|name| name.email());
    let subject = certificate.subject_name().entries_by_nid(Nid::PKCS9_EMAILADDRESS);
    let subject = subject.filter_map(|entry| str::from_utf8(entry.data().as_slice()).ok());
    let mut addresses = Vec::new();
    for address in alternative.chain(subject).filter_map(|text| text.parse().ok()) {
        if !addresses.contains(&address) {
            addresses.push(address);
        }
    }
    addresses
}

/// RFC 8550 §4.4.2: without the extension, a key may do anything.
fn serves(certificate: &X509Ref, purpose: Purpose) -> bool {
    let Ok(key) = certificate.public_key() else { return false };
    let needed = match (purpose, key.id()) {
        (Purpose::Sign, Id::RSA | Id::EC) => {
            X509KeyUsage::DIGITAL_SIGNATURE | X509KeyUsage::NON_REPUDIATION
        }
        (Purpose::Encrypt, Id::RSA) => X509KeyUsage::KEY_ENCIPHERMENT,
        (Purpose::Encrypt, Id::EC) => X509KeyUsage::KEY_AGREEMENT,
        _ => return false,
    };
    certificate.key_usage().is_none_or(|usage| usage.intersects(needed)) && is_for_mail(certificate)
}

/// Such a key can only encrypt (RFC 8410 §5), and OpenSSL 3.0 cannot use it in CMS.
fn is_for_modern_key_agreement(certificate: &X509Ref) -> bool {
    certificate.public_key().is_ok_and(|key| matches!(key.id(), Id::X25519 | Id::X448))
}

/// RFC 8550 §4.4.4.
fn is_for_mail(certificate: &X509Ref) -> bool {
    let mail = X509ExtendedKeyUsage::SMIME | X509ExtendedKeyUsage::ANYEKU;
    certificate.extended_key_usage().is_none_or(|usage| usage.intersects(mail))
}

pub(super) fn timestamp(time: &Asn1TimeRef) -> Option<Timestamp> {
    let since_epoch = Asn1Time::from_unix(0).ok()?.diff(time).ok()?;
    Timestamp::from_second(i64::from(since_epoch.days) * 86_400 + i64::from(since_epoch.secs)).ok()
}
