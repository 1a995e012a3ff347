//! Drives one SMTP session over its connection: asks the policy, stores the message, and records
//! what was refused.

use std::net::IpAddr;
use std::sync::Arc;

use pepsi_mail::mime::Gauge;
use pepsi_mail::state::{Origin, OriginListener, OriginTls};
use pepsi_mail::{Envelope, Header, Recipient, Status};
use pepsi_pipeline::{Accepted, Diversions, Event, Kind};
use pepsi_smtp::Reply;
use pepsi_smtp::server::{Credentials, Hello, Request, Session, Tls, Transaction};
use pepsi_store::BODY_CHUNK;
use tracing::{debug, info};

use super::arrivals::Share;
use super::config::{Listener, Mode};
use super::draft::Draft;
use super::link::{Interruption, Link, READ_SIZE};
use super::milters::Milters;
use super::screen::{Attempt, Screen};
use super::sender::{Checked, Checks};
use super::submission::{Identity, Sasl, Standing};
use super::{Shared, policy};
use crate::seats::Seat;
use crate::socket::{self, Stream};

/// The longest address with the longest `ORCPT`.
const RECIPIENT_SIZE: usize = 1500;

struct Conversation {
    session: Session,
    link: Link,
    listener: Arc<Listener>,
    shared: Arc<Shared>,
    client: Option<IpAddr>,
    standing: Standing,
    tls: Option<OriginTls>,
    /// The header of the latest message, by whose Message-ID a refusal can be found.
    header: Option<Header>,
    /// The message that is arriving, from its header on, unless it is doomed.
    draft: Option<Draft>,
    /// The bytes read during the open transaction.
    arrived: usize,
    share: Share,
    /// The checks of the latest `MAIL`, unless the client has authenticated.
    checks: Option<Box<Checks>>,
    /// Temporary refusals since the last accepted message.
    deferrals: usize,
    screen: Screen,
    milters: Option<Box<Milters>>,
    /// The recipients of the open transaction that a stage has taken for itself.
    diversions: Diversions,
}

/// Counts the connection at once, so that clients are admitted in the order of their arrival.
pub fn begin(
    stream: Stream,
    client: Option<IpAddr>,
    is_in_mynetworks: bool,
    listener: Arc<Listener>,
    shared: &Arc<Shared>,
) -> impl Future<Output = ()> + use<> {
    let has_peercred = listener.options.auth.auth_peercred != Some(false);
    let uid = socket::peer_uid(&stream).filter(|_| has_peercred);
    begin_as(uid, stream, client, is_in_mynetworks, listener, shared)
}

/// `uid` is the local user who is proven to be the client.
pub fn begin_as(
    uid: Option<u32>,
    stream: Stream,
    client: Option<IpAddr>,
    is_in_mynetworks: bool,
    listener: Arc<Listener>,
    shared: &Arc<Shared>,
) -> impl Future<Output = ()> + use<> {
    let (conversation, seat) = prepare(stream, client, is_in_mynetworks, listener, shared);
    conversation.run(seat, uid)
}

/// For a rehearsal: the client is taken to have logged in as `identity`, and to use TLS if it can.
pub async fn pretend(
    identity: Option<Identity>,
    stream: Stream,
    client: Option<IpAddr>,
    is_in_mynetworks: bool,
    listener: Arc<Listener>,
    shared: &Arc<Shared>,
) {
    let (mut conversation, seat) = prepare(stream, client, is_in_mynetworks, listener, shared);
    identity.into_iter().for_each(|identity| conversation.standing.log_in(identity));
    if conversation.listener.options.mode != Mode::Plain {
        let (version, cipher) = ("TLSv1.3".into(), "TLS_AES_256_GCM_SHA384".into());
        conversation.tls = Some(OriginTls { version, cipher, sni: None });
    }
    conversation.run(seat, None).await;
}

