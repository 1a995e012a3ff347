//! Keeps a submitted message encrypted here, and sends each recipient a link in its place.
//!
//! Reads: `local_origin`, `origin`, `crypto.out`. Writes: `crypto.out`.
//! Other mail passes unchanged, since its passcode would go to whomever a stranger named.

use pepsi_config::Invalid;
use pepsi_mail::state::{Protection, ProtectionOutcome, key};
use pepsi_pipeline::{Context, Defer, Message, Outcome, Setup, Stage};

use crate::links::{LinkOptions, SecureLinks};

pub struct SecureLink(SecureLinks);

impl Stage for SecureLink {
    const NAME: &str = "secure-link";
    const SUMMARY: &str = "Keeps a submitted message encrypted, and sends a link to it instead.";

    type Options = LinkOptions;

    fn new(options: LinkOptions, setup: &Setup<'_>) -> Result<Self, Invalid> {
        SecureLinks::new(options, "PROGRAM", setup).map(Self)
    }

    async fn run(&self, message: &Message, context: &Context<'_>) -> Result<Outcome, Defer> {
        let state = &message.state;
        if !state.has(key::ORIGIN) || !state.is(key::LOCAL_ORIGIN) || is_notice(message) {
            return Ok(Outcome::advance());
        }
        let body = context.store.load_body(&message.body).await?;
        let protection = Protection {
            outcome: ProtectionOutcome::SecureLink,
            route: None,
            reason: None,
            protocol: None,
            fingerprint: None,
            key_source: None,
            trust: None,
            cipher: None,
        };
        self.0.send(message, &body, &protection, context).await
    }
}

/// A notice comes here again if the pipeline starts over.
fn is_notice(message: &Message) -> bool {
    let out = message.state.get(key::CRYPTO).and_then(|crypto| crypto.outbound).unwrap_or_default();
    out.recipients.values().any(|protection| protection.outcome == ProtectionOutcome::SecureLink)
}
