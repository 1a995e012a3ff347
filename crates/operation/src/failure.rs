//! Why a request was not carried out, in words for its sender.

use http::StatusCode;

/// Any error converts to one. A command prints that error, but on the web only the log has it.
#[derive(Debug)]
pub struct Failure {
    pub status: StatusCode,
    pub text: String,
    /// The fault is ours, and `text` is not for a remote caller.
    pub is_internal: bool,
    /// The parameter that is at fault. A form shows the text at that field.
    pub field: Option<String>,
}

impl Failure {
    pub fn new(status: StatusCode, text: impl Into<String>) -> Self {
        Self { status, text: text.into(), is_internal: false, field: None }
    }

    pub fn invalid(text: impl Into<String>) -> Self {
        Self::new(StatusCode::UNPROCESSABLE_ENTITY, text)
    }

    pub fn forbidden(text: impl Into<String>) -> Self {
        Self::new(StatusCode::FORBIDDEN, text)
    }

    pub fn not_found(text: impl Into<String>) -> Self {
        Self::new(StatusCode::NOT_FOUND, text)
    }

    pub fn internal(cause: impl std::fmt::Display) -> Self {
        Self { is_internal: true, ..Self::new(StatusCode::SERVICE_UNAVAILABLE, cause.to_string()) }
    }

    pub fn wrong_password() -> Self {
        Self::forbidden("The login or the password is wrong.")
    }

    pub(crate) fn missing(name: &str) -> Self {
        Self::invalid(format!("{name} is missing")).at(name)
    }

    /// Blames a parameter, unless the fault is ours.
    pub fn at(self, field: &str) -> Self {
        Self { field: (!self.is_internal).then(|| field.into()), ..self }
    }

    /// The text as a sentence beside its field, which then needs no name.
    pub fn at_field(&self) -> String {
        let field = self.field.as_deref().unwrap_or_default();
        if self.text == Self::missing(field).text {
            return "Fill this in.".into();
        }
        let Some(reason) = self.text.strip_prefix(&format!("{field}: ")) else {
            return self.text.clone();
        };
        // After the colon comes the parser's own account.
        if let Some((text, _)) = reason.split_once(" is not a mail address: ") {
            return format!("{text} is not a mail address like ada@example.org.");
        }
        if let Some((text, _)) = reason.split_once(" is not a duration like ") {
            return format!("{text} is not a length of time like 30 minutes, 2 hours or 5 days.");
        }
        let mut letters = reason.trim_end_matches('.').chars();
        let first = letters.next().unwrap_or_default().to_uppercase();
        format!("{first}{}.", letters.as_str())
    }

    /// What a remote caller is told. An internal cause goes to the log instead.
    pub fn disclose(&self) -> &str {
        if self.is_internal {
            tracing::warn!(error = self.text, "cannot answer a request to the console");
            return "Something went wrong. The log has the cause.";
        }
        &self.text
    }
}

impl<E: std::error::Error> From<E> for Failure {
    fn from(error: E) -> Self {
        Self::internal(error)
    }
}

impl From<Failure> for anyhow::Error {
    fn from(failure: Failure) -> Self {
        Self::msg(failure.text)
    }
}
