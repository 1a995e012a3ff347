//! Signs submitted mail as its `From` author, and encrypts it to its recipients.
//!
//! Reads: `local_origin`, `forwarded`. Writes: `crypto.out`, `encrypted`. Reads and writes:
//! `keydisc`, `secure_subject`, `encrypt_copies`.
//! Recipients whose plans differ are split first, so one run makes one message. An error defers or
//! bounces, and never leaves the message in the clear. Safe to rerun: it acts once on a row.

mod author;
mod key_commands;
mod notice;
mod plan;
mod run;
mod secure_link;
mod wait;

use std::sync::Arc;
use std::time::Duration;

use pepsi_config::{Invalid, PerAddress, Size, choice, options, value};
use pepsi_crypto::{Aead, Suite};
use pepsi_directory::settings::{self, Whose};
use pepsi_mail::Address;
use pepsi_mail::state::{Secure, key};
use pepsi_pipeline::{
    Conduct, Context, Defer, Fact, Message, Outcome, Properties, Recipients, Setup, Source, Stage,
    Stops, Traffic, secure_tag,
};

use self::author::Author;
use self::key_commands::Handling;
use self::plan::MinTrust;
use self::secure_link::LinkOptions;
use crate::keys::Keyring;
use crate::secure_link::Issuer;

options! {
    pub struct Options {
        settings: PerAddress<Settings>,
        /// The least trusted source whose keys are used.
        min_trust: MinTrust = "autocrypt",
        /// A larger message is not encrypted, but goes by `ON_OVERSIZE`.
        max_size: Size = "50MiB",
        /// Whether to look for a recipient's key in the DNS and on the web.
        discover: bool = "yes",
        /// How long mail to a recipient without a known key waits while the look-up keeps failing.
        discovery_lifetime: Duration = "4h",
        /// The kind of key that `GENERATE_IDENTITY` and key commands make.
        suite: Suite = "curve25519",
        /// Whether the Autocrypt field of a proven author registers the key of their client.
        register_autocrypt: bool = "yes",
        links: LinkOptions,
    }
}

options! {
    struct Settings {
        /// Whether the sender's mail is signed and encrypted. `published`: only to keys that are
        /// pinned or that the recipient's domain publishes, and other mail is left as it is. Key
        /// commands and `SECURE_TAG` work either way.
        enabled: Mode = "yes",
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
        /// Whether a key from Autocrypt is used only if its owner asked for encrypted mail, or to
        /// answer encrypted mail.
        require_mutual: bool = "yes",
        /// Whether encrypted mail shows `...` as its subject until it is opened.
        protect_subject: bool = "yes",
        /// When to use SEIPDv2 or GCM. `auto`: if the recipient is known to read it.
        aead: Aead = "auto",
    }
}

/// `ENABLED`.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Mode {
    Yes,
    Published,
    No,
}

value!(Mode, "yes, published, no", |text| match bool::from_text(text) {
    Ok(true) => Ok(Mode::Yes),
    Ok(false) => Ok(Mode::No),
    Err(_) if text.eq_ignore_ascii_case("published") => Ok(Mode::Published),
    Err(_) => Err(format!("{text:?} is none of yes, published and no")),
});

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
    links: Result<Issuer, Invalid>,
}

/// One run, under the sender's settings.
struct Run<'a> {
    options: &'a Options,
    keyring: &'a Keyring,
    links: &'a Result<Issuer, Invalid>,
    settings: Arc<Settings>,
    message: &'a Message,
    context: &'a Context<'a>,
    /// The message is as it was submitted. Any other is here only because it is `secure`.
    is_first_pass: bool,
    secure: Option<Secure>,
}

impl Run<'_> {
    fn is_local(&self, address: &Address) -> bool {
        self.context.site.is_local(address.domain())
    }

    /// A copy for one of our users is not sent anywhere. If it is forwarded, it comes here again.
    fn forbids_cleartext_to(&self, address: &Address) -> bool {
        self.secure.is_some() && !self.is_local(address)
    }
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
        match Issuer::new(options.links.clone(), option, setup.site) {
            Err(invalid) if asking.is_some() => Err(invalid),
            links => Ok(Self { options, keyring: Keyring::new(), links }),
        }
    }

    async fn run(&self, message: &Message, context: &Context<'_>) -> Result<Outcome, Defer> {
        let is_done =
            message.state.get(key::CRYPTO).is_some_and(|crypto| crypto.outbound.is_some());
        // Decrypted mail has been through here before, and `decrypt` would not open it again.
        let is_first_pass =
            !is_done && !message.is_decrypted() && message.state.is(key::LOCAL_ORIGIN);
        let secure = secure_tag::demand(message, context.site);
        let mut note = None;
        if is_first_pass {
            match key_commands::handle(self, message, context).await? {
                Handling::Done(outcome) => return Ok(outcome),
                Handling::Mail(remark) => note = remark,
            }
        } else if secure.is_none() {
            return Ok(Outcome::advance());
        }
        let Self { options, keyring, links } = self;
        let run = |settings| {
            Run { options, keyring, links, settings, message, context, is_first_pass, secure }
                .outcome()
        };
        let whose = Whose::LocalParty;
        let mut outcome =
            settings::apply((Self::NAME, &options.settings), whose, message, context, run).await?;
        if let Some(note) = note {
            outcome = outcome.note(note);
        }
        Ok(outcome)
    }

    fn conduct(&self, mail: Traffic) -> Vec<Conduct> {
        // It seals mail only for the recipients that the submitter named.
        let rewrites =
            (mail.source == Source::User && !mail.is_forwarded).then_some(Conduct::Rewrites);
        rewrites.into_iter().chain([Conduct::Writes(Fact::Encryption)]).collect()
    }

    fn properties(&self) -> Properties<'_> {
        Properties {
            stops: Some(Stops::Leaving),
            writes_to_recipients: true,
            prepare: Some(self.keyring.secret()),
            recipients: self.links.as_ref().ok().map(|issuer| issuer as &dyn Recipients),
            ..Properties::NONE
        }
    }
}
