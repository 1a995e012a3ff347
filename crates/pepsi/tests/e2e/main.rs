//! End-to-end tests: the real binary, real databases and real peers, all on loopback.
//!
//! They are one test binary because each further one would be linked anew. Run them with
//! `scripts/test`, which provides PostgreSQL and the other programs.

pub mod support;

mod accounts;
mod addresses;
mod authentication;
mod backup;
mod certificates;
mod commits;
mod config;
mod console;
mod decrypt;
mod dispatcher;
mod doctor;
mod domains;
mod duplicates;
mod durability;
mod encrypt;
mod explain;
pub mod gates;
mod http;
mod ingress;
mod internet;
mod keys;
mod lifecycle;
pub mod lists;
pub mod mailbox;
mod manual;
mod milter;
mod mime;
mod monitoring;
mod openpgp;
mod order;
mod pem;
mod postfix;
mod postgres;
pub mod profiles;
mod queue;
mod recovery;
mod reports;
mod running;
mod secrets;
mod sendmail;
mod settings;
mod signing;
mod smarthost;
mod smime;
mod spam;
mod stages;
mod state_merge;
mod submission;
mod trace;
mod upgrade;
mod users;
mod web;
