//! Whitelists the people whom a user writes to, so that their answers pass the gates.
//!
//! Reads: `local_origin`, `forwarded`, `encrypted`, `crypto.out`. Writes: no state, and a row only
//! for a recipient who is news. Defers only if the database is unreadable. Safe to rerun.

use std::collections::HashSet;
use std::sync::Arc;

use pepsi_config::{Invalid, PerAddress, choice, options};
use pepsi_directory::settings::{self, Whose};
use pepsi_mail::Address;
use pepsi_mail::state::{ProtectionOutcome, Trust, key};
use pepsi_pipeline::{
    Conduct, Context, Defer, Fact, Message, Outcome, Properties, Setup, Source, Stage, Stops,
    Traffic, auto_reply,
};

use crate::whitelist::{self, ListName, WhitelistEntry};

options! {
    pub struct AutoWhitelist {
        settings: PerAddress<Settings>,
    }
}

options! {
    struct Settings {
        /// Whether the sender's recipients are learnt.
        enabled: bool = "yes",
        /// The list that they are added to. Without it, the sender's own.
        list: Option<ListName>,
        /// Whether their mail needs aligned DKIM, so that SPF is not enough.
        dkim_required: bool = "no",
        /// Who must sign their mail from now on: those whose copy was encrypted to a key that can
        /// make a signature `valid`, everyone whose copy was `encrypted`, or nobody.
        signature_required: SignatureRequired = "valid",
    }
}

choice! {
    enum SignatureRequired {
        Encrypted = "encrypted",
        Valid = "valid",
        Never = "never",
    }
}

impl Stage for AutoWhitelist {
    const NAME: &str = "auto-whitelist";
    const SUMMARY: &str = "Whitelists the people whom a user writes to.";

    type Options = Self;

    fn new(options: Self, _: &Setup<'_>) -> Result<Self, Invalid> {
        Ok(options)
    }

    async fn run(&self, message: &Message, context: &Context<'_>) -> Result<Outcome, Defer> {
        if !message.state.is(key::LOCAL_ORIGIN) {
            return Ok(Outcome::advance());
        }
        let owner = match auto_reply::check_personal(message) {
            Ok(owner) => owner,
            // The notice is automatic, but stands for what the user wrote.
            Err(_)
                if is_secure_link(message)
                    && let Some(owner) = message.original_sender() =>
            {
                owner
            }
            Err(reason) => return Ok(Outcome::advance().note(format!("nobody learnt: {reason}"))),
        };
        let run = |settings| learn(settings, &owner, message, context);
        settings::apply((Self::NAME, &self.settings), Whose::LocalParty, message, context, run)
            .await
    }

    fn conduct(&self, mail: Traffic) -> Vec<Conduct> {
        mail.if_from(Source::User, &[Conduct::Reads(Fact::Encryption)])
    }

    fn properties(&self) -> Properties<'_> {
        Properties { stops: Some(Stops::Leaving), ..Properties::NONE }
    }
}

fn is_secure_link(message: &Message) -> bool {
    let protections = message.state.get(key::CRYPTO).and_then(|crypto| crypto.outbound);
    let mut protections = protections.into_iter().flat_map(|out| out.recipients.into_values());
    protections.any(|it| it.outcome == ProtectionOutcome::SecureLink)
}

async fn learn(
    settings: Arc<Settings>,
    owner: &Address,
    message: &Message,
    context: &Context<'_>,
) -> Result<Outcome, Defer> {
    // No mail comes here for a sender at another domain, so nothing would read such a list.
    let is_ours = context.site.sending_domains().contains(owner.domain());
    let list = settings.list.clone().or_else(|| is_ours.then(|| ListName::of(owner)));
    let Some(list) = list.filter(|_| settings.enabled) else { return Ok(Outcome::advance()) };

    let protections = message.state.get(key::CRYPTO).and_then(|crypto| crypto.outbound);
    let trust = |to: &Address| protections.as_ref()?.recipients.get(to.as_str())?.trust;
    // On decrypted mail, `encrypted` tells how it arrived rather than how its recipient is reached.
    let is_encrypted = message.state.is(key::ENCRYPTED)
        && !message.is_decrypted()
        && !protections.as_ref().is_some_and(|out| out.opportunistic);
    let entry = |recipient: &Address| WhitelistEntry {
        dkim_required: settings.dkim_required,
        signature_required: is_encrypted
            && match settings.signature_required {
                SignatureRequired::Encrypted => true,
                SignatureRequired::Valid => trust(recipient) >= Some(Trust::WkdDirect),
                SignatureRequired::Never => false,
            },
        ..WhitelistEntry::address(recipient)
    };
    // One's own address is the one most often forged.
    let mut seen = HashSet::from([owner.mailbox()]);
    let named = message.envelope.addresses().filter(|it| message.state.sender_named(it));
    let entries = Vec::from_iter(named.filter(|it| seen.insert(it.mailbox())).map(entry));

    let (new, writes) = whitelist::learn_new(context.store, &list, &entries, context.now).await?;
    let notes = new.into_iter().map(|entry| {
        format!("{} joins the whitelist of {list}, for mail with {}", entry.sender, entry.demands())
    });
    Ok(notes.fold(Outcome::advance().write(writes), Outcome::note))
}
