//! What follows for a message from what its client has proved.
//!
//! Seeds: the `auth_*` members of `origin`, `from_bound`, `trusted_relay` and `forwarded_by`. A
//! client with a login is held to the sender rules and the sending limit. Mail from any client that
//! may relay is completed, unless a delivery agent only passes it on.

mod forward;

use forward::Forward;
use jiff::Timestamp;
use pepsi_directory::account::app_password;
use pepsi_directory::account::quota::Quota;
use pepsi_directory::account::senders::{self, Proof, Refusal, Rights};
use pepsi_directory::account::sending::{self, SendingTerms};
use pepsi_mail::state::{Auth, AuthMethod, Origin};
use pepsi_mail::{Envelope, Header, Status};
use pepsi_pipeline::Intake;
use pepsi_smtp::Reply;
use pepsi_store::{Store, Transaction};

use crate::client::Client;
use crate::policy::{self, refuse_sender};
use crate::rules::Rules;
use crate::trouble::trouble;

const AUTH_REQUIRED: Reply = Reply::fixed(530, Status::new(5, 7, 0), "Authentication required");
const REMOVED: Reply = Reply::fixed(550, Status::REFUSED_BY_POLICY, "This account was removed");
const REVOKED: Reply = Reply::fixed(530, Status::new(5, 7, 0), "This password was revoked");
const STOPPED: Reply =
    Reply::fixed(530, Status::new(5, 7, 0), "This session has ended: connect and log in again");
const UNPROVEN: Reply = Reply::fixed(
    550,
    Status::REFUSED_BY_POLICY,
    "Relay access denied: the message lacks the required From domain or header field",
);
pub const OVER_LIMIT: Reply =
    Reply::fixed(451, Status::new(4, 7, 1), "This login has reached its sending limit, try later");

/// What holds for the current message.
#[derive(Default)]
pub struct Submission {
    rights: Option<Box<Rights>>,
    /// None for a client without limits.
    quota: Option<Quota>,
    recipients_left: Option<usize>,
    from_bound: Option<bool>,
    /// Provisional until the header has come.
    is_relayed: bool,
    /// Why the sender is refused, unless the header shows a forward.
    sender_refusal: Option<Reply>,
    forward: Option<Forward>,
}

impl Submission {
    pub fn may_relay(&self, client: &Client) -> bool {
        client.is_authenticated() || self.is_relayed
    }

    /// Known once the header has come.
    pub fn is_forward(&self) -> bool {
        self.forward.is_some()
    }

    /// Rights are read afresh for each message, so that an open session does not outlive them.
    pub async fn check_sender(
        &mut self,
        client: &Client,
        rules: &Rules,
        intake: &Intake,
        envelope: &Envelope,
        connected_at: Timestamp,
    ) -> Result<(), Reply> {
        let store = intake.store();
        let sender = envelope.sender.as_ref();
        let is_relayed =
            client.is_relay && client.identity.is_none() && rules.relay.admits_sender(sender);
        *self = Self { is_relayed, ..Self::default() };
        if rules.require_auth && !self.may_relay(client) {
            return Err(AUTH_REQUIRED);
        }
        let Some(identity) = &client.identity else { return Ok(()) };
        let login = &identity.login;
        let rights =
            rules.senders.rights(store, login, identity.proof()).await.map_err(refuse_sender)?;
        if identity.needs_account && !rights.has_account() {
            return Err(REMOVED);
        }
        if let Some(digest) = identity.app_password.as_deref()
            && app_password::still_valid(store, &[digest]).await.map_err(trouble)?.is_empty()
        {
            return Err(REVOKED);
        }
        if let Some(sender) = sender {
            let pipeline = intake.pipeline();
            match rights.check_sender(sender, &rules.directory(store, &pipeline)).await {
                Err(refusal @ (Refusal::NotOwned(..) | Refusal::Disabled(_)))
                    if rules.takes_forwards =>
                {
                    self.sender_refusal = Some(refuse_sender(refusal));
                }
                checked => checked.map_err(refuse_sender)?,
            }
        }
        if !rights.is_unrestricted {
            let terms = SendingTerms::of(store, login).await.map_err(trouble)?;
            // The upper bound matters after the clock was set back.
            let was_stopped = (connected_at..=store.now()).contains(&terms.stopped_at);
            if was_stopped && identity.proof() == Proof::Password {
                return Err(STOPPED);
            }
            let mut quota = rules.options.quota;
            quota.sending_limit = terms.sending_limit.unwrap_or(quota.sending_limit);
            self.recipients_left = quota.left(store, login).await.map_err(trouble)?;
            self.quota = Some(quota);
        }
        self.rights = Some(Box::new(rights));
        self.check_room(0)
    }

