//! Whether the listeners' certificates last, and have the names that clients ask for.

use jiff::{SignedDuration, Timestamp};
use pepsi_config::ConfigFile;
use pepsi_directory::domain::clients::WEB_LABELS;
use pepsi_net::mta_sts::HostPattern;
use pepsi_operation::output;
use pepsi_server::certificates::{CertificateSource, CertificateStatus};
use pepsi_signing::records::Presence;
use pepsi_store::Store;
use tokio::time::Instant;

use super::check::{Fault, Finding, Verdict, in_time};
use crate::configuration::Configuration;

const CHECK: &str = "certificate";
/// For a file. Pepsi renews its own, and tells if that fails.
pub const NOTICE: SignedDuration = SignedDuration::from_hours(14 * 24);

/// Without a `store`, those that come by ACME are left out.
pub async fn findings(
    file: &ConfigFile,
    Configuration { pipeline, services, .. }: &Configuration,
    us: &Presence,
    store: Option<&Store>,
    deadline: Instant,
) -> Vec<Finding> {
    let config = &services.certificates;
    let mut findings = Vec::new();
    let mut all = config.status_of_files();
    let mut names = Vec::from_iter(all.iter().flat_map(|status| status.names.clone()));
    names.extend(config.acme_names().iter().map(ToString::to_string));
    if let Some(store) = store.filter(|_| !config.acme_names().is_empty()) {
        match in_time(deadline, config.status(store)).await {
            Ok(with_orders) => all = with_orders,
            Err(fault) => findings.push(Finding::of(CHECK, "ACME", Err(fault))),
        }
    }
    let now = pipeline.site.store_settings(&pipeline.options).clock.now();
    findings.extend(all.iter().map(|status| {
        let name = status.names.first().filter(|_| status.source != CertificateSource::File);
        Finding::of(CHECK, name.unwrap_or(&status.origin), lasts(status, now))
    }));
    findings.extend(lacking_names(file, us, &names));
    findings
}

fn lasts(
    CertificateStatus { source, expires_at, error, names, .. }: &CertificateStatus,
    now: Timestamp,
) -> Verdict {
    let remedy = match source {
        CertificateSource::File => "Renew it; Pepsi reads the file again by itself.".to_owned(),
        _ => format!(
            "With the server running, and reachable under this name on port 443 or 80, run \
             `pepsi certificates renew {}`.",
            names.join(" ")
        ),
    };
    let why = error.as_ref().map(|error| format!(": {error}")).unwrap_or_default();
    let Some(expiry) = *expires_at else {
        return Err(match source {
            CertificateSource::File => {
                Fault::warning("its dates cannot be read", "Have it issued anew.")
            }
            _ => Fault::failure(format!("none has been issued yet{why}"), remedy),
        });
    };
    let date = output::time(expiry);
    if expiry < now {
        Err(Fault::failure(format!("it expired at {date}{why}"), remedy))
    } else if error.is_some()
        || (*source == CertificateSource::File && expiry.duration_since(now) < NOTICE)
    {
        Err(Fault::warning(format!("it expires at {date}{why}"), remedy))
    } else {
        Ok(format!("it is valid until {date}"))
    }
}

fn lacking_names(file: &ConfigFile, us: &Presence, names: &[String]) -> Vec<Finding> {
    let has_tls = |prefix| {
        let mut modes = file.sections(prefix).filter_map(|(_, section)| section.get("MODE"));
        modes.any(|mode| !mode.eq_ignore_ascii_case("plain"))
    };
    let mut wanted = Vec::new();
    let mut findings = Vec::new();
    if has_tls("pepsi-ingress-listener-") {
        wanted.push(us.hostname.to_string());
    } else if !us.receives.is_empty() {
        let remedy = "Give the listener MODE = starttls, with a CERT_FILE or [pepsi-acme].";
        let fault = Fault::warning("no listener offers TLS", remedy);
        findings.push(Finding::of(CHECK, &us.hostname, Err(fault)));
    }
    if has_tls("pepsi-web-listener-") {
        let labels = [("mta-sts", us.mta_sts.is_some()), ("openpgpkey", us.has_key_directory)];
        for (label, _) in labels.into_iter().filter(|(_, is_served)| *is_served) {
            wanted.extend(us.served.iter().map(|domain| format!("{label}.{domain}")));
        }
        for domain in &us.with_mailboxes {
            wanted.extend(WEB_LABELS.map(|label| format!("{label}.{domain}")));
        }
    }
    // A policy's patterns have the wildcards of certificates (RFC 8461 §4.1).
    let patterns: Vec<HostPattern> = names.iter().filter_map(|name| name.parse().ok()).collect();
    wanted.retain(|name| !patterns.iter().any(|pattern| pattern.matches(name)));
    findings.extend(wanted.into_iter().map(|name| {
        let fault = if name == *us.hostname { Fault::failure } else { Fault::warning };
        let remedy = "Have it added to the certificate, or to NAMES in [pepsi-acme].";
        Finding::of(CHECK, name, Err(fault("no certificate has this name", remedy)))
    }));
    findings
}
