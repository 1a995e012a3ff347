//! An unlocked OpenPGP secret key: generating, unlocking and revoking.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use pepsi_mail::Address;
use sequoia_openpgp::cert::prelude::*;
use sequoia_openpgp::crypto::{KeyPair, Password, S2K};
use sequoia_openpgp::packet::key::SecretKeyMaterial;
use sequoia_openpgp::parse::Parse;
use sequoia_openpgp::serialize::SerializeInto;
use sequoia_openpgp::types::{Features, KeyFlags, ReasonForRevocation};
use sequoia_openpgp::{Cert, Fingerprint, Packet, Profile};

use super::certificate::newest_key;
use super::{Certificate, failed, malformed, system_time};
use crate::{Error, Purpose, Suite, Unusable};

/// So that a peer whose clock is a little behind can use a new key at once.
const BACKDATING: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub struct SecretKey {
    secret: Arc<Cert>,
    certificate: Certificate,
}

impl SecretKey {
    /// A signing primary key with one encryption subkey, which is the shape that Autocrypt wants.
    pub fn generate(suite: Suite, address: &Address, now: Timestamp) -> Result<Self, Error> {
        // A version 4 key may end up in GnuPG, which cannot read SEIPDv2.
        let v1 = Features::empty().set_seipdv1();
        let (algorithms, profile, features) = match suite {
            Suite::Curve25519 => (CipherSuite::Cv25519, Profile::RFC4880, v1),
            Suite::Curve25519V6 => (CipherSuite::Cv25519, Profile::RFC9580, v1.set_seipdv2()),
            Suite::Rsa3072 => (CipherSuite::RSA3k, Profile::RFC4880, v1),
        };
        let encryption = KeyFlags::empty().set_transport_encryption().set_storage_encryption();
        let (cert, _revocation) = CertBuilder::new()
            .set_creation_time(system_time(now) - BACKDATING)
            .set_cipher_suite(algorithms)
            .set_primary_key_flags(KeyFlags::empty().set_certification().set_signing())
            .add_userid(format!("<{address}>"))
            .add_subkey(encryption, None, None)
            .set_profile(profile)
            .and_then(|builder| builder.set_features(features)?.generate())
            .map_err(failed)?;
        Ok(Self::new(cert))
    }

    pub fn from_bytes(bytes: &[u8]) -> Result<Self, Error> {
        Self::unlock(Cert::from_bytes(bytes).map_err(malformed)?, None)
    }

    pub(super) fn unlock(cert: Cert, passphrase: Option<&str>) -> Result<Self, Error> {
        let mut unlocked: Vec<Packet> = Vec::new();
        for key in cert.keys().secret().filter(|key| is_locked(key.key().secret())) {
            let passphrase = Password::from(passphrase.ok_or(Error::Passphrase)?);
            let secret = key.key().clone().decrypt_secret(&passphrase);
            let secret = secret.map_err(|_| Error::Passphrase)?;
            unlocked.push(if key.primary() {
                secret.role_into_primary().into()
            } else {
                secret.role_into_subordinate().into()
            });
        }
        let (cert, _) = cert.insert_packets(unlocked).map_err(malformed)?;
        if cert.keys().unencrypted_secret().next().is_none() {
            return Err(malformed("it holds no secret key"));
        }
        Ok(Self::new(cert))
    }

    fn new(cert: Cert) -> Self {
        Self { certificate: Certificate::new(cert.clone()), secret: Arc::new(cert) }
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        self.secret.as_tsk().to_vec().expect("a parsed key can be written")
    }

    pub fn to_text(&self) -> String {
        let armour = self.secret.as_tsk().armored().to_vec().expect("a parsed key can be written");
        String::from_utf8_lossy(&armour).into_owned()
    }

    pub fn certificate(&self) -> Certificate {
        self.certificate.clone()
    }

    /// Gives no reason, so that earlier signatures are void too (RFC 9580 §5.2.3.31).
    pub fn revoke(&self, now: Timestamp) -> Result<Self, Error> {
        let mut primary = self
            .pair(&self.secret.fingerprint())
            .ok_or_else(|| failed("revoking needs the secret of the primary key"))?;
        let revocation = CertRevocationBuilder::new()
            .set_reason_for_revocation(ReasonForRevocation::Unspecified, b"")
            .and_then(|builder| builder.set_signature_creation_time(system_time(now)))
            .and_then(|builder| builder.build(&mut primary, &self.secret, None))
            .map_err(failed)?;
        let (cert, _) = Cert::clone(&self.secret).insert_packets(revocation).map_err(failed)?;
        Ok(Self::new(cert))
    }

    pub(super) fn signer(&self, now: Timestamp) -> Result<KeyPair, Unusable> {
        let valid = self.certificate.valid_at(now)?;
        let key =
            newest_key(&valid, Purpose::Sign, |key| self.pair(&key.key().fingerprint()).is_some())?;
        self.pair(&key.key().fingerprint()).ok_or(Unusable::NoSuitableKey)
    }

    /// Expired and revoked subkeys too: mail to them must stay readable.
    pub(super) fn decryptors(&self) -> impl Iterator<Item = KeyPair> {
        let keys = self.secret.keys().unencrypted_secret().filter(|key| {
            let mut flags =
                key.self_signatures().filter_map(|binding| binding.key_flags()).peekable();
            flags.peek().is_none()
                || flags
                    .any(|flags| flags.for_transport_encryption() || flags.for_storage_encryption())
        });
        keys.filter_map(|key| key.key().clone().into_keypair().ok())
    }

    fn pair(&self, fingerprint: &Fingerprint) -> Option<KeyPair> {
        let key = self.secret.keys().unencrypted_secret().key_handle(fingerprint).next()?;
        key.key().clone().into_keypair().ok()
    }
}

impl fmt::Debug for SecretKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "secret {:?}", self.certificate)
    }
}

/// GnuPG writes a stub, with a private S2K type, for a secret that is kept elsewhere.
fn is_locked(secret: &SecretKeyMaterial) -> bool {
    matches!(secret, SecretKeyMaterial::Encrypted(locked) if !matches!(locked.s2k(), S2K::Private { .. }))
}
