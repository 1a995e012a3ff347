//! Offers a message to one SMTP or LMTP server, in as many transactions as that takes.

use std::collections::VecDeque;
use std::io;
use std::num::NonZeroUsize;

use bytes::Bytes;
use pepsi_mail::Status;
use pepsi_net::dns::Resolver;
use pepsi_net::smtp::{Connection, Mail, Pieces, Pool, Server, Stale};
use pepsi_pipeline::{Context, Message};
use pepsi_smtp::client::{Failure, Phase};
use pepsi_store::BodyReader;

use super::Fate;
use super::outgoing::Outgoing;

/// A next hop, with its idle connections.
pub struct Hop {
    pool: Pool,
    resolver: Resolver,
    /// For one transaction.
    max_recipients: NonZeroUsize,
}

/// One message on its way to one hop.
struct Attempt<'a> {
    hop: &'a Hop,
    message: &'a Message,
    context: &'a Context<'a>,
    fates: &'a mut [Fate],
    /// The places of the recipients that this hop has not yet decided on.
    waiting: VecDeque<usize>,
}

impl Hop {
    pub fn new(server: Server, resolver: Resolver, max_recipients: NonZeroUsize) -> Self {
        Self { pool: Pool::new(server), resolver, max_recipients }
    }

    /// The fates that a message starts out with, before any hop is tried.
    pub fn untried(message: &Message) -> Vec<Fate> {
        let untried = Fate::undelivered(Status::new(4, 4, 0), "no host was tried");
        vec![untried; message.envelope.recipients.len()]
    }

    /// Tries the recipients whose fate so far is to be deferred, and gives each a new one. The error
    /// is the step at which the server gave no session.
    pub async fn deliver(
        &self,
        message: &Message,
        context: &Context<'_>,
        fates: &mut [Fate],
    ) -> Result<(), Phase> {
        let waiting = (0..fates.len()).filter(|&place| fates[place].is_deferred()).collect();
        let mut attempt = Attempt { hop: self, message, context, fates, waiting };
        let mut idle = self.pool.reuse();
        // This ends, because the first transaction on a new connection decides on some recipient.
        loop {
            let opened = match idle.take() {
                Some(connection) => Ok(connection),
                None => self.pool.open(&self.resolver, context.deadline).await,
            };
            let mut connection = opened.map_err(|failure| {
                attempt.fail(|_| true, &failure);
                failure.phase
            })?;
            match attempt.run(&mut connection).await {
                Ok(()) => {
                    self.pool.put_back(connection);
                    return Ok(());
                }
                Err(Stale) => connection.close(),
            }
        }
    }
}

impl Attempt<'_> {
    async fn run(&mut self, connection: &mut Connection) -> Result<(), Stale> {
        let (message, offered) = (self.message, *connection.extensions());
        if !offered.smtputf8 {
            let reason = "the server lacks SMTPUTF8, which the recipient's address needs";
            self.fail(
                |place| message.envelope.recipients[place].address.to_ascii().is_none(),
                &Failure::local(Phase::Rcpt, Status::new(5, 6, 7), reason),
            );
        }
        match Outgoing::new(message, &offered, self.context).await {
            Ok(outgoing) => {
                while !self.waiting.is_empty() {
                    self.transact(connection, &outgoing).await?;
                }
            }
            Err(failure) => self.fail(|_| true, &failure),
        }
        Ok(())
    }

    async fn transact(
        &mut self,
        connection: &mut Connection,
        outgoing: &Outgoing<'_>,
    ) -> Result<(), Stale> {
        let Outgoing { envelope, header, body, declarations, .. } = outgoing;
        let batch = self.waiting.iter().take(self.hop.max_recipients.get());
        let recipients: Vec<_> = batch.map(|&place| &envelope.recipients[place]).collect();
        let body = StoredBody(self.context.store.read_body(body));
        let mail =
            Mail { envelope, recipients: &recipients, declarations: *declarations, header, body };
        let verdicts = connection.send(mail, self.context.deadline).await?;

        let (server, offers_dsn) = (&self.hop.pool.server().endpoint, connection.extensions().dsn);
        let batch: Vec<_> = self.waiting.drain(..verdicts.len()).zip(verdicts).collect();
        for (place, verdict) in batch.into_iter().rev() {
            match verdict {
                Some(Ok(reply)) => self.fates[place] = Fate::accepted_by(server, reply, offers_dsn),
                Some(Err(failure)) => self.fates[place] = Fate::failed_at(server, failure),
                None => self.waiting.push_front(place),
            }
        }
        Ok(())
    }

    /// Decides on the waiting recipients that are `affected`, without asking the server.
    fn fail(&mut self, affected: impl Fn(usize) -> bool, failure: &Failure) {
        let server = &self.hop.pool.server().endpoint;
        self.waiting.retain(|&place| {
            let is_affected = affected(place);
            if is_affected {
                self.fates[place] = Fate::failed_at(server, failure.clone());
            }
            !is_affected
        });
    }
}

struct StoredBody(BodyReader);

impl Pieces for StoredBody {
    async fn next(&mut self) -> io::Result<Option<Bytes>> {
        self.0.next().await.map_err(io::Error::other)
    }
}
