//! Tells each recipient what has newly been held for them.
//!
//! The commit that queues a digest marks its entries as told, under a guard. So however many nodes
//! try, and whenever one crashes, each entry is in exactly one digest.

use std::fmt::Write;

use jiff::Timestamp;
use pepsi_directory::subjects::list_at;
use pepsi_mail::compose::{Letter, readable_time};
use pepsi_mail::{Address, Envelope};
use pepsi_pipeline::job::Schedule;
use pepsi_pipeline::{Arrival, Defer, Event, Intake, Kind, Message, Site};
use pepsi_store::secret::Error;
use pepsi_store::{Store, Transaction, sql};

use super::{Decision, HeldMessage, IS_AT_GATE, SELECT, page_link, reply};

/// The others are only counted.
const MAX_SHOWN: usize = 50;

/// The job after midnight UTC. A day that no dispatcher saw begin is made up for at the next start.
pub async fn send_daily(intake: Intake) -> Result<(), Defer> {
    let today = Schedule::day(intake.store().now());
    super::sweep(intake.store()).await?;
    let sent = send_all(&intake, today.start()).await?;
    if sent > 0 {
        tracing::info!(sent, "the digests of held mail are queued");
    }
    Ok(())
}

/// Sends a digest to everyone for whom mail was held before `cutoff`, and says how many that were.
pub async fn send_all(intake: &Intake, cutoff: Timestamp) -> Result<usize, Error> {
    let next = "SELECT mailbox FROM held_mail WHERE is_news AND mailbox > $1 AND since < $2
                ORDER BY mailbox LIMIT 1";
    let (mut mailbox, mut sent) = (String::new(), 0);
    while let Some(next) = intake.store().query_column(sql!(next, &mailbox, cutoff)).await?.pop() {
        mailbox = next;
        sent += usize::from(send(intake, &mailbox, cutoff).await?);
    }
    Ok(sent)
}

/// Sends the digest of one [`Address::mailbox`], and says whether there was anything to tell.
pub async fn send(intake: &Intake, mailbox: &str, cutoff: Timestamp) -> Result<bool, Error> {
    let (store, pipeline) = (intake.store(), intake.pipeline());
    let news = format!("WHERE is_news AND mailbox = $1 AND since < $2 AND {IS_AT_GATE}");
    let select = format!("{SELECT} {news} ORDER BY queue_id LIMIT $3");
    let shown = HeldMessage::load(store, sql!(select, mailbox, cutoff, MAX_SHOWN)).await?;
    let Some(held_for) = shown.first().map(|it| it.recipient.clone()) else { return Ok(false) };
    // A list's members must not get the digest of its junk.
    let list = list_at(&held_for, pipeline.registry, store).await?;
    let to = list.map_or_else(|| held_for.clone(), |list| list.owners);
    let count = sql!(format!("SELECT COUNT(*) FROM held_mail {news}"), mailbox, cutoff);
    let total: u64 = store.query_column(count).await?.pop().unwrap_or_default();

    let site = &pipeline.site;
    let subject = match total {
        1 => format!("1 message is held for {mailbox}"),
        _ => format!("{total} messages are held for {mailbox}"),
    };
    let letter = Letter {
        from: Address::postmaster(site.main_domain()),
        from_name: Some("Held mail".into()),
        text: text(store, site, &held_for, &shown, total).await?,
        to: to.clone(),
        subject,
        date: store.now(),
        hostname: site.hostname.clone(),
    };
    let told = sql!(format!("UPDATE held_mail SET is_news = FALSE {news}"), mailbox, cutoff);
    let arrival = Arrival {
        id: store.next_id().await?,
        stage: site.outbound_stage.clone(),
        message: Message::generated(Envelope::one_way(to), letter.compose()),
        event: Event::new(Kind::Created, "digest of held mail"),
        writes: Transaction::from_iter([told.guarded()]),
    };
    match intake.accept(arrival).await {
        Err(pepsi_store::Error::Guard) => Ok(false),
        result => Ok(result.map(|_| true)?),
    }
}

async fn text(
    store: &Store,
    site: &Site,
    to: &Address,
    shown: &[HeldMessage],
    total: u64,
) -> Result<String, Error> {
    let mut text = String::from(
        "The mail below has not been delivered. It is held for you to decide on.\n\
         Anyone can write any name as From, so release only what you expect.\n\n",
    );
    if let Some(base) = &site.public_url {
        let (url, days) = (page_link::make(store, base, to).await?, page_link::LIFETIME_IN_DAYS);
        let _ = write!(text, "For {days} days, this page shows all your held mail:\n{url}\n\n");
    }
    text += "To decide by mail, send any message to one of the addresses below.\n\
             \"Allow\" releases the message and lets its sender through from then on.\n";

    let secret = super::secret();
    secret.provide(store).await?;
    for entry in shown {
        let HeldMessage { from, sender, subject, since, reason, .. } = entry;
        let since = readable_time(*since);
        let _ = write!(
            text,
            "\nFrom:     {from}\nSent by:  <{sender}>\nSubject:  {subject}\n\
             Held:     {since}\nWhy:      {reason}\n"
        );
        for (label, decision) in [
            ("Release:", Decision::Release),
            ("Allow:", Decision::Allow),
            ("Delete:", Decision::Delete),
        ] {
            let address = reply::address(store, &secret, site, decision, entry).await?;
            let _ = writeln!(text, "{label:9} {address}");
        }
    }
    if let more @ 1.. = total.saturating_sub(shown.len() as u64) {
        let way = match site.public_url {
            Some(_) => "The page above has them.".into(),
            None => format!("Ask {} for them.", site.postmaster()),
        };
        let _ = write!(text, "\nNot listed here: {more} more. {way}\n");
    }
    Ok(text)
}
