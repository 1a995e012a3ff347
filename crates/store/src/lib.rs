//! The database: the queue, message bodies and history, on SQLite or PostgreSQL.
//!
//! All writing is one mechanism. A [`Transaction`] is a list of [`Statement`]s, and
//! [`Store::commit`] makes it durable together with whatever else is waiting. Only the queue's own
//! operations and the migrations are written per engine; all other SQL is written once.

pub mod any_of;
mod body;
mod clock;
mod commit;
mod copy;
pub mod day;
pub mod dump;
mod engine;
mod error;
mod folder_lock;
pub mod hash;
pub mod history;
mod ids;
pub mod like;
mod meters;
mod migrations;
mod node;
pub mod normal_form;
mod once;
mod queue;
mod retention;
pub mod secret;
mod space;
mod sql;
mod table;
mod traffic;
mod wait;

use std::fs::DirBuilder;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

pub use body::{
    Body, BodyReader, BodyWriter, CHUNK as BODY_CHUNK, MemoryWait, Room, watching_memory,
};
pub use clock::{Clock, age, earlier, later};
pub use commit::Transaction;
pub use engine::DatabaseUrl;
use engine::Engine;
pub use error::{Error, Result};
pub use ids::QueueId;
use jiff::Timestamp;
pub use meters::{Histogram, Meters};
pub use node::{Node, NodeId};
use parking_lot::Mutex;
pub use queue::{
    Backlog, Filter, Hold, ISOLATED_LANE, ListedRow, Message, QueueCounts, Row, SharedHeader,
    Status, Tally,
};
pub use sql::{Column, Record, Statement, Value};
use tokio::sync::Notify;
pub use traffic::Traffic;

/// Where the database is, and how it is used.
#[derive(Debug, Clone, PartialEq)]
pub struct Settings {
    pub data_dir: PathBuf,
    /// Without one, SQLite in `data_dir`.
    pub database: Option<DatabaseUrl>,
    pub clock: Clock,
    /// How long a silent node keeps its rows.
    pub lease: Duration,
    /// How many bytes of whole bodies may be loaded at once.
    pub body_memory: u64,
}

impl Settings {
    /// What to tell the postmaster if the engine is SQLite and its file is not there.
    pub fn absence(&self) -> Result<Option<String>> {
        let file = self.data_dir.join(engine::sqlite::FILE);
        if self.database.is_some() || file.try_exists().map_err(|it| Error::file(&file, it))? {
            return Ok(None);
        }
        let question = "is DATA_DIR right, and has the server been started?";
        Ok(Some(format!("there is no database {}; {question}", file.display())))
    }
}

/// A handle to the database; cheap to clone.
#[derive(Clone)]
pub struct Store(Arc<Shared>);

struct Shared {
    settings: Settings,
    engine: Arc<Engine>,
    committer: commit::Committer,
    queue_ids: ids::Counter,
    body_ids: ids::Counter,
    budgets: body::Budgets,
    /// Of the clock, in seconds.
    latest_reading: AtomicI64,
    meters: Arc<Meters>,
    is_copy: bool,
    /// Of a copy.
    original: Option<Store>,
    counting: queue::Counting,
    loaded_headers: queue::LoadedHeaders,
    traffic: Mutex<Traffic>,
    taken_traffic: Mutex<Traffic>,
}

impl Store {
    /// Opens the database, and creates or migrates its schema.
    pub async fn open(settings: Settings) -> Result<Self> {
        make_folder(&settings.data_dir)?;
        let engine = Arc::new(Engine::open(&settings).await?);
        migrations::apply(&engine).await?;
        Self::with(engine, settings)
    }

    /// For those who only look: creates and migrates nothing, so that a mistyped `DATA_DIR` or
    /// `DATABASE` is an error rather than an empty queue.
    pub async fn open_existing(settings: Settings) -> Result<Self> {
        settings.absence()?.map_or(Ok(()), |absence| Err(Error::Data(absence)))?;
        let engine = Arc::new(Engine::open(&settings).await?);
        migrations::check(&engine).await?;
        Self::with(engine, settings)
    }

    /// For the child of a server, which has seen that no pooler is in the way. That costs two
    /// connections, and many such children may start at once.
    pub async fn open_as_child(settings: Settings) -> Result<Self> {
        let engine = Arc::new(Engine::open_unchecked(&settings).await?);
        migrations::check(&engine).await?;
        Self::with(engine, settings)
    }

    fn with(engine: Arc<Engine>, settings: Settings) -> Result<Self> {
        let meters = Arc::<Meters>::default();
        Ok(Self(Arc::new(Shared {
            committer: commit::Committer::start(engine.clone(), meters.clone())?,
            meters,
            latest_reading: AtomicI64::new(0),
            engine,
            queue_ids: ids::Counter::new("queue"),
            body_ids: ids::Counter::new("body"),
            budgets: body::Budgets::new(settings.body_memory),
            is_copy: false,
            original: None,
            counting: Default::default(),
            loaded_headers: Default::default(),
            traffic: Default::default(),
            taken_traffic: Default::default(),
            settings,
        })))
    }

    pub fn settings(&self) -> &Settings {
        &self.0.settings
    }

    pub fn now(&self) -> Timestamp {
        let now = self.0.settings.clock.now();
        self.0.latest_reading.fetch_max(now.as_second(), Ordering::Relaxed);
        now
    }

    /// The latest time that [`Store::now`] has given since this was last asked.
    pub fn take_latest_reading(&self) -> Timestamp {
        Timestamp::from_second(self.0.latest_reading.swap(0, Ordering::Relaxed)).unwrap_or_default()
    }

    /// Runs a statement that only reads.
    pub async fn query(&self, statement: Statement) -> Result<Vec<Record>> {
        self.0.engine.query(statement).await
    }

    /// The first record of [`Store::query`], if there is one.
    pub async fn query_first(&self, statement: Statement) -> Result<Option<Record>> {
        Ok(self.query(statement).await?.into_iter().next())
    }

    /// The first column of every record of [`Store::query`].
    pub async fn query_column<T: Column>(&self, statement: Statement) -> Result<Vec<T>> {
        self.query(statement).await?.into_iter().map(|mut record| record.take()).collect()
    }

    /// Rings `wake_up` whenever a transaction of any process asks to wake the dispatchers. This is
    /// only a hint: wake-ups can be missed, so the caller must also poll. Never returns.
    pub async fn listen(&self, wake_up: &Notify) {
        loop {
            if let Err(error) = self.0.engine.listen(wake_up).await {
                tracing::debug!("not listening for wake-ups: {error}");
            }
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    }
}

/// Others may pass through the folder, to reach a socket in it, but may not list it.
fn make_folder(path: &Path) -> Result<()> {
    let made = DirBuilder::new().recursive(true).mode(0o711).create(path);
    made.map_err(|error| Error::file(path, error))
}
