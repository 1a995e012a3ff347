//! A private key with its certificate.

use std::fmt;

use openssl::pkey::{PKey, Private};

use super::ber::Element;
use super::{Certificate, malformed};
use crate::Error;

#[derive(Clone)]
pub struct SecretKey {
    pub(super) key: PKey<Private>,
    pub(super) certificate: Certificate,
}

impl SecretKey {
    pub fn certificate(&self) -> Certificate {
        self.certificate.clone()
    }

    pub fn from_bytes(bytes: &[u8]) -> Result<Self, Error> {
        let key = Element::first_in(bytes).map_or(&[][..], |key| key.encoded);
        Ok(Self {
            key: PKey::private_key_from_pkcs8(key)
                .map_err(|_| malformed("the private key is damaged"))?,
            certificate: Certificate::from_bytes(&bytes[key.len()..])?,
        })
    }

    /// The key in unprotected PKCS #8, and then its certificate.
    pub fn to_bytes(&self) -> Vec<u8> {
        [self.key.private_key_to_pkcs8().unwrap_or_default(), self.certificate.to_bytes()].concat()
    }

    pub fn to_text(&self) -> String {
        let key = self.key.private_key_to_pem_pkcs8().unwrap_or_default();
        String::from_utf8_lossy(&key).into_owned() + &self.certificate.to_text()
    }
}

impl fmt::Debug for SecretKey {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "SecretKey({})", self.certificate.fingerprint())
    }
}
