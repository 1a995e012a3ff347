//! Signs submitted mail as its `From` author, and encrypts it to its recipients.
//!
//! Reads: `local_origin`, `forwarded`, `keydisc`. Writes: `crypto.out`, `encrypted`, `keydisc`.
//! Recipients whose plans differ are split first, so one run makes one message. An error defers or
//! bounces, and never leaves the message in the clear. Safe to rerun: it acts once on a row.

mod author;
mod key_commands;
mod links;
mod plan;
mod wait;

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use pepsi_config::{Invalid, PerAddress, Size, choice, options};
use pepsi_crypto::seal::{self, Sealed, Sealing};
use pepsi_crypto::{Aead, Certificate, Suite, open};
use pepsi_features::keys::Keyring;
use pepsi_features::settings::{self, Whose};
use pepsi_mail::state::{Bounce, Cipher, Crypto, CryptoOut, Protection, ProtectionOutcome, key};
use pepsi_mail::{Header, Status};
use pepsi_pipeline::{
    Conduct, Context, Defer, Fact, Message, Next, Outcome, Setup, Source, Stage, Traffic, compute,
};
use pepsi_store::{Store, Transaction};

use self::author::Author;
use self::key_commands::Verdict;
use self::links::{LinkOptions, SecureLinks};
use self::plan::{Floor, Lack, Plan};

/// RFC 3463 §3.8.
const CRYPTOGRAPHIC_FAILURE: Status = Status::new(5, 7, 5);

options! {
    pub struct Options {
        settings: PerAddress<Settings>,
        /// The least trusted source whose keys are used.
        min_trust: Floor = "autocrypt",
        /// A larger message is not encrypted, but goes by `ON_OVERSIZE`.
        max_size: Size = "50MiB",
        /// Whether to look for a recipient's key in the DNS and on the web.
        discover: bool = "yes",
        /// How long mail to a recipient without a known key waits while the look-up keeps failing.
        discovery_lifetime: Duration = "4h",
        /// The kind of key that `GENERATE_IDENTITY` makes.
        suite: Suite = "curve25519",
        /// Whether the Autocrypt field of a proven author registers the key of their client.
        register_autocrypt: bool = "yes",
        links: LinkOptions,
    }
}

options! {
    struct Settings {
        /// Whether the sender's mail is signed and encrypted. Key commands are run either way.
        enabled: bool = "yes",
        /// What becomes of mail to a recipient without a usable key.
        on_no_key: Fallback = "cleartext",
        /// What becomes of mail whose look-up still fails after `DISCOVERY_LIFETIME`. With `no-key`
        /// it goes by `ON_NO_KEY`, which may send it in the clear.
        on_discovery_failure: AfterFailure = "bounce",
        /// What becomes of mail over `MAX_SIZE` to a recipient who has one.
        on_oversize: Fallback = "bounce",
        /// Whether an author in `DOMAINS` who has no key gets one on first use.
        generate_identity: bool = "no",
        /// Whether to announce the author's key in an `Autocrypt` field.
        autocrypt: bool = "yes",
        /// Whether to attach the author's OpenPGP key as a file.
        attach_key: bool = "no",
        /// Whether a key from Autocrypt is used only if its owner asked for encrypted mail.
        require_mutual: bool = "no",
        /// Whether encrypted mail shows `...` as its subject until it is opened.
        protect_subject: bool = "yes",
        /// When to use SEIPDv2 or GCM. `auto`: if the recipient is known to read it.
        aead: Aead = "auto",
    }
}

choice! {
    enum Fallback {
        Cleartext = "cleartext",
        SignedOnly = "signed-only",
        SecureLink = "secure-link",
        Bounce = "bounce",
    }
}

choice! {
    enum AfterFailure {
        Bounce = "bounce",
        NoKey = "no-key",
    }
}

pub struct Encrypt {
    options: Options,
    keyring: Keyring,
    /// Why there can be none matters only once they are asked for.
    links: Result<SecureLinks, Invalid>,
}

