//! Hands each operation, with the keys that suit it, to OpenPGP or S/MIME.

use std::sync::LazyLock;

use pepsi_mail::Address;
use pepsi_mail::state::Protocol;

use super::Opening;
use crate::{Certificate, DecryptFault, Decrypted, SecretKey, Verified, openpgp, smime};

/// Stands in for a missing author, so that the content can still be read.
static NOBODY: LazyLock<Address> =
    LazyLock::new(|| "nobody@author.invalid".parse().expect("the address is well-formed"));

/// The members of `$keys` that are of one variant, without the enum around them.
macro_rules! only {
    ($variant:path, $keys:expr) => {
        Vec::from_iter($keys.filter_map(|key| match key {
            $variant(key) => Some(key.clone()),
            _ => None,
        }))
    };
}

impl Opening {
    pub(super) fn client_key_for(
        &self,
        protocol: Protocol,
        ciphertext: &[u8],
    ) -> Option<&Certificate> {
        self.client_keys.iter().filter(|key| key.protocol() == protocol).find(|key| match key {
            Certificate::OpenPgp(key) => openpgp::is_encrypted_to(ciphertext, key),
            Certificate::Smime(key) => smime::is_encrypted_to(ciphertext, key),
        })
    }

    /// Also gives the key that fitted.
    pub(super) fn decrypt(
        &self,
        protocol: Protocol,
        ciphertext: &[u8],
    ) -> Result<(Decrypted, Certificate), DecryptFault> {
        match protocol {
            Protocol::OpenPgp => {
                let keys = only!(SecretKey::OpenPgp, self.keys.iter());
                let signers = only!(Certificate::OpenPgp, self.signers());
                let opened = openpgp::decrypt(
                    ciphertext,
                    &keys,
                    self.max_size,
                    &signers,
                    self.from(),
                    self.now,
                )?;
                let key = Certificate::OpenPgp(keys[opened.key].certificate());
                Ok((opened, key))
            }
            Protocol::Smime => {
                let keys = only!(SecretKey::Smime, self.keys.iter());
                let opened = smime::decrypt(ciphertext, &keys, self.max_size)?;
                let key = Certificate::Smime(keys[opened.key].certificate());
                Ok((opened, key))
            }
        }
    }

    pub(super) fn verify_detached(
        &self,
        protocol: Protocol,
        data: &[u8],
        signature: &[u8],
    ) -> Vec<Verified> {
        match protocol {
            Protocol::OpenPgp => {
                let signers = only!(Certificate::OpenPgp, self.signers());
                openpgp::verify_detached(data, signature, &signers, self.from(), self.now)
            }
            Protocol::Smime => {
                let signers = only!(Certificate::Smime, self.signers());
                smime::verify_detached(data, signature, &signers, self.from(), self.now)
            }
        }
    }

    pub(super) fn verify_attached(
        &self,
        protocol: Protocol,
        signed: &[u8],
    ) -> Result<(Vec<u8>, Vec<Verified>), DecryptFault> {
        match protocol {
            Protocol::OpenPgp => {
                let signers = only!(Certificate::OpenPgp, self.signers());
                openpgp::verify_attached(signed, &signers, self.from(), self.max_size, self.now)
            }
            Protocol::Smime => {
                let signers = only!(Certificate::Smime, self.signers());
                smime::verify_attached(signed, &signers, self.from(), self.max_size, self.now)
            }
        }
    }

    pub(super) fn is_anchored(&self, key: &Certificate) -> bool {
        key.is_anchored(&self.anchors, self.now)
    }

    /// The signer's certificate for encryption, which may be a second one. The signature does not
    /// cover that, so it must be anchored if the signer's is.
    pub(super) fn for_replies(&self, signer: &Certificate) -> Certificate {
        let Certificate::Smime(key) = signer else { return signer.clone() };
        (key.for_encryption(self.from(), self.now).map(Certificate::Smime))
            .filter(|other| self.is_anchored(other) || !self.is_anchored(signer))
            .unwrap_or_else(|| signer.clone())
    }

    fn signers(&self) -> impl Iterator<Item = &Certificate> {
        self.author.iter().flat_map(|author| &author.keys).map(|(key, _)| key)
    }

    fn from(&self) -> &Address {
        self.author.as_ref().map_or(&NOBODY, |author| &author.address)
    }
}
