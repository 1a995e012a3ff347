//! Admission in steps, for a client that hears an answer after each.

use std::sync::Arc;

use jiff::Timestamp;
use pepsi_directory::{Directory, Owner};
use pepsi_mail::mime::StructureCheck;
use pepsi_mail::state::{Junk, Origin};
use pepsi_mail::{Address, Envelope, Header, Recipient};
use pepsi_pipeline::{Accepted, Diversion, Diversions, Event, Intake, Kind};
use pepsi_smtp::Reply;
use pepsi_smtp::server::{Hello, Transaction};
use pepsi_store::BODY_CHUNK;
use tracing::info;

use crate::blocking::Blocking;
use crate::client::Client;
use crate::draft::Draft;
use crate::milters::Milters;
use crate::policy;
use crate::rules::Rules;
use crate::screen::{RateLimiter, Screen};
use crate::sender::{Checked, SenderChecks};
use crate::submission::Submission;
use crate::trouble::trouble;

/// The admission of one client's messages, one after another.
///
/// The caller keeps the [`Transaction`], and adds to it each recipient that passes. It also keeps
/// to the limits on sizes and on the number of recipients, as [`pepsi_smtp::server`] does, and gives
/// each refusal to [`Self::record_refusal`].
pub struct Admission {
    pub client: Client,
    connected_at: Timestamp,
    rules: Arc<Rules>,
    intake: Intake,
    screen: Screen,
    blocking: Blocking,
    milters: Option<Box<Milters>>,
    submission: Submission,
    /// Absent if the client has authenticated.
    checks: Option<Box<SenderChecks>>,
    /// The recipients that a stage has taken for itself.
    diversions: Diversions,
    /// The header as it came, by whose Message-ID a refusal can be found.
    header: Option<Header>,
    /// The message from its header on, unless it is refused.
    draft: Option<Draft>,
}

/// The client's coming and going.
impl Admission {
    pub fn new(client: Client, rules: Arc<Rules>, intake: Intake, rates: RateLimiter) -> Self {
        Self {
            milters: Milters::new(&rules, &intake),
            client,
            connected_at: intake.store().now(),
            rules,
            intake,
            screen: Screen::new(rates),
            blocking: Blocking::default(),
            submission: Submission::default(),
            checks: None,
            diversions: Diversions::new(),
            header: None,
            draft: None,
        }
    }

    pub async fn connect(&mut self) -> Result<(), Reply> {
        match self.milters_with_origin(&Transaction::default()) {
            Some((milters, origin)) => Box::pin(milters.connect(origin)).await,
            None => Ok(()),
        }
    }

    pub async fn hello(&mut self, hello: Hello) -> Result<(), Reply> {
        self.reset();
        if let Some((milters, origin)) = self.milters_with_origin(&Transaction::default()) {
            Box::pin(milters.hello(Origin { helo: Some(hello.name.clone()), ..origin })).await?;
        }
        self.client.hello = Some(hello);
        Ok(())
    }

    pub async fn close(&mut self) {
        if let Some(milters) = self.milters.take() {
            Box::pin(milters.quit()).await;
        }
    }
}

/// The steps of a message.
impl Admission {
    /// Begins a message. It may give the sender our own name in place of `localhost`.
    pub async fn mail(&mut self, transaction: &mut Transaction) -> Result<(), Reply> {
        let rules = &self.rules;
        if self.client.is_insider()
            && let Some(sender) = &mut transaction.envelope.sender
            && let Some(ours) =
                sender.instead_of_localhost(&rules.site.hostname, &rules.site.domains)
        {
            *sender = ours;
        }
        self.screen.begin_message();
        self.blocking = Blocking::default();
        self.diversions.clear();
        let envelope = &transaction.envelope;
        let allowed = self.submission.check_sender(
            &self.client,
            rules,
            &self.intake,
            envelope,
            self.connected_at,
        );
        policy::in_time(rules, allowed).await??;
        policy::check_capacity(rules, self.intake.store(), transaction.declared_size.unwrap_or(0))?;
        if let Some((milters, origin)) = self.milters_with_origin(transaction) {
            milters.mail(origin, envelope).await?;
        }
        self.checks = self.begin_checks(envelope);
        Ok(())
    }