fn prepare(
    stream: Stream,
    client: Option<IpAddr>,
    is_in_mynetworks: bool,
    listener: Arc<Listener>,
    shared: &Arc<Shared>,
) -> (Box<Conversation>, Result<Seat, Reply>) {
    let limits = &listener.ingress;
    let (auth, standing) =
        (&listener.options.auth, Standing::new(&listener, client, is_in_mynetworks));
    let seat = shared.seats.take(
        client.filter(|_| !is_in_mynetworks),
        limits.max_connections.get(),
        limits.max_connections_per_client.get(),
    );
    let tls = match listener.options.mode {
        Mode::Plain => Tls::Unavailable,
        Mode::StartTls => Tls::Offered,
        Mode::Tls => Tls::Active,
    };
    let mut session = Session::new(listener.smtp.clone(), tls);
    if auth.sasl != Sasl::None {
        session.offer_auth();
    }
    let conversation = Box::new(Conversation {
        session,
        link: Link::new(stream, limits.timeouts, shared.stop.clone()),
        milters: Milters::of(&listener, || shared.intake.pipeline().dns.clone()),
        listener,
        shared: shared.clone(),
        client,
        standing,
        tls: None,
        header: None,
        draft: None,
        arrived: 0,
        share: shared.arrivals.share(),
        checks: None,
        deferrals: 0,
        screen: Screen::default(),
        diversions: Diversions::new(),
    });
    (conversation, seat)
}

impl Conversation {
    async fn run(mut self: Box<Self>, mut seat: Result<Seat, Reply>, uid: Option<u32>) {
        if let Some(uid) = uid.filter(|_| seat.is_ok()) {
            seat = Box::pin(self.log_in_peer(uid)).await.and(seat);
        }
        if let Err(interruption) = self.converse(seat).await {
            self.interrupt(interruption);
        }
        let last_words = self.session.take_output();
        self.link.close(&last_words).await;
        if let Some(milters) = self.milters.take() {
            Box::pin(milters.quit()).await;
        }
    }

    /// The seat is free again before the client hears the last reply, so it can come straight back.
    async fn converse(&mut self, seat: Result<Seat, Reply>) -> Result<(), Interruption> {
        match &seat {
            Ok(_) if self.milters.is_some() => Box::pin(self.greet_if_filters_agree()).await,
            Ok(_) => self.session.greet(),
            Err(reply) => {
                info!(client = self.client_name(), %reply, "turned away");
                self.session.close(reply);
                self.link.hurry();
            }
        }
        if self.listener.options.mode == Mode::Tls {
            self.secure().await?;
        }
        loop {
            match self.session.next_request() {
                Request::Input => self.read().await?,
                Request::StartTls => {
                    self.forget_message();
                    self.link.write(&self.session.take_output()).await?;
                    self.secure().await?;
                }
                Request::Close => return Ok(()),
                Request::Hello(hello) if self.milters.is_some() => {
                    Box::pin(self.hello_if_filters_agree(hello)).await;
                }
                Request::Hello(hello) => {
                    self.forget_message();
                    self.session.accept_hello(hello);
                }
                Request::Reset => self.forget_message(),
                Request::Header(header) => self.header(header),
                // These are boxed, so that a waiting connection does not carry room for them.
                Request::Auth(credentials) => Box::pin(self.log_in(credentials)).await,
                Request::Mail(transaction) => Box::pin(self.mail(transaction)).await,
                Request::Recipient(recipient) => Box::pin(self.recipient(recipient)).await,
                Request::Body(piece) => Box::pin(self.body(&piece)).await,
                Request::Message { transaction, rest } => {
                    Box::pin(self.message(transaction, &rest)).await;
                    self.release_share();
                }
                Request::Refused { envelope, reply } => {
                    Box::pin(self.record(&envelope, &reply)).await;
                }
            }
        }
    }

    /// Writes the replies, and waits for more input.
    async fn read(&mut self) -> Result<(), Interruption> {
        self.measure_share();
        let Self { session, link, share, arrived, .. } = self;
        let exchange = async {
            link.write(&session.take_output()).await?;
            link.read(session).await
        };
        *arrived += tokio::select! {
            biased;
            () = share.revoked() => return Err(Interruption::Crowded),
            size = exchange => size?,
        };
        Ok(())
    }

