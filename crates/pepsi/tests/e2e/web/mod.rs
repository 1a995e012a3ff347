//! The public web listener, and the pages on it.

mod listeners;
mod secure_link;
