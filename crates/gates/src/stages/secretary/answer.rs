//! Mail to a cookie address: a reply confirms, a bounce abandons, and anything else does nothing.
//!
//! Knowing the cookie is the proof, so a reply may come from any address. It ends here.

use pepsi_mail::mime::Part;
use pepsi_pipeline::auto_reply::check_human;
use pepsi_pipeline::{Context, Defer, Event, Kind, Message, Outcome};
use pepsi_store::Transaction;

use crate::secretary::{Challenge, ChallengeStatus, Cookie, Purpose};

pub async fn take(
    cookie: Cookie,
    purpose: Purpose,
    message: &Message,
    context: &Context<'_>,
) -> Result<Outcome, Defer> {
    let end = |text: String, writes| {
        let event = Event::new(Kind::Discarded, text).to(message.envelope.addresses());
        Ok(Outcome::finish().record(event).write(writes))
    };
    let ignore = |reason: &str| end(format!("confirms nothing: {reason}"), Transaction::default());

    let challenge = Challenge::find(context.store, cookie).await?;
    let challenge =
        challenge.filter(|it| it.status_at(context.arrived_at) == ChallengeStatus::Open);
    let Some(challenge) = challenge else { return ignore("its challenge is no longer open") };
    let (sender, recipient) = (&challenge.sender, &challenge.recipient);
    match (purpose, check_human(message).err()) {
        (Purpose::Confirm, None) if challenge.is_unneeded(context.store).await? => end(
            "confirms nothing: no mail waits for it any more".into(),
            Challenge::expire(&challenge.cookie, context.now),
        ),
        (Purpose::Confirm, None) => end(
            format!("the reply confirms the mail from {sender} to {recipient}"),
            challenge.confirm(context.store, context.now).await?,
        ),
        _ if reports_failure(message, context).await? => {
            end(format!("the challenge to {sender} has bounced"), challenge.abandon(context.now))
        }
        (_, Some(declined)) => ignore(&declined.to_string()),
        (Purpose::Bounces, None) => ignore("it was sent to the address for bounces"),
    }
}

/// A report of delay or success does not (RFC 3464 §2.3.3), nor does a notice of absence.
async fn reports_failure(message: &Message, context: &Context<'_>) -> Result<bool, Defer> {
    // How Exim and Gmail mark a bounce in plain text.
    if message.header.first("X-Failed-Recipients").is_some() {
        return Ok(true);
    }
    let body = context.store.load_body(&message.body).await?;
    let whole = message.header.with_body(&body);
    let Ok(report) = Part::parse(&whole) else { return Ok(false) };
    let statuses = report.children.iter().filter(|it| it.media_type.ends_with("delivery-status"));
    Ok(statuses.filter_map(|part| part.decode(&whole[part.body()])).any(|fields| {
        let fields = String::from_utf8_lossy(&fields).to_ascii_lowercase();
        let mut actions = fields.lines().filter_map(|line| line.strip_prefix("action:"));
        actions.any(|action| action.trim_start().starts_with("failed"))
    }))
}
