//! Sends an accepted post to a list's members, its archive and its digest.
//!
//! Reads: `list`, `origin`, `auth`, `local_origin`, `requiretls`. Writes: `distribution` on its own
//! rows. A copy starts afresh with `list_copy` and `forwarded`. Each step commits with its place in
//! `distribution`, so a crash neither misses a member nor makes a second copy. Only the archive can
//! get a post twice.

mod author;
mod copies;
mod digest;
mod fields;

use std::time::Duration;

use pepsi_config::{Invalid, StageName, options};
use pepsi_mail::state::{Arrival, Bounce, BounceKind, Cursor, Distribution, ListCopy, key};
use pepsi_mail::{Notify, Status, mime};
use pepsi_net::auth::Lookups;
use pepsi_net::dns::Resolver;
use pepsi_pipeline::{
    Conduct, Context, Defer, Destinations, Event, Kind, Message, Next, Outcome, Properties, Setup,
    Stage, StandIn, Stops, Traffic, Wiring, arc_chain, compute_if_large, secure_tag, seven_bit,
};
use pepsi_store::{Store, Transaction};

use crate::list::settings::WebArchive;
use crate::list::{self, Delivery, List, Tokens, archive as web_archive, sender};

const CONCURRENCY: usize = 8;
const DECRYPTED: &str =
    "it was decrypted here, and all members would get it as plaintext; a release sends it";

options! {
    pub struct Options {
        /// How long the look-ups for the author's DMARC policy may take, and those for an ARC chain.
        timeout: Duration = "20s",
    }
}

pub struct ListDistribute {
    copy_stage: StageName,
    tokens: Tokens,
    timeout: Duration,
    dns: Resolver,
}

impl Stage for ListDistribute {
    const NAME: &str = "list-distribute";
    const SUMMARY: &str = "Sends a list's posts to its members, its archive and its digest.";
    const WIRING: Wiring = Wiring { ends_cycles: true, ..Wiring::OPTIONAL_NEXT_STAGE };

    type Options = Options;

    fn new(Options { timeout }: Options, setup: &Setup<'_>) -> Result<Self, Invalid> {
        if timeout.is_zero() {
            return Err(Invalid::new("TIMEOUT", "it must be longer than 0"));
        }
        let copy_stage = setup.next_stage.unwrap_or(&setup.site.outbound_stage).clone();
        Ok(Self { copy_stage, tokens: Tokens::default(), timeout, dns: setup.dns.clone() })
    }

    async fn run(&self, message: &Message, context: &Context<'_>) -> Result<Outcome, Defer> {
        let step = message.state.get(key::DISTRIBUTION);
        let Some((list, _)) = list::of(message, context.store).await? else {
            return Ok(without_list(step, message));
        };
        match step {
            None => self.accept(message, &list, context).await,
            Some(Distribution::Post(cursor)) => {
                let is_archived = cursor.after.is_none() && list.settings.archive.is_some();
                let copies =
                    self.next_copies(message, &list, Delivery::Each, cursor, context).await?;
                Ok(if is_archived { copies.and(next_step(Distribution::Archive)) } else { copies })
            }
            Some(Distribution::Digest(cursor)) => {
                self.next_copies(message, &list, Delivery::Digest, cursor, context).await
            }
            Some(Distribution::Archive) => archive(message, &list, context).await,
            Some(Distribution::Collected { post }) => {
                digest::send_if_due(post, &list, context).await
            }
        }
    }

    fn conduct(&self, _: Traffic) -> Vec<Conduct> {
        vec![Conduct::Reissues]
    }

    fn properties(&self) -> Properties<'_> {
        Properties {
            acts_outside: true,
            stand_in: Some(self),
            stops: Some(Stops::All),
            concurrency: Some(CONCURRENCY),
            destinations: Some(self),
            prepare: Some(self.tokens.secret()),
            ..Properties::NONE
        }
    }
}

