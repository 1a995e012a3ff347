//! Makes a [`Classifier`], and sets its threshold by trying it on lessons that it has not seen.

use super::{
    Classifier, Entry, Halves, ODDS_UNIT, SQUARE_UNIT, UNKNOWN_SQUARE, factor, half_of, mix,
};
use crate::features::{Features, group_of};

/// With fewer lessons of spam, or of good mail, there is no classifier.
pub const FEWEST_OF_EACH: usize = 20;
const FOLDS: usize = 4;
const PASSES: usize = 6;
/// Half the inverse of the usual `C`. More makes the weights smaller.
const REGULARISATION: f32 = 0.05;
const BIAS: f32 = 0.3;
/// Odds of 97 to 3.
const OVERWHELMING: f32 = 3.476;
/// The threshold lies [`CLEARANCE`] above the mean margin of the most spam-like share of good mail.
const WORST_SHARE: f32 = 0.0015;
const CLEARANCE: f32 = 0.1;
/// Some of the good mail is spam that somebody has kept, and must not switch the filter off.
const HIGHEST_THRESHOLD: f32 = 0.58;

pub struct Example {
    pub features: Features,
    pub is_spam: bool,
}

/// An example with the margin that it has already.
type Case<'a> = (&'a Example, f32);

impl Classifier {
    /// It knows at most `most_features`. With a `base`, it learns only where that is wrong or unsure.
    pub fn train(examples: &[&Example], base: Option<&Self>, most_features: usize) -> Option<Self> {
        let spam = examples.iter().filter(|it| it.is_spam).count();
        let good = examples.len() - spam;
        if spam.min(good) < FEWEST_OF_EACH {
            return None;
        }
        let offset = |it: &Example| base.map_or(0.0, |base| base.margin(&it.features));
        let mut cases = Vec::from_iter(examples.iter().map(|&it| (it, offset(it))));
        fastrand::Rng::with_seed(0).shuffle(&mut cases);
        // So that each fold has its share of both.
        cases.sort_by_key(|(example, _)| example.is_spam);

        // The margins of both halves, for good mail and for spam.
        let mut trials = [Vec::new(), Vec::new()];
        for fold in 0..FOLDS {
            let others = cases.iter().enumerate().filter(|(place, _)| place % FOLDS != fold);
            let halves = fit(&Vec::from_iter(others.map(|(_, case)| *case)), most_features);
            for (example, offset) in cases.iter().skip(fold).step_by(FOLDS) {
                let margins = halves.margins(&example.features, base.is_none());
                trials[usize::from(example.is_spam)].push(margins.map(|it| it + offset));
            }
        }
        let header_share = header_share(&trials);
        // Few lessons may well lack the good mail that looks most like spam.
        let least = base.map_or(0.1 + 4.0 / (good as f32).sqrt(), |base| base.threshold);
        let threshold = |share| {
            let worst = worst(trials[0].iter().map(|&margins| mix(margins, share)).collect());
            (worst + CLEARANCE).max(least).min(HIGHEST_THRESHOLD)
        };
        Some(Self {
            threshold: threshold(header_share),
            content_threshold: threshold(0.0),
            header_share,
            is_correction: base.is_some(),
            halves: fit(&cases, most_features),
        })
    }
}

/// Each half counts by how cleanly it parts the two kinds. The header never gets more than half,
/// since it also parts them if they were merely collected in different places.
fn header_share(trials: &[Vec<[f32; 2]>; 2]) -> f32 {
    let [header, content] = [0, 1].map(|half| {
        let [good, spam] = trials.each_ref().map(|margins| {
            let count = margins.len() as f32;
            let mean = margins.iter().map(|it| it[half]).sum::<f32>() / count;
            (mean, margins.iter().map(|it| (it[half] - mean).powi(2)).sum::<f32>() / count)
        });
        ((spam.0 - good.0).max(0.01) / (spam.1 + good.1 + 0.01)).powi(2)
    });
    (header / (header + content)).min(0.5)
}

fn worst(mut margins: Vec<f32>) -> f32 {
    margins.sort_by(|a, b| b.total_cmp(a));
    let count = (margins.len() as f32 * WORST_SHARE).ceil();
    margins.iter().take(count as usize).sum::<f32>() / count
}

