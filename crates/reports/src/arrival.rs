//! Takes reports out of the mail for the postmaster, before the first stage sees it.
//!
//! The reports are written by the commit that ends the row. A message is taken only if all of it
//! is kept; any other goes its usual way.

use futures_util::future::BoxFuture;
use pepsi_mail::state::{Verdict, key};
use pepsi_mail::{Address, Header, is_within};
use pepsi_pipeline::provenance::checked_author;
use pepsi_pipeline::{
    Context, Defer, Event, Kind, Message, Next, Outcome, ReportReader, Site, compute,
};
use pepsi_store::day::Day;

use crate::stored::{self, Admitted, Batch, UNVERIFIED};
use crate::{Options, parse};

const MAX_MESSAGE_SIZE: u64 = 4 << 20;

pub struct Reader;

impl ReportReader for Reader {
    fn take<'a>(
        &self,
        message: &'a Message,
        context: &'a Context<'a>,
    ) -> Option<BoxFuture<'a, Result<Option<Outcome>, Defer>>> {
        let options = context.pipeline.section::<Options>().ok()?;
        let may_be_report = options.read
            && message.envelope.addresses().any(|it| is_for_reports(it, options, context.site))
            && message.size() <= MAX_MESSAGE_SIZE
            && message.outer_header.is_none()
            && is_from_program(&message.header);
        if may_be_report { Some(Box::pin(take(message, options, context))) } else { None }
    }
}

async fn take(
    message: &Message,
    options: &Options,
    context: &Context<'_>,
) -> Result<Option<Outcome>, Defer> {
    let Context { store, site, id, .. } = *context;
    let leave = |reason: &str| {
        tracing::info!(%id, "a report is delivered, not kept: {reason}");
        Ok(None)
    };
    let bytes = store.load_message(&message.header, &message.body).await?;
    let contents = match compute(move || parse::message(&bytes)).await {
        Ok(contents) if contents.files.is_empty() => return Ok(None),
        Ok(contents) if contents.has_more => return leave("something else is attached too"),
        Ok(contents) => contents,
        Err(reason) => return leave(&reason.to_string()),
    };

    let domains = stored::our_domains(site, Some(context.pipeline));
    let sender = proven_sender(message, site);
    let mut batch = Batch::new(store, &domains, &sender, options.retention).limited();
    let mut notes = Vec::new();
    for report in contents.files.iter().flatten() {
        let admitted = batch.add(report).await?;
        if let Some(reason) = admitted.refusal(report) {
            return leave(&reason);
        }
        let remark = match admitted {
            Admitted::Repeated => ", which had come before",
            _ if sender == UNVERIFIED => ", from a sender that is not verified",
            _ => "",
        };
        let (kind, day) = (report.rows.kind().to_uppercase(), Day::of(report.begin));
        notes.push(format!("the {kind} report on {} for {day}{remark}", report.domain));
    }

    let (taken, others): (Vec<_>, Vec<_>) = (message.envelope.recipients.iter().cloned())
        .partition(|it| is_for_reports(&it.address, options, site));
    let text = format!("read as {}; see `pepsi reports`", notes.join(", and "));
    let event = Event::new(Kind::Delivered, text).to(taken.iter().map(|it| &it.address));
    let mut outcome = Outcome::finish().write(batch.writes).record(event);
    if !others.is_empty() {
        outcome = outcome.and(Next::again().envelope(message.envelope.with_recipients(others)));
    }
    Ok(Some(outcome))
}

fn is_for_reports(address: &Address, options: &Options, site: &Site) -> bool {
    (address.is_postmaster() && site.sending_domains().contains(address.domain()))
        || options.addresses.iter().any(|it| it.canonical() == address.canonical())
}

/// A person who writes to the postmaster may attach a report too, and must be heard.
fn is_from_program(header: &Header) -> bool {
    let text = |name| header.first(name).map(|it| it.text().to_lowercase()).unwrap_or_default();
    let subject = text("Subject");
    // RFC 7489 §7.2.1.1, RFC 8460 §5.3. Some put words before it, but `Fwd:` has a colon.
    let is_titled = match subject.split_once("report domain") {
        Some((before, _)) if before.contains(':') => return false,
        found => found.is_some(),
    };
    let author = header.author().map(|it| it.user().replace(['-', '_', '.'], ""));
    let is_robot = |user: String| ["noreply", "dmarc", "tlsrpt"].iter().any(|it| user.contains(it));
    header.first("In-Reply-To").is_none()
        && (is_titled
            || header.first("TLS-Report-Domain").is_some()
            || text("Auto-Submitted").starts_with("auto-generated")
            || author.is_some_and(is_robot))
}

/// The domain in `From`, if DKIM or SPF speaks for it, whether or not it has a DMARC policy.
fn proven_sender(message: &Message, site: &Site) -> String {
    if !message.state.has(key::ORIGIN) {
        return site.hostname.to_string();
    }
    let auth = message.state.get(key::AUTH).unwrap_or_default();
    let is_proven = |author: &Address| {
        let by_spf = auth.spf_domain.as_ref().is_some_and(|it| is_within(author.domain(), it));
        auth.dmarc == Verdict::Pass
            || auth.has_dkim_aligned_with(author.domain())
            || (by_spf && auth.spf == Verdict::Pass)
    };
    let author = checked_author(message).filter(is_proven);
    author.map_or(UNVERIFIED.into(), |it| it.domain().to_string())
}