impl StandIn for ListDistribute {
    /// Only the archive is outside the database.
    fn stand_in(&self, message: &Message) -> Option<Outcome> {
        let is_archiving =
            matches!(message.state.get(key::DISTRIBUTION), Some(Distribution::Archive));
        is_archiving.then(|| Outcome::finish().note("would add the post to the list's archive"))
    }
}

impl Destinations for ListDistribute {
    /// Neither a slow name server nor a slow disk holds up the copies.
    fn destination(&self, message: &Message) -> Option<String> {
        match message.state.get(key::DISTRIBUTION) {
            None => Some("new".into()),
            Some(Distribution::Archive) => Some("archive".into()),
            Some(_) => None,
        }
    }
}

impl ListDistribute {
    /// Gives the post the form that all members get. That is stored before any copy is made, so
    /// that they share its body.
    async fn accept(
        &self,
        message: &Message,
        list: &List,
        context: &Context<'_>,
    ) -> Result<Outcome, Defer> {
        // `list-policy` stops both of these, but a pipeline can leave that stage out.
        if let Some(sign) = list.sign_of_loop(&message.header) {
            return Ok(sender::discard(sign, message));
        }
        if message.is_decrypted() && !context.released {
            return Ok(Next::hold(DECRYPTED).into());
        }
        let mut notes = Vec::new();
        let arrival = self.arrival(message, &mut notes, context).await?;
        let mut post = message.clone();
        post.header = fields::for_members(&message.header, list, context);
        let secure = secure_tag::demand(message, context.site);
        let is_private = secure.is_some() || message.is_decrypted();
        let archived = add_to_web_archive(&mut post, list, is_private, &mut notes, context).await?;
        let footer = footer_for(&post, list, context);
        let lookups = Lookups::new(&self.dns, self.timeout);
        let rewriting =
            author::reason_to_rewrite(&post, footer.is_some(), list, &lookups, context).await?;
        notes.extend(rewriting.iter().map(|reason| format!("From rewritten: {reason}")));

        // A digest cannot be protected for one post, so its readers get such a post by itself.
        let timer = match secure {
            Some(_) => None,
            None => digest::collect(&post, list, context).await?,
        };
        author::address(&mut post.header, list, rewriting.is_some());
        if let Some(footer) = footer.clone()
            && !add_footer(&mut post, footer, context.store).await?
        {
            notes.push("no footer, which would keep mail programs from opening it".into());
        }
        let may_keep_signature = message.header.first("DKIM-Signature").is_some()
            && rewriting.is_none()
            && footer.is_none()
            && subject_of(&post) == subject_of(message);
        if !may_keep_signature {
            notes.extend(seven_bit::convert(&mut post, context.store).await?);
        }

        let author = author::proven(message, context.site);
        let copy = ListCopy { list: list.address.clone(), author, arrival };
        let mut next = next_step(Distribution::Post(Cursor::default())).set(key::LIST_COPY, copy);
        if let Some(secure) = secure {
            next = next.set(key::SECURE, secure);
        }
        let mut outcome =
            Outcome::from(next.header(post.header).body(post.body).outer_header(None))
                .write(archived);
        if let Some((timer, writes)) = timer {
            outcome = outcome.and(timer).write(writes);
        }
        let outcome = success_reports(message).fold(outcome, Outcome::and);
        Ok(notes.iter().fold(outcome, Outcome::note))
    }

    /// Judges the ARC chain now unless `arc` has done so, for the changes to come break it.
    async fn arrival(
        &self,
        message: &Message,
        notes: &mut Vec<String>,
        context: &Context<'_>,
    ) -> Result<Option<Arrival>, Defer> {
        let Some(origin) = message.state.get(key::ORIGIN) else {
            // This list may be a member of another of ours.
            return Ok(message.state.get(key::LIST_COPY).and_then(|copy| copy.arrival));
        };
        let auth = message.state.get(key::AUTH).unwrap_or_default();
        if auth.arc_sealers.is_some() {
            return Ok(Some(arc_chain::arrival(&origin, Some(auth.arc))));
        }
        let found = arc_chain::validate(message, &self.dns, self.timeout, context).await?;
        let (verdict, note) = found.unzip();
        notes.extend(note);
        Ok(Some(arc_chain::arrival(&origin, Some(verdict.unwrap_or_default()))))
    }
}

