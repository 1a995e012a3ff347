//! Carries out the recipients' plans: splits the row until they agree, and then makes its message.

use std::collections::HashSet;

use bytes::Bytes;
use pepsi_crypto::seal::{self, Sealed, Sealing};
use pepsi_crypto::{Certificate, open};
use pepsi_mail::state::{Bounce, Cipher, Crypto, CryptoOut, Protection, ProtectionOutcome, key};
use pepsi_mail::{Header, Status};
use pepsi_pipeline::{Defer, Message, Next, Outcome, compute};
use pepsi_store::Transaction;

use super::plan::{Lack, Plan, protection};
use super::{Author, Fallback, Run, Settings};

/// RFC 3463 §3.8.
const CRYPTOGRAPHIC_FAILURE: Status = Status::new(5, 7, 5);

impl Run<'_> {
    pub(super) async fn outcome(self) -> Result<Outcome, Defer> {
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
            _ if parts.len() > 1 => Outcome::split(context.stage, parts),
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
                key_source: Some(trust.into()),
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
