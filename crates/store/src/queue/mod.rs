//! The table `workqueue`: one row for each message in flight.

mod claim;
mod row;
mod search;
mod write;

pub use claim::ISOLATED_LANE;
pub use row::{Hold, Message, Row, Status};
pub use search::{Filter, Tally};
