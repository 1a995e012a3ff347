//! The pipeline: what a [`Stage`] is, how stages form a graph, and the dispatcher that moves queue
//! rows along it.
//!
//! A stage is a function from a [`Message`] to one [`Outcome`], which the dispatcher commits in one
//! transaction. While stages only advance, their outcomes are folded in memory instead, and after
//! a crash those stages run again.

pub mod arc_chain;
pub mod auto_reply;
mod blocking;
mod catalogue;
mod check;
mod compute;
mod conduct;
pub mod delivery;
mod dispatcher;
mod graph;
mod implied;
mod intake;
mod interception;
pub mod job;
mod junk;
pub mod language;
pub mod once;
pub mod operator;
mod order;
mod outcome;
mod peer;
mod properties;
pub mod provenance;
mod public_url;
mod receiving;
mod registry;
mod rehearsal;
mod report_reader;
mod reports;
mod request;
mod section;
pub mod secure_tag;
mod sender_check;
pub mod seven_bit;
mod site;
mod stage;
mod stage_run;
mod transition;

pub use async_trait::async_trait;
pub use catalogue::{Catalogue, ReaderLanguage};
pub use compute::{compute, compute_if_large};
pub use conduct::{Conduct, Fact, Source, Traffic};
pub use dispatcher::{
    Deadlines, Dispatcher, Feedback, Isolation, ProviderEntry, ProviderLimits, ProviderStatus,
    Retry, run_isolated,
};
pub use graph::{ConfiguredStage, Pipeline, SharedPipeline, Unprepared};
pub use implied::Implied;
pub use intake::{Accepted, Arrival, Disposition, Intake, Ruling};
pub use interception::{Diversion, Diversions, Interception};
pub use junk::{JunkHolder, Stops};
pub use outcome::{Next, Outcome};
pub use peer::Peer;
pub use pepsi_store::history::{Event, Kind};
pub use pepsi_store::{Body, Message};
pub use properties::{
    Destinations, Maildir, Maildirs, Peers, Prepare, Properties, Recipients, Reconsiders, Signers,
    StandIn,
};
pub use public_url::PublicUrl;
pub use receiving::Mailboxes;
pub use registry::Registry;
pub use rehearsal::{Hop, Rehearsal};
pub use report_reader::ReportReader;
pub use section::SubjectSection;
pub use sender_check::{PendingCheck, SenderCheck};
pub use site::{DispatchOptions, LogFormat, LogLevel, Site, StoredDomains};
pub use stage::{
    CUSTOM_PROGRAM, Context, Defer, NextStage, Program, Setup, Stage, Wiring, disk_reserve,
};
