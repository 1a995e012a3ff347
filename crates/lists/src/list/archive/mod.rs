//! The web archive: the text of a list's posts, in threads.
//!
//! A post is stored in the commit that accepts it, so it is there once. It is public only if the
//! archive was public then, and still is. One query at a time reads the archives, and none reads
//! the text of more than [`SEARCHED_POSTS`], so visitors cannot keep the database from the mail.

mod text;

use jiff::Timestamp;
use pepsi_mail::Header;
use pepsi_pipeline::{Message, Site, compute};
use pepsi_store::hash::hex_digest;
use pepsi_store::{Record, Result, Statement, Store, Transaction, Value, earlier, later, sql};
use serde::Serialize;
use tokio::sync::Semaphore;
use utoipa::ToSchema;

use self::text::PostText;
use super::settings::WebArchive;
use super::{List, containing, new_reference};

const SEARCHED_POSTS: usize = 2000;
const MAX_SEARCH_WORDS: usize = 8;
const MAX_REFERENCES: usize = 20;
/// So many posts are deleted at once.
const SLICE: usize = 200;

const COLUMNS: &str = "id, posted_at, is_public, author, subject, files";
const VISIBLE: &str = "list = $1 AND is_public >= $2 AND posted_at > $3";

static READING: Semaphore = Semaphore::const_new(1);

#[derive(Serialize, ToSchema)]
pub struct ArchivedPost {
    pub id: String,
    pub posted_at: Timestamp,
    /// Whether the archive was public when it came.
    pub is_public: bool,
    pub author: String,
    pub subject: String,
    /// The names of its attachments, which are not kept.
    files: Vec<String>,
    /// In a listing, only its start.
    text: String,
}

#[derive(Serialize)]
pub struct ArchiveThread {
    first: ArchivedPost,
    posts: u64,
    last_at: Timestamp,
}

/// A list's archive, as far as one reader may see it.
pub struct Archive<'a> {
    pub store: &'a Store,
    pub list: &'a List,
    pub is_for_member: bool,
}

impl List {
    /// None without an archive on the web.
    pub fn archive_url(&self, site: &Site) -> Option<String> {
        let page = self.page_url(site).filter(|_| self.settings.web_archive != WebArchive::Off)?;
        Some(format!("{page}/archive"))
    }
}

/// Whether its author asks not to be archived, as on Usenet (RFC 5536 §3.2.2).
pub fn is_declined(header: &Header) -> bool {
    let says = |name, word| header.all(name).any(|it| it.text().to_lowercase().starts_with(word));
    says("X-No-Archive", "yes") || says("Archive", "no")
}

/// Gives the post's id, and the writes that store it and drop the posts beyond the list's limit.
pub async fn add(store: &Store, list: &List, post: &Message) -> Result<(String, Transaction)> {
    let (id, now) = (new_reference(), store.now());
    let own = hex_digest(&post.header.message_id().unwrap_or_else(|| id.clone()));
    let thread = thread_of(store, list, &post.header).await?.unwrap_or_else(|| own.clone());
    let (header, body) = (post.header.clone(), store.load_body(&post.body).await?);
    let text = compute(move || PostText::of(&header, &body)).await;
    let insert = sql!(
        "INSERT INTO list_archive_post (id, list, thread, message_id, posted_at, expires_at,
         is_public, author, subject, files, words, body)
         VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12)",
        &id,
        list.address.as_str(),
        thread,
        own,
        now,
        later(now, list.settings.web_archive_for),
        list.settings.web_archive == WebArchive::Public,
        text.author,
        text.subject,
        text.files.join("\n"),
        text.words,
        text.body,
    );
    let trim = delete_beyond(list, list.settings.web_archive_posts.get());
    Ok((id, Transaction::from_iter([insert, trim])))
}

/// That of a post which it answers. Failing that, the one that its oldest reference would start.
async fn thread_of(store: &Store, list: &List, header: &Header) -> Result<Option<String>> {
    let mut ids = Vec::new();
    for field in ["References", "In-Reply-To"].into_iter().filter_map(|name| header.first(name)) {
        let text = field.text();
        let bracketed = text.split('<').skip(1).filter_map(|rest| rest.split_once('>'));
        ids.extend(bracketed.map(|(id, _)| hex_digest(id)));
    }
    let select = "SELECT thread FROM list_archive_post WHERE list = $1 AND message_id = $2 LIMIT 1";
    for id in ids.iter().rev().take(MAX_REFERENCES) {
        if let Some(thread) =
            store.query_column(sql!(select, list.address.as_str(), id)).await?.pop()
        {
            return Ok(Some(thread));
        }
    }
    Ok(ids.into_iter().next())
}

/// Some of the posts that follow the newest `kept`.
fn delete_beyond(list: &List, kept: usize) -> Statement {
    let delete = "DELETE FROM list_archive_post WHERE id IN (SELECT id FROM list_archive_post
                  WHERE list = $1 ORDER BY posted_at DESC LIMIT $2 OFFSET $3) RETURNING 1";
    sql!(delete, list.address.as_str(), SLICE, kept)
}

pub async fn remove_all(store: &Store, list: &List) -> Result<()> {
    while !store.execute(delete_beyond(list, 0)).await?.is_empty() {}
    Ok(())
}

pub async fn remove(store: &Store, post: &ArchivedPost) -> Result<()> {
    store.execute(sql!("DELETE FROM list_archive_post WHERE id = $1", &post.id)).await.map(drop)
}

/// For the commit that changes how long the list keeps its posts.
pub(super) fn set_lifetime(list: &List, lifetime: std::time::Duration) -> Statement {
    let update = "UPDATE list_archive_post SET expires_at = posted_at + $2 WHERE list = $1";
    sql!(update, list.address.as_str(), lifetime.as_secs() * 1000)
}

