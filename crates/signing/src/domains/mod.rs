//! The life of a domain. The directory keeps the domains; their keys and records are kept here.

pub mod command;
pub mod operations;
mod pages;
mod published;
