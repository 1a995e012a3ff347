//! The question that the console asks before a change that cannot be undone.

use serde::Serialize;

use crate::{Call, Failure, Operation};

/// The API and the commands do not ask.
pub trait Confirm: Operation {
    /// Changes nothing. It checks the caller's right to the object, as `run` does.
    fn question(self, call: &Call) -> impl Future<Output = Result<Question, Failure>> + Send;
}

#[derive(Serialize)]
pub struct Question {
    /// Names the object, or says how many: "Delete 3 messages for @dead.test?"
    pub title: String,
    /// What follows from it.
    pub text: String,
    pub button: String,
    /// Parameters for the confirmed request, such as a bound that spares newer mail.
    pub parameters: Vec<(String, String)>,
}

impl Question {
    pub fn new(title: impl Into<String>, text: impl Into<String>, button: &str) -> Self {
        Self { title: title.into(), text: text.into(), button: button.into(), parameters: vec![] }
    }

    pub fn with(mut self, name: &str, value: impl ToString) -> Self {
        self.parameters.push((name.into(), value.to_string()));
        self
    }
}
