//! The posts that wait for a list's next digest.
//!
//! A post leaves in the transaction that queues its digest. That is guarded, so however many nodes
//! try, each post is in exactly one digest.

use std::time::Duration;

use bytes::Bytes;
use jiff::Timestamp;
use pepsi_store::{BODY_CHUNK, Record, Result, Store, Transaction, later, sql};

use super::{Delivery, List, Member};

const MAX_POSTS: usize = 100;
/// How long a post is kept beyond its time. Only one whose row an operator deleted can stay so long.
const RETENTION: Duration = Duration::from_secs(365 * 24 * 3600);
/// Entries are pruned every few hours, and must be gone before their bytes are.
const PRUNING: Duration = Duration::from_secs(7 * 24 * 3600);

const SELECT: &str = "SELECT body_id, size, collected_at FROM list_digest_post";

#[derive(Debug, Clone)]
pub struct Post {
    pub id: i64,
    size: u64,
    pub collected_at: Timestamp,
}

/// The oldest posts, as many as fit into one digest.
#[derive(Debug, Clone)]
pub struct Issue {
    pub posts: Vec<Post>,
    pub is_full: bool,
}

pub async fn has_readers(store: &Store, list: &List) -> Result<bool> {
    let any = "SELECT 1 FROM list_member WHERE list = $1 AND delivery = $2 LIMIT 1";
    let any = sql!(any, list.address.as_str(), Delivery::Digest.as_str());
    Ok(store.query_first(any).await?.is_some())
}

/// The ids of those from `first` to `last` who took the digest at `since` or later, and no longer do.
pub async fn former_readers(
    store: &Store,
    (first, last): (&Member, &Member),
    since: Timestamp,
) -> Result<Vec<String>> {
    let select =
        "SELECT id FROM list_member WHERE list = $1 AND canonical >= $2 AND canonical <= $3
                  AND delivery = 'each' AND digest_until >= $4";
    let (from, to) = (first.address.canonical(), last.address.canonical());
    store.query_column(sql!(select, first.list.as_str(), from, to, since)).await
}

/// All that wait, the oldest first.
pub async fn collected(store: &Store, list: &List) -> Result<Vec<Post>> {
    let select =
        sql!(format!("{SELECT} WHERE list = $1 ORDER BY collected_at"), list.address.as_str());
    store.query(select).await?.into_iter().map(Post::read).collect()
}

/// Keeps a whole message if `writes` commits, and gives its id.
pub async fn collect(
    store: &Store,
    list: &List,
    post: Bytes,
    writes: &mut Transaction,
) -> Result<i64> {
    let (size, now) = (post.len(), store.now());
    let expiry = later(later(now, list.settings.digest_every), RETENTION);
    let id = store.keep(post, later(expiry, PRUNING), writes).await?;
    let insert = "INSERT INTO list_digest_post (body_id, list, size, collected_at, expires_at)
                  VALUES ($1, $2, $3, $4, $5)";
    writes.push(sql!(insert, id, list.address.as_str(), size, now, expiry));
    Ok(id)
}

/// The post, if it still waits.
pub async fn find(store: &Store, id: i64) -> Result<Option<Post>> {
    let select = sql!(format!("{SELECT} WHERE body_id = $1"), id);
    store.query_first(select).await?.map(Post::read).transpose()
}

/// A post that is larger than `digest_size` makes a digest by itself.
pub async fn next_issue(store: &Store, list: &List) -> Result<Issue> {
    let oldest = format!("{SELECT} WHERE list = $1 ORDER BY collected_at, body_id LIMIT $2");
    let (mut posts, mut size) = (Vec::new(), 0);
    for record in store.query(sql!(oldest, list.address.as_str(), MAX_POSTS)).await? {
        let post = Post::read(record)?;
        size += post.size;
        if posts.is_empty() || size <= list.settings.digest_size.0 {
            posts.push(post);
        }
    }
    let is_full = posts.len() == MAX_POSTS || size >= list.settings.digest_size.0;
    Ok(Issue { posts, is_full })
}

impl Issue {
    /// Forgets its posts and wakes their rows. A guard fails if another digest has taken one.
    pub fn close(&self, now: Timestamp) -> Transaction {
        let mut writes = Transaction::default();
        for post in &self.posts {
            writes.push(sql!("DELETE FROM list_digest_post WHERE body_id = $1", post.id).guarded());
            writes.release_kept(post.id);
            writes.settle(&post.wait_key(), now);
        }
        writes
    }
}

impl Post {
    /// When a digest goes out for its sake.
    pub fn due(&self, list: &List) -> Timestamp {
        later(self.collected_at, list.settings.digest_every)
    }

    /// Settled once it is in a digest.
    pub fn wait_key(&self) -> String {
        format!("list-digest/{}", self.id)
    }

    pub async fn load(&self, store: &Store) -> Result<Bytes> {
        let mut message = Vec::new();
        while (message.len() as u64) < self.size {
            message.extend(store.read_chunk(self.id, message.len().div_ceil(BODY_CHUNK)).await?);
        }
        Ok(message.into())
    }

    fn read(mut record: Record) -> Result<Self> {
        Ok(Self { id: record.take()?, size: record.take()?, collected_at: record.take()? })
    }
}