    /// All that has arrived is in memory, except that a body goes to the store chunk by chunk.
    fn measure_share(&mut self) {
        let Some(Transaction { envelope, .. }) = self.session.transaction() else {
            return self.release_share();
        };
        let limits = &self.listener.ingress;
        let content = match &self.draft {
            Some(draft) => draft.header.as_bytes().len() + BODY_CHUNK + READ_SIZE,
            None => limits.max_header_size.0 as usize,
        };
        let most = content.saturating_add(envelope.recipients.len() * RECIPIENT_SIZE);
        self.share.resize(self.arrived.min(most), limits.arrival_memory.0 as usize);
    }

    fn release_share(&mut self) {
        self.arrived = 0;
        self.share.release();
    }

    async fn secure(&mut self) -> Result<(), Interruption> {
        if let Some(tls) = &self.listener.tls {
            let secured = self.link.secure(tls).await.inspect_err(|error| {
                info!(client = self.client_name(), %error, "the TLS handshake failed");
            });
            let (parameters, is_pinned) = secured?;
            self.tls = Some(parameters);
            if is_pinned {
                self.standing.note_pinned_certificate();
            }
        }
        Ok(())
    }

    async fn log_in(&mut self, credentials: Credentials) {
        match Identity::from_password(credentials, self.client, &self.listener, &self.shared).await
        {
            Ok(identity) => {
                self.standing.log_in(identity);
                self.session.accept_auth();
            }
            Err(reply) => self.session.refuse(&reply),
        }
    }

    async fn log_in_peer(&mut self, uid: u32) -> Result<(), Reply> {
        let identity = Identity::from_uid(uid, &self.listener).await;
        let closing = |cause| Reply { code: 421, ..policy::trouble(cause) };
        if let Some(identity) = identity.map_err(closing)? {
            self.standing.log_in(identity);
        }
        Ok(())
    }

    fn interrupt(&mut self, cause: Interruption) {
        match self.session.transaction().map(|transaction| transaction.envelope.mail_from()) {
            Some(from) => info!(client = self.client_name(), from, %cause, "message not completed"),
            None => debug!(client = self.client_name(), %cause, "session interrupted"),
        }
        let status = match cause {
            Interruption::Idle | Interruption::Overdue => Status::new(4, 4, 2),
            Interruption::Crowded => Status::new(4, 3, 1),
            Interruption::Stopping => Status::new(4, 3, 2),
            Interruption::Lost(_) => return,
        };
        self.session.close(&Reply::new(421, status, format!("Closing: {cause}")));
    }
}

/// The steps of a transaction.
impl Conversation {
    async fn mail(&mut self, transaction: Transaction) {
        self.screen.begin_message();
        self.diversions.clear();
        let size = transaction.declared_size.unwrap_or(0);
        let (listener, store) = (&self.listener, self.shared.intake.store());
        let allowed = self.standing.check_sender(listener, store, &transaction.envelope);
        let allowed = policy::in_time(listener, allowed).await.flatten();
        let checked = allowed.and_then(|()| policy::check_capacity(listener, store, size));
        match self.filter_sender(&transaction, checked).await {
            Ok(()) => {
                self.checks = self.begin_checks(&transaction.envelope);
                self.session.accept_mail(transaction);
            }
            Err(reply) => self.refuse(&transaction.envelope, &reply).await,
        }
    }

