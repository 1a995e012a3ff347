//! Which of the users' lessons count for everybody. No one user may turn the filter against the
//! others' mail, so a verdict counts only if a second user has given it too.

use std::collections::{HashMap, HashSet};

use pepsi_directory::subjects::Occasion;

use crate::classifier::{Classifier, Example};
use crate::lesson::SITE;
use crate::model::{Reputation, Tally, Verdict};

/// Of the good mail that one user has merely kept or answered, so much counts without a second.
const MOST_IMPLIED_OF_USER: usize = 100;

pub struct Taught {
    pub owner: String,
    pub digest: i64,
    pub verdict: Verdict,
}

/// In the order of `all`, and each message once.
pub fn agreed(all: &[Taught]) -> Vec<&Taught> {
    let said = |is_spam| {
        let said = all.iter().filter(|it| !it.verdict.occasion.is_implied());
        Vec::from_iter(said.filter(|it| it.verdict.is_spam == is_spam))
    };
    let said = [said(false), said(true)];
    let is_like = |a: &Taught, b: &Taught| {
        a.digest == b.digest || a.verdict.sketch.likeness(&b.verdict.sketch).is_some()
    };
    let mut implied = HashMap::<&str, usize>::new();
    let mut seen: HashSet<_> =
        all.iter().filter(|it| it.owner == SITE).map(|it| it.digest).collect();
    let mut agreed = Vec::new();
    for lesson in all {
        let [mut same, mut opposite] =
            [lesson.verdict.is_spam, !lesson.verdict.is_spam].map(|is_spam| {
                let others =
                    said[usize::from(is_spam)].iter().filter(|it| it.owner != lesson.owner);
                others.filter(|it| is_like(it, lesson))
            });
        let counts = match lesson.verdict.occasion {
            _ if lesson.owner == SITE => {
                agreed.push(lesson);
                continue;
            }
            Occasion::Answered | Occasion::Kept => {
                let count = implied.entry(&lesson.owner).or_default();
                *count += 1;
                *count <= MOST_IMPLIED_OF_USER && opposite.next().is_none()
            }
            _ => same.next().is_some() && opposite.next().is_none(),
        };
        if counts && seen.insert(lesson.digest) {
            agreed.push(lesson);
        }
    }
    agreed
}

/// Adds to `said` the good mail that is only implied, for each user apart. Nobody seconds that, so it
/// must pass a classifier that was made without its user.
pub fn with_plausible(
    mut said: Vec<Example>,
    implied: Vec<Vec<Example>>,
    features: usize,
) -> Vec<Example> {
    let mut halves = [Vec::new(), Vec::new()];
    for (user, examples) in implied.into_iter().enumerate() {
        halves[user % 2].extend(examples);
    }
    let judges = [0, 1].map(|half| {
        let others = Vec::from_iter(said.iter().chain(&halves[1 - half]));
        (!halves[half].is_empty()).then(|| Classifier::train(&others, None, features))?
    });
    for (examples, judge) in halves.into_iter().zip(judges) {
        let Some(judge) = judge else { continue };
        let passes =
            |it: &Example| judge.excess(&it.features, None).is_some_and(|excess| excess < 0.0);
        said.extend(examples.into_iter().filter(passes));
    }
    said
}

/// A user has one voice of each kind on a domain or a network, and an operator one for each lesson.
/// What only one user has spoken of has no reputation.
pub fn reputation(all: &[Taught]) -> Reputation {
    let mut voices = HashMap::<&String, (Tally, HashSet<(&str, bool)>)>::new();
    for Taught { owner, verdict, .. } in all {
        for source in verdict.sources() {
            let (Tally(counts), heard) = voices.entry(source).or_default();
            if heard.insert((owner, verdict.is_spam)) || owner == SITE {
                counts[usize::from(verdict.is_spam)] += 1;
            }
        }
    }
    let is_spoken_of = |Tally(counts): &Tally| counts.iter().any(|&count| count >= 2);
    let tallies = voices.into_iter().map(|(source, (tally, _))| (source.clone(), tally));
    tallies.filter(|(_, tally)| is_spoken_of(tally)).collect()
}
