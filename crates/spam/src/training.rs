//! The job that makes an owner's model anew when the lessons have changed.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use bytes::Bytes;
use pepsi_pipeline::job::{Queue, RequestTable};
use pepsi_pipeline::{Defer, Intake, compute};
use pepsi_store::{Result, Store, Transaction, Value, later, sql};

use crate::agreement::{self, Taught};
use crate::classifier::{Classifier, Example};
use crate::features::Features;
use crate::lesson::{self, IS_IMPLIED, SITE};
use crate::model::{self, Model, Reputation, VERDICT_COLUMNS, Verdict};

const REQUESTS: RequestTable =
    RequestTable { name: "spam_owner", key: "owner", order: "due_at", columns: "owner" };
const CLAIM: Duration = Duration::from_mins(10);
/// A model rests so many times as long as it took to make, which bounds its share of the CPU.
const REST: u32 = 50;
/// Of the users' newest lessons, so many are compared with each other, and so many of any one user.
const MOST_COMPARED: usize = 10_000;
const MOST_OF_USER: usize = 300;
const SITE_FEATURES: usize = 250_000;
const USER_FEATURES: usize = 30_000;

#[derive(Default)]
pub struct Training;

impl Queue for Training {
    const NAME: &str = "spam-training";
    const CONCURRENCY: usize = 1;

    type Request = String;

    async fn claim(&self, store: &Store, limit: usize) -> Result<Vec<String>, Defer> {
        let records = REQUESTS.claim(store, limit, CLAIM).await?;
        records.into_iter().map(|mut record| Ok(record.take()?)).collect()
    }

    async fn answer(&self, owner: String, intake: &Intake) -> Result<(), Defer> {
        Ok(train(&owner, intake.store()).await?)
    }
}

/// If the lessons change meanwhile, the model comes due again.
pub async fn train(owner: &str, store: &Store) -> Result<()> {
    let began = Instant::now();
    let select = sql!("SELECT changes FROM spam_owner WHERE owner = $1", owner);
    let Some(changes) = store.query_column::<i64>(select).await?.pop() else { return Ok(()) };
    let site = Model::of(SITE, &model::stamps(store, &[]).await?, store).await?;
    let had_classifier = site.as_ref().is_some_and(|site| site.classifier.is_some());
    let (examples, reputation) = match owner {
        SITE => site_lessons(store).await?,
        user => (user_lessons(user, store).await?, Reputation::new()),
    };
    let counts = [false, true].map(|kind| examples.iter().filter(|it| it.is_spam == kind).count());
    let (base, most) = if owner == SITE { (None, SITE_FEATURES) } else { (site, USER_FEATURES) };
    let classifier = compute(move || {
        let base = base.as_ref().and_then(|site| site.classifier.as_ref());
        Classifier::train(&Vec::from_iter(&examples), base, most)
            .map(|classifier| classifier.to_bytes())
    });
    let classifier = classifier.await;

    let now = store.now();
    let finish = "UPDATE spam_owner SET rests_until = $3,
            due_at = CASE WHEN changes = $2 THEN NULL ELSE CAST($3 AS BIGINT) END WHERE owner = $1";
    let finish = sql!(finish, owner, changes, later(now, began.elapsed() * REST));
    let mut writes = Transaction::from_iter([finish.guarded(), lesson::restamp(owner)]);
    if owner == SITE && had_classifier != classifier.is_some() {
        // The users' classifiers are corrections to the site's, or else stand alone.
        let all = "UPDATE spam_owner SET due_at = $1, changes = changes + 1 WHERE owner <> ''";
        writes.push(sql!(all, now));
    }
    let upsert = "INSERT INTO spam_model (owner, trained_at, good, spam, classifier, reputation)
        VALUES ($1, $2, $3, $4, $5, $6) ON CONFLICT (owner) DO UPDATE
        SET trained_at = $2, good = $3, spam = $4, classifier = $5, reputation = $6";
    let (classifier, reputation) = (classifier.unwrap_or_default(), Value::json(&reputation));
    writes.push(sql!(upsert, owner, now, counts[0], counts[1], classifier, reputation));
    match store.commit(writes).await {
        // Its account has been renamed or removed.
        Err(pepsi_store::Error::Guard) => Ok(()),
        committed => committed.map(drop),
    }
}

async fn user_lessons(user: &str, store: &Store) -> Result<Vec<Example>> {
    let select = "SELECT is_spam, features FROM spam_lesson WHERE owner = $1 ORDER BY digest";
    let example = |mut record: pepsi_store::Record| {
        let is_spam = record.take()?;
        Ok(Example { is_spam, features: Features::from_bytes(&record.take::<Bytes>()?) })
    };
    store.query(sql!(select, user)).await?.into_iter().map(example).collect()
}

async fn site_lessons(store: &Store) -> Result<(Vec<Example>, Reputation)> {
    // Only accounts have a voice: one person can own two lists, or be the delegate of two mailboxes.
    let select = format!(
        "SELECT owner, digest, {VERDICT_COLUMNS} FROM spam_lesson JOIN
             (SELECT owner, digest, taught_at AS time, row_number() OVER
                  (PARTITION BY owner, is_spam ORDER BY {IS_IMPLIED}, taught_at DESC) AS place
              FROM spam_lesson WHERE owner = ''
                  OR (owner IN (SELECT mailbox FROM account) AND occasion <> 'delegate')
             ) AS ranked USING (owner, digest)
         WHERE owner = '' OR place <= $1 ORDER BY owner <> '', time DESC, digest LIMIT $2"
    );
    let most = lesson::most_of_each(SITE);
    let mut all = Vec::new();
    for mut record in store.query(sql!(select, MOST_OF_USER, MOST_COMPARED + 2 * most)).await? {
        let (owner, digest) = (record.take()?, record.take()?);
        all.push(Taught { owner, digest, verdict: Verdict::read(&mut record)? });
    }
    let (mut chosen, reputation) = compute(move || {
        let mut counts = [0, 0];
        let mut agreed = agreement::agreed(&all);
        // The operator's come first, but must leave room for the users' newer ones.
        let (operators, users): (Vec<_>, Vec<_>) =
            agreed.drain(..).partition(|it| it.owner == SITE);
        let mut room = |lesson: &&Taught, limit| {
            let count = &mut counts[usize::from(lesson.verdict.is_spam)];
            let has_room = *count < limit;
            *count += usize::from(has_room);
            has_room
        };
        agreed.extend(users.into_iter().filter(|it| room(it, most * 2 / 3)));
        agreed.extend(operators.into_iter().filter(|it| room(it, most)));
        let key = |it: &Taught| {
            (it.digest, it.owner.clone(), it.verdict.is_spam, it.verdict.occasion.is_implied())
        };
        (Vec::from_iter(agreed.into_iter().map(key)), agreement::reputation(&all))
    })
    .await;
    chosen.sort();
    let (mut said, mut implied) = (Vec::new(), BTreeMap::<String, Vec<Example>>::new());
    for (digest, owner, is_spam, is_implied) in chosen {
        let select = "SELECT features FROM spam_lesson WHERE owner = $1 AND digest = $2";
        if let Some(bytes) = store.query_column::<Bytes>(sql!(select, &owner, digest)).await?.pop()
        {
            let examples = if is_implied { implied.entry(owner).or_default() } else { &mut said };
            examples.push(Example { is_spam, features: Features::from_bytes(&bytes) });
        }
    }
    let implied = Vec::from_iter(implied.into_values());
    Ok((compute(|| agreement::with_plausible(said, implied, SITE_FEATURES)).await, reputation))
}
