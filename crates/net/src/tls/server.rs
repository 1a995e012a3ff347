//! The server's side of TLS: a certificate from PEM files, and the handshake.

use std::io;
use std::path::Path;
use std::sync::Arc;

use pepsi_config::Invalid;
use pepsi_mail::state::OriginTls;
use rustls::crypto::aws_lc_rs;
use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ServerConfig, ServerConnection};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;

pub use super::client_pin::ClientPin;
use super::client_pin::KeyHolder;

/// A certificate with its key, ready to serve TLS 1.2 and 1.3.
#[derive(Clone)]
pub struct ServerTls(TlsAcceptor, Arc<[ClientPin]>);

impl ServerTls {
    /// Reads the options `CERT_FILE` (the chain, leaf first) and `KEY_FILE`. They may be one file.
    pub fn load(cert_file: &Path, key_file: &Path) -> Result<Self, Invalid> {
        Self::load_with_pins(cert_file, key_file, &[])
    }

    /// Clients are asked for a certificate only if there are `pins`.
    pub fn load_with_pins(
        cert_file: &Path,
        key_file: &Path,
        pins: &[ClientPin],
    ) -> Result<Self, Invalid> {
        let read = |path| pepsi_config::file::read(path).map_err(pem::Error::Io);
        let chain = read(cert_file)
            .and_then(|pem| CertificateDer::pem_slice_iter(&pem).collect::<Result<Vec<_>, _>>())
            .and_then(|chain| (!chain.is_empty()).then_some(chain).ok_or(pem::Error::NoItemsFound))
            .map_err(|error| unreadable("CERT_FILE", "certificate", cert_file, error))?;
        let key = read(key_file)
            .and_then(|pem| PrivateKeyDer::from_pem_slice(&pem))
            .map_err(|error| unreadable("KEY_FILE", "unencrypted private key", key_file, error))?;
        let provider = aws_lc_rs::default_provider();
        let verifier = Arc::new(KeyHolder(provider.signature_verification_algorithms));
        let config = ServerConfig::builder_with_provider(provider.into())
            .with_safe_default_protocol_versions()
            .map(|builder| match pins {
                [] => builder.with_no_client_auth(),
                _ => builder.with_client_cert_verifier(verifier),
            })
            .and_then(|builder| builder.with_single_cert(chain, key));
        let config = config.map_err(|error| {
            let (key, cert) = (key_file.display(), cert_file.display());
            Invalid::new("KEY_FILE", format!("the key in {key} does not fit {cert}: {error}"))
        })?;
        Ok(Self(Arc::new(config).into(), pins.into()))
    }

    /// Whether the client has shown one of the pinned certificates.
    pub fn is_pinned<S>(&self, stream: &TlsStream<S>) -> bool {
        let leaf = stream.get_ref().1.peer_certificates().and_then(<[_]>::first);
        leaf.is_some_and(|leaf| self.1.iter().any(|pin| pin.matches(leaf)))
    }

    /// Performs the handshake, and tells what was agreed.
    pub async fn accept<S: AsyncRead + AsyncWrite + Unpin>(
        &self,
        stream: S,
    ) -> io::Result<(TlsStream<S>, OriginTls)> {
        let stream = self.0.accept(stream).await?;
        let parameters = parameters(stream.get_ref().1);
        Ok((stream, parameters))
    }
}

fn unreadable(option: &str, wanted: &str, file: &Path, error: pem::Error) -> Invalid {
    let file = file.display();
    let reason = match error {
        pem::Error::Io(error) => format!("cannot read {file}: {error}"),
        pem::Error::NoItemsFound => format!("{file} holds no {wanted} in PEM form"),
        error => format!("{file} is damaged: {error}"),
    };
    Invalid::new(option, reason)
}

fn parameters(connection: &ServerConnection) -> OriginTls {
    let version = connection.protocol_version().and_then(|version| version.as_str());
    let cipher = connection.negotiated_cipher_suite().and_then(|cipher| cipher.suite().as_str());
    OriginTls {
        version: version.unwrap_or_default().replace('_', "."),
        cipher: cipher.unwrap_or_default().to_owned(),
        sni: connection.server_name().map(str::to_owned),
    }
}
