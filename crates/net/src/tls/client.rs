//! TLS towards another server, and whose certificate to believe.

use std::path::Path;
use std::sync::{Arc, LazyLock};

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{self, WebPkiSupportedAlgorithms, aws_lc_rs};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};
pub use tokio_rustls::TlsConnector as Connector;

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
    /// Any certificate will do. That stops only those who listen.
    Anyone,
}

impl Trust {
    /// The certificates in a PEM file.
    pub fn file(path: &Path) -> Result<Self, String> {
        let certificates: Vec<_> = (CertificateDer::pem_file_iter(path)
            .and_then(Iterator::collect))
        .map_err(|error| format!("cannot read {}: {error}", path.display()))?;
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(certificates.iter().cloned());
        match roots.is_empty() {
            true => Err(format!("{} holds no certificate in PEM form", path.display())),
            false => Ok(Self::Listed { roots, certificates }),
        }
    }

    /// Clones of the connector share their resumable sessions.
    pub fn connector(self) -> Result<Connector, Error> {
        let provider = Arc::new(aws_lc_rs::default_provider());
        let verifier =
            Verifier { trust: self, algorithms: provider.signature_verification_algorithms };
        let config = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier))
            .with_no_client_auth();
        Ok(Arc::new(config).into())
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
        crypto::verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        crypto::verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
