//! Whether a mail client that knows only an address finds its settings.

use pepsi_directory::domain::clients::WEB_LABELS;
use pepsi_mail::Domain;
use pepsi_net::dns::Resolver;
use pepsi_signing::records::Presence;

use super::check::{Check, Fault, Verdict, publish};

pub fn checks<'a>(us: &'a Presence, dns: &'a Resolver) -> Vec<Check<'a>> {
    let check = |domain| Check::new("clients", domain, records(us, dns, domain));
    us.with_mailboxes.iter().map(check).collect()
}

async fn records(us: &Presence, dns: &Resolver, domain: &Domain) -> Verdict {
    for port in &us.client_ports {
        let wanted = us.service(port, domain);
        let found = dns.validated_srv(&wanted.name).await?.records;
        if !found.contains(&port.number) {
            let message = format!("{} does not lead to port {}", wanted.name, port.number);
            return Err(Fault::warning(message, publish(&wanted)));
        }
    }
    for label in WEB_LABELS.into_iter().filter(|_| us.served.contains(domain)) {
        let wanted = us.web_name(label, domain);
        if dns.validated_addresses(&wanted.name).await?.records.is_empty() {
            let message = format!("{} has no address", wanted.name);
            return Err(Fault::warning(message, publish(&wanted)));
        }
    }
    Ok("the records for mail clients are published".into())
}
