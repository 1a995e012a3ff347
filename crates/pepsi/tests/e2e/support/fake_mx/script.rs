//! The rules by which a fake MX departs from accepting everything.

/// What to do at a step. A string converts to a `Reply`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Action {
    /// Sends these bytes and a CRLF. The step takes effect only if they start with 2 or 3, and
    /// a 421 also closes the connection.
    Reply(Vec<u8>),
    /// Waits for `resume`, then goes on.
    Stall,
    /// Closes the connection; the step has no effect.
    HangUp,
    /// Lets the step take effect, but closes the connection in place of the reply.
    LoseReply,
}

impl From<&str> for Action {
    fn from(reply: &str) -> Self {
        Self::Reply(reply.into())
    }
}

#[derive(Default)]
pub struct Script {
    rules: Vec<Rule>,
}

struct Rule {
    /// In upper case.
    prefix: String,
    action: Action,
    once: bool,
}

impl Script {
    pub fn always(&mut self, step: &str, action: Action) {
        self.rules.push(Rule { prefix: step.to_ascii_uppercase(), action, once: false });
    }

    pub fn once(&mut self, step: &str, action: Action) {
        self.rules.push(Rule { prefix: step.to_ascii_uppercase(), action, once: true });
    }

    pub fn forget_stalls(&mut self) {
        self.rules.retain(|rule| rule.action != Action::Stall);
    }

    pub fn action_at(&mut self, step: &str) -> Option<Action> {
        let step = step.to_ascii_uppercase();
        let index = self.rules.iter().rposition(|rule| step.starts_with(&rule.prefix))?;
        Some(match &self.rules[index] {
            Rule { once: true, .. } => self.rules.remove(index).action,
            rule => rule.action.clone(),
        })
    }
}
