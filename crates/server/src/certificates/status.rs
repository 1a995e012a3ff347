//! What there is to say of each certificate, for `pepsi certificates`, `pepsi doctor`, the console and the metrics.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};

use jiff::Timestamp;
use pepsi_mail::Domain;
use pepsi_store::{Result, Store};
use serde::Serialize;

use super::config::Acme;
use super::files::CertificateFile;
use super::loading::AcmeCertificates;
use super::{Config, stored};

#[derive(Debug, Clone, Serialize)]
pub struct CertificateStatus {
    pub names: Vec<String>,
    pub source: CertificateSource,
    /// The file, or the authority's directory.
    pub origin: String,
    pub expires_at: Option<Timestamp>,
    pub next_order_at: Option<Timestamp>,
    /// Why the last order failed, and what to mend.
    pub error: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum CertificateSource {
    File,
    Acme,
    /// The authority has issued none yet.
    StandIn,
}

const NO_LISTENER: &str = "nothing can answer the authority's challenge; add a web listener on \
                           port 80 or 443 to this or another node";

static IN_USE: Mutex<CertificatesInUse> =
    Mutex::new(CertificatesInUse { files: Vec::new(), ordered: None });

impl Config {
    /// As they were when the configuration was read.
    pub fn status_of_files(&self) -> Vec<CertificateStatus> {
        self.files.iter().map(status_of_file).collect()
    }

    /// The files, and the orders as they stand now.
    pub async fn status(&self, store: &Store) -> Result<Vec<CertificateStatus>> {
        with_orders(self.status_of_files(), self.acme.as_ref(), store).await
    }

    /// Has a running server order `name` now. False if it is none of [`Config::acme_names`].
    pub async fn renew(&self, store: &Store, name: &Domain) -> Result<bool> {
        renew(self.acme.as_ref(), store, name).await
    }
}

/// Those that the listeners of this process have, for the console.
#[derive(Clone)]
pub struct CertificatesInUse {
    files: Vec<CertificateStatus>,
    ordered: Option<Arc<AcmeCertificates>>,
}

impl CertificatesInUse {
    pub fn now() -> Self {
        IN_USE.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    pub(super) fn set(files: &[CertificateFile], ordered: Option<Arc<AcmeCertificates>>) {
        let files = files.iter().map(status_of_file).collect();
        *IN_USE.lock().unwrap_or_else(PoisonError::into_inner) = Self { files, ordered };
    }

    pub async fn status(self, store: &Store) -> Result<Vec<CertificateStatus>> {
        with_orders(self.files, self.ordered.as_ref().map(|it| &it.acme), store).await
    }

    /// See [`Config::renew`].
    pub async fn renew(self, store: &Store, name: &Domain) -> Result<bool> {
        renew(self.ordered.as_ref().map(|it| &it.acme), store, name).await
    }
}

fn status_of_file(file: &CertificateFile) -> CertificateStatus {
    let description = file.certificate.describe();
    CertificateStatus {
        expires_at: description.as_ref().map(|it| it.validity.end),
        names: description.map(|it| it.names).unwrap_or_default(),
        source: CertificateSource::File,
        origin: file.files.chain.display().to_string(),
        next_order_at: None,
        error: file.fault.clone(),
    }
}

async fn with_orders(
    mut all: Vec<CertificateStatus>,
    acme: Option<&Acme>,
    store: &Store,
) -> Result<Vec<CertificateStatus>> {
    let Some(acme) = acme else { return Ok(all) };
    let rows = stored::list(store).await?;
    all.extend(acme.names.iter().map(|name| {
        let row = acme.row_of(&rows, name);
        let served = acme.served(&rows, name);
        CertificateStatus {
            names: vec![name.to_string()],
            source: if served.is_some() {
                CertificateSource::Acme
            } else {
                CertificateSource::StandIn
            },
            origin: served.map_or(acme.directory.as_str(), |it| &it.directory).to_owned(),
            expires_at: served.and_then(|it| it.valid_until),
            next_order_at: row.map(|it| it.due_at),
            error: match row {
                Some(row) => row.error.clone(),
                None => acme.challenges.is_empty().then(|| NO_LISTENER.to_owned()),
            },
        }
    }));
    Ok(all)
}

async fn renew(acme: Option<&Acme>, store: &Store, name: &Domain) -> Result<bool> {
    match acme.filter(|acme| acme.names.contains(name)) {
        Some(acme) => stored::make_due(store, acme.directory.as_str(), name).await.map(|()| true),
        None => Ok(false),
    }
}

/// When the certificates that this process serves run out.
#[derive(Clone, Default)]
pub(crate) struct Expiries {
    files: BTreeMap<String, Timestamp>,
    certificates: Option<Arc<AcmeCertificates>>,
}

impl Expiries {
    pub(super) fn of(
        files: &[CertificateFile],
        certificates: Option<Arc<AcmeCertificates>>,
    ) -> Self {
        let expiry = |file: &CertificateFile| {
            let end = file.certificate.describe()?.validity.end;
            Some((file.files.chain.display().to_string(), end))
        };
        Self { files: files.iter().filter_map(expiry).collect(), certificates }
    }

    /// By file, or by name for those from ACME. One that was never issued ran out in 1970.
    pub async fn list(&self, store: &Store) -> BTreeMap<String, Timestamp> {
        let mut all = self.files.clone();
        if let Some(certificates) = &self.certificates
            && let Ok(rows) = stored::list(store).await
        {
            all.extend(certificates.acme.names.iter().map(|name| {
                let end = certificates.acme.served(&rows, name).and_then(|it| it.valid_until);
                (name.to_string(), end.unwrap_or_default())
            }));
        }
        all
    }
}
