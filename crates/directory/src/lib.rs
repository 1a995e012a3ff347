//! Who exists here: domains, accounts, aliases, and the settings of addresses.
//!
//! [`Directory::owner`] says what an address is, and [`Directory::claim`] gives out a free one.

pub mod account;
pub mod alias;
pub mod belongings;
mod claim;
pub mod domain;
pub mod forward_mark;
pub mod held_review;
mod normal;
mod owner;
pub mod roster;
pub mod settings;
pub mod subjects;
pub mod wildcard;

pub use claim::{ClaimError, Claimant};
pub use normal::NormalAddress;
pub use owner::{Directory, Owner, Source};
