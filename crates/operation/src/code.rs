//! Checks a code of the second factor, and says in words what is wrong with it.

use http::StatusCode;
use pepsi_directory::account::Account;
use pepsi_directory::account::second_factor::{CodeResult, SecondFactor};
use pepsi_store::Store;

use crate::Failure;

/// An account without a second factor needs none.
pub async fn check_code(store: &Store, user: &Account, code: Option<&str>) -> Result<(), Failure> {
    let Some(factor) = SecondFactor::of(store, &user.login).await? else { return Ok(()) };
    let Some(code) = code.filter(|code| !code.trim().is_empty()) else {
        return Err(
            Failure::forbidden("Give the code from your app, or a recovery code.").at("code")
        );
    };
    let failure = match factor.check(store, code).await? {
        CodeResult::Right => return Ok(()),
        CodeResult::Wrong => Failure::forbidden("That code is wrong."),
        CodeResult::Used => Failure::forbidden("That code has been used. Wait for the next."),
        CodeResult::Throttled(end) => {
            let minutes = end.duration_since(store.now()).as_mins() + 1;
            let text = format!(
                "There were too many attempts. Wait {minutes} min, or use a recovery code."
            );
            Failure::new(StatusCode::TOO_MANY_REQUESTS, text)
        }
    };
    // Whoever gets this far has the password, a session or a token.
    tracing::warn!(login = %user.login, reason = failure.text, "a second factor's code is refused");
    Err(failure.at("code"))
}