/// One run, under the sender's settings.
struct Run<'a> {
    options: &'a Options,
    keyring: &'a Keyring,
    links: &'a Result<SecureLinks, Invalid>,
    settings: Arc<Settings>,
    message: &'a Message,
    context: &'a Context<'a>,
}

impl Stage for Encrypt {
    const NAME: &str = "encrypt";
    const SUMMARY: &str = "Signs submitted mail and encrypts it, with OpenPGP or S/MIME.";

    type Options = Options;

    fn new(options: Options, setup: &Setup<'_>) -> Result<Self, Invalid> {
        let defaults = options.settings.with(&[]).map_err(|why| Invalid::new("PROGRAM", why))?;
        let asking = [("ON_NO_KEY", defaults.on_no_key), ("ON_OVERSIZE", defaults.on_oversize)];
        let asking = asking.into_iter().find(|(_, route)| *route == Fallback::SecureLink);
        let option = asking.map_or("PROGRAM", |(option, _)| option);
        match SecureLinks::new(options.links.clone(), option, setup) {
            Err(invalid) if asking.is_some() => Err(invalid),
            links => Ok(Self { options, keyring: Keyring::new(), links }),
        }
    }

    async fn prepare(&self, store: &Store) -> Result<(), Defer> {
        Ok(self.keyring.provide(store).await?)
    }

    async fn run(&self, message: &Message, context: &Context<'_>) -> Result<Outcome, Defer> {
        let is_done =
            message.state.get(key::CRYPTO).is_some_and(|crypto| crypto.outbound.is_some());
        // Decrypted mail has been through here before, and `decrypt` would not open it again.
        if is_done || message.is_decrypted() || !message.state.is(key::LOCAL_ORIGIN) {
            return Ok(Outcome::advance());
        }
        let note = match key_commands::handle(self, message, context).await? {
            Verdict::Handled(outcome) => return Ok(outcome),
            Verdict::Mail(note) => note,
        };
        let Self { options, keyring, links } = self;
        let run = |settings| Run { options, keyring, links, settings, message, context }.outcome();
        let whose = Whose::LocalParty;
        let outcome =
            settings::apply((Self::NAME, &options.settings), whose, message, context, run);
        Ok(note.into_iter().fold(outcome.await?, Outcome::note))
    }

    fn conduct(&self, mail: Traffic) -> Vec<Conduct> {
        // It seals mail only for the recipients that the submitter named.
        let rewrites =
            (mail.source == Source::User && !mail.is_forwarded).then_some(Conduct::Rewrites);
        rewrites.into_iter().chain([Conduct::Writes(Fact::Encryption)]).collect()
    }
}

