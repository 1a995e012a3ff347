//! The logins whose mail is held, for the overview.

use pepsi_operation::{Call, Failure, ProblemSource, SiteProblem};

use super::sender::Sender;

pub struct HeldLogins;

impl ProblemSource for HeldLogins {
    async fn problems(call: &Call) -> Result<Vec<SiteProblem>, Failure> {
        let mut problems = Vec::new();
        for sender in Sender::held(&call.store).await? {
            let Some(hold) = sender.hold else { continue };
            problems.push(SiteProblem {
                // An operator who has stopped it knows.
                is_urgent: hold.cause != "stopped",
                cause: format!("The outgoing mail of {} is stopped: {}", sender.login, hold.reason),
                since: Some(hold.since),
                next_step: "See whether the account is stolen, then resume it.".into(),
                link: Some("/accounts".into()),
            });
        }
        Ok(problems)
    }
}
