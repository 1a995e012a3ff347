//! Group commit: whatever is waiting goes into the next database transaction.
//!
//! No timer adds latency; batches grow by themselves while the previous one is being synced. If one
//! member of a batch is at fault, the batch is rolled back and its members are tried singly.

use std::sync::Arc;
use std::time::Instant;

use tokio::sync::{mpsc, oneshot};

use crate::engine::Engine;
use crate::{Error, Meters, Record, Result, Statement, Store, Traffic};

const QUEUE_LENGTH: usize = 4096;
/// A batch ends once it has this many transactions or bytes, so that none holds the writer long.
const BATCH_LENGTH: usize = 512;
const BATCH_BYTES: usize = 4 << 20;

/// Statements that take effect together or not at all.
#[derive(Debug, Clone, Default)]
pub struct Transaction {
    pub(crate) statements: Vec<Statement>,
    pub(crate) wakes_dispatchers: bool,
    pub(crate) traffic: Traffic,
}

impl Transaction {
    pub fn push(&mut self, statement: Statement) {
        self.statements.push(statement);
    }

    pub fn append(&mut self, other: Transaction) {
        self.statements.extend(other.statements);
        self.wakes_dispatchers |= other.wakes_dispatchers;
        self.traffic += other.traffic;
    }

    /// Tells the dispatchers of all processes, after the commit, that rows are pending.
    pub fn wake_dispatchers(&mut self) {
        self.wakes_dispatchers = true;
    }

    /// For a stage that changes other rows than its own: if one of those has changed meanwhile, the
    /// error is [`Error::Guard`], and so the stage runs again.
    pub fn for_other_rows(mut self) -> Self {
        for statement in &mut self.statements {
            statement.guard = statement.guard.take().map(|_| Error::Guard);
            statement.bulk = None;
        }
        self
    }

    /// Whether its history tells of a delivery.
    pub fn delivers(&self) -> bool {
        self.traffic.delivered > 0
    }

    pub fn statements(&self) -> &[Statement] {
        &self.statements
    }

    fn weight(&self) -> usize {
        self.statements.iter().map(Statement::weight).sum()
    }
}

impl FromIterator<Statement> for Transaction {
    fn from_iter<I: IntoIterator<Item = Statement>>(statements: I) -> Self {
        Self { statements: statements.into_iter().collect(), ..Self::default() }
    }
}

impl Store {
    /// Returns once `transaction` is durable, with the records that its statements returned.
    /// Dropping the future does not stop a commit that has been queued.
    pub async fn commit(&self, transaction: impl Into<Arc<Transaction>>) -> Result<Vec<Record>> {
        let (reply, result) = oneshot::channel();
        let job = Job { transaction: transaction.into(), reply };
        let traffic = job.transaction.traffic;
        let gone = "the writer has stopped";
        self.0.committer.0.send(job).await.map_err(|_| Error::Unavailable(gone.into()))?;
        let records = result.await.map_err(|_| Error::Unconfirmed(gone.into()))??;
        *self.traffic() += traffic;
        Ok(records)
    }

    /// Commits one statement.
    pub async fn execute(&self, statement: Statement) -> Result<Vec<Record>> {
        self.commit(Transaction::from_iter([statement])).await
    }

    /// Queues a transaction whose loss would do no harm, unless the queue is full.
    pub(crate) fn commit_eventually(&self, transaction: Transaction) {
        *self.traffic() += transaction.traffic;
        let job = Job { transaction: transaction.into(), reply: oneshot::channel().0 };
        let _ = self.0.committer.0.try_send(job);
    }

    /// Whether a further commit would have to wait even to be queued.
    pub fn is_congested(&self) -> bool {
        self.0.committer.0.capacity() == 0
    }
}

pub(crate) struct Committer(mpsc::Sender<Job>);

struct Job {
    transaction: Arc<Transaction>,
    reply: oneshot::Sender<Result<Vec<Record>>>,
}

impl Committer {
    pub fn start(engine: Arc<Engine>, meters: Arc<Meters>) -> Result<Self> {
        let (sender, jobs) = mpsc::channel(QUEUE_LENGTH);
        let blocks = matches!(*engine, Engine::Sqlite(_));
        let work = commit_batches(engine, jobs, meters);
        if blocks {
            let runtime = tokio::runtime::Handle::current();
            let thread = std::thread::Builder::new().name("sqlite-writer".into());
            let started = thread.spawn(move || runtime.block_on(tokio::task::unconstrained(work)));
            started.map_err(|error| Error::Unavailable(error.to_string()))?;
        } else {
            tokio::spawn(work);
        }
        Ok(Self(sender))
    }
}

async fn commit_batches(engine: Arc<Engine>, mut jobs: mpsc::Receiver<Job>, meters: Arc<Meters>) {
    while let Some(first) = jobs.recv().await {
        let mut bytes = first.transaction.weight();
        let mut batch = vec![first];
        while batch.len() < BATCH_LENGTH
            && bytes < BATCH_BYTES
            && let Ok(job) = jobs.try_recv()
        {
            bytes += job.transaction.weight();
            batch.push(job);
        }
        let start = Instant::now();
        commit_batch(&engine, batch).await;
        meters.commits.observe(start.elapsed());
    }
}

async fn commit_batch(engine: &Engine, batch: Vec<Job>) {
    let transactions: Vec<_> = batch.iter().map(|job| &*job.transaction).collect();
    let outcome = engine.commit(&transactions).await;
    let is_alone = batch.len() == 1;
    let mut outcome = outcome.map(Vec::into_iter);
    for job in batch {
        let result = match &mut outcome {
            Ok(records) => Ok(records.next()),
            Err(error) if is_alone || error.is_outage() => Err(error.clone()),
            Err(_) => engine.commit(&[&job.transaction]).await.map(|mut records| records.pop()),
        };
        // Whoever no longer waits for the answer has no use for it.
        let _ = job.reply.send(result.map(Option::unwrap_or_default));
    }
}
