//! What speaks for or against a message before anything has been learnt.
//!
//! The points are set so that only what no honest sender does makes mail junk by itself.

pub mod connection;
pub mod content;
pub mod imitation;

#[derive(Debug, Clone)]
pub struct Signal {
    pub points: f64,
    /// For the recipient. It quotes nothing of the message.
    pub reason: &'static str,
    /// What it is about, such as a file's name.
    pub detail: Option<String>,
    /// Newsletters have it too, and a classifier can tell them apart better.
    pub is_weak: bool,
}

impl Signal {
    pub const fn new(points: f64, reason: &'static str) -> Self {
        Self { points, reason, detail: None, is_weak: false }
    }

    pub fn about(self, detail: impl AsRef<str>) -> Self {
        Self { detail: Some(detail.as_ref().chars().take(100).collect()), ..self }
    }

    fn weak(self) -> Self {
        Self { is_weak: true, ..self }
    }
}
