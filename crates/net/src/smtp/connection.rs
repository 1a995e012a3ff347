//! One connection: opening it, running transactions on it, and closing it.

use std::io;
use std::time::Duration;

use bytes::Bytes;
use pepsi_mail::{Envelope, Header, Recipient, Status};
use pepsi_smtp::client::{
    DataEncoder, Declarations, Extensions, Failure, Handshake, HandshakeStep, Phase, QUIT, Session,
    Transaction, TransactionStep, Verdict,
};
use tokio::net::{TcpStream, UnixStream};
use tokio::time::Instant;

use super::endpoint::port_or_default;
use super::wire::{Limits, WRITE_SIZE, Wire};
use super::{Endpoint, Host, Server};
use crate::dns::Resolver;

const QUIT_TIMEOUT: Duration = Duration::from_secs(5);

/// A session with a server that is ready for mail.
pub struct Connection {
    wire: Wire,
    session: Session,
    pub(super) opened_at: Instant,
    condition: Condition,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Condition {
    Fresh,
    Used,
    Broken,
}

/// What one transaction carries.
pub struct Mail<'a, B> {
    pub envelope: &'a Envelope,
    /// Those of the envelope's recipients that this transaction is for.
    pub recipients: &'a [&'a Recipient],
    pub declarations: Declarations,
    pub header: &'a Header,
    pub body: B,
}

/// A body that need not be in memory as a whole.
pub trait Pieces: Send {
    fn next(&mut self) -> impl Future<Output = io::Result<Option<Bytes>>> + Send;
}

/// The server would not start another transaction on a used connection. It has seen nothing of
/// the message, so trying a new connection at once cannot deliver it twice.
#[derive(Debug)]
pub struct Stale;

impl Connection {
    /// Tries the server's addresses in turn, until one is ready for mail.
    pub(super) async fn open(
        server: &Server,
        resolver: &Resolver,
        deadline: Instant,
    ) -> Result<Self, Failure> {
        let limits = Limits { timeouts: server.timeouts, deadline };
        let (addresses, port) = match &server.endpoint {
            Endpoint::Unix(path) => {
                let socket = limits.wait(Phase::Connect, UnixStream::connect(path)).await?;
                return Self::introduce(Wire::new(socket, limits), server).await;
            }
            Endpoint::Tcp { host: Host::Address(address), port } => (vec![*address], *port),
            Endpoint::Tcp { host: Host::Name(name), port } => {
                let found =
                    limits.wait(Phase::Connect, async { Ok(resolver.addresses(name).await) });
                (found.await?.map_err(unresolved)?, *port)
            }
        };
        let mut failure = unresolved(crate::dns::Error::NoRecords);
        for address in addresses {
            let connect = async {
                let socket = TcpStream::connect((address, port_or_default(port))).await?;
                socket.set_nodelay(true)?;
                Ok(Wire::new(socket, limits))
            };
            match limits.wait(Phase::Connect, connect).await {
                Ok(wire) => match Self::introduce(wire, server).await {
                    Ok(connection) => return Ok(connection),
                    Err(refusal) => failure = refusal,
                },
                // What an earlier address said is worth more than that this one is unreachable.
                Err(unreachable) if failure.phase == Phase::Connect => failure = unreachable,
                Err(_) => {}
            }
        }
        Err(failure)
    }

    async fn introduce(mut wire: Wire, server: &Server) -> Result<Self, Failure> {
        if let Some(tls) = server.tls.as_ref().filter(|_| !server.introduction.starttls) {
            wire = wire.start_tls(tls).await?;
        }
        let mut handshake = Handshake::new(&server.introduction);
        let mut step = HandshakeStep::Read(Phase::Greeting);
        loop {
            step = match step {
                HandshakeStep::Read(phase) => {
                    let reply = wire.reply(phase).await?;
                    handshake.on_reply(reply, &mut wire.output)?
                }
                HandshakeStep::StartTls => {
                    let unset =
                        || Failure::local(Phase::Tls, Status::new(4, 3, 5), "TLS is not set up");
                    wire = wire.start_tls(server.tls.as_ref().ok_or_else(unset)?).await?;
                    handshake.on_tls(&mut wire.output)
                }
                HandshakeStep::Ready(session) => {
                    let condition = Condition::Fresh;
                    return Ok(Self { wire, session, opened_at: Instant::now(), condition });
                }
            };
        }
    }

