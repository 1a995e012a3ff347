//! Tells how alike the texts of two messages are, from 128 bytes of each: one-permutation MinHash over
//! runs of three words (Li, Owen and Zhang, 2012). It is a stored format.

use crate::reading::Reading;
use crate::words;

const SIZE: usize = 128;
const MOST_WORDS: usize = 1000;
/// A shorter text, such as "See you at noon", is like too many others.
const FEWEST_RUNS: usize = 6;
/// The share of their runs that two like texts have in common. One word in eight may differ.
const LIKE: f32 = 0.45;

/// A byte of the least hash in each range of hashes, or 0 if there is none.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub struct Sketch(pub [u8; SIZE]);

impl Sketch {
    pub const EMPTY: Self = Self([0; SIZE]);

    pub fn of(reading: &Reading) -> Self {
        let mut least = [u64::MAX; SIZE];
        // What a mail client shows. A spammer can fill the other with anything.
        let has_html = !reading.html.text.trim().is_empty();
        for text in [&reading.subject, if has_html { &reading.html.text } else { &reading.plain }] {
            let mut previous = [0, 0];
            words::each(text, MOST_WORDS, |word| {
                if !word.is_sign {
                    let run = words::pair(words::pair(previous[0], previous[1]), word.hash);
                    let range = &mut least[(run >> 57) as usize];
                    *range = run.min(*range);
                    previous = [previous[1], word.hash];
                }
            });
        }
        let sketch = least.map(|run| if run == u64::MAX { 0 } else { ((run >> 32) as u8).max(1) });
        let runs = sketch.iter().filter(|&&byte| byte != 0).count();
        if runs < FEWEST_RUNS { Self::EMPTY } else { Self(sketch) }
    }

    /// Up to 1, if they are alike at all.
    pub fn likeness(&self, other: &Self) -> Option<f32> {
        let (mut same, mut used) = (0_u8, 0_u8);
        for (&own, &theirs) in self.0.iter().zip(&other.0) {
            same += u8::from((own == theirs) & (own != 0));
            used += u8::from(own | theirs != 0);
        }
        Some(f32::from(same) / f32::from(used.max(1))).filter(|&share| share >= LIKE)
    }
}
