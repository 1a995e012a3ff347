//! The console, and its API.

mod access;
