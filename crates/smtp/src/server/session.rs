//! One client's conversation: which command may come when, and what it is told.
//!
//! An idle session holds no buffer.

use std::mem::{replace, take};
use std::sync::Arc;

use memchr::memchr;
use pepsi_mail::{Envelope, Recipient, Status};

use super::command::{self, Command};
use super::content::Content;
use super::sasl::{Exchange, Step};
use super::{Hello, Request, Settings, Tls, Transaction, replies};
use crate::Reply;

#[derive(Debug)]
pub struct Session {
    settings: Arc<Settings>,
    tls: Tls,
    auth: Auth,
    hello: Option<Hello>,
    transaction: Option<Transaction>,
    /// Present from `DATA` or the first `BDAT` until the reply to the message.
    content: Option<Content>,
    expecting: Expecting,
    errors: usize,
    input: Vec<u8>,
    /// How much of `input` has been dealt with.
    consumed: usize,
    output: Vec<u8>,
}

/// Where a session stands with `AUTH`.
#[derive(Debug)]
enum Auth {
    Unavailable,
    Offered,
    /// The next line is a response, not a command.
    Exchanging(Exchange),
    Done,
}

/// What the next bytes of input are.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Expecting {
    Command,
    /// The rest of a command that was refused for its length.
    EndOfLine,
    Data,
    Chunk {
        left: u64,
        last: bool,
    },
    /// Not looked at until the message, or a chunk of it, has had its reply.
    EndOfPart {
        last: bool,
    },
    Nothing,
}

impl Session {
    /// Nothing is said until the driver calls [`Self::greet`] or [`Self::close`].
    pub fn new(settings: Arc<Settings>, tls: Tls) -> Self {
        Self {
            settings,
            tls,
            auth: Auth::Unavailable,
            hello: None,
            transaction: None,
            content: None,
            expecting: Expecting::Command,
            errors: 0,
            input: Vec::new(),
            consumed: 0,
            output: Vec::new(),
        }
    }

    /// Offers `AUTH` whenever TLS is active.
    pub fn offer_auth(&mut self) {
        self.auth = Auth::Offered;
    }

    pub fn receive(&mut self, bytes: &[u8]) {
        self.input.extend_from_slice(bytes);
    }

    /// The replies that are still to be written.
    pub fn take_output(&mut self) -> Vec<u8> {
        take(&mut self.output)
    }

    pub fn hello(&self) -> Option<&Hello> {
        self.hello.as_ref()
    }

    pub fn transaction(&self) -> Option<&Transaction> {
        self.transaction.as_ref()
    }

    /// Works through the input until the driver is needed.
    pub fn next_request(&mut self) -> Request {
        loop {
            let is_complete = self.expecting == Expecting::EndOfPart { last: true };
            let content = self.content.as_mut();
            if let Some(part) = content.and_then(|c| c.next_part(&self.settings, is_complete)) {
                return part;
            }
            let request = match self.expecting {
                Expecting::Nothing => Some(Request::Close),
                Expecting::EndOfPart { last } => self.end_part(last),
                _ if self.unread().is_empty() => Some(self.need_input()),
                Expecting::Command => self.read_command(),
                Expecting::EndOfLine => self.skip_line(),
                Expecting::Data => self.read_data(),
                Expecting::Chunk { left, last } => self.read_chunk(left, last),
            };
            if let Some(request) = request {
                return request;
            }
        }
    }
}

/// The driver's answers.
impl Session {
    pub fn greet(&mut self) {
        self.say(&replies::greeting(&self.settings));
    }

    pub fn accept_hello(&mut self, hello: Hello) {
        let offers_auth = matches!(self.auth, Auth::Offered);
        self.say(&replies::hello(&self.settings, hello.extended, self.tls, offers_auth));
        self.hello = Some(hello);
    }

    pub fn accept_auth(&mut self) {
        self.auth = Auth::Done;
        self.say(&replies::AUTH_OK);
    }

    pub fn accept_mail(&mut self, transaction: Transaction) {
        self.transaction = Some(transaction);
        self.say(&replies::SENDER_OK);
    }

    /// A recipient that is given twice gets one copy.
    pub fn accept_recipient(&mut self, recipient: Recipient) {
        if let Some(Transaction { envelope, .. }) = &mut self.transaction
            && !envelope.recipients.contains(&recipient)
        {
            envelope.recipients.push(recipient);
        }
        self.say(&replies::RECIPIENT_OK);
    }

    /// Takes responsibility for the message (RFC 5321 §6.1): only after a durable commit.
    pub fn accept_message(&mut self, queue_id: impl std::fmt::Display) {
        self.errors = 0;
        self.say(&Reply::new(250, Status::OK, format!("Queued as {queue_id}")));
    }

    /// Turns down what was last requested.
    pub fn refuse(&mut self, reply: &Reply) {
        self.say(reply);
        self.errors += usize::from(reply.is_permanent());
        if self.errors >= self.settings.max_errors {
            self.close(&replies::TOO_MANY_ERRORS);
        }
    }

