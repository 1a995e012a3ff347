//! The console, and its API.

mod access;
mod browser;
mod overview;
mod queue;
