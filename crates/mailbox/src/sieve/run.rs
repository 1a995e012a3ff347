//! Runs a script on a message, and says what it asks for. It does no I/O.

use std::time::Duration;

use bytes::Bytes;
use pepsi_imap::flags::Flags;
use pepsi_mail::mime::{Part, readable_text};
use pepsi_mail::state::{SpamVerdict, State, key};
use pepsi_mail::{Address, Header};
use sieve::{Envelope, Event, Input, Mailbox, Recipient, Runtime, SpamStatus};

use super::program::{Program, address_in, contained};
use super::{MOST_REDIRECTS, cost, message};
use crate::folder::{Folder, SpecialUse};

const MOST_FOLDERS: usize = 32;
const MOST_FLAGS: usize = 32;
const DAY: u64 = 86_400;
/// The bounds of `:days` (RFC 5230 §4.1).
const PERIODS: (u64, u64) = (DAY, 90 * DAY);
/// The library's last field in a notice, before those that describe the text.
const LAST_FIELD: &str = "\r\nAuto-Submitted: auto-replied\r\n";

/// What a script sees.
pub struct Incoming {
    pub bytes: Bytes,
    pub sender: Option<Address>,
    pub recipient: Address,
    /// A notice of absence is sent only if the header names one of these, or of `:addresses`.
    pub own_addresses: Vec<Address>,
    pub spam_status: SpamStatus,
    pub folders: Vec<Folder>,
}

/// With none of them, the message is discarded.
#[derive(Debug, Default)]
pub struct Actions {
    pub filings: Vec<Filing>,
    pub redirects: Vec<Address>,
    pub rejection: Option<String>,
    pub vacation: Option<Vacation>,
    /// Their texts may then quote the message.
    pub has_variables: bool,
}

#[derive(Debug, Default)]
pub struct Filing {
    /// Empty for `keep`.
    pub folder: String,
    pub special_use: Option<SpecialUse>,
    pub creates: bool,
    pub flags: Flags,
}

#[derive(Debug, Default)]
pub struct Vacation {
    /// Notices with the same one count as one.
    pub handle: String,
    pub period: Duration,
    pub from: Option<Address>,
    pub subject: String,
    pub text: String,
}

/// RFC 5235 §3.2.
pub fn spam_status(state: &State) -> SpamStatus {
    match state.get(key::SPAM_FILTER).map(|it| it.verdict) {
        _ if state.is_junk() => SpamStatus::Spam,
        Some(SpamVerdict::Doubtful) if state.get(key::SPAM) != Some(false) => {
            SpamStatus::MaybeSpam(0.5)
        }
        _ => SpamStatus::Ham,
    }
}

/// The error says why the script has failed. None of its actions count then (RFC 5228 §2.10.6).
pub fn run(script: &str, incoming: &Incoming) -> Result<Actions, String> {
    let program = Program::new(script)?;
    let (header, body) = Header::split(incoming.bytes.clone());
    let readable = header.as_bytes().len() + cost::readable_body(&program, &header, body.len())?;
    let tree = Part::parse_leniently(&incoming.bytes.slice(..readable));
    let mut actions = Actions { has_variables: program.has_variables, ..Actions::default() };
    contained(|| {
        // Beyond its own limits, the library would drop actions without a word.
        let runtime = Runtime::new()
            .with_cpu_limit(usize::MAX)
            .with_max_redirects(usize::MAX)
            .with_max_out_messages(usize::MAX)
            .with_max_received_headers(usize::MAX)
            .with_max_variable_size(cost::LONGEST_VARIABLE)
            .with_default_vacation_expiry(7 * DAY)
            .with_vacation_use_orig_rcpt(true);
        let mut context = runtime
            .filter_parsed(message::convert(&incoming.bytes, &tree))
            .with_envelope_list(incoming.envelope())
            .with_spam_status(incoming.spam_status);
        let mut input = Input::script("", program.compiled);
        while let Some(event) = context.run(input) {
            input = actions.add(event.map_err(|error| error.to_string())?, incoming)?.into();
        }
        Ok(())
    })?;
    // The library has filled in the variables, so each subject could get a notice (RFC 5230 §4.2).
    if let Some(vacation) = actions.vacation.as_mut().filter(|_| program.has_variables) {
        vacation.handle = format!("{:?}{script}", incoming.sender.as_ref().map(Address::mailbox));
    }
    // RFC 5429 §2.4.
    let Actions { filings, redirects, rejection, vacation, .. } = &actions;
    if rejection.is_some() && (filings.len() + redirects.len() > 0 || vacation.is_some()) {
        return Err("it rejects a message that it also keeps, redirects or answers".into());
    }
    Ok(actions)
}

