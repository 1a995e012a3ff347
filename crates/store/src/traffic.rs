//! How much mail this process has moved, counted from the history that it commits.
//!
//! That takes a few additions in memory, and no statement.

use std::ops::AddAssign;
use std::sync::{MutexGuard, PoisonError};

use serde::Serialize;

use crate::Store;
use crate::history::{Event, Kind};

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize)]
pub struct Traffic {
    /// Messages.
    pub accepted: u64,
    /// Refusals during SMTP.
    pub refused: u64,
    /// Recipients, like the next two.
    pub delivered: u64,
    pub deferred: u64,
    pub bounced: u64,
}

impl Traffic {
    pub(crate) fn count(&mut self, event: &Event) {
        let recipients = event.to.len().max(1) as u64;
        match event.kind {
            Kind::Accepted => self.accepted += 1,
            Kind::Refused => self.refused += 1,
            Kind::Delivered => self.delivered += recipients,
            Kind::Deferred => self.deferred += recipients,
            Kind::Bounced => self.bounced += recipients,
            _ => {}
        }
    }
}

impl AddAssign for Traffic {
    fn add_assign(&mut self, other: Self) {
        self.accepted += other.accepted;
        self.refused += other.refused;
        self.delivered += other.delivered;
        self.deferred += other.deferred;
        self.bounced += other.bounced;
    }
}

impl Store {
    /// What was committed since the last call.
    pub fn take_traffic(&self) -> Traffic {
        std::mem::take(&mut self.traffic())
    }

    pub(crate) fn traffic(&self) -> MutexGuard<'_, Traffic> {
        self.0.traffic.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
