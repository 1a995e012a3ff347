//! How operations are offered as pages and forms.
//!
//! A GET renders its response with a template. A POST leads back to its form's page, and shows its
//! [`Notice`](pepsi_operation::Notice) there. Logins, rights and forged forms are dealt with before.

use axum::routing::MethodFilter;
use futures_util::future::BoxFuture;
use pepsi_operation::{AnyOperation, Call, Confirm, Download, Failure, Operation, Question};
use serde_json::Value;

#[derive(Clone, Copy)]
pub struct PageRoute {
    pub(super) operation: AnyOperation,
    pub(super) view: View,
    pub(super) question: Option<AskQuestion>,
}

pub(super) type AskQuestion = fn(&Call) -> BoxFuture<'_, Result<Question, Failure>>;

#[derive(Clone, Copy)]
pub(super) enum View {
    Page(&'static str),
    Download,
    /// Perhaps with the page that it stands on, and that page's template.
    Form(Option<(AnyOperation, &'static str)>),
}

impl PageRoute {
    pub fn page<O: Operation>(template: &'static str) -> Self {
        Self { operation: AnyOperation::of::<O>(), view: View::Page(template), question: None }
    }

    pub fn download<O: Operation<Response = Download>>() -> Self {
        Self { operation: AnyOperation::of::<O>(), view: View::Download, question: None }
    }

    /// A form that first leads to its operation's question.
    pub fn confirmed_form<O: Confirm>() -> Self {
        let ask: AskQuestion =
            |call| Box::pin(async { O::read(&call.input)?.question(call).await });
        Self { question: Some(ask), ..Self::form::<O>() }
    }

    /// A form that may stand on any page. If it is refused, that page comes again.
    pub fn form<O: Operation>() -> Self {
        Self { operation: AnyOperation::of::<O>(), view: View::Form(None), question: None }
    }

    /// A form on this page. If it is refused, the page comes again, with the reason and what was typed.
    pub fn with_form<O: Operation>(self) -> Self {
        let page = match self.view {
            View::Page(template) => Some((self.operation, template)),
            View::Download | View::Form(_) => None,
        };
        Self { operation: AnyOperation::of::<O>(), view: View::Form(page), question: None }
    }
}

pub(super) fn method(operation: &AnyOperation) -> MethodFilter {
    if operation.route.is_change { MethodFilter::POST } else { MethodFilter::GET }
}

/// Runs an admitted call to `path`, and logs it if it is a change.
pub(super) async fn run(
    operation: &AnyOperation,
    call: &Call,
    path: &str,
) -> Result<Value, Failure> {
    let response = operation.run(call).await?;
    if operation.route.is_change && !operation.route.is_preview {
        let notice = response["notice"].as_str();
        tracing::info!(who = call.who, path, notice, "a change was made");
    }
    Ok(response)
}
