//! Collects posts, and writes them into MIME digests (RFC 2046 §5.1.5).
//!
//! Each collected post leaves a row without a body in the queue, as its timer. Whichever of these
//! finds a digest due writes it, so no service has to watch the clock.

use bytes::Bytes;
use jiff::Timestamp;
use pepsi_mail::compose::{self, Letter};
use pepsi_mail::state::{Cursor, Distribution, key};
use pepsi_mail::{Field, Header};
use pepsi_pipeline::{Context, Defer, Message, Next, Outcome, Site, compute, seven_bit};
use pepsi_store::Transaction;

use super::{author, fields, next_step};
use crate::list::{List, Role, digest};

/// What a digest shows of a post's header, besides its `Content-` fields.
const SHOWN: &[&str] = &[
    "From",
    "Reply-To",
    "To",
    "Cc",
    "Subject",
    "Date",
    "Message-ID",
    "In-Reply-To",
    "References",
    "MIME-Version",
];
const MAX_TOPIC_LENGTH: usize = 200;

/// The post's timer and the writes that keep it, if any member takes the digest.
pub async fn collect(
    post: &Message,
    list: &List,
    context: &Context<'_>,
) -> Result<Option<(Next, Transaction)>, Defer> {
    let store = context.store;
    if !digest::has_readers(store, list).await? {
        return Ok(None);
    }
    let mut post = post.clone();
    let is_shown = |field: &Field<'_>| SHOWN.iter().any(|name| field.is(name));
    post.header.retain(|field| field.describes_content() || is_shown(field));
    seven_bit::convert(&mut post, store).await?;
    let whole = post.header.with_body(&store.load_body(&post.body).await?);
    let mut writes = Transaction::default();
    let id = digest::collect(store, list, whole, &mut writes).await?;

    let timer = next_step(Distribution::Collected { post: id }).body(Bytes::new());
    // The digest inherits this state, and is not bound by what one of its posts arrived with.
    let timer = timer.remove(key::LIST_COPY.name).remove(key::REQUIRETLS.name);
    Ok(Some((timer.outer_header(None), writes)))
}

/// Runs the timer of the post `id`.
pub async fn send_if_due(id: i64, list: &List, context: &Context<'_>) -> Result<Outcome, Defer> {
    let (store, now) = (context.store, context.now);
    // In this order, the issue cannot be empty while the post still waits.
    let issue = digest::next_issue(store, list).await?;
    let Some(own) = digest::find(store, id).await? else {
        return Ok(Outcome::finish().note("it has gone into a digest"));
    };
    if !issue.is_full && now < own.due(list) {
        return Ok(Next::wait(own.wait_key(), own.due(list), "for the next digest").into());
    }
    let mut posts = Vec::new();
    for post in &issue.posts {
        posts.push(post.load(store).await?);
    }
    let (owned_list, site) = (list.clone(), context.site.clone());
    let (header, body) = compute(move || write(&posts, &owned_list, &site, now)).await;
    let since = issue.posts.first().map(|post| post.collected_at);
    let cursor = Cursor { since, ..Cursor::default() };
    let digest = next_step(Distribution::Digest(cursor)).header(header).body(body);
    // The timer runs again, as older posts may have filled this digest.
    let outcome = Outcome::from(Next::again()).and(digest).write(issue.close(now));
    Ok(outcome.note(format!("wrote a digest of {}", count(issue.posts.len()))))
}

/// A table of contents, the posts, and the footer.
fn write(posts: &[Bytes], list: &List, site: &Site, date: Timestamp) -> (Header, Bytes) {
    let subject =
        format!("{} digest, {}: {}", list.name(), date.strftime("%F"), count(posts.len()));
    let mut contents = format!("{subject}\n\n");
    for (post, number) in posts.iter().zip(1..) {
        contents += &format!("{number:3}. {}\n", topic(&Header::split(post.clone()).0));
    }
    contents += "\nTo answer a post, open it and reply to that rather than to the digest.\n";

    // RFC 2045 §6.4: what encloses 8-bit data, such as a signed part, must say so.
    let label =
        |bytes: &[u8]| if bytes.is_ascii() { "" } else { "Content-Transfer-Encoding: 8bit\r\n" };
    let part = |content_type: &str, body: &[u8]| {
        [format!("Content-Type: {content_type}\r\n{}\r\n", label(body)).as_bytes(), body].concat()
    };
    let enclosed = posts.iter().map(|post| part("message/rfc822", post));
    let (content_type, enclosed) = compose::multipart("digest", enclosed);
    let parts = [compose::text_part(&contents), part(&content_type, &enclosed)];
    let footer = list.footer(site).as_deref().map(compose::text_part);
    let (content_type, body) = compose::multipart("mixed", parts.into_iter().chain(footer));

    let (from, from_name) = (list.address_for(Role::Request), Some(list.name()));
    let (to, hostname) = (list.address.clone(), site.hostname.clone());
    let letter = Letter { from, from_name, to, subject, text: String::new(), date, hostname };
    let mut header = letter.header();
    header.append("Reply-To", list.address.as_str());
    header.append("Content-Type", &content_type);
    header.append_raw(label(&body).as_bytes());
    fields::add_list_fields(&mut header, list, site);
    (header, body.into())
}

fn topic(post: &Header) -> String {
    let subject = post.first("Subject").map_or("(no subject)".into(), |field| field.decoded());
    let subject = &subject[..subject.floor_char_boundary(MAX_TOPIC_LENGTH)];
    format!("{subject} ({})", author::name_of(post))
}

fn count(posts: usize) -> String {
    format!("{posts} post{}", if posts == 1 { "" } else { "s" })
}
