//! Sends recipients a secure link in place of the message.
//!
//! A rerun makes new links. Those of the first run were never committed, and neither were its notices.

use std::sync::Arc;

use bytes::Bytes;
use pepsi_config::{Invalid, StageName, options};
use pepsi_mail::state::{Crypto, CryptoOut, Protection, key};
use pepsi_mail::{Address, Envelope, Ret, Status};
use pepsi_pipeline::{
    Context, Defer, Event, Interception, Kind, Message, Next, Outcome, ReaderLanguage, Recipients,
    Site, async_trait, compute, secure_tag,
};
use pepsi_store::{Store, Transaction};

use crate::secure_link::{Issuer, Terms, is_notice_address};

const NOBODY_READS: &str = "Nobody reads this address. Give a passcode to its recipient by \
                            telephone or in person, and not by mail";

options! {
    #[derive(Clone)]
    pub struct LinkOptions {
        terms: Terms,
        /// Where passcodes, replies from a link's page and answers to key commands start. Without
        /// it, `OUTBOUND_STAGE`.
        pub reply_stage: Option<StageName>,
    }
}

impl Issuer {
    /// The error blames `option`, which asked for links.
    pub fn new(options: LinkOptions, option: &str, site: &Arc<Site>) -> Result<Self, Invalid> {
        let LinkOptions { terms, reply_stage } = options;
        let Some(public_url) = &site.public_url else {
            return Err(Invalid::new(option, "secure-link needs PUBLIC_URL in [pepsi]"));
        };
        if terms.link_lifetime.is_zero() {
            return Err(Invalid::new("LINK_LIFETIME", "with 0, no message could be read"));
        }
        Ok(Self {
            terms,
            public_url: public_url.to_string(),
            site: site.clone(),
            reply_stage: reply_stage.unwrap_or_else(|| site.outbound_stage.clone()),
        })
    }

    /// Each recipient's successor is the notice with their link, and has `protection` in
    /// `crypto.out`. The author gets the passcodes.
    pub async fn send(
        &self,
        message: &Message,
        body: Bytes,
        protection: &Protection,
        context: &Context<'_>,
    ) -> Result<Outcome, Defer> {
        let Some(sender) = secure_tag::author(message) else {
            return Ok(Next::fail("the message names no sender to give a passcode to").into());
        };
        let recipients = &message.envelope.recipients;
        let addresses = Vec::from_iter(message.envelope.addresses().cloned());
        let issuer = self.clone();
        let header = message.header.clone();
        let Context { id, now, .. } = *context;
        // The recipient reads the language in which the message is written.
        let language = match header.first("Content-Language") {
            Some(field) => ReaderLanguage::accepted(&field.text()),
            None => ReaderLanguage::of_mail(&message.state),
        };
        let seal = move || issuer.seal((&header, &body), id, &sender, &addresses, language, now);
        let mut writes = Transaction::default();
        let notices = compute(seal).await?.store(context.store, &mut writes).await?;

        let mut outcome = Outcome::finish();
        for (recipient, (id, (header, body))) in recipients.iter().zip(notices.links) {
            // A bounce must not bring the link to the mailbox that has the passcode.
            let envelope = message.envelope.with_recipients(vec![recipient.clone()]);
            let envelope = Envelope { ret: Some(Ret::Hdrs), ..envelope };
            let next = Next::advance().envelope(envelope).header(header).body(body);
            let next = next.outer_header(None).remove(key::SECURE.name).remove(key::ENCRYPTED.name);
            let recipients = [(recipient.address.to_string(), protection.clone())].into();
            let outbound = Some(CryptoOut { recipients, ..CryptoOut::default() });
            let next = next.set(key::CRYPTO, Crypto { outbound, ..Crypto::default() });
            let event = Event::new(Kind::Noted, format!("kept behind secure link {id}"));
            outcome = outcome.and(next).record(event.to([&recipient.address]));
        }
        if let Some(passcodes) = notices.passcodes {
            outcome = outcome.send(self.reply_stage.clone(), passcodes);
        }
        Ok(outcome.write(writes))
    }
}

/// An answer to a notice may quote a passcode, so not even a catch-all gets it.
#[async_trait]
impl Recipients for Issuer {
    async fn intercept(&self, address: &Address, _: &Store) -> Result<Option<Interception>, Defer> {
        let refusal = || Interception::Refuse(Status::NO_SUCH_MAILBOX, NOBODY_READS.into());
        Ok(is_notice_address(address, &self.site).then(refusal))
    }
}
