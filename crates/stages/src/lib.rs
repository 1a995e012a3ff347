//! The stock stages: one file or folder each, and one list that registers them.
//!
//! A stage never uses another. What several need lives in a module that is not a stage.

pub mod delivery;
mod hold;
mod relay_to_smarthost;

use pepsi_pipeline::Program;

/// Every value of `PROGRAM`, in alphabetical order.
pub const PROGRAMS: &[Program] =
    &[Program::of::<hold::Hold>(), Program::of::<relay_to_smarthost::RelayToSmarthost>()];
