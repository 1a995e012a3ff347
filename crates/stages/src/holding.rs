//! What every stage does that can keep mail from its recipient: it provides the secret behind the
//! digest's links, and takes the replies that release or delete held mail.

use std::sync::Arc;

use pepsi_config::{Invalid, StageName, StageReference};
use pepsi_features::gate::held::{self, reply};
use pepsi_mail::Address;
use pepsi_pipeline::{
    Conduct, Context, Defer, Interception, Message, NextStage, Outcome, Peer, Setup, Site, Stage,
    Traffic,
};
use pepsi_store::Store;

/// In all else it is the gate `S`.
pub struct Holding<S> {
    gate: S,
    name: StageName,
    site: Arc<Site>,
}

impl<S: Stage> Stage for Holding<S> {
    const NAME: &str = S::NAME;
    const SUMMARY: &str = S::SUMMARY;
    const NEXT_STAGE: NextStage = S::NEXT_STAGE;
    const ACTS_OUTSIDE: bool = S::ACTS_OUTSIDE;
    const ENDS_CYCLES: bool = S::ENDS_CYCLES;

    type Options = S::Options;

    fn new(options: S::Options, setup: &Setup<'_>) -> Result<Self, Invalid> {
        let gate = S::new(options, setup)?;
        Ok(Self { gate, name: setup.name.clone(), site: setup.site.clone() })
    }

    async fn prepare(&self, store: &Store) -> Result<(), Defer> {
        held::secret().provide(store).await?;
        self.gate.prepare(store).await
    }

    async fn run(&self, message: &Message, context: &Context<'_>) -> Result<Outcome, Defer> {
        match reply::obey(message, context).await? {
            Some(outcome) => Ok(outcome),
            None => self.gate.run(message, context).await,
        }
    }

    fn stand_in(&self, message: &Message) -> Option<Outcome> {
        self.gate.stand_in(message)
    }

    fn conduct(&self, mail: Traffic) -> Vec<Conduct> {
        self.gate.conduct(mail)
    }

    async fn intercept(
        &self,
        address: &Address,
        store: &Store,
    ) -> Result<Option<Interception>, Defer> {
        match reply::intercept(address, &self.name, &self.site, store).await? {
            None => self.gate.intercept(address, store).await,
            claimed => Ok(claimed),
        }
    }

    async fn knows(&self, address: &Address, store: &Store) -> Result<bool, Defer> {
        self.gate.knows(address, store).await
    }

    fn acts_outside(&self) -> bool {
        self.gate.acts_outside()
    }

    fn peers(&self) -> Vec<Peer<'_>> {
        self.gate.peers()
    }

    fn concurrency(&self) -> Option<usize> {
        self.gate.concurrency()
    }

    fn destination(&self, message: &Message) -> Option<String> {
        self.gate.destination(message)
    }

    fn further_stages(&self) -> Vec<StageReference> {
        self.gate.further_stages()
    }
}
