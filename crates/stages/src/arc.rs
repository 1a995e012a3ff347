//! Validates a message's Authenticated Received Chain, and adds our seal to it (RFC 8617).
//!
//! Reads: `origin`, `auth`. Writes: `auth.arc` and `auth.arc_sealers`, once per message. No verdict
//! stops the mail, and Pepsi's own mail passes untouched. Defers only if the body is unreadable.
//! Safe to rerun: a set that it added earlier is replaced.

use std::slice;
use std::sync::Arc as Shared;
use std::time::Duration;

use pepsi_config::{Invalid, choice, options};
use pepsi_mail::Domain;
use pepsi_mail::state::{Origin, Verdict, key};
use pepsi_net::arc::{self, Flaw, Sealing, Unsealed};
use pepsi_net::auth::Lookups;
use pepsi_net::dkim::{KeyOptions, SignedFields, Signer};
use pepsi_net::dns::Resolver;
use pepsi_pipeline::{Context, Defer, Message, Next, Outcome, Setup, Stage, compute_if_large};
use tokio::time::Instant;

/// Strangers choose the name servers, so few enough wait for them to leave room for other mail.
const CONCURRENCY: usize = 128;

options! {
    pub struct Options {
        /// Verify before any stage changes the message, and seal after the last that does.
        mode: Mode = "both",
        /// The domain that seals. Without it, the first of `[pepsi] DOMAINS`.
        arc_domain: Option<Domain>,
        key: KeyOptions,
        fields: SignedFields,
        /// How long all the look-ups for one chain may take before its verdict is `temperror`.
        timeout: Duration = "20s",
    }
}

choice! {
    enum Mode {
        Verify = "verify",
        Seal = "seal",
        Both = "both",
    }
}

pub struct Arc {
    verifies: bool,
    /// Present if the stage seals.
    signer: Option<Signer>,
    fields: Shared<SignedFields>,
    timeout: Duration,
    dns: Resolver,
}

impl Stage for Arc {
    const NAME: &str = "arc";
    const SUMMARY: &str = "Validates a message's ARC chain, and seals it with our verdicts.";

    type Options = Options;

    fn new(options: Options, setup: &Setup<'_>) -> Result<Self, Invalid> {
        let domain = options.arc_domain.as_ref().unwrap_or(setup.site.main_domain());
        let signer = options.key.signers(slice::from_ref(domain))?.pop();
        let seals = options.mode != Mode::Verify;
        if seals && signer.is_none() {
            let reason = "arc needs SELECTOR and KEY_FILE to seal; MODE = verify needs neither";
            return Err(Invalid::new("KEY_FILE", reason));
        }
        if options.timeout.is_zero() {
            return Err(Invalid::new("TIMEOUT", "it must be longer than 0"));
        }
        Ok(Self {
            verifies: options.mode != Mode::Seal,
            signer: signer.filter(|_| seals),
            fields: options.fields.checked()?.into(),
            timeout: options.timeout,
            dns: setup.dns.clone(),
        })
    }

    async fn run(&self, message: &Message, context: &Context<'_>) -> Result<Outcome, Defer> {
        let Some(origin) = message.state.get(key::ORIGIN) else { return Ok(Outcome::advance()) };
        let mut auth = message.state.get(key::AUTH).unwrap_or_default();
        let (mut next, mut header) = (Next::advance(), message.header.clone());
        let mut notes = Vec::new();

        // `arc_sealers` shows that the chain was validated, before any stage could break it.
        if self.verifies && auth.arc_sealers.is_none() {
            auth.arc_sealers = Some(arc::sealers(&header));
            auth.arc = Verdict::None;
            if arc::has_chain(&header) {
                let flaw = self.find_flaw(message, context).await?;
                auth.arc = flaw.as_ref().map_or(Verdict::Pass, |flaw| flaw.verdict);
                let reason = flaw.map(|flaw| format!(": {}", flaw.reason)).unwrap_or_default();
                notes.push(format!("arc={}{reason}", auth.arc));
                header.prepend("Authentication-Results", &own_result(&origin, auth.arc));
            }
            next = next.set(key::AUTH, auth.clone());
        }
        if let Some(signer) = self.signer.clone() {
            let verdict = auth.arc_sealers.is_some().then_some(auth.arc);
            let (results, fields, now) =
                (all_results(&origin, auth.arc), self.fields.clone(), context.now);
            let unsealed = header.clone();
            let body = context.store.load_body(&message.body).await?;
            let seal = move || {
                let sealing =
                    Sealing { signer: &signer, fields: &fields, verdict, results: &results, now };
                arc::seal(&sealing, &unsealed, &body)
            };
            match compute_if_large(message, seal).await {
                Ok((sealed, summary)) => {
                    header = sealed;
                    notes.push(format!("sealed with {summary}"));
                }
                Err(Unsealed::Signing(error)) => return Err(error.into()),
                Err(reason) => notes.push(format!("not sealed: {reason}")),
            }
        }
        Ok(notes.iter().fold(next.header(header).into(), Outcome::note))
    }

    fn concurrency(&self) -> Option<usize> {
        self.verifies.then_some(CONCURRENCY)
    }

    /// Mail without a chain needs no look-up, and does not wait behind mail that does.
    fn destination(&self, message: &Message) -> Option<String> {
        (self.verifies && arc::has_chain(&message.header)).then(|| "dns".into())
    }

    fn signers(&self) -> Vec<Signer> {
        Vec::from_iter(self.signer.clone())
    }
}

impl Arc {
    async fn find_flaw(
        &self,
        message: &Message,
        context: &Context<'_>,
    ) -> Result<Option<Flaw>, Defer> {
        let body = context.store.load_body(&message.body).await?;
        let (header, now) = (message.header.clone(), context.now);
        let check = move || arc::check_content(header, &body, now);
        let signatures = match compute_if_large(message, check).await {
            Ok(signatures) => signatures,
            Err(flaw) => return Ok(Some(flaw)),
        };
        let patience = self.timeout.min(context.deadline.duration_since(Instant::now()));
        Ok(signatures.verify(&Lookups::new(&self.dns, patience)).await.err())
    }
}

/// The value of an `Authentication-Results` field with the chain's verdict (RFC 8617 §6).
fn own_result(origin: &Origin, verdict: Verdict) -> String {
    let client = origin.remote_ip.map(|ip| match ip.is_ipv4() {
        true => format!(" smtp.remote-ip={ip}"),
        false => format!(" smtp.remote-ip=\"{ip}\""),
    });
    format!("{}; arc={verdict}{}", origin.authserv_id, client.unwrap_or_default())
}

/// The same with all that ingress found (RFC 8617 §4.1.1).
fn all_results(origin: &Origin, verdict: Verdict) -> String {
    let found = origin.ar_results.as_deref().unwrap_or_default();
    let words: Vec<_> = found.trim_start_matches(';').split_ascii_whitespace().collect();
    match words[..] {
        // RFC 8601 §2.2: `none` must stand alone.
        [] | ["none"] => own_result(origin, verdict),
        _ => format!("{}; {}", own_result(origin, verdict), words.join(" ")),
    }
}
