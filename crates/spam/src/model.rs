//! What the filter knows for the site or for one user, and the copy of it that each process keeps.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use bytes::Bytes;
use moka::sync::Cache;
use pepsi_store::{Record, Result, Store, any_of, sql};
use serde::{Deserialize, Serialize};
use tokio::sync::Mutex;

use crate::classifier::Classifier;
use crate::lesson::{IS_IMPLIED, SITE};
use crate::sender::ProvenSender;
use crate::sketch::Sketch;

/// So many of a user's lessons are compared with each message.
const MOST_COMPARED: usize = 500;
/// For [`Verdict::read`].
pub const VERDICT_COLUMNS: &str = "is_spam, occasion, sender, domain, network, sketch";

static LOADED: LazyLock<Cache<String, Arc<Model>>> = LazyLock::new(|| {
    let cache = Cache::builder().max_capacity(24 << 20).time_to_idle(Duration::from_hours(1));
    cache.weigher(|_, model: &Arc<Model>| model.bytes).build()
});
/// Or every running message would load a new model at once.
static LOADING: Mutex<()> = Mutex::const_new(());

#[derive(Default)]
pub struct Model {
    stamp: i64,
    /// About what it takes in memory.
    bytes: u32,
    pub classifier: Option<Classifier>,
    pub reputation: Reputation,
    /// A user's: those that were said, and then those that were implied, each the newest first.
    pub verdicts: Vec<Verdict>,
}

/// A lesson without its features.
pub struct Verdict {
    pub is_spam: bool,
    pub occasion: pepsi_directory::subjects::Occasion,
    pub sender: ProvenSender,
    pub sketch: Sketch,
}

/// By domain and by network.
pub type Reputation = HashMap<String, Tally>;

/// How many verdicts were "good", and how many "spam".
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Tally(pub [u32; 2]);

impl Verdict {
    pub fn read(record: &mut Record) -> Result<Self> {
        Ok(Self {
            is_spam: record.take()?,
            occasion: record.take_parsed()?,
            sender: ProvenSender {
                address: record.take()?,
                domain: record.take()?,
                network: record.take()?,
            },
            sketch: record.take::<Bytes>()?[..].try_into().map_or(Sketch::EMPTY, Sketch),
        })
    }

    /// Those of its keys in a [`Reputation`].
    pub fn sources(&self) -> impl Iterator<Item = &String> {
        [&self.sender.domain, &self.sender.network].into_iter().filter(|it| !it.is_empty())
    }
}

/// Which of the site and `users` have a model, and its stamp. That is one query.
pub async fn stamps(store: &Store, users: &[String]) -> Result<HashMap<String, i64>> {
    let owners = Vec::from_iter(users.iter().map(String::as_str).chain([SITE]));
    let select = "SELECT owner, stamp FROM spam_owner WHERE stamp <> 0 AND owner";
    let records = any_of::select(store, select, &[], &owners).await?;
    records.into_iter().map(|mut record| Ok((record.take()?, record.take()?))).collect()
}

impl Model {
    /// None if the owner has no entry in `stamps`.
    pub async fn of(
        owner: &str,
        stamps: &HashMap<String, i64>,
        store: &Store,
    ) -> Result<Option<Arc<Self>>> {
        let Some(&stamp) = stamps.get(owner) else { return Ok(None) };
        let loaded = || LOADED.get(owner).filter(|model| model.stamp == stamp);
        if let Some(model) = loaded() {
            return Ok(Some(model));
        }
        let _turn = LOADING.lock().await;
        if let Some(model) = loaded() {
            return Ok(Some(model));
        }
        let model = Arc::new(Self { stamp, ..Self::load(owner, store.original()).await? });
        LOADED.insert(owner.to_owned(), model.clone());
        Ok(Some(model))
    }

    async fn load(owner: &str, store: &Store) -> Result<Self> {
        let mut model = Self::default();
        let select = "SELECT classifier, reputation FROM spam_model WHERE owner = $1";
        let mut bytes = 0;
        if let Some(mut record) = store.query_first(sql!(select, owner)).await? {
            let classifier: Bytes = record.take()?;
            model.classifier = Classifier::from_bytes(&classifier);
            model.reputation = record.take_json()?;
            bytes = classifier.len() * 7 / 6;
        }
        if owner != SITE {
            let select = format!(
                "SELECT {VERDICT_COLUMNS} FROM spam_lesson WHERE owner = $1
                 ORDER BY {IS_IMPLIED}, taught_at DESC LIMIT {MOST_COMPARED}"
            );
            for mut record in store.query(sql!(select, owner)).await? {
                let verdict = Verdict::read(&mut record)?;
                for source in verdict.sources() {
                    let Tally(counts) = model.reputation.entry(source.clone()).or_default();
                    counts[usize::from(verdict.is_spam)] += 1;
                }
                model.verdicts.push(verdict);
            }
        }
        bytes += 300 * model.verdicts.len() + 80 * model.reputation.len();
        Ok(Self { bytes: bytes as u32, ..model })
    }
}
