//! Whether other servers can fetch our MTA-STS policy and reach our key directory.

use pepsi_mail::Domain;
use pepsi_net::http::Request;
use pepsi_net::mta_sts::{self, Mode};
use pepsi_pipeline::Pipeline;
use pepsi_signing::records::{Presence, Record};

use super::check::{Check, Fault, Verdict, publish};

pub fn checks<'a>(us: &'a Presence, pipeline: &'a Pipeline) -> Vec<Check<'a>> {
    let policy = |domain| Check::new("mta-sts", domain, policy(us, pipeline, domain));
    let directory = |domain| Check::new("wkd", domain, key_directory(us, pipeline, domain));
    let with_keys = us.served.iter().filter(|_| us.has_key_directory);
    us.receives.iter().map(policy).chain(with_keys.map(directory)).collect()
}

/// A policy that another host serves binds senders just as much.
async fn policy(us: &Presence, pipeline: &Pipeline, domain: &Domain) -> Verdict {
    let own = us.mta_sts.as_ref().filter(|_| us.served.contains(domain));
    let Some(id) = mta_sts::announced_id(&pipeline.dns, domain).await? else {
        let Some(own) = own else { return Ok("it has no policy".into()) };
        let remedy = publish(&Record::mta_sts(domain, own));
        return Err(Fault::warning("the policy is not announced", remedy));
    };
    let served = mta_sts::Policy::fetch(&pipeline.http, domain).await.map_err(|error| {
        let message = format!("the policy cannot be fetched: {error}");
        Fault::failure(message, reach(us, "mta-sts", domain))
    })?;
    let hosts = pipeline.dns.validated_mx(domain).await?.records;
    let barred = hosts.iter().find(|mx| served.mode != Mode::None && !served.allows(&mx.host));
    if let Some(mx) = barred {
        let message = format!("the policy does not name the MX {}", mx.host);
        let remedy = "Add it to MX in [pepsi-mta-sts], or to the policy wherever that is served.";
        return Err(Fault::failure(message, remedy));
    }
    match own {
        Some(own) if own.text().lines().ne(served.text.lines()) => Err(Fault::warning(
            "the policy that is served is not the one in [pepsi-mta-sts]",
            format!("Reload the server. {}", reach(us, "mta-sts", domain)),
        )),
        Some(own) if own.id() != id => Err(Fault::warning(
            "the record has an old id, so senders keep the old policy",
            publish(&Record::mta_sts(domain, own)),
        )),
        _ => Ok(format!("the policy is served, in the mode {}", served.mode)),
    }
}

/// Clients use the direct method only if the advanced one's host does not exist.
async fn key_directory(us: &Presence, pipeline: &Pipeline, domain: &Domain) -> Verdict {
    let host = format!("openpgpkey.{domain}");
    let url = if pipeline.dns.validated_addresses(&host).await?.records.is_empty() {
        format!("https://{domain}/.well-known/openpgpkey/policy")
    } else {
        format!("https://{host}/.well-known/openpgpkey/{domain}/policy")
    };
    let why = match pipeline.http.send(Request::get(&url)).await {
        Ok(response) if response.is_success() => return Ok(format!("{url} answers")),
        Ok(response) => format!("status {}", response.status),
        Err(error) => error.to_string(),
    };
    Err(Fault::warning(format!("{url}: {why}"), reach(us, "openpgpkey", domain)))
}

fn reach(us: &Presence, label: &str, domain: &Domain) -> String {
    let record = us.web_name(label, domain);
    let name = &record.name;
    format!("Serve {name} on port 443, with a certificate for that name. {}", publish(&record))
}
