//! Keys of either protocol behind one interface. All are cheap to clone.

use std::borrow::Cow;

use jiff::Timestamp;
use pepsi_mail::Address;
use pepsi_mail::state::Protocol;

use crate::{Error, openpgp, smime};

/// A public key, with what binds it to its addresses.
#[derive(Debug, Clone)]
pub enum Certificate {
    OpenPgp(openpgp::Certificate),
    Smime(smime::Certificate),
}

#[derive(Debug, Clone)]
pub enum SecretKey {
    OpenPgp(openpgp::SecretKey),
    Smime(smime::SecretKey),
}

#[derive(Debug, Clone)]
pub enum Imported {
    Public(Certificate),
    Secret(SecretKey),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    Encrypt,
    Sign,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum Unusable {
    #[error("the key has expired")]
    Expired,
    #[error("the key is not valid yet")]
    NotYetValid,
    #[error("the key is revoked")]
    Revoked,
    #[error("the key is for another address")]
    OtherAddress,
    #[error("the key is too short, or rests on a broken algorithm such as SHA-1")]
    WeakAlgorithm,
    #[error("the key is not meant for this use, or of a kind that is not supported")]
    NoSuitableKey,
    #[error("the key is meant for encryption, but its algorithm is not supported")]
    UnsupportedEncryption,
}

pepsi_config::choice! {
    /// The kind of OpenPGP key to generate. GnuPG does not read `curve25519-v6`.
    pub enum Suite {
        Curve25519 = "curve25519",
        Curve25519V6 = "curve25519-v6",
        Rsa3072 = "rsa3072",
    }
}

/// Reads all the keys in a file, whatever its format. There is at least one.
pub fn import(file: &[u8], passphrase: Option<&str>) -> Result<Vec<Imported>, Error> {
    let file = &*decoded_if_text(file);
    with_openpgp(smime::import(file, Some(passphrase.unwrap_or_default()))?, file, passphrase)
}

/// The public keys in somebody else's file, and none if it is unreadable. No private key is
/// unlocked, since the file says how long that takes.
pub fn public_keys(file: &[u8]) -> Vec<Certificate> {
    let file = &*decoded_if_text(file);
    let keys = smime::import(file, None).and_then(|keys| with_openpgp(keys, file, None));
    let public = |key| match key {
        Imported::Public(certificate) => Some(certificate),
        Imported::Secret(_) => None,
    };
    keys.unwrap_or_default().into_iter().filter_map(public).collect()
}

/// Armour and PEM are text, however an editor has saved them. The other formats are binary.
fn decoded_if_text(file: &[u8]) -> Cow<'_, [u8]> {
    // A key that was copied from a web page has no-break spaces.
    let text = pepsi_config::text::decode(file).replace('\u{A0}', " ");
    let is_text = text.lines().any(|line| line.trim_start().starts_with("-----BEGIN "));
    if is_text { Cow::Owned(text.into_bytes()) } else { Cow::Borrowed(file) }
}

fn with_openpgp(
    mut keys: Vec<Imported>,
    file: &[u8],
    passphrase: Option<&str>,
) -> Result<Vec<Imported>, Error> {
    for block in armoured_keys(&String::from_utf8_lossy(file)) {
        keys.extend(openpgp::import(block.as_bytes(), passphrase)?);
    }
    if keys.is_empty() { openpgp::import(file, passphrase) } else { Ok(keys) }
}

/// Each OpenPGP key block by itself, without the text around it.
fn armoured_keys(text: &str) -> impl Iterator<Item = String> {
    const BEGIN: &str = "-----BEGIN PGP ";
    const END: &str = "KEY BLOCK-----";
    text.split(BEGIN).skip(1).filter_map(|rest| {
        let (kind, rest) = rest.split_once(END)?;
        let body = rest.split_inclusive(END).next().unwrap_or_default();
        matches!(kind, "PUBLIC " | "PRIVATE ").then(|| format!("{BEGIN}{kind}{END}{body}\n"))
    })
}

/// Those of `$keys` that are of one protocol, as that protocol's own type.
macro_rules! only {
    ($variant:path, $keys:expr) => {
        Vec::from_iter($keys.filter_map(|key| match key {
            $variant(key) => Some(key.clone()),
            _ => None,
        }))
    };
}
pub(crate) use only;

/// Evaluates the same expression for whichever protocol `$key` has.
macro_rules! either {
    ($key:expr, $inner:ident => $body:expr) => {
        match $key {
            Self::OpenPgp($inner) => $body,
            Self::Smime($inner) => $body,
        }
    };
}

impl Certificate {
    /// Reads what [`Self::to_bytes`] wrote.
    pub fn from_bytes(protocol: Protocol, bytes: &[u8]) -> Result<Self, Error> {
        match protocol {
            Protocol::OpenPgp => openpgp::Certificate::from_bytes(bytes).map(Self::OpenPgp),
            Protocol::Smime => smime::Certificate::from_bytes(bytes).map(Self::Smime),
        }
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        either!(self, key => key.to_bytes())
    }

