//! A server's certificate with its key: read from PEM, or signed by ourselves.

use std::io;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use aws_lc_rs::digest::{SHA256, digest};
use jiff::Timestamp;
use pepsi_config::Invalid;
use rcgen::{CertificateParams, CustomExtension, DnType, KeyPair};
use rustls::crypto::aws_lc_rs::{default_provider, sign};
use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::CertifiedKey;
use x509_cert::der::Decode;
use x509_cert::ext::pkix::SubjectAltName;
use x509_cert::ext::pkix::name::GeneralName;
use x509_cert::time::Time;

/// Cheap to clone.
#[derive(Debug, Clone)]
pub struct Certificate(pub(super) Arc<CertifiedKey>);

/// What a certificate says of itself.
pub struct Description {
    pub names: Vec<String>,
    pub validity: Range<Timestamp>,
}

/// The options `CERT_FILE` (the chain, leaf first) and `KEY_FILE`. They may be one file.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct PemFiles {
    pub chain: PathBuf,
    pub key: PathBuf,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the certificate cannot be read: {0}")]
    Chain(pem::Error),
    #[error("the key cannot be read: {0}")]
    Key(pem::Error),
    #[error(transparent)]
    Unusable(#[from] rustls::Error),
    #[error("no certificate can be made: {0}")]
    Signing(#[from] rcgen::Error),
}

impl Certificate {
    /// Fails unless the key is that of the chain's first certificate.
    pub fn from_pem(chain: &[u8], key: &[u8]) -> Result<Self, Error> {
        let chain: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(chain).collect();
        let chain = chain.map_err(Error::Chain)?;
        if chain.is_empty() {
            return Err(Error::Chain(pem::Error::NoItemsFound));
        }
        let key = PrivateKeyDer::from_pem_slice(key).map_err(Error::Key)?;
        Ok(Self(CertifiedKey::from_der(chain, key, &default_provider())?.into()))
    }

    /// Good for opportunistic TLS, until an authority has issued one.
    pub fn stand_in(name: &str) -> Result<Self, Error> {
        Self::self_signed(name, Vec::new())
    }

    /// The answer to a TLS-ALPN-01 challenge (RFC 8737 §3).
    pub(super) fn proof(name: &str, key_authorization: &str) -> Result<Self, Error> {
        let hash = digest(&SHA256, key_authorization.as_bytes());
        Self::self_signed(name, vec![CustomExtension::new_acme_identifier(hash.as_ref())])
    }

    fn self_signed(name: &str, extensions: Vec<CustomExtension>) -> Result<Self, Error> {
        let (key, mut params) = (KeyPair::generate()?, CertificateParams::new([name.to_owned()])?);
        params.distinguished_name.push(DnType::CommonName, "Pepsi stand-in");
        params.custom_extensions = extensions;
        let chain = vec![params.self_signed(&key)?.into()];
        Ok(Self(CertifiedKey::new(chain, sign::any_supported_type(&key.into())?).into()))
    }

    pub fn has_chain_of(&self, other: &Self) -> bool {
        self.0.cert == other.0.cert
    }

    /// `None` for one that is so far from RFC 5280 that it can only be passed on.
    pub fn describe(&self) -> Option<Description> {
        let leaf = x509_cert::Certificate::from_der(self.0.cert.first()?).ok()?.tbs_certificate;
        let alternatives = leaf.get::<SubjectAltName>().ok()?.map(|(_, names)| names.0);
        let names = alternatives.into_iter().flatten().filter_map(|name| match name {
            GeneralName::DnsName(name) => Some(pepsi_mail::clean(name.as_str())),
            _ => None,
        });
        let time = |time: Time| Timestamp::UNIX_EPOCH.checked_add(time.to_unix_duration());
        let (start, end) = (time(leaf.validity.not_before).ok()?, time(leaf.validity.not_after));
        // RFC 5280 §4.1.2.5: "never" is the last second of 9999, which a `Timestamp` cannot hold.
        Some(Description { names: names.collect(), validity: start..end.unwrap_or(Timestamp::MAX) })
    }
}

impl PemFiles {
    pub fn load(&self) -> Result<Certificate, Invalid> {
        let read = |option, path: &PathBuf| {
            let unreadable = |error: io::Error| format!("cannot read {}: {error}", path.display());
            pepsi_config::file::read(path).map_err(|error| Invalid::new(option, unreadable(error)))
        };
        let pem = (read("CERT_FILE", &self.chain)?, read("KEY_FILE", &self.key)?);
        let (chain, key) = (self.chain.display(), self.key.display());
        Certificate::from_pem(&pem.0, &pem.1).map_err(|error| match error {
            Error::Chain(error) => Invalid::new("CERT_FILE", flaw(chain, "certificate", error)),
            Error::Key(error) => {
                Invalid::new("KEY_FILE", flaw(key, "unencrypted private key", error))
            }
            _ => {
                Invalid::new("KEY_FILE", format!("the key in {key} does not fit {chain}: {error}"))
            }
        })
    }
}

fn flaw(file: std::path::Display<'_>, wanted: &str, error: pem::Error) -> String {
    match error {
        pem::Error::NoItemsFound => format!("{file} holds no {wanted} in PEM form"),
        pem::Error::MissingSectionEnd { .. } => format!("{file} is damaged: it is cut short"),
        error => format!("{file} is damaged: {error}"),
    }
}