    async fn recipient(&mut self, recipient: Recipient) {
        let (intake, may_relay) = (&self.shared.intake, self.standing.may_relay());
        let sender = self.session.transaction().and_then(|t| t.envelope.sender.clone());
        let address = &recipient.address;
        let check = policy::check_recipient(&self.listener, intake, address, may_relay);
        let checked = match self.client.filter(|_| !may_relay) {
            Some(client) => {
                let attempt = Attempt { client, sender: sender.as_ref(), recipient: address };
                self.screen.around(attempt, &self.listener, &self.shared, check).await
            }
            None => check.await,
        };
        let count = self.session.transaction().map_or(0, |t| t.envelope.recipients.len());
        let checked = self.standing.check_room(count).and(checked);
        let checked = match &mut self.milters {
            Some(milters) => milters.recipient(&recipient, checked).await,
            None => checked,
        };
        match checked {
            Ok(diversion) => {
                self.diversions.extend(diversion.map(|diversion| (address.clone(), diversion)));
                self.session.accept_recipient(recipient);
            }
            Err(reply) => self.refuse(&Envelope::new(sender, [recipient.address]), &reply).await,
        }
    }

    fn header(&mut self, mut header: Header) {
        self.header = Some(header.clone());
        let Some(Transaction { envelope, .. }) = self.session.transaction() else { return };
        let (listener, store) = (&self.listener, self.shared.intake.store());
        let allowed = self.standing.check_header(listener, store, envelope, &mut header);
        let allowed = allowed.and_then(|()| policy::check_header(listener, &header));
        match allowed.and_then(|()| Gauge::new(&header).map_err(policy::too_complex)) {
            Ok(gauge) => {
                // A relay whose header proves nothing has only now become a stranger.
                self.checks = self.checks.take().or_else(|| self.begin_checks(envelope));
                if let Some(checks) = &mut self.checks {
                    checks.read_header(&header, self.shared.intake.store().now());
                }
                let body = self.shared.intake.store().write_body();
                let diversions = std::mem::take(&mut self.diversions);
                self.draft = Some(Draft { header, body, gauge, diversions });
            }
            Err(reply) => self.session.doom(reply),
        }
    }

    async fn body(&mut self, piece: &[u8]) {
        match self.extended_draft(piece).await {
            Ok(draft) => self.draft = Some(draft),
            Err(reply) => self.session.doom(reply),
        }
    }

    async fn message(&mut self, transaction: Transaction, rest: &[u8]) {
        match self.commit(&transaction, rest).await {
            Ok(accepted) => {
                self.session.accept_message(accepted.id());
                self.link.renew();
                self.deferrals = 0;
                self.forget_message();
            }
            Err(reply) => self.refuse(&transaction.envelope, &reply).await,
        }
    }

    async fn commit(&mut self, transaction: &Transaction, rest: &[u8]) -> Result<Accepted, Reply> {
        let draft = self.extended_draft(rest).await?;
        let (envelope, mut origin) = (&transaction.envelope, self.origin(transaction));
        let findings = match self.checks.take() {
            Some(checks) => Some(checks.finish().await?),
            None => (self.shared.verdicts.filter(|_| !self.standing.may_relay()))
                .map(|stated| stated.findings(envelope, &draft.header)),
        };
        let mut checked = match findings {
            Some(findings) => {
                let store = self.shared.intake.store();
                findings.judge(&self.listener, store, envelope, &mut origin).await?
            }
            None => Checked::default(),
        };
        let (client, listener, intake) = (self.client_name(), &self.listener, &self.shared.intake);
        let charge = self.standing.charge(listener, intake.store(), envelope.recipients.len());
        checked.writes.append(charge.into_iter().collect());
        let stamped = draft.stamp(transaction, origin, checked, &listener.site, intake);
        let stamped = policy::in_time(listener, stamped).await?.map_err(policy::trouble)?;
        stamped.commit(self.milters.as_deref_mut(), &client, listener, intake).await
    }

    /// Takes the draft, so that an error drops it.
    async fn extended_draft(&mut self, piece: &[u8]) -> Result<Draft, Reply> {
        let mut draft = self.draft.take().ok_or_else(|| policy::trouble("a body has no header"))?;
        draft.gauge.read(piece).map_err(policy::too_complex)?;
        policy::check_disk(&self.listener, self.shared.intake.store(), piece.len() as u64)?;
        policy::in_time(&self.listener, draft.body.write(piece)).await?.map_err(policy::trouble)?;
        if let Some(checks) = &mut self.checks {
            checks.read_body(piece).await;
        }
        Ok(draft)
    }

