//! One part of a long listing. Its answer's `next`, unless null, is the `after` of the next part.

use super::failure::Failure;
use super::input::Input;

const USUAL_LENGTH: usize = 50;
const MAX_LENGTH: usize = 1000;

pub const PARAMETERS: &[&str] = &["after", "limit"];

pub struct Part {
    length: usize,
}

impl Part {
    pub fn of(input: &Input) -> Result<Self, Failure> {
        Ok(Self { length: input.optional("limit")?.unwrap_or(USUAL_LENGTH).clamp(1, MAX_LENGTH) })
    }

    /// One more than is shown, to learn whether more follow.
    pub fn to_read(&self) -> usize {
        self.length + 1
    }

    /// Cuts `items` to length, and gives the last one if more follow.
    pub fn cut<'a, T>(&self, items: &'a mut Vec<T>) -> Option<&'a T> {
        let has_more = items.len() > self.length;
        items.truncate(self.length);
        items.last().filter(|_| has_more)
    }

    /// The same where `after` counts the items so far.
    pub fn cut_after<T>(&self, after: u32, items: &mut Vec<T>) -> Option<usize> {
        self.cut(items).map(|_| after as usize + self.length)
    }
}