fn fit(cases: &[Case<'_>], most_features: usize) -> Halves {
    let mut halves = Halves::new([0.0; 2], vocabulary(cases, most_features));
    let square = |entry: &Entry| f32::from(entry.square) / SQUARE_UNIT;
    // With its scale folded into each weight, a step for a feature is its squared scale.
    let steps = Vec::from_iter(halves.entries.iter().map(square));
    let mut weights = vec![0.0; steps.len()];
    for half in [0, 1] {
        let row = |case| Row::new(case, half, &halves, &steps);
        let mut rows = Vec::from_iter(cases.iter().map(row));
        let (mut bias, mut dice) = (0.0, fastrand::Rng::with_seed(0));
        for _ in 0..PASSES {
            dice.shuffle(&mut rows);
            for row in &mut rows {
                row.descend(&mut weights, &mut bias, &steps);
            }
        }
        halves.biases[half] = bias;
    }
    for (entry, weight) in halves.entries.iter_mut().zip(weights) {
        entry.weight = weight;
    }
    halves
}

/// One half of an example, in dual coordinate descent with a squared hinge loss (Hsieh et al., 2008).
struct Row {
    /// For each group, its factor and the places of its features.
    groups: Vec<(f32, Vec<u32>)>,
    sign: f32,
    offset: f32,
    square: f32,
    alpha: f32,
}

impl Row {
    fn new((example, offset): &Case<'_>, half: usize, halves: &Halves, steps: &[f32]) -> Self {
        let sign = if example.is_spam { 1.0 } else { -1.0 };
        let mut row =
            Self { groups: Vec::new(), sign, offset: *offset, square: BIAS * BIAS, alpha: 0.0 };
        for features in example.features.0.chunk_by(|&a, &b| group_of(a) == group_of(b)) {
            let group = group_of(features[0]);
            if half_of(group) != half {
                continue;
            }
            let places = features.iter().filter_map(|&it| Some(halves.place(it)? as u32));
            let places = Vec::from_iter(places);
            let known: f32 = places.iter().map(|&place| steps[place as usize]).sum();
            let factor =
                factor(group, known + UNKNOWN_SQUARE * (features.len() - places.len()) as f32);
            row.square += known * factor * factor;
            row.groups.push((factor, places));
        }
        row
    }

    fn descend(&mut self, weights: &mut [f32], bias: &mut f32, steps: &[f32]) {
        let mut margin = self.offset + *bias;
        for (factor, places) in &self.groups {
            margin += factor * places.iter().map(|&place| weights[place as usize]).sum::<f32>();
        }
        let gradient = self.sign * margin - 1.0 + REGULARISATION * self.alpha;
        let alpha = (self.alpha - gradient / (self.square + REGULARISATION)).max(0.0);
        let change = (alpha - self.alpha) * self.sign;
        self.alpha = alpha;
        if change == 0.0 {
            return;
        }
        *bias += change * BIAS * BIAS;
        for (factor, places) in &self.groups {
            for &place in places {
                weights[place as usize] += change * factor * steps[place as usize];
            }
        }
    }
}

/// The features that at least two examples have, or the most frequent of them, without weights.
fn vocabulary(cases: &[Case<'_>], most: usize) -> Vec<Entry> {
    let mut counted: Vec<(u32, [u32; 2])> = Vec::new();
    let mut rests = Vec::from_iter(cases.iter().map(|(it, _)| (&it.features.0[..], it.is_spam)));
    // A range of features at a time, since most occur once and would fill a table.
    let mut seen = Vec::new();
    for range in 0..64 {
        seen.clear();
        for (rest, is_spam) in &mut rests {
            let (own, later) = rest.split_at(rest.partition_point(|it| it >> 26 <= range));
            seen.extend(own.iter().map(|it| it << 1 | u32::from(*is_spam)));
            *rest = later;
        }
        seen.sort_unstable();
        for same in seen.chunk_by(|a, b| a >> 1 == b >> 1).filter(|same| same.len() > 1) {
            let spam = same.iter().map(|it| it & 1).sum::<u32>();
            counted.push((range << 26 | same[0] >> 1, [same.len() as u32 - spam, spam]));
        }
    }
    if counted.len() > most {
        counted.sort_by_key(|(it, [good, spam])| (std::cmp::Reverse(good + spam), it << 2));
        counted.truncate(most);
        counted.sort_unstable();
    }
    let all = cases.len() as f32;
    let all_spam = cases.iter().filter(|(it, _)| it.is_spam).count() as f32;
    let entry = |(feature, [good, spam]): (u32, [u32; 2])| {
        let count = (good + spam) as f32;
        let (good, spam) = (good as f32 / (all - all_spam), spam as f32 / all_spam);
        let ratio = ((spam + 2.0 / all) / (good + 2.0 / all)).ln();
        let square = ratio * ratio * (1.0 + (all / count).ln());
        let chance = (0.05 + count * spam / (spam + good)) / (0.1 + count);
        let odds = (chance / (1.0 - chance)).ln();
        let odds = if odds.abs() > OVERWHELMING { (odds * ODDS_UNIT) as i16 } else { 0 };
        Entry { feature, weight: 0.0, square: (square * SQUARE_UNIT).round() as u16, odds }
    };
    counted.into_iter().map(entry).collect()
}
