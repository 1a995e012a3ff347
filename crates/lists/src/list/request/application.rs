//! Joining that an owner approves.
//!
//! A confirmed request becomes a row of the queue, which waits at `list-command` as a held post
//! waits at `list-policy`.

use pepsi_mail::Envelope;
use pepsi_mail::compose::Letter;
use pepsi_mail::state::{ListApplication, key};
use pepsi_pipeline::Message;
use pepsi_store::Transaction;
use pepsi_store::secret::Error;

use super::{Prepared, Request, RequestKind, Subscriptions};
use crate::list::settings::Subscription;
use crate::list::{Role, member};

impl Prepared {
    /// Whether its mail is no notice, but the row that is to wait at `list-command`.
    pub fn is_application(&self) -> bool {
        self.mail.state.has(key::LIST_APPLICATION)
    }
}

impl Subscriptions<'_> {
    /// Makes a member of an applicant whom an owner has approved, unless they are one.
    pub async fn admit(&self, application: &ListApplication) -> Result<Option<Prepared>, Error> {
        let ListApplication { address, name, digest } = application;
        if member::find(self.store, self.list, address).await?.is_some() {
            return Ok(None);
        }
        let kind = if *digest { RequestKind::SubscribeToDigest } else { RequestKind::Subscribe };
        let request = Request::new(self.list, address.clone(), name.as_deref(), kind);
        Ok(self.carry_out(&request, None).await?.ok())
    }

    /// For a request to join from someone who is not a member.
    pub(super) fn needs_approval(&self, request: &Request) -> bool {
        let owners = self.list.owners(self.site);
        self.list.settings.subscription == Subscription::Approval
            && !owners.iter().any(|owner| owner.canonical() == request.address.canonical())
    }

    pub(super) fn apply(&self, request: &Request) -> Prepared {
        let Request { address, name, kind, .. } = request;
        let letter = Letter {
            from: address.clone(),
            from_name: name.clone(),
            to: self.list.address_for(Role::Subscribe),
            subject: match name {
                Some(name) => format!("Request to join, as {name}"),
                None => "Request to join".into(),
            },
            text: format!("{address} asks to join {}.", self.list.address),
            date: self.store.now(),
            hostname: self.site.hostname.clone(),
        };
        let mut mail = Message::generated(Envelope::one_way(letter.to.clone()), letter.compose());
        let digest = *kind == RequestKind::SubscribeToDigest;
        let application = ListApplication { address: address.clone(), name: name.clone(), digest };
        mail.state.set(key::LIST, self.list.descriptor(Role::Subscribe, None));
        mail.state.set(key::LIST_APPLICATION, application);
        mail.state.set(key::LANGUAGE, self.language.tag().to_owned());
        let writes = Transaction::from_iter([self.cancel_requests(address)]);
        Prepared { mail, writes, summary: format!("{address} waits for an owner's approval") }
    }
}