impl Archive<'_> {
    pub async fn total(&self) -> Result<u64> {
        let count = format!("SELECT COUNT(*) FROM list_archive_post WHERE {VISIBLE}");
        self.query(count, vec![]).await?.pop().map_or(Ok(0), |mut record| record.take())
    }

    /// The one with the newest post comes first.
    pub async fn threads(&self, skipped: u32, limit: usize) -> Result<Vec<ArchiveThread>> {
        let select = format!(
            "SELECT posts, last_at, {COLUMNS}, '' FROM
               (SELECT thread AS name, COUNT(*) AS posts, MAX(posted_at) AS last_at
                FROM list_archive_post WHERE {VISIBLE}
                GROUP BY thread ORDER BY 3 DESC, 1 LIMIT $4 OFFSET $5) AS threads
             JOIN list_archive_post ON id = (SELECT id FROM list_archive_post
                WHERE {VISIBLE} AND thread = threads.name ORDER BY posted_at, id LIMIT 1)
             ORDER BY last_at DESC, name"
        );
        let read = |mut record: Record| {
            let (posts, last_at) = (record.take()?, record.take()?);
            Ok(ArchiveThread { posts, last_at, first: ArchivedPost::read(record)? })
        };
        self.query(select, vec![limit.into(), skipped.into()])
            .await?
            .into_iter()
            .map(read)
            .collect()
    }

    pub async fn find(&self, id: &str) -> Result<Option<ArchivedPost>> {
        Ok(self.posts("body", "id = $4", vec![id.into()]).await?.pop())
    }

    /// Up to `limit` posts of the thread of `post`, from that one on.
    pub async fn thread_from(
        &self,
        post: &ArchivedPost,
        limit: usize,
    ) -> Result<Vec<ArchivedPost>> {
        let rest = "thread = (SELECT thread FROM list_archive_post WHERE id = $4)
                    AND posted_at >= $5 AND (posted_at > $5 OR id >= $4)
                    ORDER BY posted_at, id LIMIT $6";
        self.posts("body", rest, vec![(&post.id).into(), post.posted_at.into(), limit.into()]).await
    }

    pub async fn start_of_thread(&self, post: &ArchivedPost) -> Result<Option<ArchivedPost>> {
        let rest = "thread = (SELECT thread FROM list_archive_post WHERE id = $4)
                    ORDER BY posted_at, id LIMIT 1";
        Ok(self.posts("''", rest, vec![(&post.id).into()]).await?.pop())
    }

    /// The newest posts that have all words of `wanted`, but for the newest `skipped` of the
    /// archive. Gives the number to skip for more, if there may be more.
    pub async fn search(
        &self,
        wanted: &str,
        skipped: u32,
        limit: usize,
    ) -> Result<(Vec<ArchivedPost>, Option<u64>)> {
        let mut values = vec![SEARCHED_POSTS.into(), skipped.into(), limit.into()];
        let mut condition = "1 = 1".to_owned();
        for word in wanted.to_lowercase().split_whitespace().take(MAX_SEARCH_WORDS) {
            values.push(containing(word).into());
            condition += &format!(" AND words LIKE ${} ESCAPE '!'", values.len() + 3);
        }
        // In a subquery, the condition cannot be tried on the whole table first.
        let select = format!(
            "SELECT place, {COLUMNS}, substr(body, 1, 200) FROM
               (SELECT id AS found, ROW_NUMBER() OVER (ORDER BY posted_at DESC, id) AS place FROM
                 (SELECT id, posted_at FROM list_archive_post WHERE {VISIBLE}
                  ORDER BY posted_at DESC, id LIMIT $4 OFFSET $5) AS newest) AS numbered
             JOIN list_archive_post ON id = found
             WHERE (SELECT {condition} FROM list_archive_post WHERE id = found)
             ORDER BY place LIMIT $6"
        );
        let (mut posts, mut last_place) = (Vec::new(), 0_u64);
        for mut record in self.query(select, values).await? {
            last_place = record.take()?;
            posts.push(ArchivedPost::read(record)?);
        }
        let searched = if posts.len() == limit { last_place } else { SEARCHED_POSTS as u64 };
        let next = u64::from(skipped) + searched;
        Ok((posts, (next < self.total().await?).then_some(next)))
    }

    async fn posts(&self, text: &str, rest: &str, values: Vec<Value>) -> Result<Vec<ArchivedPost>> {
        let select =
            format!("SELECT {COLUMNS}, {text} FROM list_archive_post WHERE {VISIBLE} AND {rest}");
        self.query(select, values).await?.into_iter().map(ArchivedPost::read).collect()
    }

    /// `more` follow the three values of [`VISIBLE`].
    async fn query(&self, select: String, more: Vec<Value>) -> Result<Vec<Record>> {
        let oldest = earlier(self.store.now(), self.list.settings.web_archive_for);
        let mut values: Vec<Value> =
            vec![self.list.address.as_str().into(), (!self.is_for_member).into(), oldest.into()];
        values.extend(more);
        let (turn, store) = (READING.acquire().await, self.store.clone());
        // The query goes on if its reader hangs up, and so must keep the turn.
        let query = tokio::spawn(async move {
            let _turn = turn;
            store.query(Statement::new(select, values)).await
        });
        query.await.map_err(|error| pepsi_store::Error::Unavailable(error.to_string()))?
    }
}

impl ArchivedPost {
    fn read(mut record: Record) -> Result<Self> {
        Ok(Self {
            id: record.take()?,
            posted_at: record.take()?,
            is_public: record.take()?,
            author: record.take()?,
            subject: record.take()?,
            files: record.take::<String>()?.lines().map(str::to_owned).collect(),
            text: record.take()?,
        })
    }
}
