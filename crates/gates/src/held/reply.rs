//! Deciding on held mail by mail, to an address like `held-release-1234-5kq0v7ac@example.org`.
//!
//! The signature is the authority, whoever sends: the recipient may read their mail elsewhere.
//! The local part has at most 41 octets (RFC 5321 §4.5.3.1.1), and its letter case does not matter.

use pepsi_config::{StageName, Value};
use pepsi_mail::{Address, Status};
use pepsi_pipeline::auto_reply::check_personal;
use pepsi_pipeline::{
    Context, Defer, Diversion, Event, Interception, Kind, Message, Outcome, Site,
};
use pepsi_store::secret::{self, Secret};
use pepsi_store::{QueueId, Store};

use super::{Decision, DecisionResult, HeldMessage, decision};
use crate::gate::one_recipient_each;

const TOKEN_LENGTH: usize = 8;

/// What an address of this shape asks for.
struct Request {
    decision: Decision,
    id: QueueId,
    token: String,
}

pub(super) async fn address(
    store: &Store,
    secret: &Secret,
    site: &Site,
    decision: Decision,
    entry: &HeldMessage,
) -> Result<String, secret::Error> {
    let token = secret.token(store, &[decision.as_str(), &entry.id.to_string()]).await?;
    let own = Some(entry.recipient.domain()).filter(|domain| site.is_local(domain));
    Ok(format!("held-{decision}-{}-{token}@{}", entry.id, own.unwrap_or(site.main_domain())))
}

/// Claims such an address at `RCPT` for the gate `stage`.
pub async fn intercept(
    address: &Address,
    stage: &StageName,
    site: &Site,
    store: &Store,
) -> Result<Option<Interception>, Defer> {
    let Some(request) = Request::parse(address, site) else { return Ok(None) };
    let refuse = |text: &str| Interception::Refuse(Status::NO_SUCH_MAILBOX, text.into());
    Ok(Some(if !request.is_signed(store).await? {
        refuse("This address for held mail is not valid")
    } else if HeldMessage::find(store, request.id).await?.is_none() {
        refuse("That message is no longer held")
    } else {
        let (stage, address) = (stage.clone(), address.clone());
        Interception::Take(Diversion { stage, address, drops_sender: false })
    }))
}

/// Whether `address` has this shape, be it valid or not.
pub fn is_address(address: &Address, site: &Site) -> bool {
    Request::parse(address, site).is_some()
}

/// The outcome for a message to such an address, and none for other mail.
pub async fn obey(message: &Message, context: &Context<'_>) -> Result<Option<Outcome>, Defer> {
    let request = message.envelope.addresses().find_map(|to| Request::parse(to, context.site));
    let Some(request) = request else { return Ok(None) };
    if let Some(split) = one_recipient_each(message, context) {
        return Ok(Some(split));
    }
    if !request.is_signed(context.store).await? {
        return Ok(None);
    }
    let Request { decision, id, .. } = request;
    let who = match check_personal(message) {
        Ok(sender) => format!("mail from {sender}"),
        Err(declined) => {
            let event = Event::new(Kind::Discarded, format!("no decision on {id}: {declined}"));
            return Ok(Some(Outcome::finish().record(event)));
        }
    };
    let (result, writes) =
        decision::prepare(context.store, context.registry, id, decision, None, &who).await?;
    if result == DecisionResult::Busy {
        return Err(Defer::new(format!("the held message {id} is running")));
    }
    let note = format!("{decision} {id}: {}", result.explanation());
    Ok(Some(Outcome::finish().write(writes).note(note)))
}

impl Request {
    fn parse(address: &Address, site: &Site) -> Option<Self> {
        let local_part = address.local_part();
        let mut words = local_part.splitn(4, '-');
        words.next().filter(|word| word.eq_ignore_ascii_case("held"))?;
        let decision = Decision::from_text(words.next()?).ok()?;
        let id = words.next()?.parse().ok()?;
        let token = words.next().filter(|token| token.len() == TOKEN_LENGTH)?.to_owned();
        site.sending_domains().contains(address.domain()).then_some(Self { decision, id, token })
    }

    async fn is_signed(&self, store: &Store) -> Result<bool, secret::Error> {
        let parts = [self.decision.as_str(), &self.id.to_string()];
        match super::secret().verify(store, &parts, &self.token).await {
            Err(secret::Error::Unknown(_)) => Ok(false),
            result => result,
        }
    }
}
