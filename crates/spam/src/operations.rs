//! Seeing what the filter has learnt, and taking all of it back.

use jiff::Timestamp;
use pepsi_mail::Address;
use pepsi_operation::{Call, Failure, Notice, Operation, Route, request};
use pepsi_store::{Transaction, sql};
use serde::Serialize;
use utoipa::ToSchema;

use crate::classifier::FEWEST_OF_EACH;
use crate::lesson::{self, SITE};
use crate::training;

request! {
    /// Says what the spam filter has learnt for the site, or for one user.
    pub struct Status {
        /// The user. An operator leaves it out for the site.
        pub address: Option<Address>,
    }
}

#[derive(Serialize, ToSchema)]
pub struct Learnt {
    /// Null for the site.
    pub address: Option<String>,
    /// How many messages of spam the classifier was last made from.
    pub spam: u64,
    pub good: u64,
    /// How many of each it needs to have a say.
    pub needed: usize,
    pub has_say: bool,
    pub trained_at: Option<Timestamp>,
    /// Lessons have changed since.
    pub is_due: bool,
}

impl Operation for Status {
    const ROUTE: Route = Route::get("/spam").for_users();
    type Response = Learnt;

    async fn run(self, call: &Call) -> Result<Learnt, Failure> {
        let address = call.owner(self.address.map(|it| it.mailbox()), Address::mailbox)?;
        let select = "SELECT spam, good, trained_at, due_at FROM spam_owner
                      LEFT JOIN spam_model USING (owner) WHERE owner = $1";
        let record =
            call.store.query_first(sql!(select, address.as_deref().unwrap_or(SITE))).await?;
        let (mut spam, mut good, mut trained_at, mut is_due) = (0, 0, None, false);
        if let Some(mut record) = record {
            spam = record.take::<Option<u64>>()?.unwrap_or(0);
            good = record.take::<Option<u64>>()?.unwrap_or(0);
            trained_at = record.take()?;
            is_due = record.take::<Option<Timestamp>>()?.is_some();
        }
        let has_say = spam.min(good) >= FEWEST_OF_EACH as u64;
        Ok(Learnt { address, spam, good, needed: FEWEST_OF_EACH, has_say, trained_at, is_due })
    }
}

request! {
    /// Makes the spam filter forget all that a user has taught it, or all that operators have.
    pub struct Forget {
        /// The user. An operator leaves it out for the operators' lessons.
        pub address: Option<Address>,
    }
}

impl Operation for Forget {
    const ROUTE: Route = Route::post("/spam/forget").for_users();
    type Response = Notice;

    async fn run(self, call: &Call) -> Result<Notice, Failure> {
        let address = call.owner(self.address.map(|it| it.mailbox()), Address::mailbox)?;
        let (owner, store) = (address.as_deref().unwrap_or(SITE), &call.store);
        let mut writes = lesson::changed(owner, true, store);
        writes.append(Transaction::from_iter([
            sql!("DELETE FROM spam_model WHERE owner = $1", owner),
            sql!("DELETE FROM spam_lesson WHERE owner = $1 RETURNING 1", owner),
        ]));
        let count = store.commit(writes).await?.len();
        training::train(owner, store).await?;
        let plural = if count == 1 { "" } else { "s" };
        Ok(Notice::new(format!("The spam filter has forgotten {count} message{plural}.")))
    }
}
