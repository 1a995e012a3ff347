//! One try at a message, over as many hops as its stage offers it to.
//!
//! It gathers what the outcome carries besides the fates: notes for the history, and the counts for
//! TLS reports.

use std::fmt::Display;

use pepsi_features::tls_session::{Failure, Policy, ResultType, Session};
use pepsi_mail::state::key;
use pepsi_mail::{Domain, Status};
use pepsi_net::smtp::Negotiation;
use pepsi_net::tls::client::Fault;
use pepsi_pipeline::{Context, Message, Outcome};
use pepsi_store::Transaction;
use tokio::time::Instant;

use super::{Fate, Schedule};

pub struct Attempt<'a> {
    pub message: &'a Message,
    pub context: &'a Context<'a>,
    /// Parallel to the recipients. Each further hop is offered those that are deferred.
    pub(super) fates: Vec<Fate>,
    /// How many hops were ready for mail.
    pub sessions: usize,
    /// Some hop may take the message another time, even if it needs REQUIRETLS.
    has_hope: bool,
    outcome: Outcome,
}

impl<'a> Attempt<'a> {
    pub fn new(message: &'a Message, context: &'a Context<'a>) -> Self {
        let fates = vec![Fate::untried(); message.envelope.recipients.len()];
        Self { message, context, fates, sessions: 0, has_hope: false, outcome: Outcome::finish() }
    }

    /// Whether no recipient is left, or no time.
    pub fn is_over(&self) -> bool {
        !self.fates.iter().any(Fate::is_deferred) || Instant::now() >= self.context.deadline
    }

    /// Gives this fate to all recipients that are still deferred.
    pub fn decide(&mut self, fate: &Fate) {
        for place in 0..self.fates.len() {
            if self.fates[place].is_deferred() {
                self.decide_on(place, fate.clone());
            }
        }
    }

    /// As [`Self::decide`], for a reason that was found without asking a server.
    pub fn refuse(&mut self, status: Status, reason: impl Display) {
        self.decide(&Fate::undelivered(status, reason));
    }

    pub(super) fn decide_on(&mut self, place: usize, fate: Fate) {
        self.has_hope |= fate.is_deferred() && !fate.is_unfit_for_requiretls();
        if fate.weight() >= self.fates[place].weight() {
            self.fates[place] = fate;
        }
    }

    pub fn note(&mut self, text: impl AsRef<str>) {
        self.outcome = std::mem::take(&mut self.outcome).note(text);
    }

    pub fn write(&mut self, writes: Transaction) {
        self.outcome = std::mem::take(&mut self.outcome).write(writes);
    }

    /// Counts a session for the TLS report to `domain`, unless the message is such a report.
    pub fn count(&mut self, domain: &Domain, policy: Policy, failure: Option<Failure>) {
        if !self.message.state.is(key::TLSRPT) && domain.literal().is_none() {
            let session = Session { domain: domain.clone(), policy, failure };
            self.write(session.record(self.context.store.now()));
        }
    }

    /// As [`Self::count`], for a connection to `host`.
    pub fn count_negotiation(
        &mut self,
        domain: &Domain,
        policy: Policy,
        host: &Domain,
        negotiation: &Negotiation,
    ) {
        let failure = negotiation.result.as_ref().err().map(|(fault, reason)| Failure {
            sending_mta_ip: Some(negotiation.local),
            receiving_ip: Some(negotiation.remote),
            receiving_mx_hostname: Some(host.to_string()),
            ..Failure::new(result_type(*fault), reason)
        });
        self.count(domain, policy, failure);
    }

    pub fn conclude(mut self, schedule: &Schedule) -> Outcome {
        // RFC 8689 §4.2.1: once every host has been found wanting, the sender is told.
        if !self.has_hope && Instant::now() < self.context.deadline {
            self.fates.iter_mut().filter(|it| it.is_unfit_for_requiretls()).for_each(Fate::give_up);
        }
        schedule.complete(self.outcome, self.message, self.context, self.fates)
    }
}

fn result_type(fault: Fault) -> ResultType {
    match fault {
        Fault::NotOffered => ResultType::StarttlsNotSupported,
        Fault::WrongName => ResultType::CertificateHostMismatch,
        Fault::Expired => ResultType::CertificateExpired,
        Fault::Untrusted => ResultType::CertificateNotTrusted,
        Fault::TlsaMismatch => ResultType::TlsaInvalid,
        Fault::Other => ResultType::ValidationFailure,
    }
}