    pub fn extensions(&self) -> &Extensions {
        self.session.extensions()
    }

    /// Runs one transaction, and gives the verdicts as [`Transaction::finish`] does.
    pub async fn send(
        &mut self,
        mut mail: Mail<'_, impl Pieces>,
        deadline: Instant,
    ) -> Result<Vec<Option<Verdict>>, Stale> {
        let was_used = self.condition != Condition::Fresh;
        if was_used && !self.is_sound() {
            return Err(Stale);
        }
        let Self { wire, session, condition, .. } = self;
        // Should this future be dropped, the connection is left in the middle of something.
        *condition = Condition::Broken;
        wire.limits.deadline = deadline;
        let Mail { envelope, recipients, declarations, .. } = mail;
        let mut transaction =
            Transaction::start(session, envelope, recipients, declarations, &mut wire.output);
        let verdicts = match drive(wire, &mut transaction, &mut mail).await {
            Ok(()) => {
                *condition = Condition::Used;
                transaction.finish()
            }
            Err(failure) => transaction.abort(&failure),
        };
        // A refusal counts too: that is how servers limit the messages of one connection.
        let failed_at_once =
            matches!(&verdicts[..], [Some(Err(first)), ..] if first.phase == Phase::Mail);
        if was_used && failed_at_once && Instant::now() < deadline {
            return Err(Stale);
        }
        Ok(verdicts)
    }

    pub(super) fn is_sound(&self) -> bool {
        self.condition != Condition::Broken && !self.wire.has_unread_input()
    }

    /// Makes this a used connection, whose next failure may be due to its age.
    pub(super) fn rest(&mut self) {
        self.condition = Condition::Used;
        self.wire.output.shrink_to(WRITE_SIZE);
    }

    /// Says QUIT in the background, since nothing depends on the answer.
    pub fn close(self) {
        if !self.is_sound() {
            return;
        }
        let mut wire = self.wire;
        wire.limits.deadline = Instant::now() + QUIT_TIMEOUT;
        wire.output.extend_from_slice(QUIT);
        tokio::spawn(async move {
            wire.reply(Phase::Connect).await?;
            wire.shut_down().await
        });
    }
}

async fn drive(
    wire: &mut Wire,
    transaction: &mut Transaction<'_>,
    mail: &mut Mail<'_, impl Pieces>,
) -> Result<(), Failure> {
    let mut phase = Phase::Mail;
    loop {
        let reply = wire.reply(phase).await?;
        phase = match transaction.on_reply(reply, &mut wire.output)? {
            TransactionStep::Read(phase) => phase,
            TransactionStep::SendMessage => {
                send_message(wire, mail).await?;
                Phase::EndOfData
            }
            TransactionStep::Done => return Ok(()),
        };
    }
}

/// On an error the final dot is not sent, so the server discards what it has.
async fn send_message(wire: &mut Wire, mail: &mut Mail<'_, impl Pieces>) -> Result<(), Failure> {
    let mut encoder = DataEncoder::default();
    encoder.push(mail.header.as_bytes(), &mut wire.output);
    while let Some(piece) = next_piece(&mut mail.body, wire.limits).await? {
        for slice in piece.chunks(WRITE_SIZE) {
            if wire.output.len() >= WRITE_SIZE {
                wire.flush(Phase::Data).await?;
            }
            encoder.push(slice, &mut wire.output);
        }
    }
    encoder.finish(&mut wire.output);
    wire.flush(Phase::Data).await
}

async fn next_piece(body: &mut impl Pieces, limits: Limits) -> Result<Option<Bytes>, Failure> {
    limits.wait(Phase::Data, async { Ok(body.next().await) }).await?.map_err(|error| {
        let reason = format!("cannot read the message: {error}");
        Failure::local(Phase::Data, Status::new(4, 3, 0), reason)
    })
}

/// Even a name that does not exist is no reason to bounce: the postmaster chose it.
fn unresolved(error: crate::dns::Error) -> Failure {
    Failure::local(Phase::Connect, Status::new(4, 4, 3), error)
}
