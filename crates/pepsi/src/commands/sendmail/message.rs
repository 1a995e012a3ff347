//! Makes a message and its envelope out of what a local program wrote.

use std::collections::HashSet;
use std::io::BufRead;

use jiff::Timestamp;
use pepsi_mail::compose::{self, Letter};
use pepsi_mail::{Address, Envelope, Header, Recipient};
use pepsi_services::ingress::sendmail::{Counter, Mail};

use super::{Arguments, Code, Exit, addresses};

const ADDRESS_FIELDS: [&str; 6] = ["From", "Sender", "Reply-To", "To", "Cc", "Bcc"];

pub fn read(
    input: impl BufRead,
    arguments: &Arguments,
    login: &str,
    counter: &Counter,
) -> Result<Mail, Exit> {
    let parse = |text: &str, domain| {
        addresses::parse(text.as_bytes(), domain).map_err(|it| Code::Usage.because(it))
    };
    // That is the address which the sender rules give a login.
    let own = Address::new(login, &counter.hostname).map_err(|it| Code::NoUser.because(it))?;
    let sender = arguments.sender.as_deref().map(|text| parse(text, &counter.hostname));
    let sender = match sender.transpose()? {
        Some(named) if named.len() > 1 => return Err(Code::Usage.because("-f takes one address")),
        Some(mut named) => named.pop(),
        None => Some(own.clone()),
    };
    let mut recipients = parse(&arguments.recipients.join(","), &counter.domain)?;
    if recipients.is_empty() && !arguments.reads_recipients {
        return Err(
            Code::Usage.because("name a recipient, or give -t to take them from the header")
        );
    }

    let (header, body) = read_lines(input, arguments.ignores_dots, counter.max_message_size)?;
    let mut header = qualified(&header, &own, counter);
    if arguments.reads_recipients {
        recipients.extend(recipients_in(&header, counter)?);
    }
    if recipients.is_empty() {
        return Err(Code::DataErr.because("the header names no recipient"));
    }
    complete(&mut header, sender.as_ref().unwrap_or(&own), arguments, counter);

    let mut seen = HashSet::new();
    recipients.retain(|address| seen.insert(address.clone()));
    let recipient = |address| Recipient { address, notify: arguments.notify.clone(), orcpt: None };
    let recipients = recipients.into_iter().map(recipient).collect();
    let envelope =
        Envelope { sender, recipients, ret: arguments.ret, envid: arguments.envid.clone() };
    Ok(Mail { envelope, content: [&header.as_bytes()[..], &body].concat().into() })
}

/// The header and the body, with CRLF. The first line that is no field begins the body.
fn read_lines(
    input: impl BufRead,
    ignores_dots: bool,
    limit: u64,
) -> Result<(Header, Vec<u8>), Exit> {
    let (mut header, mut body, mut is_in_header) = (Vec::new(), Vec::new(), true);
    // Room for what is left out: a `From ` line, and the dot.
    for (number, line) in input.take(limit.saturating_add(4096)).split(b'\n').enumerate() {
        let line = line.map_err(|error| Code::IoErr.because(error))?;
        let line = line.strip_suffix(b"\r").unwrap_or(&line);
        if line == b"." && !ignores_dots {
            break;
        }
        if number == 0 && is_mbox_separator(line) {
            continue;
        }
        let is_continued = !header.is_empty() && matches!(line, [b' ' | b'\t', ..]);
        if is_in_header && !is_continued && !is_field(line) {
            is_in_header = false;
            if line.is_empty() {
                continue;
            }
        }
        let part = if is_in_header { &mut header } else { &mut body };
        part.extend_from_slice(line);
        part.extend_from_slice(b"\r\n");
        if (header.len() + body.len()) as u64 > limit {
            return Err(Code::DataErr.because(format!("the message is larger than {limit} bytes")));
        }
    }
    header.extend_from_slice(b"\r\n");
    Ok((Header::split(header.into()).0, body))
}

/// RFC 4155: `From`, a sender and a time.
fn is_mbox_separator(line: &[u8]) -> bool {
    let has_time = line.windows(3).any(|it| matches!(it, [b'0'..=b'9', b':', b'0'..=b'9']));
    line.starts_with(b"From ") && line.len() < 1000 && has_time
}

fn is_field(line: &[u8]) -> bool {
    let colon = line.iter().position(|byte| *byte == b':');
    colon.is_some_and(|colon| colon > 0 && line[..colon].iter().all(u8::is_ascii_graphic))
}

fn qualified(header: &Header, own: &Address, counter: &Counter) -> Header {
    let mut fields = Vec::new();
    for field in header.fields() {
        if !ADDRESS_FIELDS.iter().any(|name| field.is(name)) {
            fields.extend_from_slice(field.raw());
            continue;
        }
        fields.extend_from_slice(format!("{}:", field.name()).as_bytes());
        fields.extend(addresses::rewrite_logins(field.raw_value(), |login| match login {
            // cron writes this for every user's job, and only root may send as root.
            "root" if field.is("From") => own.to_string(),
            _ if field.is("From") || field.is("Sender") => format!("{login}@{}", counter.hostname),
            _ => format!("{login}@{}", counter.domain),
        }));
    }
    fields.extend_from_slice(b"\r\n");
    Header::split(fields.into()).0
}

/// A message that is sent anew goes to those whom its `Resent-` fields name (RFC 5322 §3.6.6).
fn recipients_in(header: &Header, counter: &Counter) -> Result<Vec<Address>, Exit> {
    let resent = ["Resent-To", "Resent-Cc", "Resent-Bcc"];
    let is_resent = resent.iter().any(|name| header.first(name).is_some());
    let mut recipients = Vec::new();
    for name in if is_resent { resent } else { ["To", "Cc", "Bcc"] } {
        for field in header.all(name) {
            let named = addresses::parse(field.raw_value(), &counter.domain);
            recipients
                .extend(named.map_err(|flaw| Code::DataErr.because(format!("{name}: {flaw}")))?);
        }
    }
    Ok(recipients)
}

/// Ingress would add these too, but knows neither `-F` nor when dropped mail was written.
fn complete(header: &mut Header, from: &Address, arguments: &Arguments, counter: &Counter) {
    let now = Timestamp::now();
    if header.first("From").is_none() {
        let letter = Letter {
            from: from.clone(),
            from_name: arguments
                .full_name
                .as_ref()
                .map(pepsi_mail::clean)
                .filter(|it| !it.is_empty()),
            to: from.clone(),
            subject: String::new(),
            text: String::new(),
            date: now,
            hostname: counter.hostname.clone(),
        };
        letter.header().all("From").for_each(|field| header.prepend_raw(field.raw()));
    }
    if header.first("Date").is_none() {
        header.append("Date", &compose::date(now));
    }
    // Added here, so that the parts of a message with very many recipients share it.
    if header.first("Message-ID").is_none() {
        header.append("Message-ID", &compose::message_id(&counter.hostname));
    }
}
