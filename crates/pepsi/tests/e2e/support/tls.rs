//! Certificates for tests, and the TLS settings of the harness's own clients and servers.

use std::sync::{Arc, LazyLock};

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, RootCertStore, ServerConfig};

use super::TestResult;

pub struct TestCa(CertifiedIssuer<'static, KeyPair>);

/// A certificate, perhaps followed by its issuers, and its private key.
#[derive(Clone)]
pub struct Identity {
    pub certificate_pem: String,
    pub key_pem: String,
}

impl TestCa {
    /// The authority that `Client` trusts, and that is `ca.pem` in a server's folder.
    pub fn trusted() -> &'static Self {
        static CA: LazyLock<TestCa> =
            LazyLock::new(|| TestCa::new("Pepsi test CA").expect("making the test CA"));
        &CA
    }

    /// An authority that nobody trusts.
    pub fn new(name: &str) -> TestResult<Self> {
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, name);
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        Ok(Self(CertifiedIssuer::self_signed(params, KeyPair::generate()?)?))
    }

    pub fn pem(&self) -> String {
        self.0.pem()
    }

    /// `names` are host names or IP addresses.
    pub fn issue(&self, names: &[&str]) -> TestResult<Identity> {
        self.issue_until(names, 4096)
    }

    /// The certificate expires when `year` begins.
    pub fn issue_until(&self, names: &[&str], year: i32) -> TestResult<Identity> {
        let names: Vec<String> = names.iter().map(|&name| name.to_owned()).collect();
        let (key, mut params) = (KeyPair::generate()?, CertificateParams::new(names)?);
        params.not_after = rcgen::date_time_ymd(year, 1, 1);
        let certificate = params.signed_by(&key, &self.0)?;
        Ok(Identity { certificate_pem: certificate.pem(), key_pem: key.serialize_pem() })
    }

    pub(super) fn client_config(&self) -> TestResult<Arc<ClientConfig>> {
        let mut roots = RootCertStore::empty();
        roots.add(self.0.der().clone())?;
        let builder = ClientConfig::builder_with_provider(default_provider().into())
            .with_safe_default_protocol_versions()?;
        Ok(Arc::new(builder.with_root_certificates(roots).with_no_client_auth()))
    }
}

impl Identity {
    pub(super) fn server_config(&self) -> TestResult<Arc<ServerConfig>> {
        let chain = CertificateDer::pem_slice_iter(self.certificate_pem.as_bytes());
        let chain = chain.collect::<Result<_, _>>()?;
        let key = PrivateKeyDer::from_pem_slice(self.key_pem.as_bytes())?;
        let builder = ServerConfig::builder_with_provider(default_provider().into())
            .with_safe_default_protocol_versions()?;
        Ok(Arc::new(builder.with_no_client_auth().with_single_cert(chain, key)?))
    }
}