    /// Turns down the message that is arriving. The client hears `reply` once it listens again.
    pub fn doom(&mut self, reply: Reply) {
        if let Some(content) = &mut self.content {
            content.doom(reply);
        }
    }

    /// Ends the session with these last words.
    pub fn close(&mut self, reply: &Reply) {
        self.say(reply);
        self.content = None;
        self.expecting = Expecting::Nothing;
    }
}

/// Commands. `None` means that the driver is not needed.
impl Session {
    fn read_command(&mut self) -> Option<Request> {
        let end = memchr(b'\n', self.unread()).map(|newline| newline + 1);
        if end.unwrap_or(self.unread().len()) as u64 > self.settings.max_line_length {
            self.expecting = Expecting::EndOfLine;
            let reply = match self.take_exchange() {
                Some(_) => replies::AUTH_TOO_LONG,
                None => replies::line_too_long(self.settings.max_line_length),
            };
            self.refuse(&reply);
            return None;
        }
        let Some(end) = end else { return Some(self.need_input()) };
        let input = take(&mut self.input);
        let line = &input[self.consumed..][..end];
        self.consumed += end;
        let outcome = match self.take_exchange() {
            Some(exchange) => exchange.answer(line).map(|step| self.follow(step)),
            None => command::parse(line).and_then(|command| self.execute(command)),
        };
        self.input = input;
        if matches!(outcome, Ok(Some(Request::StartTls))) {
            // What was sent in the clear must not pass for protected (RFC 3207 §4.2).
            self.consumed = self.input.len();
        }
        outcome.unwrap_or_else(|reply| {
            self.refuse(&reply);
            None
        })
    }

    fn skip_line(&mut self) -> Option<Request> {
        let end = memchr(b'\n', self.unread()).map(|newline| newline + 1);
        self.consumed += end.unwrap_or(self.unread().len());
        if end.is_some() {
            self.expecting = Expecting::Command;
        }
        None
    }

    fn execute(&mut self, command: Command<'_>) -> Result<Option<Request>, Reply> {
        match command {
            Command::Hello(hello) => {
                self.reset();
                return Ok(Some(Request::Hello(hello)));
            }
            Command::Auth(arguments) => return self.begin_auth(arguments),
            Command::Mail(arguments) => return self.mail(arguments).map(Some),
            Command::Rcpt(arguments) => return self.recipient(arguments).map(Some),
            Command::StartTls => return self.start_tls().map(Some),
            Command::Rset => {
                self.reset();
                self.say(&replies::OK);
                return Ok(Some(Request::Reset));
            }
            Command::Data => self.begin_data()?,
            Command::Bdat { size, last } => self.begin_chunk(size, last),
            Command::Noop => self.say(&replies::OK),
            Command::Vrfy => self.say(&replies::CANNOT_VERIFY),
            Command::Help => self.say(&replies::HELP),
            Command::Quit => self.close(&replies::GOODBYE),
            Command::Fatal(reply) => self.close(&reply),
        }
        Ok(None)
    }

    fn mail(&mut self, arguments: &[u8]) -> Result<Request, Reply> {
        if self.hello.is_none() {
            return Err(replies::out_of_order("Send EHLO first"));
        }
        if self.transaction.is_some() {
            return Err(replies::out_of_order("A sender was already given"));
        }
        let mail = match command::mail(arguments) {
            Ok(mail) => mail,
            Err(reply) => return Ok(self.refused(Envelope::default(), reply)),
        };
        let limit = self.settings.max_message_size;
        Ok(if mail.declared_size.is_some_and(|size| size > limit) {
            self.refused(mail.envelope, replies::message_too_large(limit))
        } else if !mail.smtputf8 && !mail.envelope.mail_from().is_ascii() {
            self.refused(mail.envelope, replies::NEEDS_SMTPUTF8)
        } else if mail.require_tls && self.tls != Tls::Active {
            self.refused(mail.envelope, replies::REQUIRETLS_NEEDS_TLS)
        } else {
            Request::Mail(mail)
        })
    }

    fn recipient(&mut self, arguments: &[u8]) -> Result<Request, Reply> {
        let Transaction { envelope, smtputf8, .. } = self.open_transaction()?;
        let limit = self.settings.max_recipients;
        let (recipients, reply) = match command::recipient(arguments, &self.settings.postmaster) {
            Err(reply) => (Vec::new(), reply),
            Ok(recipient) if !smtputf8 && !recipient.address.as_str().is_ascii() => {
                (vec![recipient], replies::NEEDS_SMTPUTF8)
            }
            Ok(recipient) if envelope.recipients.len() >= limit => {
                (vec![recipient], replies::too_many_recipients(limit))
            }
            Ok(recipient) => return Ok(Request::Recipient(recipient)),
        };
        Ok(self.refused(envelope.with_recipients(recipients), reply))
    }