    /// Whether `recipient` may join `envelope`. It may get our domain in place of `localhost`.
    pub async fn recipient(
        &mut self,
        envelope: &Envelope,
        recipient: &mut Recipient,
    ) -> Result<(), Reply> {
        if self.may_relay()
            && let Some(ours) = self.meant_by_localhost(&recipient.address).await
        {
            recipient.address = ours;
        }
        let checked = self.check_recipient(envelope.sender.as_ref(), &recipient.address).await;
        let checked = self.submission.check_room(envelope.recipients.len()).and(checked);
        let diversion = match &mut self.milters {
            Some(milters) => milters.recipient(recipient, checked).await?,
            None => checked?,
        };
        self.diversions.extend(diversion.map(|diversion| (recipient.address.clone(), diversion)));
        Ok(())
    }

    /// Here and in the body, lines end in CRLF.
    pub async fn header(&mut self, envelope: &Envelope, mut header: Header) -> Result<(), Reply> {
        self.header = Some(header.clone());
        let Self { client, rules, intake, submission, .. } = self;
        let allowed = submission.check_header(client, rules, intake, envelope, &mut header);
        policy::in_time(rules, allowed).await??;
        policy::check_header(rules, &header)?;
        let structure = StructureCheck::new(&header, rules.options.max_header_size.0);
        let structure = structure.map_err(policy::too_complex)?;
        // A relay whose header proves nothing has only now become a stranger, as has a delivery
        // agent.
        self.checks = self.checks.take().or_else(|| self.begin_checks(envelope));
        let store = self.intake.store();
        if let Some(checks) = &mut self.checks {
            checks.read_header(&header, store.now());
        }
        let diversions = std::mem::take(&mut self.diversions);
        self.draft = Some(Draft { header, body: store.write_body(), structure, diversions });
        Ok(())
    }

    pub async fn body(&mut self, piece: &[u8]) -> Result<(), Reply> {
        self.draft = Some(self.extended_draft(piece).await?);
        Ok(())
    }

    /// Ends the body with `rest`, and commits the message.
    pub async fn finish(
        &mut self,
        transaction: &Transaction,
        rest: &[u8],
    ) -> Result<Accepted, Reply> {
        let draft = self.extended_draft(rest).await?;
        let envelope = &transaction.envelope;
        let mut origin = self.origin(transaction);
        let findings = match self.checks.take() {
            Some(checks) => Some(checks.finish().await?),
            None => (self.client.stated_results.filter(|_| self.is_checked()))
                .map(|stated| stated.findings(envelope, &draft.header)),
        };
        let Self { client, rules, intake, submission, milters, blocking, .. } = self;
        let store = intake.store();
        let mut checked = Checked::default();
        if let Some(mut findings) = findings {
            if submission.is_forward() {
                findings = findings.of_forward();
            }
            let is_exempt = policy::is_only_for_postmaster(&rules.site, envelope);
            let options = &rules.options.sender;
            checked = findings.judge(options, is_exempt, store, envelope, &mut origin).await?;
        }
        submission.check_signatures(&checked.auth)?;
        checked.writes.append(submission.charge(rules, store, envelope));
        let blocks = std::mem::take(blocking).finish(envelope, &draft.header, intake);
        let blocks = policy::in_time(rules, blocks).await??;
        let stamped = draft.stamp(transaction, origin, checked, blocks, &rules.site, intake);
        let stamped = policy::in_time(rules, stamped).await?.map_err(trouble)?;
        let accepted = stamped.commit(milters.as_deref_mut(), client, rules, intake).await?;
        self.reset();
        Ok(accepted)
    }

    /// Gives up what has come of a message.
    pub fn reset(&mut self) {
        self.header = None;
        self.draft = None;
    }

    /// Puts it in the log and the history, and gives up what has come of the message.
    pub async fn record_refusal(&mut self, envelope: &Envelope, reply: &Reply) {
        let header = self.header.take();
        self.reset();
        let client = &self.client;
        let to = envelope.addresses().next().map(Address::as_str);
        let from = envelope.mail_from();
        info!(client = client.name(), login = client.login(), from, to, %reply, "refused");
        // The reserve is not for the records of the very mail that it keeps out.
        if policy::check_capacity(&self.rules, self.intake.store(), 0).is_ok() {
            let event = Event::new(Kind::Refused, format!("{reply} (client {client})"));
            self.intake.record_refusal(event.with_envelope(envelope), header.as_ref()).await;
        }
    }

    /// The most memory that the message takes, once its header has come. Its body goes to the
    /// store chunk by chunk, or is dropped as it comes if the message is refused.
    pub fn memory(&self, largest_piece: usize) -> Option<usize> {
        match &self.draft {
            Some(draft) => Some(draft.header.as_bytes().len() + BODY_CHUNK + largest_piece),
            None => self.header.as_ref().map(|header| header.as_bytes().len()),
        }
    }
}

