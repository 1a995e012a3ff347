//! TLS towards another server, and whose certificate to believe.

use std::path::Path;
use std::sync::{Arc, LazyLock};
use std::{fmt, io};

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{self, WebPkiSupportedAlgorithms, aws_lc_rs};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
};
use tokio_rustls::TlsConnector;

use super::dane::{Dane, Mismatch};

/// Loaded on first use: many servers never need them.
static SYSTEM_ROOTS: LazyLock<RootCertStore> = LazyLock::new(|| {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    roots
});

/// Who may vouch for a server's name.
#[derive(Debug)]
pub enum Trust {
    /// The system's certificate authorities.
    System,
    /// These authorities. A server may also show one of the certificates as its own.
    Listed { roots: RootCertStore, certificates: Vec<CertificateDer<'static>> },
    /// The server's TLSA records.
    Dane(Dane),
    /// Any certificate will do. That stops only those who listen.
    Anyone,
}

/// Clones share their resumable sessions.
#[derive(Clone)]
pub struct Connector {
    pub(crate) tls: TlsConnector,
    /// What a successful handshake gives.
    pub protection: Protection,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Protection {
    Cleartext,
    Unverified,
    Verified,
    Dane,
}

/// Why there is no TLS, in the classes that RFC 8460 §4.3 tells apart.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fault {
    NotOffered,
    WrongName,
    Expired,
    Untrusted,
    TlsaMismatch,
    Other,
}

impl Trust {
    /// The certificates in a PEM file.
    pub fn file(path: &Path) -> Result<Self, String> {
        let certificates: Vec<_> = (pepsi_config::file::read(path)
            .map_err(rustls::pki_types::pem::Error::Io))
        .and_then(|pem| CertificateDer::pem_slice_iter(&pem).collect())
        .map_err(|error| format!("cannot read {}: {error}", path.display()))?;
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(certificates.iter().cloned());
        match roots.is_empty() {
            true => Err(format!("{} holds no certificate in PEM form", path.display())),
            false => Ok(Self::Listed { roots, certificates }),
        }
    }

    pub fn connector(self) -> Result<Connector, Error> {
        let protection = match self {
            Self::System | Self::Listed { .. } => Protection::Verified,
            Self::Dane(_) => Protection::Dane,
            Self::Anyone => Protection::Unverified,
        };
        let provider = Arc::new(aws_lc_rs::default_provider());
        let verifier =
            Verifier { trust: self, algorithms: provider.signature_verification_algorithms };
        let config = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier))
            .with_no_client_auth();
        Ok(Connector { tls: Arc::new(config).into(), protection })
    }
}

impl Connector {
    /// For libraries that make their own connections.
    pub fn config(&self) -> &Arc<ClientConfig> {
        self.tls.config()
    }
}

impl Protection {
    pub fn is_verified(self) -> bool {
        matches!(self, Self::Verified | Self::Dane)
    }
}

impl fmt::Display for Protection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Cleartext => "cleartext",
            Self::Unverified => "unverified TLS",
            Self::Verified => "verified TLS",
            Self::Dane => "TLS verified by DANE",
        })
    }
}

impl Fault {
    /// The class of a failed handshake's error, and that error in words for a postmaster.
    pub(crate) fn of(error: io::Error) -> (Self, io::Error) {
        use CertificateError::*;
        let cause = error.get_ref().and_then(|cause| cause.downcast_ref());
        let Some(Error::InvalidCertificate(flaw)) = cause else { return (Self::Other, error) };
        match flaw {
            NotValidForName | NotValidForNameContext { .. } => (Self::WrongName, error),
            // The library's words hold the time of day, which would make each failure unique.
            Expired | ExpiredContext { .. } => {
                (Self::Expired, io::Error::other("invalid peer certificate: it has expired"))
            }
            NotValidYet | NotValidYetContext { .. } => {
                (Self::Untrusted, io::Error::other("invalid peer certificate: it is not yet valid"))
            }
            Other(other) if other.0.is::<Mismatch>() => {
                (Self::TlsaMismatch, io::Error::other(Mismatch))
            }
            _ => (Self::Untrusted, error),
        }
    }
}

#[derive(Debug)]
struct Verifier {
    trust: Trust,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let roots = match &self.trust {
            Trust::Anyone => return Ok(ServerCertVerified::assertion()),
            Trust::Dane(dane) => {
                dane.verify(certificate, chain, now, self.algorithms.all)?;
                return Ok(ServerCertVerified::assertion());
            }
            Trust::System => Some(&*SYSTEM_ROOTS),
            // `openssl req -x509` marks a self-signed certificate as an authority, and path
            // validation refuses an authority as a server.
            Trust::Listed { certificates, .. } if certificates.contains(certificate) => None,
            Trust::Listed { roots, .. } => Some(roots),
        };
        let parsed = ParsedCertificate::try_from(certificate)?;
        if let Some(roots) = roots {
            verify_server_cert_signed_by_trust_anchor(
                &parsed,
                roots,
                chain,
                now,
                self.algorithms.all,
            )?;
        }
        verify_server_name(&parsed, name)?;
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        // An unchecked key proves nothing, and old certificates that cannot be parsed are common.
        if matches!(self.trust, Trust::Anyone) {
            return Ok(HandshakeSignatureValid::assertion());
        }
        crypto::verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        if matches!(self.trust, Trust::Anyone) {
            return Ok(HandshakeSignatureValid::assertion());
        }
        crypto::verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
