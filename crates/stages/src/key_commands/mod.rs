//! Lets users manage their keys by mail: a message to oneself with the subject `pepsi keys …` is a
//! command, and the Autocrypt header of any other registers the key of the user's client.
//!
//! Reads: `origin`. Only a submission from a trusted relay or with `from_bound` has any effect, and
//! only on the keys of its author, who gets the answer. Writes: no state.
//! Safe to rerun: the change and the answer are committed together.

mod command;
mod offered;

use pepsi_config::{Invalid, StageName, options};
use pepsi_crypto::autocrypt;
use pepsi_features::keys::{self, Keyring};
use pepsi_mail::compose::Letter;
use pepsi_mail::state::key;
use pepsi_mail::{Address, Envelope, Notify, Recipient};
use pepsi_pipeline::{Context, Defer, Message, Outcome, Setup, Stage};
use pepsi_store::{Store, Transaction};

use self::command::{Command, Session};

options! {
    pub struct Options {
        /// Whether the Autocrypt header of ordinary mail registers the key of its author's client.
        register_autocrypt: bool = "yes",
        /// Where the answers enter the pipeline. Without it, `OUTBOUND_STAGE`.
        reply_stage: Option<StageName>,
    }
}

pub struct KeyCommands {
    keyring: Keyring,
    register_autocrypt: bool,
    reply_stage: StageName,
}

impl Stage for KeyCommands {
    const NAME: &str = "key-commands";
    const SUMMARY: &str = "Lets users see, register and replace their keys by mail.";

    type Options = Options;

    fn new(options: Options, setup: &Setup<'_>) -> Result<Self, Invalid> {
        Ok(Self {
            keyring: Keyring::new(),
            register_autocrypt: options.register_autocrypt,
            reply_stage: options.reply_stage.unwrap_or_else(|| setup.site.outbound_stage.clone()),
        })
    }

    async fn prepare(&self, store: &Store) -> Result<(), Defer> {
        Ok(self.keyring.provide(store).await?)
    }

    async fn run(&self, message: &Message, context: &Context<'_>) -> Result<Outcome, Defer> {
        let Some(author) = local_author(message, context) else { return Ok(Outcome::advance()) };
        let command = Command::of(message, &author);
        if !is_proven(message) {
            let refusal = "no key command was run: From is not bound to the sender's account";
            return Ok(command.map_or_else(Outcome::advance, |_| Outcome::advance().note(refusal)));
        }
        let mut session = Session {
            keyring: &self.keyring,
            store: context.store,
            user: keys::owner(&author),
            writes: Transaction::default(),
        };
        let (outcome, text) = match command {
            Some(command) => (Outcome::finish(), session.run(command, message, &author).await?),
            None => match autocrypt::announced(&message.header, &author) {
                Some(announced)
                    if self.register_autocrypt
                        && session.is_new(&announced.certificate).await? =>
                {
                    (Outcome::advance(), session.register(&announced.certificate).await?)
                }
                _ => return Ok(Outcome::advance()),
            },
        };
        let outcome = outcome.note(text.lines().next().unwrap_or_default()).write(session.writes);
        Ok(outcome.send(self.reply_stage.clone(), answer(author, text, context)))
    }
}

/// The one mailbox in `From`, if it is ours.
fn local_author(message: &Message, context: &Context<'_>) -> Option<Address> {
    let mut authors = message.header.all("From").flat_map(|field| field.addresses());
    authors
        .next()
        .filter(|author| authors.next().is_none() && context.site.is_local(author.domain()))
}

/// `local_origin` is not enough: any program in `MYNETWORKS` can write any `From`.
fn is_proven(message: &Message) -> bool {
    let origin = message.state.get(key::ORIGIN);
    origin.is_some_and(|it| it.from_bound == Some(true) || it.trusted_relay == Some(true))
}

/// It has the null sender and no `origin`, so it is neither answered nor taken for a command.
fn answer(to: Address, text: String, context: &Context<'_>) -> Message {
    let letter = Letter {
        from: Address::postmaster(to.domain()),
        from_name: None,
        to,
        subject: "Your encryption keys".into(),
        text,
        date: context.now,
        hostname: context.site.hostname.clone(),
    };
    let content = letter.compose_with(&[("Auto-Submitted", "auto-replied")]);
    let recipient = Recipient { notify: Some(vec![Notify::Never]), ..letter.to.into() };
    Message::generated(Envelope::default().with_recipients(vec![recipient]), content)
}
