//! Signs mail with DKIM for the domain of its `From` (RFC 6376, RFC 8463).
//!
//! Reads: `origin`, `local_origin`. Writes: no state. Mail that it may not or cannot sign goes on
//! unchanged. Defers only if the body is unreadable. Safe to rerun: it has no side effects.

use std::sync::Arc;

use bytes::Bytes;
use jiff::Timestamp;
use pepsi_config::{Invalid, choice, options};
use pepsi_mail::mime::{self, HeaderBytes};
use pepsi_mail::state::key;
use pepsi_mail::{Domain, Header};
use pepsi_net::dkim::{self, KeyOptions, Keyring, SignedFields, Signer, SigningError};
use pepsi_pipeline::{Context, Defer, Message, Next, Outcome, Setup, Stage, compute_if_large};

use crate::delivery::declares_utf8;

options! {
    pub struct Options {
        key: KeyOptions,
        /// The domains that `KEY_FILE` signs for. Without any, those of `[pepsi]`.
        domains: Vec<Domain>,
        /// A file of further keys. Each line has a domain, a selector and a key file.
        key_table: Option<Keyring>,
        /// `own` signs submitted mail and mail that Pepsi itself writes; `all` signs strangers' too.
        sign: Scope = "own",
        fields: SignedFields,
        /// Adding a signed field on the way, such as a second `Subject`, breaks the signature.
        oversign: bool = "yes",
    }
}

choice! {
    enum Scope {
        Own = "own",
        All = "all",
    }
}

pub struct DkimSign {
    keyring: Keyring,
    scope: Scope,
    fields: Arc<SignedFields>,
    oversign: bool,
}

impl Stage for DkimSign {
    const NAME: &str = "dkim-sign";
    const SUMMARY: &str = "Makes our own mail 7-bit and signs it with DKIM.";

    type Options = Options;

    fn new(options: Options, setup: &Setup<'_>) -> Result<Self, Invalid> {
        let domains = match &options.domains[..] {
            [] => setup.site.sending_domains(),
            named => named,
        };
        let mut keyring = options.key_table.unwrap_or_default();
        for signer in options.key.signers(domains)? {
            keyring.add(signer).map_err(|reason| Invalid::new("SELECTOR", reason))?;
        }
        if keyring.signers().next().is_none() {
            let reason = "dkim-sign needs SELECTOR and KEY_FILE, or a KEY_TABLE with a key";
            return Err(Invalid::new("KEY_FILE", reason));
        }
        let fields = options.fields.checked()?.into();
        Ok(Self { keyring, scope: options.sign, fields, oversign: options.oversign })
    }

    async fn run(&self, message: &Message, context: &Context<'_>) -> Result<Outcome, Defer> {
        let is_own = message.state.is(key::LOCAL_ORIGIN) || !message.state.has(key::ORIGIN);
        if !is_own && self.scope == Scope::Own {
            return Ok(Outcome::advance());
        }
        let signers = match self.signers_for(message) {
            Ok(signers) => signers.to_vec(),
            Err(reason) => return Ok(Outcome::advance().note(format!("not signed: {reason}"))),
        };
        let is_8bit = message.body.is_8bit() || mime::has_utf8(&message.header);
        // Converting a stranger's mail would break the signature that DMARC depends on.
        let may_convert = is_own || message.header.first("DKIM-Signature").is_none();
        let job = Job {
            signers,
            fields: self.fields.clone(),
            oversign: self.oversign,
            header: message.header.clone(),
            body: context.store.load_body(&message.body).await?,
            convert: (is_8bit && may_convert).then(|| match declares_utf8(message) {
                true => HeaderBytes::Utf8,
                false => HeaderBytes::Undeclared,
            }),
            now: context.now,
        };
        Ok(compute_if_large(message, move || job.run()).await?)
    }

    fn signers(&self) -> Vec<Signer> {
        self.keyring.signers().cloned().collect()
    }
}

impl DkimSign {
    fn signers_for(&self, message: &Message) -> Result<&[Signer], String> {
        // RFC 6376 §8.15: with several, readers may be shown one that we do not vouch for.
        let [from] = message.header.all("From").collect::<Vec<_>>()[..] else {
            return Err("it does not have exactly one From field".into());
        };
        let authors = from.addresses();
        let author = authors.first().ok_or("its From field has no address")?.domain();
        let forwarder = message.envelope.sender.as_ref().filter(|_| self.scope == Scope::All);
        (self.keyring.signers_for(author))
            .or_else(|| self.keyring.signers_for(forwarder?.domain()))
            .ok_or_else(|| format!("there is no key for {author}"))
    }
}

/// The computing for one message.
struct Job {
    signers: Vec<Signer>,
    fields: Arc<SignedFields>,
    oversign: bool,
    header: Header,
    body: Bytes,
    convert: Option<HeaderBytes>,
    now: Timestamp,
}

impl Job {
    fn run(self) -> Result<Outcome, SigningError> {
        let names: Vec<_> = self.signers.iter().map(Signer::record_name).collect();
        let mut note = format!("signed with {}", names.join(", "));
        let (mut header, mut body) = (self.header.clone(), self.body.clone());
        let mut next = Next::advance();
        // RFC 6376 §5.3: a conversion on the way would break the signature.
        if self.convert == Some(HeaderBytes::Utf8) {
            // With an address in UTF-8, the message travels by SMTPUTF8 or not at all.
            header = mime::to_ascii(&header).unwrap_or(header);
        }
        if let Some(headers) = self.convert.filter(|_| !body.is_ascii()) {
            let whole = Bytes::from([&header.as_bytes()[..], &body].concat());
            let body_only = |_| mime::to_7bit(&whole, HeaderBytes::Undeclared);
            match mime::to_7bit(&whole, headers).or_else(body_only) {
                Ok(converted) => {
                    (header, body) = Header::split(converted);
                    next = next.body(body.clone());
                    note += "; made 7-bit first";
                }
                Err(reason) => note += &format!("; left 8-bit, as {reason}"),
            }
        }
        let names = self.fields.names(&header, self.oversign);
        let signed = dkim::sign(&self.signers, &names, &header, &body, self.now)?;
        Ok(Outcome::from(next.header(signed)).note(note))
    }
}