/// Many mail programs show a signature only at the top of a message, so the line on leaving is not
/// reason enough to enclose a signed post.
fn footer_for(post: &Message, list: &List, context: &Context<'_>) -> Option<String> {
    let top = mime::Part::parse(post.header.as_bytes());
    let is_signed = top.is_ok_and(|top| top.media_type == "multipart/signed");
    list.footer(context.site).filter(|_| !is_signed || list.settings.footer.is_some())
}

/// Gives the writes that store the post, and tells its readers where it is (RFC 5064).
async fn add_to_web_archive(
    post: &mut Message,
    list: &List,
    is_private: bool,
    notes: &mut Vec<String>,
    context: &Context<'_>,
) -> Result<Transaction, Defer> {
    if list.settings.web_archive == WebArchive::Off {
        return Ok(Transaction::default());
    }
    if is_private || web_archive::is_declined(&post.header) {
        notes.push("not in the web archive, as its author wants".into());
        return Ok(Transaction::default());
    }
    let (id, writes) = web_archive::add(context.store, list, post).await?;
    if let Some(url) = list.archive_url(context.site) {
        post.header.append("Archived-At", &format!("<{url}/{id}>"));
    }
    notes.push(format!("in the web archive as {id}"));
    Ok(writes)
}

fn subject_of(message: &Message) -> Option<&[u8]> {
    message.header.first("Subject").map(|field| field.raw())
}

fn next_step(step: Distribution) -> Next {
    Next::again().set(key::DISTRIBUTION, step)
}

/// Says whether the post can have one.
async fn add_footer(post: &mut Message, footer: String, store: &Store) -> Result<bool, Defer> {
    let (header, body) = (post.header.clone(), store.load_body(&post.body).await?);
    let add = move || mime::with_footer(&header, &body, &footer);
    let Some((header, body)) = compute_if_large(post, add).await else { return Ok(false) };
    post.header = header;
    post.body = body.into();
    Ok(true)
}

/// RFC 3461 §5.2.7.1: a message that a list has accepted counts as delivered.
fn success_reports(message: &Message) -> impl Iterator<Item = Next> {
    let envelope = &message.envelope;
    let report = Bounce::new(BounceKind::Success, Status::OK, "accepted by the mailing list");
    (envelope.recipients.iter())
        .filter(|recipient| envelope.sender.is_some() && recipient.wants(Notify::Success))
        .map(move |recipient| Next::report(envelope, recipient, report.clone()))
}

async fn archive(message: &Message, list: &List, context: &Context<'_>) -> Result<Outcome, Defer> {
    let Some(maildir) = &list.settings.archive else {
        return Ok(Outcome::finish().note("the list no longer has an archive"));
    };
    let place = maildir.display();
    let written =
        pepsi_maildir::write_maildir(maildir.clone(), &list.address, message, context).await;
    let name =
        written.map_err(|error| Defer::new(format!("cannot archive in {place}: {error}")))?;
    let event = Event::new(Kind::Delivered, format!("archived in {place} as {name}"));
    Ok(Outcome::finish().record(event.to(message.envelope.addresses())))
}

fn without_list(step: Option<Distribution>, message: &Message) -> Outcome {
    let mut writes = Transaction::default();
    match step {
        None => return sender::list_is_gone(message),
        Some(Distribution::Collected { post }) => writes.release_kept(post),
        Some(_) => {}
    }
    Outcome::finish().write(writes).note("the mailing list has been deleted")
}
