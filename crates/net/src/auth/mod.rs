//! Sender authentication: iprev, SPF, DKIM verification and DMARC.
//!
//! Every check asks the DNS through a [`Lookups`], so all share the resolver's cache and end by one
//! deadline. A check always gives a verdict; where the DNS gave no answer, that is `temperror`.

pub mod dkim;
pub mod dmarc;
pub mod iprev;
mod lookups;
pub mod sender_domain;
pub mod spf;

pub use lookups::{Lookups, Unanswered};
