//! The mail around a link: the recipient's notice, the sender's, and a reply from the page.

use bytes::Bytes;
use jiff::Timestamp;
use pepsi_directory::roster;
use pepsi_mail::compose::{Letter, readable_time};
use pepsi_mail::{Address, Envelope, Header};
use pepsi_pipeline::{ReaderLanguage, Site};
use pepsi_store::Message;

use super::words::{LINK_NOTICE, LINK_SUBJECT};
use super::{Content, Issuer, Link, Passcode, Token, WORDS};

/// What goes to a link's sender comes from this user at the main domain, who takes no mail.
const NOTICE_USER: &str = "secure-link-noreply";

pub fn is_notice_address(address: &Address, site: &Site) -> bool {
    address.domain() == site.main_domain() && address.user() == NOTICE_USER
}

/// It tells nothing of the message, not even its subject: only its author's name, from `header`.
pub(super) fn link(
    issuer: &Issuer,
    link: &Link,
    token: &Token,
    header: &Header,
    language: ReaderLanguage,
) -> (Header, Bytes) {
    let name = name_of(&link.sender, header);
    let sender = match &name {
        Some(name) => format!("{name} <{}>", link.sender),
        None => link.sender.to_string(),
    };
    let organisation = issuer.site.organisation();
    let url = format!("{}{}", issuer.public_url, token.path());
    let until = readable_time(link.expires_at);
    let values = [
        ("name", name.as_deref().unwrap_or(link.sender.as_str())),
        ("sender", sender.as_str()),
        ("organisation", organisation.as_str()),
        ("link", url.as_str()),
        ("until", until.as_str()),
    ];
    let letter = Letter {
        from: link.sender.clone(),
        to: link.recipient.clone(),
        subject: WORDS.say(language, LINK_SUBJECT, &values),
        text: WORDS.say(language, LINK_NOTICE, &values),
        from_name: name,
        date: link.created_at,
        hostname: issuer.site.hostname.clone(),
    };
    letter.compose_with(&[("Content-Language", language.tag())])
}

/// None for a user who passes on another's message.
fn name_of(sender: &Address, header: &Header) -> Option<String> {
    header.author().filter(|author| author.mailbox() == sender.mailbox())?;
    let (_, name) = roster::mailboxes(header.first("From")?.decoded().trim()).pop()?;
    name.map(pepsi_mail::clean)
}

pub(super) fn passcodes(
    site: &Site,
    any: &Link,
    content: &Content,
    passcodes: &[(&Address, Passcode)],
) -> Message {
    let line = |(recipient, passcode): &(_, _)| format!("    {passcode}  for {recipient}\n");
    let text = format!(
        "Your message \"{}\" could not be encrypted for the recipients\n\
         below, so each was sent a link to read it on the web. To open it, they need\n\
         their passcode from you:\n\n{}\n\
         Pass it on by telephone, by text message or in person, and not by e-mail.\n\
         Nobody else has it, and it cannot be recovered.\n\n\
         The message can be read until {}.\n\n\
         An answer to this notice goes only to yourself.\n",
        content.view.subject,
        passcodes.iter().map(line).collect::<String>(),
        readable_time(any.expires_at),
    );
    let subject = format!("Passcode for your message to {}", any.recipient);
    let letter = any.letter(subject, text, site, any.created_at);
    to_sender(&letter, content.message_id.as_deref(), &any.sender, &[])
}

impl Link {
    /// It is from us, since we cannot vouch for the recipient's domain, and goes to the sender alone.
    pub fn reply(&self, content: &Content, text: &str, site: &Site, now: Timestamp) -> Message {
        let subject = &content.view.subject;
        let is_reply = subject.get(..3).is_some_and(|it| it.eq_ignore_ascii_case("re:"));
        let subject = format!("{}{subject}", if is_reply { "" } else { "Re: " });
        let letter = Letter {
            from_name: Some(format!("{} via secure link", self.recipient)),
            ..self.letter(subject, text.to_owned(), site, now)
        };
        let fields = [("Auto-Submitted", "no")];
        to_sender(&letter, content.message_id.as_deref(), &self.recipient, &fields)
    }

    /// It cannot name the subject, which is sealed.
    pub fn lock_notice(&self, site: &Site, now: Timestamp) -> Message {
        let opened = match self.opened_at {
            Some(time) => format!("It was first opened on {}.", readable_time(time)),
            None => "Nobody has opened it.".into(),
        };
        let text = format!(
            "The link to your message of {} to {}\n\
             is locked for good, because a wrong passcode was given too often.\n\
             {opened}\n\n\
             Ask the recipient whether that was them. If not, somebody else has seen\n\
             their mail. To give them a new link and passcode, send the message again.\n",
            readable_time(self.created_at),
            self.recipient,
        );
        let subject = format!("The secure link for {} is locked", self.recipient);
        to_sender(&self.letter(subject, text, site, now), None, &self.sender, &[])
    }

    fn letter(&self, subject: String, text: String, site: &Site, date: Timestamp) -> Letter {
        Letter {
            // Only a domain that leaves no room for that user can fail.
            from: Address::new(NOTICE_USER, site.main_domain())
                .unwrap_or_else(|_| self.sender.clone()),
            from_name: Some(format!("{} secure link", site.organisation())),
            to: self.sender.clone(),
            subject,
            text,
            date,
            hostname: site.hostname.clone(),
        }
    }
}

/// In the thread of the message with `id`. With the null sender, no bounce can carry it elsewhere.
fn to_sender(
    letter: &Letter,
    id: Option<&str>,
    reply_to: &Address,
    fields: &[(&'static str, &str)],
) -> Message {
    let thread = id.into_iter().flat_map(|id| [("In-Reply-To", id), ("References", id)]);
    let fields: Vec<_> = thread.chain(fields.iter().copied()).collect();
    let (mut header, body) = letter.compose_with(&fields);
    let reply_to = reply_to.to_ascii().unwrap_or_else(|| reply_to.clone());
    header.append("Reply-To", &format!("<{reply_to}>"));
    Message::generated(Envelope::new(None, [letter.to.clone()]), (header, body))
}