impl Incoming {
    fn envelope(&self) -> Vec<(Envelope, sieve::runtime::Variable)> {
        let sender = self.sender.as_ref().map(Address::to_string).unwrap_or_default();
        let mut envelope = vec![
            (Envelope::From, sender.into()),
            (Envelope::To, self.recipient.to_string().into()),
        ];
        envelope
            .extend(self.own_addresses.iter().map(|it| (Envelope::Orcpt, it.to_string().into())));
        envelope
    }

    /// RFC 5490 §3.1, RFC 8579 §3.
    fn has_folders(&self, mailboxes: &[Mailbox], uses: &[String]) -> bool {
        let mut named = Vec::new();
        for Mailbox::Name(name) | Mailbox::Id(name) in mailboxes {
            let name = folder_name(name);
            let Some(folder) = self.folders.iter().find(|it| it.name == name) else { return false };
            named.push(folder);
        }
        if named.is_empty() {
            named.extend(self.folders.iter().filter(|it| it.special_use.is_some()));
        }
        let is_there = |wanted| named.iter().any(|it| it.special_use == Some(wanted));
        uses.iter().all(|it| SpecialUse::of(it).is_some_and(is_there))
    }
}

impl Actions {
    /// Gives the answer, if the event is a question.
    fn add(&mut self, event: Event, incoming: &Incoming) -> Result<bool, String> {
        match event {
            Event::MailboxExists { mailboxes, special_use } => {
                return Ok(incoming.has_folders(&mailboxes, &special_use));
            }
            Event::Keep { flags, .. } => self.file(Filing::default(), &flags)?,
            Event::FileInto { folder, flags, special_use, create, .. } => {
                let filing = Filing {
                    folder: folder_name(&folder),
                    special_use: special_use.and_then(|it| SpecialUse::of(&it)),
                    creates: create,
                    flags: Flags::default(),
                };
                self.file(filing, &flags)?;
            }
            Event::SendMessage { recipient: Recipient::Address(to), message_id: 0, .. } => {
                let to = address_in(&to).ok_or("it redirects to what is not an address")?;
                if !self.redirects.iter().any(|it| it.canonical() == to.canonical()) {
                    self.redirects.push(to);
                }
                if self.redirects.len() > MOST_REDIRECTS {
                    return Err(format!("it redirects to more than {MOST_REDIRECTS} addresses"));
                }
            }
            Event::Reject { reason, .. } => self.rejection = Some(reason),
            // Only `vacation` asks this. The gate for replies will know.
            Event::DuplicateId { id, expiry, .. } => {
                if self.vacation.is_some() {
                    return Err("it runs vacation twice".into());
                }
                let period = Duration::from_secs(expiry.clamp(PERIODS.0, PERIODS.1));
                self.vacation = Some(Vacation { handle: id, period, ..Vacation::default() });
            }
            Event::CreatedMessage { message, .. } => {
                if let Some(vacation) = &mut self.vacation {
                    vacation.read(&message).ok_or("the text of vacation cannot be read")?;
                }
            }
            _ => {}
        }
        Ok(false)
    }

    fn file(&mut self, mut filing: Filing, flags: &[String]) -> Result<(), String> {
        for flag in flags.iter().flat_map(|it| it.split(' ')).take(MOST_FLAGS) {
            // RFC 5232 §2: what is no flag is ignored.
            let _ = filing.flags.add(flag);
        }
        self.filings.retain(|it| it.folder != filing.folder);
        self.filings.push(filing);
        if self.filings.len() > MOST_FOLDERS {
            return Err(format!("it files a message into more than {MOST_FOLDERS} folders"));
        }
        Ok(())
    }
}

impl Vacation {
    /// The library escapes nothing in the notice that it writes, so we take only its words.
    fn read(&mut self, notice: &[u8]) -> Option<()> {
        let notice = String::from_utf8_lossy(notice);
        let (fields, content) = notice.rsplit_once(LAST_FIELD)?;
        let header = Header::from(Bytes::from(format!("{fields}\r\n\r\n")));
        self.from = header.first("From").and_then(|it| address_in(&it.text()));
        self.subject = header.first("Subject").map(|it| it.text()).unwrap_or_default();
        let (header, body) = Header::split(content.to_owned().into());
        self.text = readable_text(&header, &body).ok()?;
        Some(())
    }
}

/// As IMAP would have it.
fn folder_name(name: &str) -> String {
    pepsi_imap::name::decode(name.as_bytes(), true).unwrap_or_else(|_| name.to_owned())
}
