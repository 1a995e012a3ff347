//! Recipients that a stage claims at `RCPT`, such as SRS returns, and which therefore skip `init`.

use std::collections::HashMap;

use pepsi_config::StageName;
use pepsi_mail::{Address, Envelope, Status};
use pepsi_store::Store;

use crate::outcome::Step;
use crate::{Defer, Outcome, Pipeline};

/// A stage's word on a recipient that is its own business.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Interception {
    /// For good, with this text for the client.
    Refuse(Status, String),
    /// Only from a client that may relay. It then starts at `init`, like any other.
    ForOurUsers,
    /// From any client, wherever the address leads: the stage answers for it not being a relay.
    Take(Diversion),
}

/// Where a recipient starts, and under which address.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Diversion {
    pub stage: StageName,
    pub address: Address,
    /// The message goes on from the null sender, so that nothing answers it.
    pub drops_sender: bool,
}

/// The diversions of one message, by the address that the client gave.
pub type Diversions = HashMap<Address, Diversion>;

impl Pipeline {
    /// Starts a report of our own where one from outside would start, if a stage claims its
    /// recipient as it stands. So it need not leave the server to come back.
    pub(crate) async fn divert_reports(
        &self,
        mut outcome: Outcome,
        store: &Store,
    ) -> Result<Outcome, Defer> {
        for next in &mut outcome.successors {
            if next.clears_state
                && matches!(next.step, Step::Advance)
                && let Some(Envelope { sender: None, recipients, .. }) = &next.envelope
                && let [to] = &recipients[..]
                && let Some(Interception::Take(claim)) = self.intercept(&to.address, store).await?
                && claim.address == to.address
            {
                next.step = Step::Goto(claim.stage);
            }
        }
        Ok(outcome)
    }
}

/// One envelope for each stage at which recipients start. Those without a diversion start at
/// `usual`, and come first.
pub(crate) fn split(
    envelope: Envelope,
    usual: StageName,
    diversions: &Diversions,
) -> Vec<(StageName, Envelope)> {
    if !envelope.addresses().any(|address| diversions.contains_key(address)) {
        return vec![(usual, envelope)];
    }
    let mut groups = envelope.split_by(|recipient| match diversions.get(&recipient.address) {
        Some(diversion) => (diversion.stage.clone(), diversion.drops_sender),
        None => (usual.clone(), false),
    });
    groups.sort_by_key(|((stage, drops_sender), _)| (*stage != usual, *drops_sender));
    for recipient in groups.iter_mut().flat_map(|(_, envelope)| &mut envelope.recipients) {
        if let Some(diversion) = diversions.get(&recipient.address) {
            recipient.address = diversion.address.clone();
        }
    }
    let start = |((stage, drops_sender), mut envelope): ((StageName, bool), Envelope)| {
        envelope.sender.take_if(|_| drops_sender);
        (stage, envelope)
    };
    groups.into_iter().map(start).collect()
}
