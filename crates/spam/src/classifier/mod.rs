//! A classifier that is made from all its lessons at once, so that their order does not matter and
//! one that is taken back leaves no trace.
//!
//! The header and the content are judged apart. Trained together, the header would decide most
//! lessons alone, and spam that comes through a good mailing list would pass. Each half is a linear
//! support vector machine whose features are scaled by how well they tell spam from good mail (Wang
//! and Manning, 2012), joined by Robinson's geometric mean over the most telling features.

mod training;

pub use training::{Example, FEWEST_OF_EACH};

use crate::features::{Features, Group, group_of};

/// For each [`Group`].
const SHARES: [f32; 4] = [1.3, 1.0, 0.25, 0.7];
/// Added to the squared length of each group, so that a few features do not make a whole verdict.
const LEAST_SQUARE: f32 = 50.0;
/// What a feature adds to that length if the classifier does not know it.
const UNKNOWN_SQUARE: f32 = 2.0;
const ROBINSON_SHARE: f32 = 0.6;
/// Without this margin of its content, a message stays just below the threshold.
const LEAST_CONTENT: f32 = 0.25;
const SQUARE_UNIT: f32 = 64.0;
const ODDS_UNIT: f32 = 1024.0;

/// Its margins are about 1 for clear spam, and about -1 for clearly good mail.
#[derive(Debug, PartialEq)]
pub struct Classifier {
    /// Spam has a margin above this.
    threshold: f32,
    /// The same for the content alone.
    content_threshold: f32,
    /// Of the margin. The content has the rest.
    header_share: f32,
    /// It was trained as a correction to another, whose margin it needs.
    is_correction: bool,
    halves: Halves,
}

#[derive(Debug, Default, PartialEq)]
struct Halves {
    biases: [f32; 2],
    /// Sorted by feature.
    entries: Vec<Entry>,
    /// Where the entries begin for each value of a feature's top bits.
    starts: Vec<u32>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
struct Entry {
    feature: u32,
    weight: f32,
    /// Of its scale, in [`SQUARE_UNIT`]s.
    square: u16,
    /// The log odds of spam, in [`ODDS_UNIT`]s. 0 unless they are overwhelming.
    odds: i16,
}

impl Classifier {
    /// How far the message lies on spam's side of the threshold. None if it lacks the `base` that it
    /// is a correction to.
    pub fn excess(&self, features: &Features, base: Option<&Self>) -> Option<f32> {
        let (mut excess, mut content) = (-self.threshold, 0.0);
        for classifier in
            [Some(self), if self.is_correction { Some(base?) } else { None }].into_iter().flatten()
        {
            let margins = classifier.halves.margins(features, !classifier.is_correction);
            excess += mix(margins, classifier.header_share);
            content += margins[1];
        }
        // Good mail from a new kind of sender may have a header that only spam has had so far.
        let lack = content - LEAST_CONTENT;
        Some(if lack < 0.0 { excess.min(lack / 20.0) } else { excess })
    }

    /// For mail that a user sends, whose header is unlike that of any lesson.
    pub fn excess_of_content(&self, features: &Features) -> f32 {
        self.halves.margins(features, !self.is_correction)[1] - self.content_threshold
    }

    fn margin(&self, features: &Features) -> f32 {
        mix(self.halves.margins(features, !self.is_correction), self.header_share)
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        let [header, content] = self.halves.biases;
        let is_correction = f32::from(self.is_correction);
        let numbers = [
            self.threshold,
            self.content_threshold,
            self.header_share,
            is_correction,
            header,
            content,
        ];
        let mut bytes = Vec::from_iter(numbers.into_iter().flat_map(f32::to_le_bytes));
        for entry in &self.halves.entries {
            bytes.extend(entry.feature.to_le_bytes());
            bytes.extend(entry.weight.to_le_bytes());
            bytes.extend(entry.square.to_le_bytes());
            bytes.extend(entry.odds.to_le_bytes());
        }
        bytes
    }

    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let (numbers, entries) = bytes.split_first_chunk::<24>()?;
        let number = |place: usize| f32::from_le_bytes(numbers.as_chunks().0[place]);
        let entry = |&[a, b, c, d, e, f, g, h, i, j, k, l]: &[u8; 12]| Entry {
            feature: u32::from_le_bytes([a, b, c, d]),
            weight: f32::from_le_bytes([e, f, g, h]),
            square: u16::from_le_bytes([i, j]),
            odds: i16::from_le_bytes([k, l]),
        };
        let entries = entries.as_chunks().0.iter().map(entry).collect();
        Some(Self {
            threshold: number(0),
            content_threshold: number(1),
            header_share: number(2),
            is_correction: number(3) != 0.0,
            halves: Halves::new([number(4), number(5)], entries),
        })
    }
}