    fn forget_message(&mut self) {
        (self.header, self.draft) = (None, None);
    }

    async fn refuse(&mut self, envelope: &Envelope, reply: &Reply) {
        match reply.code {
            // RFC 5321 §3.8.
            421 => self.session.close(reply),
            _ => self.session.refuse(reply),
        }
        self.record(envelope, reply).await;
    }

    /// Temporary refusals never end a session, so their records need a bound of their own.
    async fn record(&mut self, envelope: &Envelope, reply: &Reply) {
        let header = self.header.take();
        self.forget_message();
        if !reply.is_permanent() {
            self.deferrals += 1;
            if self.deferrals > self.listener.smtp.max_errors {
                return;
            }
        }
        let (client, intake) = (self.client_name(), &self.shared.intake);
        let to = envelope.addresses().next().map(|address| address.as_str());
        info!(client, from = envelope.mail_from(), to, %reply, "refused");
        // The reserve is not for the records of the very mail that it keeps out.
        if policy::check_capacity(&self.listener, intake.store(), 0).is_ok() {
            let event = Event::new(Kind::Refused, format!("{reply} (client {client})"));
            intake.record_refusal(event.with_envelope(envelope), header.as_ref()).await;
        }
    }
}

/// The steps before the recipients at which filters have a say.
impl Conversation {
    async fn greet_if_filters_agree(&mut self) {
        let origin = self.origin(&Transaction::default());
        if let Some(milters) = &mut self.milters
            && let Err(reply) = milters.connect(origin).await
        {
            self.session.close(&reply);
            return self.record(&Envelope::default(), &reply).await;
        }
        self.session.greet();
    }

    async fn hello_if_filters_agree(&mut self, hello: Hello) {
        self.forget_message();
        let origin =
            Origin { helo: Some(hello.name.clone()), ..self.origin(&Transaction::default()) };
        if let Some(milters) = &mut self.milters
            && let Err(reply) = milters.hello(origin).await
        {
            return self.refuse(&Envelope::default(), &reply).await;
        }
        self.session.accept_hello(hello);
    }

    async fn filter_sender(
        &mut self,
        transaction: &Transaction,
        checked: Result<(), Reply>,
    ) -> Result<(), Reply> {
        checked?;
        let origin = self.milters.is_some().then(|| self.origin(transaction));
        match self.milters.as_mut().zip(origin) {
            Some((milters, origin)) => milters.mail(origin, &transaction.envelope).await,
            None => Ok(()),
        }
    }
}

/// What is known of the client.
impl Conversation {
    fn origin(&self, transaction: &Transaction) -> Origin {
        let (hello, options) = (self.session.hello(), &self.listener.options);
        Origin {
            remote_ip: self.client,
            helo: hello.map(|hello| hello.name.clone()),
            esmtp: hello.is_some_and(|hello| hello.extended),
            smtputf8: transaction.smtputf8,
            body_8bit: transaction.body_8bit,
            declared_size: transaction.declared_size,
            tls: self.tls.clone(),
            listener: Some(OriginListener {
                local_addr: options.socket.listen.to_string(),
                mode: options.mode.to_string(),
            }),
            authserv_id: self.listener.site.hostname.to_string(),
            ..self.standing.origin()
        }
    }

    fn begin_checks(&self, envelope: &Envelope) -> Option<Box<Checks>> {
        let helo = self.session.hello().map_or("", |hello| &hello.name);
        let begin =
            || Checks::begin(&self.listener, &self.shared.intake, self.client, helo, envelope);
        (!self.standing.may_relay() && self.shared.verdicts.is_none()).then(begin)
    }

    /// Such as `mail.example.com [192.0.2.1]`.
    fn client_name(&self) -> String {
        let address = self.client.map_or_else(|| "local".into(), |address| address.to_string());
        match self.session.hello() {
            Some(hello) => format!("{} [{address}]", hello.name),
            None => format!("[{address}]"),
        }
    }
}
