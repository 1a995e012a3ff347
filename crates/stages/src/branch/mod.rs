//! The stage `if`: sends a message one of two ways.
//!
//! Reads: whatever its condition names. Writes: no state. A condition on `recipient` can split the
//! message. Never fails, and is safe to rerun.

mod condition;
mod names;
mod parse;

use pepsi_config::{Invalid, StageName, options};
use pepsi_mail::Address;
use pepsi_pipeline::{Context, Defer, Message, Next, NextStage, Outcome, Setup, Stage};

use self::condition::{Condition, Facts};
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

    async fn run(&self, message: &Message, _: &Context<'_>) -> Result<Outcome, Defer> {
        Ok(match self.condition.is_per_recipient() {
            true => {
                split::by_stage(&message.envelope, |address| self.choose(message, Some(address)))
            }
            false => Next::goto(self.choose(message, None)).into(),
        })
    }
}

impl If {
    fn choose(&self, message: &Message, recipient: Option<&Address>) -> &StageName {
        let Message { state, envelope, header, .. } = message;
        match self.condition.holds(&Facts { state, envelope, header, recipient }) {
            true => &self.then_stage,
            false => &self.else_stage,
        }
    }
}