fn mix([header, content]: [f32; 2], header_share: f32) -> f32 {
    header * header_share + content * (1.0 - header_share)
}

fn half_of(group: usize) -> usize {
    usize::from(group != Group::Header as usize)
}

/// What each feature of a group is multiplied by, if their squared scales add up to `square`.
fn factor(group: usize, square: f32) -> f32 {
    SHARES[group] / (LEAST_SQUARE + square).sqrt()
}

impl Halves {
    fn new(biases: [f32; 2], entries: Vec<Entry>) -> Self {
        let mut halves = Self { biases, starts: vec![0; entries.len() / 2 + 2], entries };
        for place in 0..halves.entries.len() {
            let bucket = halves.bucket(halves.entries[place].feature);
            halves.starts[bucket + 1] += 1;
        }
        for bucket in 1..halves.starts.len() {
            halves.starts[bucket] += halves.starts[bucket - 1];
        }
        halves
    }

    fn bucket(&self, feature: u32) -> usize {
        ((u64::from(feature) * (self.starts.len() as u64 - 1)) >> 32) as usize
    }

    fn place(&self, feature: u32) -> Option<usize> {
        let bucket = self.bucket(feature);
        let mut places = self.starts[bucket] as usize..self.starts[bucket + 1] as usize;
        places.find(|&place| self.entries[place].feature == feature)
    }

    /// Of the header and of the content.
    fn margins(&self, features: &Features, with_robinson: bool) -> [f32; 2] {
        let (mut sums, mut squares) = ([0.0; 4], [0.0; 4]);
        let mut votes = [Robinson::default(); 2];
        for &feature in &features.0 {
            let group = group_of(feature);
            let Some(entry) = self.place(feature).map(|place| self.entries[place]) else {
                squares[group] += UNKNOWN_SQUARE;
                continue;
            };
            sums[group] += entry.weight;
            squares[group] += f32::from(entry.square) / SQUARE_UNIT;
            if entry.odds != 0 {
                votes[half_of(group)].add(f32::from(entry.odds) / ODDS_UNIT);
            }
        }
        let mut margins = self.biases;
        for group in 0..SHARES.len() {
            margins[half_of(group)] += sums[group] * factor(group, squares[group]);
        }
        if !with_robinson {
            return margins;
        }
        [0, 1].map(|half| {
            (margins[half] + ROBINSON_SHARE * votes[half].verdict()) / (1.0 + ROBINSON_SHARE * 0.6)
        })
    }
}

/// Sums of the logarithms of the features' chances to be spam's, and not to be.
#[derive(Clone, Copy, Default)]
struct Robinson {
    spam: f32,
    good: f32,
    count: f32,
}

impl Robinson {
    /// With overwhelming odds, the likelier side's logarithm is all but 0.
    fn add(&mut self, odds: f32) {
        self.spam += odds.min(0.0);
        self.good -= odds.max(0.0);
        self.count += 1.0;
    }

    /// From -1 to 1.
    fn verdict(self) -> f32 {
        if self.count == 0.0 {
            return 0.0;
        }
        let [spam, good] = [self.good, self.spam].map(|sum| 1.0 - (sum / self.count).exp());
        (spam - good) / (spam + good)
    }
}