impl Admission {
    /// An alias for the address as it stands comes first.
    async fn meant_by_localhost(&mut self, address: &Address) -> Option<Address> {
        let (site, intake) = (&self.rules.site, &self.intake);
        let ours = address.instead_of_localhost(site.main_domain(), &site.domains)?;
        let pipeline = intake.pipeline();
        let owner = Directory::new(&pipeline, intake.store()).owner(address).await;
        (!matches!(owner, Ok(Owner::Alias(_) | Owner::CatchAll(_)))).then_some(ours)
    }

    /// In this order, listed and hasty clients learn nothing of who exists, and only mail that
    /// would be accepted enters the greylist.
    async fn check_recipient(
        &mut self,
        sender: Option<&Address>,
        address: &Address,
    ) -> Result<Option<Diversion>, Reply> {
        let may_relay = self.may_relay();
        let Self { client, rules, intake, screen, blocking, .. } = self;
        let options = &rules.options.screening;
        let screened = client.address.filter(|client| {
            !may_relay
                && !options.exempts(*client)
                && !policy::is_our_postmaster(&rules.site, address)
        });
        if let Some(client) = screened {
            screen.check_client(client, options, intake).await?;
        }
        let diversion = policy::check_recipient(rules, intake, address, may_relay).await?;
        policy::in_time(rules, Box::pin(blocking.check_recipient(sender, address, intake)))
            .await??;
        // A program that calls `sendmail` would not try again, so its mail waits in the queue.
        if diversion.is_none() && client.address.is_some() {
            policy::check_quota(rules, intake, address).await?;
        }
        if let Some(client) = screened
            && screen.needs_greylisting(options)
        {
            let checked = options.check_greylist(intake.store(), client, sender, address);
            policy::in_time(rules, checked).await??;
        }
        Ok(diversion)
    }

    /// Takes the draft, so that an error drops it.
    async fn extended_draft(&mut self, piece: &[u8]) -> Result<Draft, Reply> {
        let mut draft = self.draft.take().ok_or_else(|| trouble("a body has no header"))?;
        draft.structure.read(piece).map_err(policy::too_complex)?;
        policy::check_disk(&self.rules, self.intake.store(), piece.len() as u64)?;
        policy::in_time(&self.rules, draft.body.write(piece)).await?.map_err(trouble)?;
        if let Some(checks) = &mut self.checks {
            checks.read_body(piece).await;
        }
        Ok(draft)
    }

    fn may_relay(&self) -> bool {
        self.submission.may_relay(&self.client)
    }

    fn is_checked(&self) -> bool {
        !self.may_relay() || self.submission.is_forward()
    }

    fn begin_checks(&self, envelope: &Envelope) -> Option<Box<SenderChecks>> {
        if !self.is_checked() || self.client.stated_results.is_some() {
            return None;
        }
        let Rules { options, site, .. } = &*self.rules;
        let dns = self.intake.pipeline().dns.clone();
        let helo = self.client.hello.as_ref().map_or("", |hello| &hello.name);
        // A delivery agent's address says nothing of the sender.
        let client = self.client.address.filter(|_| !self.submission.is_forward());
        let mut checks =
            SenderChecks::begin(&options.sender, &site.hostname, dns, client, helo, envelope);
        if let Some(sender) = &envelope.sender
            && self.intake.pipeline().receiving().any(|it| it.program.name == Junk::SPAM_FILTER)
        {
            checks.look_up_sender(sender.domain().clone());
        }
        Some(checks)
    }

    fn milters_with_origin(&mut self, transaction: &Transaction) -> Option<(&mut Milters, Origin)> {
        let origin = self.milters.is_some().then(|| self.origin(transaction));
        self.milters.as_deref_mut().zip(origin)
    }

    fn origin(&self, transaction: &Transaction) -> Origin {
        let hello = self.client.hello.as_ref();
        Origin {
            remote_ip: self.client.address,
            helo: hello.map(|hello| hello.name.clone()),
            esmtp: hello.is_some_and(|hello| hello.extended),
            smtputf8: transaction.smtputf8,
            body_8bit: transaction.body_8bit,
            declared_size: transaction.declared_size,
            tls: self.client.tls.clone(),
            listed_by: self.screen.listed_by(),
            listener: self.rules.listener.clone(),
            authserv_id: self.rules.site.hostname.to_string(),
            ..self.submission.origin(&self.client)
        }
    }
}