    /// Whether the sending limit has room for a recipient after `count` others.
    pub fn check_room(&self, count: usize) -> Result<(), Reply> {
        let is_full = self.recipients_left.is_some_and(|left| count >= left);
        if is_full { Err(OVER_LIMIT) } else { Ok(()) }
    }

    pub async fn check_header(
        &mut self,
        client: &Client,
        rules: &Rules,
        intake: &Intake,
        envelope: &Envelope,
        header: &mut Header,
    ) -> Result<(), Reply> {
        let site = &rules.site;
        if self.is_relayed && !rules.relay.admits_header(header) {
            // Another tenant may still write to us, as a stranger.
            self.is_relayed = false;
            let is_inbound = envelope.addresses().all(|to| policy::is_open_to_strangers(site, to));
            if !client.is_authenticated() && (rules.require_auth || !is_inbound) {
                return Err(UNPROVEN);
            }
        }
        rules.relay.remove_secret(header);
        if !self.may_relay(client) {
            return Ok(());
        }
        let pipeline = intake.pipeline();
        let directory = rules.directory(intake.store(), &pipeline);
        let rights = self.rights.as_deref();
        let sender = envelope.sender.as_ref();
        self.forward = Forward::recognise(header, sender, rights, &directory).await?;
        if self.is_forward() {
            // One that its author signed has been seen by the recipient, and is meant to be.
            if !header.is_signed("Bcc") {
                header.remove_blind_copies();
            }
            return Ok(());
        }
        if let Some(reply) = self.sender_refusal.take() {
            return Err(reply);
        }
        senders::complete(header, sender, site, intake.store().now());
        if let Some(rights) = rights {
            let is_bound = rights.check_header(header, &directory).await.map_err(refuse_sender)?;
            self.from_bound = Some(is_bound);
        }
        Ok(())
    }

    /// The last word on a forward, once its signatures are checked.
    pub fn check_signatures(&self, auth: &Auth) -> Result<(), Reply> {
        self.forward.as_ref().map_or(Ok(()), |forward| forward.check_signatures(auth))
    }

    /// Counts the message against the login's limits, when committed with it.
    pub fn charge(&self, rules: &Rules, store: &Store, envelope: &Envelope) -> Transaction {
        let mut writes = Transaction::default();
        let (Some(quota), Some(rights)) = (self.quota, &self.rights) else { return writes };
        if self.recipients_left.is_some() {
            writes.push(quota.spend(&rights.login, envelope.recipients.len(), store.now()));
        }
        let outside = envelope.addresses().filter(|to| !rules.site.is_local(to.domain())).count();
        // Strangers decide how much an agent forwards.
        let counted = if self.is_forward() { 0 } else { outside };
        writes.push(sending::count(&rights.login, counted, store.now()));
        writes
    }

    /// The members of `origin` that are known here.
    pub fn origin(&self, client: &Client) -> Origin {
        let identity = client.identity.as_ref();
        let login = identity.map(|identity| identity.login.to_string());
        if self.is_forward() {
            let name = client.login().map(str::to_owned);
            let login = login.filter(|login| Some(login) != name.as_ref());
            let forwarded_by = name.or_else(|| client.address.map(|address| address.to_string()));
            return Origin { forwarded_by, login, ..Origin::default() };
        }
        Origin {
            login: login.filter(|login| identity.is_some_and(|it| it.name != *login)),
            auth_method: client.method.or(self.is_relayed.then_some(AuthMethod::Mynetworks)),
            auth_mechanism: identity.and_then(|identity| identity.mechanism).map(str::to_owned),
            auth_identity: identity.map(|identity| identity.name.clone()),
            auth_authzid: identity.and_then(|identity| identity.authzid.clone()),
            from_bound: self.from_bound,
            trusted_relay: self.is_relayed.then_some(true),
            ..Origin::default()
        }
    }
}
