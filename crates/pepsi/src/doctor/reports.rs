//! What follows from the DMARC and TLS reports that others have sent.

use std::time::Duration;

use pepsi_net::auth::{Lookups, dmarc};
use pepsi_pipeline::Pipeline;
use pepsi_reports::advice::{self, Advice};
use pepsi_signing::records::Presence;
use pepsi_store::Store;

use super::check::{Check, Fault, Verdict};

pub fn checks<'a>(
    us: &'a Presence,
    pipeline: &'a Pipeline,
    store: &'a Store,
    patience: Duration,
) -> Vec<Check<'a>> {
    let mut checks = Vec::new();
    for domain in &us.sends {
        // The check `dmarc` speaks of a record that cannot be had.
        let policy = async move {
            dmarc::Policy::find(&Lookups::new(&pipeline.dns, patience), domain).await.ok().flatten()
        };
        checks.push(Check::new("senders", domain, async move {
            verdict(advice::dmarc(store, pipeline, domain, policy).await?)
        }));
    }
    let is_testing = us.mta_sts.as_ref().is_some_and(|it| it.text().contains("mode: testing"));
    for domain in &us.receives {
        checks.push(Check::new("tls", domain, async move {
            verdict(advice::tls(store, domain, is_testing).await?)
        }));
    }
    checks
}

fn verdict(Advice { message, remedy }: Advice) -> Verdict {
    match remedy {
        Some(remedy) => Err(Fault::warning(message, remedy)),
        None => Ok(message),
    }
}