    fn start_tls(&mut self) -> Result<Request, Reply> {
        match self.tls {
            Tls::Unavailable => Err(replies::NOT_IMPLEMENTED),
            Tls::Active => Err(replies::out_of_order("TLS is already active")),
            Tls::Offered => {
                // RFC 3207 §4.2: all that the client said so far is forgotten.
                self.reset();
                (self.hello, self.tls) = (None, Tls::Active);
                self.say(&replies::START_TLS);
                Ok(Request::StartTls)
            }
        }
    }

    /// The transaction, while its envelope can still grow.
    fn open_transaction(&self) -> Result<&Transaction, Reply> {
        if self.content.is_some() {
            return Err(replies::out_of_order("Finish the message with BDAT LAST"));
        }
        self.transaction.as_ref().ok_or_else(|| replies::out_of_order("Send MAIL first"))
    }
}

/// Authentication (RFC 4954 §4).
impl Session {
    fn begin_auth(&mut self, arguments: &[u8]) -> Result<Option<Request>, Reply> {
        match self.auth {
            Auth::Unavailable => Err(replies::NOT_IMPLEMENTED),
            Auth::Done => Err(replies::out_of_order("Already authenticated")),
            _ if self.tls != Tls::Active => Err(replies::AUTH_NEEDS_TLS),
            _ if self.hello.is_none() => Err(replies::out_of_order("Send EHLO first")),
            _ if self.transaction.is_some() => Err(replies::out_of_order("Send RSET first")),
            _ => Exchange::begin(arguments).map(|step| self.follow(step)),
        }
    }

    fn follow(&mut self, step: Step) -> Option<Request> {
        match step {
            Step::Ask(exchange) => {
                self.say(&exchange.challenge());
                self.auth = Auth::Exchanging(exchange);
                None
            }
            Step::Done(credentials) => Some(Request::Auth(credentials)),
        }
    }

    fn take_exchange(&mut self) -> Option<Exchange> {
        match replace(&mut self.auth, Auth::Offered) {
            Auth::Exchanging(exchange) => Some(exchange),
            other => {
                self.auth = other;
                None
            }
        }
    }
}

/// The message itself.
impl Session {
    fn begin_data(&mut self) -> Result<(), Reply> {
        self.check_envelope()?;
        self.content = Some(Content::default());
        self.expecting = Expecting::Data;
        self.say(&replies::SEND_DATA);
        Ok(())
    }

    /// A chunk follows even a refused `BDAT`, and must not be read as commands (RFC 3030 §2).
    fn begin_chunk(&mut self, size: u64, last: bool) {
        let refusal = self.content.is_none().then(|| self.check_envelope().err()).flatten();
        let content = self.content.get_or_insert_default();
        let limit = self.settings.max_message_size;
        let is_too_large = content.size().saturating_add(size) > limit;
        if let Some(reply) = refusal.or(is_too_large.then(|| replies::message_too_large(limit))) {
            content.doom(reply);
        }
        self.expect_chunk(size, last);
    }

    fn check_envelope(&self) -> Result<(), Reply> {
        let has_recipients = !self.open_transaction()?.envelope.recipients.is_empty();
        has_recipients.then_some(()).ok_or(replies::NO_RECIPIENTS)
    }

    fn read_data(&mut self) -> Option<Request> {
        let unread = &self.input[self.consumed..];
        let end = self.content.get_or_insert_default().add_data(unread);
        self.consumed += end.unwrap_or(unread.len());
        if end.is_some() {
            self.expecting = Expecting::EndOfPart { last: true };
        }
        None
    }

    fn read_chunk(&mut self, left: u64, last: bool) -> Option<Request> {
        let unread = &self.input[self.consumed..];
        let length = left.min(unread.len() as u64);
        self.content.get_or_insert_default().add_chunk(&unread[..length as usize]);
        self.consumed += length as usize;
        self.expect_chunk(left - length, last);
        None
    }

    fn expect_chunk(&mut self, left: u64, last: bool) {
        self.expecting = match left {
            0 => Expecting::EndOfPart { last },
            _ => Expecting::Chunk { left, last },
        };
    }

    fn end_part(&mut self, last: bool) -> Option<Request> {
        self.expecting = Expecting::Command;
        let refusal = self.content.as_mut()?.take_refusal();
        if refusal.is_none() && !last {
            self.say(&replies::OK);
            return None;
        }
        let rest = self.content.take()?.take_held();
        let Some(transaction) = self.transaction.take() else {
            self.refuse(&refusal?);
            return None;
        };
        Some(match refusal {
            Some(reply) => self.refused(transaction.envelope, reply),
            None => Request::Message { transaction, rest },
        })
    }
}

impl Session {
    fn unread(&self) -> &[u8] {
        &self.input[self.consumed..]
    }

    fn need_input(&mut self) -> Request {
        self.input = self.unread().to_vec();
        self.consumed = 0;
        Request::Input
    }

    fn say(&mut self, reply: &Reply) {
        reply.render(&mut self.output);
    }

    fn refused(&mut self, envelope: Envelope, reply: Reply) -> Request {
        self.refuse(&reply);
        Request::Refused { envelope, reply }
    }

    fn reset(&mut self) {
        (self.transaction, self.content) = (None, None);
    }
}
