//! Makes each member's copy, a slice of the members at a time.

use pepsi_mail::state::{Cursor, Distribution, Forwarded, ListCopy, key};
use pepsi_mail::{Envelope, Notify, Recipient, Ret, xtext};
use pepsi_pipeline::{Context, Defer, Message, Next, Outcome};

use super::{ListDistribute, fields, next_step};
use crate::list::{Delivery, List, Member, Role, TokenKind, digest, member};

/// One commit has at most so many copies, and about so many bytes of their headers. Other mail
/// waits for it.
const SLICE: usize = 100;
const SLICE_BYTES: usize = 1 << 20;

impl ListDistribute {
    /// The copies for the members after `cursor` who have this `delivery`, and the row that goes on
    /// from there.
    pub(super) async fn next_copies(
        &self,
        message: &Message,
        list: &List,
        delivery: Delivery,
        cursor: Cursor,
        context: &Context<'_>,
    ) -> Result<Outcome, Defer> {
        let limit = (SLICE_BYTES / message.header.as_bytes().len().max(1)).clamp(1, SLICE);
        let members = member::page(context.store, list, cursor.after.as_ref(), limit).await?;
        let mut copies = Vec::new();
        let is_secure = message.state.has(key::SECURE);
        let former_readers = match (members.first().zip(members.last()), cursor.since) {
            (Some(range), Some(since)) => {
                digest::former_readers(context.store, range, since).await?
            }
            _ => Vec::new(),
        };
        let gets_copy = |member: &&Member| {
            member.delivery == delivery
                || (is_secure && member.delivery == Delivery::Digest)
                || former_readers.contains(&member.id)
        };
        for member in members.iter().filter(gets_copy) {
            copies.push(self.copy(message, list, member, context).await?);
        }
        let total = cursor.copies + copies.len();

        // The first successor keeps the row's id, which must not become one member's.
        let outcome = match members.last() {
            Some(last) => {
                let cursor = Cursor { after: Some(last.address.clone()), copies: total, ..cursor };
                Outcome::from(next_step(match delivery {
                    Delivery::Digest => Distribution::Digest(cursor),
                    _ => Distribution::Post(cursor),
                }))
            }
            None => Outcome::finish().note(format!("copies for {}: {total}", list.address)),
        };
        Ok(copies.into_iter().fold(outcome, Outcome::and))
    }

    /// It is the list's own mail, with nothing of the poster's envelope or state.
    async fn copy(
        &self,
        message: &Message,
        list: &List,
        member: &Member,
        context: &Context<'_>,
    ) -> Result<Next, Defer> {
        let (store, address) = (context.store, &member.address);
        let sender = self.tokens.address(store, list, Role::Return, &member.id).await?;
        let recipient = Recipient {
            address: address.clone(),
            notify: Some(vec![Notify::Failure]),
            orcpt: Some(xtext::encode_orcpt(address.as_str())),
        };
        let (recipients, ret) = (vec![recipient], Some(Ret::Hdrs));
        let envelope = Envelope { sender: Some(sender), recipients, ret, envid: None };

        let mut header = message.header.clone();
        let page = self.tokens.link(store, context.site, TokenKind::Member, &member.id).await?;
        if let Some(page) = page {
            fields::add_one_click(&mut header, list, &page);
        }

        let mark = ListCopy { list: list.address.clone(), author: None, arrival: None };
        let next = Next::goto(&self.copy_stage).clear_state().envelope(envelope).header(header);
        let mut next = next
            .set(key::LIST_COPY, message.state.get(key::LIST_COPY).unwrap_or(mark))
            .set(key::FORWARDED, Forwarded::from([(address.canonical(), list.address.clone())]));
        if let Some(blocks) = message.state.get(key::BLOCKED_BY)
            && blocks.of(address).is_some()
        {
            next = next.set(key::BLOCKED_BY, blocks);
        }
        if let Some(secure) = message.state.get(key::SECURE) {
            next = next.set(key::SECURE, secure);
        }
        // RFC 8689 §6: the demand outlasts a list.
        Ok(if message.state.is(key::REQUIRETLS) { next.set(key::REQUIRETLS, true) } else { next })
    }
}