    /// Armour or PEM.
    pub fn to_text(&self) -> String {
        either!(self, key => key.to_text())
    }

    pub fn protocol(&self) -> Protocol {
        match self {
            Self::OpenPgp(_) => Protocol::OpenPgp,
            Self::Smime(_) => Protocol::Smime,
        }
    }

    /// In upper-case hexadecimal.
    pub fn fingerprint(&self) -> String {
        either!(self, key => key.fingerprint())
    }

    pub fn addresses(&self) -> Vec<Address> {
        either!(self, key => key.addresses())
    }

    /// Whether it names `address`, or that without its `+detail`.
    pub fn names(&self, address: &Address) -> bool {
        let spellings = [address.canonical(), address.mailbox()];
        self.addresses().iter().any(|named| spellings.contains(&named.canonical()))
    }

    pub fn check(
        &self,
        purpose: Purpose,
        address: &Address,
        now: Timestamp,
    ) -> Result<(), Unusable> {
        either!(self, key => key.check(purpose, address, now))
    }

    pub fn created_at(&self) -> Timestamp {
        either!(self, key => key.created_at())
    }

    /// When its owner last signed it. An X.509 certificate never changes.
    pub fn renewed_at(&self) -> Timestamp {
        match self {
            Self::OpenPgp(key) => key.renewed_at(),
            Self::Smime(key) => key.created_at(),
        }
    }

    pub fn expires_at(&self) -> Option<Timestamp> {
        either!(self, key => key.expires_at())
    }

    pub fn is_revoked(&self) -> bool {
        matches!(self, Self::OpenPgp(key) if key.is_revoked())
    }

    /// Whether it is an X.509 certificate that may issue others.
    pub fn is_authority(&self) -> bool {
        matches!(self, Self::Smime(certificate) if certificate.is_authority())
    }

    /// Whose an X.509 certificate says it is.
    pub fn name(&self) -> Option<String> {
        let Self::Smime(certificate) = self else { return None };
        certificate.name()
    }

    /// Whether it is an S/MIME certificate whose chain leads to one of `anchors`.
    pub fn is_anchored(&self, anchors: &[Self], now: Timestamp) -> bool {
        let Self::Smime(leaf) = self else { return false };
        smime::is_anchored(leaf, &only!(Self::Smime, anchors.iter()), now)
    }

    /// See [`smime::Issued::chain`].
    pub fn issued_chain(&self, anchors: &[Self], now: Timestamp) -> Vec<smime::Issued> {
        let Self::Smime(leaf) = self else { return Vec::new() };
        smime::Issued::chain(leaf, &only!(Self::Smime, anchors.iter()), now)
    }

    /// Whether the owner's software is known to read authenticated encryption.
    pub fn reads_aead(&self) -> bool {
        either!(self, key => key.reads_aead())
    }

    /// Adds what another copy of this certificate knows. A revocation is never lost.
    pub fn merge(&self, other: &Self) -> Self {
        match (self, other) {
            (Self::OpenPgp(ours), Self::OpenPgp(other)) => Self::OpenPgp(ours.merge(other)),
            (Self::Smime(ours), Self::Smime(other)) => Self::Smime(ours.merge(other)),
            _ => self.clone(),
        }
    }

    /// Only what a correspondent of `address` needs: for WKD and Autocrypt.
    pub fn minimal(&self, address: &Address) -> Self {
        match self {
            Self::OpenPgp(key) => Self::OpenPgp(key.minimal(address)),
            Self::Smime(_) => self.clone(),
        }
    }
}

impl SecretKey {
    /// A new OpenPGP key, which does not expire.
    pub fn generate(suite: Suite, address: &Address, now: Timestamp) -> Result<Self, Error> {
        openpgp::SecretKey::generate(suite, address, now).map(Self::OpenPgp)
    }

    /// Reads what [`Self::to_bytes`] wrote.
    pub fn from_bytes(protocol: Protocol, bytes: &[u8]) -> Result<Self, Error> {
        match protocol {
            Protocol::OpenPgp => openpgp::SecretKey::from_bytes(bytes).map(Self::OpenPgp),
            Protocol::Smime => smime::SecretKey::from_bytes(bytes).map(Self::Smime),
        }
    }

    /// The secret, with no protection at all.
    pub fn to_bytes(&self) -> Vec<u8> {
        either!(self, key => key.to_bytes())
    }

    /// Armour or PEM, with no protection at all.
    pub fn to_text(&self) -> String {
        either!(self, key => key.to_text())
    }

    pub fn certificate(&self) -> Certificate {
        match self {
            Self::OpenPgp(key) => Certificate::OpenPgp(key.certificate()),
            Self::Smime(key) => Certificate::Smime(key.certificate()),
        }
    }

    /// The same key with a revocation in its certificate. It still decrypts.
    pub fn revoke(&self, now: Timestamp) -> Result<Self, Error> {
        match self {
            Self::OpenPgp(key) => key.revoke(now).map(Self::OpenPgp),
            Self::Smime(_) => {
                Err(Error::Failed("only its issuer can revoke an S/MIME certificate".into()))
            }
        }
    }
}
