//! A confirmed request to join, which waits here until an owner decides.
//!
//! It is held like a post, so the same answers, page and commands decide on it.

use pepsi_mail::Address;
use pepsi_mail::compose::readable_time;
use pepsi_mail::state::ListApplication;
use pepsi_pipeline::{Context, Defer, Outcome};

use super::Run;
use crate::list::held::{self, Disposition, HeldKind, HeldPost};
use crate::list::request::Subscriptions;
use crate::list::{ListNotice, Role, TokenKind, member, sender};

/// The owners of one list are told of so many requests in an hour. The others wait all the same.
const NOTICE_LIMIT: u64 = 60;

impl Run<'_> {
    pub(super) async fn await_owner(
        &self,
        application: &ListApplication,
    ) -> Result<Outcome, Defer> {
        let Context { store, id, now, .. } = *self.context;
        let Some(held) = held::of_row(store, self.list, id).await? else {
            return self.hold(application).await;
        };
        let Some((decision, writes)) = held.conclude(now) else { return Ok(held.wait().into()) };
        let ending = sender::discard(decision.to_string(), self.message);
        let reason = match decision.disposition {
            Disposition::Approved => {
                let outcome = match self.subscriptions.admit(application).await? {
                    Some(prepared) => self.commit(prepared),
                    None => Outcome::finish().note("the address is a member already"),
                };
                return Ok(outcome.write(writes).note(decision.to_string()));
            }
            Disposition::Discarded => return Ok(ending.write(writes)),
            Disposition::Rejected => "an owner has rejected it",
            Disposition::Expired => "no owner approved it in time",
        };
        // The postmaster may have added them meanwhile.
        if member::find(store, self.list, &held.author).await?.is_some() {
            return Ok(ending.write(writes));
        }
        let notice = self.subscriptions.not_admitted(reason, &decision.explanation);
        Ok(self.send(ending.write(writes), notice, &held.author))
    }

    async fn hold(&self, application: &ListApplication) -> Result<Outcome, Defer> {
        let (list, address) = (self.list, &application.address);
        let Context { store, site, .. } = *self.context;
        if held::awaits_admission(store, list, address).await? {
            return Ok(sender::discard(format!("{address} has asked already"), self.message));
        }
        let reason = "an owner approves each new member";
        let held = HeldPost::new(list, address.clone(), reason, self.message, self.context);
        let held = HeldPost { kind: HeldKind::Join, ..held };
        let mut outcome = Outcome::from(held.wait()).write(held.insert());
        if held::count_recent(store, list, HeldKind::Join).await? < NOTICE_LIMIT {
            let notice = self.to_owners(&held, application).await?;
            for owner in list.owners(site) {
                outcome = self.send(outcome, notice.clone(), &owner);
            }
        } else {
            outcome = outcome.note("the owners are not told: they have had many notices this hour");
        }
        Ok(self.send(outcome, self.subscriptions.awaiting_owner(), address))
    }

    async fn to_owners(
        &self,
        held: &HeldPost,
        application: &ListApplication,
    ) -> Result<ListNotice, Defer> {
        let Subscriptions { list, store, site, tokens, .. } = self.subscriptions;
        let link = tokens.link(store, site, TokenKind::Moderate, &held.id).await?;
        let page = link.map(|link| format!("Or decide on this page:\n\n{link}\n\n"));
        let name =
            application.name.as_ref().map(|name| format!("They give their name as {name:?}.\n"));
        let text = format!(
            "{} asks to join {},\nand has confirmed the address.\n{}\n\
             Reply with one of these words as your first line:\n\n\
             * approve   makes them a member\n\
             * reject    tells them no, with what you write after the word\n\
             * discard   drops the request and tells nobody\n\n\
             {}Without a decision, the request is dropped on {}.\n",
            held.author,
            list.address,
            name.unwrap_or_default(),
            page.unwrap_or_default(),
            readable_time(held.due_at),
        );
        let subject = format!("Request to join {}: {}", list.name(), held.author);
        let from = tokens.address(store, list, Role::Moderate, &held.id).await?;
        Ok(ListNotice { from, ..list.notice(subject, text) })
    }

    fn send(&self, outcome: Outcome, notice: ListNotice, to: &Address) -> Outcome {
        let Context { site, now, .. } = *self.context;
        outcome.send(self.replies.stage(site).clone(), notice.to(to.clone(), site, now))
    }
}