impl Run<'_> {
    async fn outcome(self) -> Result<Outcome, Defer> {
        let Self { message, context, .. } = self;
        if !self.settings.enabled {
            return Ok(Outcome::advance());
        }
        if self.is_client_protected().await? {
            let out = CryptoOut { client_protected: true, ..CryptoOut::default() };
            return Ok(Outcome::from(recording(
                Next::advance().header(seal::without_bcc(&message.header)),
                out,
            ))
            .note("encrypted by the sender's client"));
        }
        let mut writes = Transaction::default();
        let author = Author::find(&self, &mut writes).await?;
        if !writes.statements().is_empty() {
            // The new identity must be stored before anything is signed with it.
            return Ok(Outcome::from(Next::goto(context.stage))
                .write(writes)
                .note("made the author a key"));
        }

        let mut plans = Vec::new();
        for address in message.envelope.addresses() {
            plans.push(Plan::of(address, &author, &self, &mut writes).await?);
        }
        let fields = ["To", "Cc"].into_iter().flat_map(|name| message.header.all(name));
        let named: HashSet<_> =
            fields.flat_map(|it| it.addresses()).map(|it| it.canonical()).collect();
        let mut each = plans.iter();
        let parts = message.envelope.split_by(|recipient| {
            let address = recipient.address.canonical();
            each.next().map(|plan| plan.group(named.contains(&address), address))
        });
        let outcome = match plans.first() {
            _ if parts.len() > 1 => parts
                .into_iter()
                .map(|(_, part)| Next::goto(context.stage).envelope(part))
                .collect(),
            None | Some(Plan::Leave) => Outcome::advance(),
            Some(Plan::Wait(wait)) => self.wait(wait),
            Some(Plan::Fall(lack)) => self.fall_back(lack, &author).await?,
            Some(Plan::Encrypt { .. }) => self.encrypt(&plans, &author).await?,
        };
        Ok(outcome.write(writes))
    }

    async fn is_client_protected(&self) -> Result<bool, Defer> {
        let Message { header, body, .. } = self.message;
        let start = self.context.store.read_body(body).next().await?.unwrap_or_default();
        Ok(open::may_be_protected(header, &start)
            && open::is_encrypted(header, &self.body().await?))
    }

    /// Not for a row that only splits, waits or bounces.
    async fn body(&self) -> Result<Bytes, Defer> {
        Ok(self.context.store.load_body(&self.message.body).await?)
    }

    async fn encrypt(&self, plans: &[Plan], author: &Author) -> Result<Outcome, Defer> {
        let body = self.body().await?;
        let keys: Vec<_> = plans.iter().filter_map(Plan::key).collect();
        let recipients: Vec<_> =
            keys.iter().map(|(certificate, _)| Certificate::clone(certificate)).collect();
        let (sealed, mut out) = match self.seal(author, true, recipients, body).await? {
            Ok(made) => made,
            Err(error) => return Ok(self.refuse(&Lack::Error(error.to_string()))),
        };
        let cipher = sealed
            .container
            .map(|it| Cipher { content_algorithm: it.name, downgraded: it.downgraded });
        for (address, (certificate, trust)) in self.message.envelope.addresses().zip(keys) {
            let protection = Protection {
                protocol: Some(certificate.protocol()),
                fingerprint: Some(certificate.fingerprint()),
                key_source: Some(plan::source(trust)),
                trust: Some(trust),
                cipher: cipher.clone(),
                ..protection(ProtectionOutcome::Encrypted)
            };
            out.recipients.insert(address.to_string(), protection);
        }
        let note = if out.signed { "signed and encrypted" } else { "encrypted" };
        let next =
            Next::advance().header(sealed.header).body(sealed.body).set(key::ENCRYPTED, true);
        Ok(Outcome::from(recording(next, out)).note(note))
    }

    async fn fall_back(&self, lack: &Lack, author: &Author) -> Result<Outcome, Defer> {
        let route = lack.route(&self.settings);
        let signs = match route {
            Fallback::Bounce => return Ok(self.refuse(lack)),
            Fallback::SecureLink => return self.send_links(lack).await,
            Fallback::SignedOnly => true,
            Fallback::Cleartext => false,
        };
        let body = self.body().await?;
        let (sealed, mut out) = match self.seal(author, signs, Vec::new(), body.clone()).await? {
            Ok(made) => made,
            Err(error) => return Ok(self.refuse(&Lack::Error(error.to_string()))),
        };
        let outcome =
            if out.signed { ProtectionOutcome::SignedOnly } else { ProtectionOutcome::Cleartext };
        let protection = lack.explain(outcome, route);
        out.recipients.extend(
            self.message.envelope.addresses().map(|to| (to.to_string(), protection.clone())),
        );
        let next = Next::advance().header(sealed.header);
        let next = if sealed.body == body { next } else { next.body(sealed.body) };
        Ok(Outcome::from(recording(next, out)).note(format!("not encrypted: {lack}")))
    }

    async fn send_links(&self, lack: &Lack) -> Result<Outcome, Defer> {
        // One address can ask for links although the configuration allows none.
        let links = self.links.as_ref().map_err(|invalid| Defer::new(&invalid.reason))?;
        let protection = lack.explain(ProtectionOutcome::SecureLink, Fallback::SecureLink);
        links.send(self.message, &self.body().await?, &protection, self.context).await
    }

    fn refuse(&self, lack: &Lack) -> Outcome {
        let envelope = &self.message.envelope;
        let bounce =
            Bounce::permanent(CRYPTOGRAPHIC_FAILURE, format!("the message was not sent: {lack}"));
        let protection = lack.explain(ProtectionOutcome::Bounced, Fallback::Bounce);
        let report = |recipient: &pepsi_mail::Recipient| {
            let recipients = [(recipient.address.to_string(), protection.clone())].into();
            let out = CryptoOut { recipients, ..CryptoOut::default() };
            recording(Next::report(envelope, recipient, bounce.clone()), out)
        };
        envelope.recipients.iter().map(report).collect()
    }

    /// The message as it is to leave, and what `crypto.out` says of it but for the recipients. The
    /// inner error is the message's fault.
    async fn seal(
        &self,
        author: &Author,
        signs: bool,
        recipients: Vec<Certificate>,
        body: Bytes,
    ) -> Result<Result<(Sealed, CryptoOut), pepsi_crypto::Error>, Defer> {
        let (mut header, now) = (seal::without_bcc(&self.message.header), self.context.now);
        let Settings { aead, protect_subject, autocrypt, attach_key, .. } = *self.settings;
        // The client's own signature says more than ours would, and must stay outermost.
        let is_signed = is_signed(&header);
        let protocol = recipients.first().map(Certificate::protocol);
        let identity = author.signer(protocol).filter(|_| signs && !is_signed);
        let signer = match identity {
            Some(identity) => Some(self.keyring.secret_key(self.context.store, identity).await?),
            None => None,
        };
        let announcement = author.announcement();
        let attached = announcement
            .as_ref()
            .filter(|_| attach_key && !is_signed)
            .map(|it| it.certificate.clone());
        let out = CryptoOut {
            signed: signer.is_some(),
            protocol: protocol.or(identity.map(|identity| identity.certificate.protocol())),
            signer: identity.and(author.address.as_ref()).map(ToString::to_string),
            signer_fingerprint: identity.map(|identity| identity.certificate.fingerprint()),
            key_attached: attached.is_some(),
            ..CryptoOut::default()
        };
        let announcement =
            announcement.filter(|_| autocrypt && header.first("Autocrypt").is_none());
        let sealed = compute(move || {
            announcement.iter().for_each(|it| header.prepend_raw(it.field("Autocrypt").as_bytes()));
            let (header, body) = match attached {
                Some(key) => seal::attach_key(&header, &body, &key),
                None => (header, body),
            };
            if signer.is_none() && recipients.is_empty() {
                return Ok(Sealed { header, body, container: None });
            }
            let sealing = Sealing {
                signer: signer.as_ref(),
                recipients: &recipients,
                aead,
                protect_subject,
                now,
            };
            seal::seal(&header, &body, &sealing)
        });
        Ok(sealed.await.map(|sealed| (sealed, out)))
    }
}

fn is_signed(header: &Header) -> bool {
    let media_type = header.first("Content-Type").map(|field| field.text().to_ascii_lowercase());
    media_type
        .is_some_and(|text| text.starts_with("multipart/signed") || text.contains("pkcs7-mime"))
}

fn recording(next: Next, out: CryptoOut) -> Next {
    next.set(key::CRYPTO, Crypto { outbound: Some(out), inbound: None, store: None })
}

fn protection(outcome: ProtectionOutcome) -> Protection {
    Protection {
        outcome,
        route: None,
        reason: None,
        protocol: None,
        fingerprint: None,
        key_source: None,
        trust: None,
        cipher: None,
    }
}
