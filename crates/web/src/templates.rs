//! The HTML templates of the public pages and of the console. Every value in one is escaped.

use std::sync::OnceLock;

use minijinja::value::Serde;
use minijinja::{AutoEscape, Environment};
use pepsi_directory::account::Bearer;
use pepsi_pipeline::Registry;
use serde_json::Value;

use crate::words;

const POLICY: &str = "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; \
                      connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'";
/// The frame of a mail inherits its page's policy, and narrows it further.
const POLICY_WITH_MAIL: &str = "default-src 'none'; style-src 'self' 'unsafe-inline'; script-src 'self'; \
     img-src 'self' data:; connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'";

/// The names and the texts of files in the folder `templates` beside the caller.
#[macro_export]
macro_rules! sources {
    ($($name:literal),+ $(,)?) => {
        &[$(($name, include_str!(concat!("templates/", $name, ".html")))),+]
    };
}

/// Made by [`sources!`].
pub type Sources = &'static [(&'static str, &'static str)];

/// Empty until the routes that need them are made.
pub(crate) struct Templates(OnceLock<Environment<'static>>);

impl Templates {
    pub const fn new() -> Self {
        Self(OnceLock::new())
    }

    pub fn load(
        &self,
        mut environment: Environment<'static>,
        registry: &Registry,
        sources: impl IntoIterator<Item = Sources>,
    ) {
        environment.set_auto_escape_callback(|_| AutoEscape::Html);
        words::add_filter(&mut environment, registry);
        let common: Sources = sources!["fields", "mail", "tables"];
        for &(template, source) in sources.into_iter().chain([common]).flatten() {
            if let Err(error) = environment.add_template(template, source) {
                tracing::error!(template, %error, "cannot read a template");
            }
        }
        self.0.get_or_init(|| environment);
    }

    /// A failure is logged.
    pub fn render(&self, template: &str, variables: &Value) -> Option<String> {
        let html = self.0.get()?.get_template(template).and_then(|it| it.render(Serde(variables)));
        let html =
            html.inspect_err(|error| tracing::error!(template, %error, "cannot render a page"));
        Some(with_once_key(&html.ok()?, Bearer::new().ok()?.reveal()))
    }
}

/// Gives every form that is posted the key that [`crate::once`] looks for.
fn with_once_key(html: &str, key: &str) -> String {
    let mut keyed = String::with_capacity(html.len());
    for piece in html.split_inclusive('>') {
        keyed += piece;
        if piece.split_once("<form").is_some_and(|(_, tag)| tag.contains("method=\"post\"")) {
            keyed.extend(["<input type=\"hidden\" name=\"form_once\" value=\"", key, "\">"]);
        }
    }
    keyed
}

/// The `Content-Security-Policy` for a rendered page.
pub(crate) fn policy(html: &str) -> &'static str {
    if html.contains(" srcdoc=\"") { POLICY_WITH_MAIL } else { POLICY }
}

/// Sets each member of `more` in `variables`.
pub(crate) fn merge(variables: &mut Value, more: &Value) {
    for (name, value) in more.as_object().into_iter().flatten() {
        variables[name] = value.clone();
    }
}
