//! Whether a recipient's mail waits for key discovery, and when it stops waiting.
//!
//! Without a key, only a clear answer lets mail go by `ON_NO_KEY`. Waits grow with the row's age,
//! so that a long one stays far below `MAX_HOPS`.

use jiff::Timestamp;
use pepsi_features::discovery::{self, Freshness, Need};
use pepsi_mail::Address;
use pepsi_mail::state::Trust;
use pepsi_pipeline::{Next, Outcome};
use pepsi_store::{Transaction, later};

use super::Run;
use super::plan::{Lack, Plan};

pub enum Wait {
    ForLookUp(Address),
    AfterFailure { error: String, retry_at: Timestamp },
}

impl Run<'_> {
    /// What becomes of a `plan` that was made from the stored keys. A key that is due to be
    /// refreshed is used, and the request goes into `writes`.
    pub(super) fn with_discovery(
        &self,
        plan: Plan,
        freshness: Freshness,
        address: &Address,
        writes: &mut Transaction,
    ) -> Plan {
        let (now, give_up_at) = (self.context.now, self.give_up_at());
        let parked_at = discovery::parked_at(&self.message.state, address);
        let lacks_key = matches!(plan, Plan::Fall(Lack::NoKey(_)));
        let trust = plan.key().map(|(_, trust)| trust);
        let look_up = || Plan::Wait(Wait::ForLookUp(address.clone()));
        match freshness {
            Freshness::Failed { error, retry_at } if lacks_key => match now < give_up_at {
                true => Plan::Wait(Wait::AfterFailure { error, retry_at }),
                false => Plan::Fall(Lack::Undiscovered(error)),
            },
            Freshness::Known { .. } | Freshness::Failed { .. } => plan,
            // One last look-up is asked for when the time is up.
            _ if lacks_key && parked_at >= Some(give_up_at.as_second()) => {
                Plan::Fall(Lack::Undiscovered("no discovery service answered".into()))
            }
            _ if lacks_key => look_up(),
            // The first look-up may find a better key than one that merely came by mail.
            Freshness::Unknown if parked_at.is_none() && trust < Some(Trust::Vks) => look_up(),
            Freshness::Unknown | Freshness::Stale => {
                discovery::request(writes, address, Need::Encrypt, now);
                plan
            }
        }
    }

    pub(super) fn wait(&self, wait: &Wait) -> Outcome {
        let (now, give_up_at) = (self.context.now, self.give_up_at());
        let age = now.duration_since(self.context.entered_at).unsigned_abs();
        let not_before = later(now, age / 4).min(give_up_at).max(now);
        match wait {
            Wait::ForLookUp(address) => {
                let timeout = not_before.duration_since(now).unsigned_abs();
                discovery::park(address, Need::Encrypt, now, timeout)
            }
            Wait::AfterFailure { error, retry_at } => {
                Outcome::from(Next::pause(not_before.max(*retry_at).min(give_up_at)))
                    .note(format!("deferred, since the look-up of the key failed: {error}"))
            }
        }
    }

    fn give_up_at(&self) -> Timestamp {
        later(self.context.entered_at, self.options.discovery_lifetime)
    }
}
