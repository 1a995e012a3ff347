//! Encryption: EnvelopedData (RFC 5652 §6) and AuthEnvelopedData (RFC 5083).
//!
//! Whatever goes wrong once a private key is in use is the one fault `Failed`. Telling bad RSA
//! padding from bad content would help a sender to decrypt others' mail (RFC 3218 §2.3).

use jiff::Timestamp;
use openssl::cms::CmsContentInfo;
use openssl::pkey::Id;
use openssl::symm::Cipher;
use pepsi_mail::state::Container;

use super::ber::{CONTEXT_1, Element, OCTET_STRING, SEQUENCE, SET};
use super::cms::{content_info, names, oid};
use super::ffi::{self, KeyDelivery};
use super::{Certificate, SecretKey};
use crate::{Aead, Ciphertext, DecryptFault, Decrypted, Error, Purpose};

/// Uses GCM if all recipients have announced it, and otherwise CBC (RFC 8551 §2.7.1).
pub fn encrypt(
    data: &[u8],
    to: &[Certificate],
    aead: Aead,
    now: Timestamp,
) -> Result<Ciphertext, Error> {
    if to.is_empty() {
        return Err(Error::Failed("there is no recipient".into()));
    }
    let mut recipients = Vec::new();
    for certificate in to {
        certificate.check_use(Purpose::Encrypt, now)?;
        let delivery = match certificate.key_type() {
            Some(Id::EC) => KeyDelivery::Ecdh,
            _ if certificate.capabilities.oaep => KeyDelivery::RsaOaep,
            _ => KeyDelivery::RsaPkcs1,
        };
        recipients.push((&*certificate.leaf, delivery));
    }
    let (cipher, container) = match aead {
        Aead::Always => (Cipher::aes_256_gcm(), gcm(256)),
        Aead::Auto if to.iter().all(|one| one.capabilities.aes256_gcm) => {
            (Cipher::aes_256_gcm(), gcm(256))
        }
        Aead::Auto if to.iter().all(|one| one.capabilities.aes128_gcm) => {
            (Cipher::aes_128_gcm(), gcm(128))
        }
        Aead::Auto | Aead::Never => (Cipher::aes_256_cbc(), cbc("aes256")),
    };
    let bytes = ffi::encrypt(data, &recipients, cipher)?.to_der()?;
    Ok(Ciphertext { bytes, container })
}

pub fn is_encrypted_to(ciphertext: &[u8], certificate: &Certificate) -> bool {
    Envelope::parse(ciphertext).is_some_and(|envelope| envelope.is_for(certificate))
}

/// Expired keys still decrypt.
pub fn decrypt(
    ciphertext: &[u8],
    keys: &[SecretKey],
    max_size: usize,
) -> Result<Decrypted, DecryptFault> {
    let envelope = Envelope::parse(ciphertext).ok_or(DecryptFault::Malformed)?;
    let mut candidates = keys.iter().enumerate();
    let (index, key) =
        candidates.find(|(_, key)| envelope.is_for(&key.certificate)).ok_or(DecryptFault::NoKey)?;
    let container = envelope.container().ok_or(DecryptFault::Failed)?;
    let cms = CmsContentInfo::from_der(ciphertext).map_err(|_| DecryptFault::Malformed)?;
    let plaintext =
        cms.decrypt(&key.key, &key.certificate.leaf).map_err(|_| DecryptFault::Failed)?;
    if plaintext.len() > max_size {
        return Err(DecryptFault::TooLarge);
    }
    Ok(Decrypted { plaintext, key: index, container, signatures: Vec::new() })
}

struct Envelope<'a> {
    is_authenticated: bool,
    content: Element<'a>,
}

impl<'a> Envelope<'a> {
    fn parse(der: &'a [u8]) -> Option<Self> {
        let (content_type, content) = content_info(der)?;
        let is_authenticated = content_type == oid::AUTH_ENVELOPED_DATA;
        (is_authenticated || content_type == oid::ENVELOPED_DATA)
            .then_some(Self { is_authenticated, content })
    }

    fn is_for(&self, certificate: &Certificate) -> bool {
        let is_named =
            |identifier: Option<Element>| identifier.is_some_and(|id| names(id, &certificate.leaf));
        let mut recipients = self.content.tagged(SET).into_iter().flat_map(Element::members);
        recipients.any(|recipient| match recipient.tag {
            // Key transport names one recipient; key agreement ends with a list of them.
            SEQUENCE => is_named(recipient.member(1)),
            CONTEXT_1 => {
                let mut keys = recipient.members().last().into_iter().flat_map(Element::members);
                keys.any(|key| is_named(key.member(0)))
            }
            _ => false,
        })
    }

    /// None for a cipher that is broken, or that does not belong in this kind of envelope.
    fn container(&self) -> Option<Container> {
        let algorithm = self.content.tagged(SEQUENCE)?.member(1)?;
        if self.is_authenticated {
            // RFC 5084 §3.2. OpenSSL would accept a tag short enough to guess.
            let nonce = algorithm.member(1)?.member(0)?.content;
            let tag = self.content.tagged(OCTET_STRING)?.content;
            if nonce.len() > 16 || !(12..=16).contains(&tag.len()) {
                return None;
            }
        }
        Some(match (self.is_authenticated, algorithm.identifier()?) {
            (true, oid::AES128_GCM) => gcm(128),
            (true, oid::AES192_GCM) => gcm(192),
            (true, oid::AES256_GCM) => gcm(256),
            (false, oid::AES128_CBC) => cbc("aes128"),
            (false, oid::AES192_CBC) => cbc("aes192"),
            (false, oid::AES256_CBC) => cbc("aes256"),
            (false, oid::TRIPLE_DES_CBC) => cbc("3des"),
            _ => return None,
        })
    }
}

fn gcm(bits: u16) -> Container {
    Container { name: format!("aes{bits}-gcm"), downgraded: false }
}

fn cbc(cipher: &str) -> Container {
    Container { name: format!("{cipher}-cbc"), downgraded: true }
}
