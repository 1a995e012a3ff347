//! The services that `pepsi serve` runs beside the dispatcher.

pub mod ingress;
pub mod reports;
