//! Who has written to a list: whether that is proven, and whether they may be answered without
//! backscatter.

use pepsi_mail::state::{Bounce, Verdict, key};
use pepsi_mail::{is_within, mime};
use pepsi_pipeline::auto_reply::{Gate, Reply, Unanswerable, vouched_sender};
use pepsi_pipeline::{
    Context, Defer, Event, Kind, Message, Outcome, ReaderLanguage, Site, compute, provenance,
};

use super::ListNotice;

/// Whether aligned DKIM, DMARC or a login that is bound to it shows that its author wrote `message`.
pub fn is_authenticated(message: &Message) -> bool {
    let auth = message.state.get(key::AUTH).unwrap_or_default();
    provenance::checked_author(message).is_some_and(|author| {
        provenance::is_from_bound(message)
            || auth.dmarc == Verdict::Pass
            || auth.has_dkim_aligned_with(author.domain())
    })
}

/// Whether anything shows that `From` is not forged. That is enough for a member's post, while an
/// owner's privileges need [`is_authenticated`].
pub fn is_proven(message: &Message, site: &Site) -> bool {
    let Some(author) = provenance::checked_author(message) else { return false };
    let state = &message.state;
    if let Some(copy) = state.get(key::LIST_COPY) {
        // A list of ours leaves an address of its own domain in `From` only if that is proven.
        return author.domain() == copy.list.domain()
            || copy.author.is_some_and(|proven| proven.canonical() == author.canonical());
    }
    // An outsider's `From` on submitted mail is a forward's, and says nothing of that outsider.
    let is_ours =
        !provenance::is_from_stranger(message) && site.sending_domains().contains(author.domain());
    // Where the domain has a DMARC policy, that says what is aligned (RFC 9989 §4.4).
    let auth = state.get(key::AUTH).unwrap_or_default();
    let by_spf = auth.spf == Verdict::Pass
        && auth.dmarc != Verdict::Fail
        && auth.spf_domain.is_some_and(|domain| is_within(author.domain(), &domain));
    let by_sealer = auth.vouched_by.is_some();
    is_ours || by_spf || by_sealer || state.is(key::SIGNATURE_VERIFIED) || is_authenticated(message)
}

/// Sends `notice` with `outcome` if the sender may be answered. The history says which it was.
pub async fn tell(
    notice: ListNotice,
    outcome: Outcome,
    gate: &Gate,
    message: &Message,
    context: &Context<'_>,
) -> Result<Outcome, Defer> {
    let text = notice.signed_text(context.site);
    let ListNotice { from, subject, fields, .. } = notice;
    let reply = Reply { from, subject, text, fields, once: None };
    let answer = match check_answerable(message) {
        Ok(()) => gate.submit(reply, message, context).await?.map_err(Unanswerable::from),
        Err(reason) => Err(reason),
    };
    Ok(match answer {
        Ok(approved) => approved.send_with(outcome.note("the sender is told")),
        Err(reason) => outcome.note(format!("the sender is not told: {reason}")),
    })
}

/// What a stage before has detected, or else what the sender's mail program says.
pub fn language(message: &Message) -> ReaderLanguage {
    let declared = || Some(message.header.first("Content-Language")?.text());
    ReaderLanguage::accepted(
        &message.state.get(key::LANGUAGE).or_else(declared).unwrap_or_default(),
    )
}

/// What the sender typed, without what they quote.
pub async fn typed_text(message: &Message, context: &Context<'_>) -> Result<String, Defer> {
    let header = message.header.clone();
    let body = context.store.load_body(&message.body).await?;
    Ok(compute(move || mime::typed_text(&header, &body).unwrap_or_default()).await)
}

/// The row leaves the queue, and the history says why.
pub fn discard(reason: impl AsRef<str>, message: &Message) -> Outcome {
    Outcome::finish().record(Event::new(Kind::Discarded, reason).to(message.envelope.addresses()))
}

/// For mail whose list was deleted while it was in the queue.
pub fn list_is_gone(message: &Message) -> Outcome {
    let reason = "This mailing list no longer exists";
    let bounce = Bounce::permanent(pepsi_mail::Status::NO_SUCH_MAILBOX, reason);
    match check_answerable(message) {
        Ok(()) => Outcome::bounce(&message.envelope, &bounce),
        Err(why) => discard(reason, message).note(format!("the sender is not told: {why}")),
    }
}

/// A submission has no verdicts, but its sender is one of ours.
fn check_answerable(message: &Message) -> Result<(), Unanswerable> {
    match vouched_sender(message) {
        Err(Unanswerable::Unvouched) if message.state.is(key::LOCAL_ORIGIN) => Ok(()),
        result => result.map(drop),
    }
}
