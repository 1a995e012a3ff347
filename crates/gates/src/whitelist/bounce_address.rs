//! What stays the same in the envelope sender of a newsletter, which has a new one for each issue.

use pepsi_mail::state::key;
use pepsi_mail::{Address, is_within};
use pepsi_pipeline::Message;
use pepsi_pipeline::auto_reply::check_personal;

use super::Sender;

/// `bounce-*@mailer.test` for `bounce-41-ada=example.org@mailer.test`. A person's address stands
/// only for itself.
pub(super) fn pattern(sender: &Address, message: &Message) -> Sender {
    let user = sender.user();
    let is_varying = |word: &str| word.contains(|c: char| c.is_ascii_digit() || c == '=');
    let is_bulk = check_personal(message).is_err() || user.starts_with("bounce");
    let first_word = user.split_inclusive(['-', '_', '.', '=']).next();
    let tag = first_word.filter(|word| !word.contains(|c: char| c.is_ascii_digit()));
    let local_part = match tag {
        _ if !is_varying(&user) => user.clone(),
        Some(tag) => format!("{tag}*"),
        None => "*".into(),
    };
    // Numbered hosts take turns, below a domain that signs for them all.
    let domain: &str = sender.domain();
    let signers = message.state.get(key::AUTH).and_then(|auth| auth.dkim_domains);
    let is_above_host = |signer: &String| {
        is_within(domain, signer) && is_varying(&domain[..domain.len() - signer.len()])
    };
    let parent = signers.into_iter().flatten().find(is_above_host);
    let domain = parent.map_or_else(|| domain.to_owned(), |parent| format!("*.{parent}"));
    let pattern = format!("{local_part}@{domain}").parse().ok();
    pattern.filter(|_| is_bulk && !user.contains('*')).unwrap_or_else(|| Sender::mailbox(sender))
}
