//! The stage `if`: sends a message one of two ways.
//!
//! Reads: whatever its condition names. Writes: no state. A condition on `recipient` can split the
//! message. Never fails, and is safe to rerun.

mod foresight;

use pepsi_config::{Invalid, StageName, options};
use pepsi_mail::Address;
use pepsi_mail::condition::{Condition, Facts};
use pepsi_pipeline::{
    Conduct, Context, Defer, Message, Next, NextStage, Outcome, Setup, Source, Stage, Traffic,
};

use crate::split;

options! {
    pub struct If {
        /// A test of the state, the envelope or the header, such as `auth.dmarc == "fail"`.
        condition: Condition,
        /// Where a message goes if the condition holds.
        then_stage: StageName,
        /// Where it goes otherwise.
        else_stage: StageName,
    }
}

impl Stage for If {
    const NAME: &str = "if";
    const SUMMARY: &str = "Sends a message one of two ways, by its state, envelope or header.";
    const NEXT_STAGE: NextStage = NextStage::Never;

    type Options = Self;

    fn new(options: Self, _: &Setup<'_>) -> Result<Self, Invalid> {
        Ok(options)
    }

    async fn run(&self, message: &Message, context: &Context<'_>) -> Result<Outcome, Defer> {
        let outcome = match self.condition.is_per_recipient() {
            true => {
                split::by_stage(&message.envelope, |address| self.choose(message, Some(address)))
            }
            false => Next::goto(self.choose(message, None)).into(),
        };
        Ok(if context.is_rehearsal() { outcome.note(self.reasons(message)) } else { outcome })
    }

    fn conduct(&self, mail: Traffic) -> Vec<Conduct> {
        let exit = match foresight::answer(&self.condition, mail) {
            Some(true) => Conduct::Takes("THEN_STAGE"),
            Some(false) => Conduct::Takes("ELSE_STAGE"),
            None => Conduct::Chooses,
        };
        let needs = Vec::from_iter(foresight::facts(&self.condition).map(Conduct::Needs));
        [mail.if_from(Source::Stranger, &needs), vec![exit]].concat()
    }
}

impl If {
    fn reasons(&self, Message { state, envelope, header, .. }: &Message) -> String {
        self.condition.values(&Facts { state, envelope, header, recipient: None })
    }

    fn choose(&self, message: &Message, recipient: Option<&Address>) -> &StageName {
        let Message { state, envelope, header, .. } = message;
        match self.condition.holds(&Facts { state, envelope, header, recipient }) {
            true => &self.then_stage,
            false => &self.else_stage,
        }
    }
}
