//! Sends each recipient to the stage that delivers its mail, splitting the message if need be.
//!
//! Reads and writes no state. Never fails, and is safe to rerun.

mod map;

use pepsi_config::{Invalid, StageName, options};
use pepsi_mail::Address;
use pepsi_pipeline::{Conduct, Context, Defer, Message, NextStage, Outcome, Setup, Stage, Traffic};
use pepsi_store::Store;

use self::map::TransportMap;
use crate::split;

options! {
    pub struct Route {
        /// Where recipients in our `DOMAINS` go.
        local_stage: StageName,
        /// Where all others go.
        remote_stage: StageName,
        /// A file of exceptions. Each line has an address, a domain or a `.domain`, and a stage.
        transport_map: Option<TransportMap>,
    }
}

impl Stage for Route {
    const NAME: &str = "route";
    const SUMMARY: &str = "Splits recipients into local and remote ones, or by a transport map.";
    const NEXT_STAGE: NextStage = NextStage::Never;

    type Options = Self;

    fn new(options: Self, _: &Setup<'_>) -> Result<Self, Invalid> {
        Ok(options)
    }

    async fn run(&self, message: &Message, context: &Context<'_>) -> Result<Outcome, Defer> {
        Ok(split::by_stage(&message.envelope, |address| {
            match self.transport_map.as_ref().and_then(|map| map.stage(address)) {
                Some(stage) => stage,
                None if context.site.is_local(address.domain()) => &self.local_stage,
                None => &self.remote_stage,
            }
        }))
    }

    fn conduct(&self, mail: Traffic) -> Vec<Conduct> {
        vec![Conduct::Takes(if mail.is_local { "LOCAL_STAGE" } else { "REMOTE_STAGE" })]
    }

    async fn knows(&self, address: &Address, _: &Store) -> Result<bool, Defer> {
        Ok(self.transport_map.as_ref().is_some_and(|map| map.exact(address).is_some()))
    }
}
