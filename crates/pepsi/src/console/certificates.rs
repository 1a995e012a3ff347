//! The certificates that this server's listeners use. A limited operator has those for names
//! directly below their domains, such as `mta-sts.`, but not the host's own.

use jiff::Timestamp;
use pepsi_mail::Domain;
use pepsi_operation::{
    Call, Failure, Notice, Operation, ProblemSource, Route, SiteProblem, output, request,
};
use pepsi_server::certificates::{CertificateSource, CertificateStatus, CertificatesInUse};
use serde::Serialize;
use utoipa::ToSchema;

use crate::doctor::certificates::NOTICE;

request! {
    /// Lists the certificates that this server uses, and how their orders stand.
    pub struct List {}
}

#[derive(Serialize, ToSchema)]
pub struct CertificateList {
    certificates: Vec<CertificateRow>,
}

#[derive(Serialize, ToSchema)]
pub struct CertificateRow {
    names: Vec<String>,
    state: CertificateState,
    /// Pepsi orders it. Otherwise it is in a file.
    acme: bool,
    /// The file, or the authority's directory. Null for a limited operator.
    origin: Option<String>,
    expires_at: Option<Timestamp>,
    next_order_at: Option<Timestamp>,
    /// Why the last order failed, or the file could not be read again.
    error: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Serialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub enum CertificateState {
    Valid,
    /// It is in a file, and ends within two weeks.
    Expiring,
    Expired,
    /// A self-signed one stands in.
    NotIssued,
}

impl Operation for List {
    const ROUTE: Route = Route::get("/certificates").for_domains();
    type Response = CertificateList;

    async fn run(self, call: &Call) -> Result<CertificateList, Failure> {
        let mut certificates = Vec::new();
        for mut status in CertificatesInUse::now().status(&call.store).await? {
            status.names.retain(|name| is_managed(call, name));
            if call.is_operator() || !status.names.is_empty() {
                certificates.push(row(status, call));
            }
        }
        Ok(CertificateList { certificates })
    }
}

fn row(status: CertificateStatus, call: &Call) -> CertificateRow {
    let CertificateStatus { names, source, origin, expires_at, next_order_at, error } = status;
    let now = call.store.now();
    let acme = source != CertificateSource::File;
    let state = match expires_at {
        None if acme => CertificateState::NotIssued,
        Some(end) if end < now => CertificateState::Expired,
        Some(end) if !acme && end.duration_since(now) < NOTICE => CertificateState::Expiring,
        _ => CertificateState::Valid,
    };
    let origin = call.is_operator().then_some(origin);
    CertificateRow { names, state, acme, origin, expires_at, next_order_at, error }
}

fn is_managed(call: &Call, name: &str) -> bool {
    let parent = name.split_once('.').and_then(|(_, parent)| parent.parse::<Domain>().ok());
    call.is_operator()
        || (*name != *call.site.hostname && parent.is_some_and(|it| call.managed().has_domain(&it)))
}

impl ProblemSource for List {
    async fn problems(call: &Call) -> Result<Vec<SiteProblem>, Failure> {
        use CertificateState::{Expired, Expiring, NotIssued, Valid};
        let all = Self {}.run(call).await?.certificates;
        let mut problems = Vec::new();
        // Names fail together, as when a port is closed, and so make one problem.
        for (state, what) in [
            (Expired, "The certificate has expired for"),
            (NotIssued, "No certificate has been issued yet for"),
            (Expiring, "The certificate expires within two weeks for"),
            (Valid, "The certificate could not be renewed for"),
        ] {
            let is_meant = |it: &&CertificateRow| state != Valid || it.error.is_some();
            let rows = Vec::from_iter(all.iter().filter(|it| it.state == state).filter(is_meant));
            let Some(first) = rows.first() else { continue };
            let names = Vec::from_iter(rows.iter().flat_map(|it| &it.names));
            let has_host = names.iter().any(|name| ***name == *call.site.hostname);
            let why = first.error.as_ref().map(|error| format!(": {error}")).unwrap_or_default();
            let next_step = if first.acme {
                "Make sure that the name leads here on port 443 or 80, and renew it."
            } else {
                "Put a new certificate into its file. The server reads that by itself."
            };
            problems.push(SiteProblem {
                is_urgent: state == Expired || (state == NotIssued && has_host),
                cause: format!("{what} {}{why}", output::some_of(names, 3)),
                since: first.expires_at.filter(|_| state == Expired),
                next_step: next_step.into(),
                link: Some("/certificates".into()),
            });
        }
        Ok(problems)
    }
}

request! {
    /// Has a name's certificate ordered now.
    pub struct Renew {
        name: Domain,
    }
}

impl Operation for Renew {
    const ROUTE: Route = Route::post("/certificates/renew").for_domains();
    type Response = Notice;

    async fn run(self, call: &Call) -> Result<Notice, Failure> {
        let Self { name } = self;
        if !is_managed(call, &name) {
            call.check_operator(&format!("renew the certificate of {name}"))?;
        }
        if !CertificatesInUse::now().renew(&call.store, &name).await? {
            return Err(Failure::not_found(format!("{name} gets no certificate by ACME.")));
        }
        Ok(Notice::new(format!("The order for {name} is due now. Look again in a minute.")))
    }
}
