//! The table `workqueue`: one row for each message in flight.

mod backlog;
mod claim;
mod counts;
mod row;
mod salvage;
mod search;
mod shared_header;
mod write;

pub use backlog::Backlog;
pub use claim::ISOLATED_LANE;
pub(crate) use counts::Counting;
pub use counts::QueueCounts;
pub use row::{Hold, Message, Row, Status};
pub use salvage::ListedRow;
pub use search::{Filter, Tally};
pub(crate) use shared_header::LoadedHeaders;
pub use shared_header::SharedHeader;
