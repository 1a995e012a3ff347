//! The recipients whose failure a report from outside proves.
//!
//! Anyone can write a report, and every recipient of a message knows the others and its Message-ID.
//! So a report is believed only about addresses in the domain whose mail system provably wrote it.

use pepsi_mail::returned::{Class, Returned};
use pepsi_mail::state::{Verdict, key};
use pepsi_mail::{Address, is_within};
use pepsi_pipeline::{Message, provenance};
use pepsi_store::{Result, Store};

const READ_BYTES: usize = 64 << 10;
const MAX_RECIPIENTS: usize = 100;

pub async fn failed_recipients(message: &Message, store: &Store) -> Result<Vec<Address>> {
    let Some(author) = proven_mail_system(message) else { return Ok(Vec::new()) };
    let body = store.load_body_start(&message.body, READ_BYTES).await?;
    let class = Returned::classify(&message.header, &body).class;
    if !matches!(class, Class::Permanent | Class::Refusal) {
        return Ok(Vec::new());
    }
    let mut failed = Vec::from_iter(
        message.header.all("X-Failed-Recipients").flat_map(|field| field.addresses()),
    );
    // RFC 3464 §2.3.2.
    for line in String::from_utf8_lossy(&body).lines() {
        if let Some((name, value)) = line.split_once(':')
            && name.eq_ignore_ascii_case("Final-Recipient")
            && let Some((_, address)) = value.split_once(';')
        {
            failed.extend(address.trim().trim_matches(['<', '>']).parse::<Address>().ok());
        }
    }
    // A mail system often signs with its host's name.
    failed.retain(|it| {
        is_within(it.domain(), author.domain()) || is_within(author.domain(), it.domain())
    });
    failed.truncate(MAX_RECIPIENTS);
    Ok(failed)
}

/// Not just any author, or each customer of a large provider could speak for all the others.
fn proven_mail_system(message: &Message) -> Option<Address> {
    let author = provenance::checked_author(message)?;
    let auth = message.state.get(key::AUTH)?;
    let is_system = author.is_postmaster() || author.user() == "mailer-daemon";
    let is_proven = auth.dmarc == Verdict::Pass
        || auth.has_dkim_aligned_with(author.domain())
        || auth.spf_domain.is_some_and(|domain| is_within(&domain, author.domain()));
    (is_system && is_proven).then_some(author)
}
