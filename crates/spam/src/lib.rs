//! The spam filter, and what it learns.
