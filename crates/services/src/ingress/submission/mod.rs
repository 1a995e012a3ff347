//! What a client has proved about itself, and what follows from that for each of its messages.
//!
//! Seeds: the `auth_*` members of `origin`, `from_bound` and `trusted_relay`. A client with a login
//! is held to the sender rules and the sending limit. Mail that another server relays stays as it
//! is, unless it comes to a listener with `REQUIRE_AUTH`.

pub mod dovecot;
mod login;
mod options;
mod relay;

use std::net::IpAddr;

pub use login::Identity;
pub use options::{AuthOptions, Sasl};
use pepsi_features::account;
use pepsi_features::account::senders::{self, Proof, Refusal, Rights};
use pepsi_mail::state::{AuthMethod, Origin};
use pepsi_mail::{Envelope, Header, Status};
use pepsi_smtp::Reply;
use pepsi_store::{Statement, Store};

use super::config::Listener;
use super::policy::{self, trouble};

const AUTH_REQUIRED: Reply = Reply::fixed(530, Status::new(5, 7, 0), "Authentication required");
const DISABLED: Reply = Reply::fixed(550, Status::REFUSED_BY_POLICY, "This account is disabled");
const UNPROVEN: Reply = Reply::fixed(
    550,
    Status::REFUSED_BY_POLICY,
    "Relay access denied: the message lacks the required From domain or header field",
);
pub const OVER_LIMIT: Reply =
    Reply::fixed(451, Status::new(4, 7, 1), "This login has reached its sending limit, try later");

/// One session's standing.
pub struct Standing {
    /// The strongest proof that holds for the whole session.
    method: Option<AuthMethod>,
    identity: Option<Box<Identity>>,
    /// The listener names the client in `TRUSTED_RELAYS`.
    is_relay: bool,
    message: Grant,
}

/// What holds for the current message.
#[derive(Default)]
struct Grant {
    rights: Option<Box<Rights>>,
    recipients_left: Option<usize>,
    from_bound: Option<bool>,
    /// Provisional until the header has come.
    is_relayed: bool,
}

impl Standing {
    pub fn new(listener: &Listener, client: Option<IpAddr>, is_in_mynetworks: bool) -> Self {
        // A relay's conditions hold even if it is in MYNETWORKS too.
        let is_relay = listener.options.auth.relay.names(client);
        let method = (is_in_mynetworks && !is_relay).then_some(AuthMethod::Mynetworks);
        Self { method, identity: None, is_relay, message: Grant::default() }
    }

    pub fn log_in(&mut self, identity: Identity) {
        self.method = Some(match identity.proof() {
            Proof::Password => AuthMethod::Sasl,
            Proof::Kernel => AuthMethod::Peercred,
        });
        self.identity = Some(Box::new(identity));
    }

    pub fn note_pinned_certificate(&mut self) {
        if self.identity.is_none() {
            self.method = Some(AuthMethod::ClientCert);
        }
    }

    /// Whether the session is authenticated, whatever its messages hold.
    fn is_authenticated(&self) -> bool {
        self.method.is_some()
    }

    pub fn may_relay(&self) -> bool {
        self.is_authenticated() || self.message.is_relayed
    }

    /// Rights are read afresh for each message, so that an open session does not outlive them.
    pub async fn check_sender(
        &mut self,
        listener: &Listener,
        store: &Store,
        envelope: &Envelope,
    ) -> Result<(), Reply> {
        let (options, sender) = (&listener.options.auth, envelope.sender.as_ref());
        let is_relayed =
            self.is_relay && self.identity.is_none() && options.relay.admits_sender(sender);
        self.message = Grant { is_relayed, ..Grant::default() };
        if options.require_auth && !self.may_relay() {
            return Err(AUTH_REQUIRED);
        }
        let Some(identity) = &self.identity else { return Ok(()) };
        let (login, proof) = (&identity.login, identity.proof());
        if proof == Proof::Password && options.sasl == Sasl::Accounts {
            let account = account::find(store, login).await.map_err(trouble)?;
            account.filter(|account| account.is_enabled).ok_or(DISABLED)?;
        }
        let rights = listener.senders.rights(store, login, proof).await.map_err(trouble)?;
        sender.map(|sender| rights.check_sender(sender)).transpose().map_err(reply_to)?;
        if !rights.is_unrestricted {
            let left = listener.ingress.quota.left(store, login).await;
            self.message.recipients_left = left.map_err(trouble)?;
        }
        self.message.rights = Some(Box::new(rights));
        self.check_room(0)
    }

    /// Whether the sending limit has room for a recipient after `count` others.
    pub fn check_room(&self, count: usize) -> Result<(), Reply> {
        let is_full = self.message.recipients_left.is_some_and(|left| count >= left);
        if is_full { Err(OVER_LIMIT) } else { Ok(()) }
    }

    pub fn check_header(
        &mut self,
        listener: &Listener,
        store: &Store,
        envelope: &Envelope,
        header: &mut Header,
    ) -> Result<(), Reply> {
        let (options, site) = (&listener.options.auth, &listener.site);
        if self.message.is_relayed && !options.relay.admits_header(header) {
            // Another tenant may still write to us, as a stranger.
            self.message.is_relayed = false;
            let is_inbound = envelope.addresses().all(|to| policy::is_open_to_strangers(site, to));
            if !self.is_authenticated() && (options.require_auth || !is_inbound) {
                return Err(UNPROVEN);
            }
        }
        options.relay.remove_secret(header);
        if self.identity.is_some() || options.require_auth {
            senders::complete(header, envelope.sender.as_ref(), &site.hostname, store.now());
        }
        let checked = self.message.rights.as_ref().map(|rights| rights.check_header(header));
        self.message.from_bound = checked.transpose().map_err(reply_to)?;
        Ok(())
    }

    /// Counts the message against the sending limit, when committed with it.
    pub fn charge(&self, listener: &Listener, store: &Store, count: usize) -> Option<Statement> {
        let rights = self.message.recipients_left.and(self.message.rights.as_ref())?;
        Some(listener.ingress.quota.spend(&rights.login, count, store.now()))
    }

    /// The members of `origin` that are known here.
    pub fn origin(&self) -> Origin {
        let (identity, is_relayed) = (self.identity.as_ref(), self.message.is_relayed);
        Origin {
            auth_method: self.method.or(is_relayed.then_some(AuthMethod::Mynetworks)),
            auth_mechanism: identity.and_then(|identity| identity.mechanism).map(str::to_owned),
            auth_identity: identity.map(|identity| identity.name.clone()),
            auth_authzid: identity.and_then(|identity| identity.authzid.clone()),
            from_bound: self.message.from_bound,
            trusted_relay: is_relayed.then_some(true),
            ..Origin::default()
        }
    }
}

/// RFC 6409 §6.1.
fn reply_to(refusal: Refusal) -> Reply {
    let text = refusal.to_string().replace(|c: char| !c.is_ascii(), "?");
    Reply::new(550, Status::REFUSED_BY_POLICY, text)
}
