//! The HTML templates of the public pages and of the console. Every value in one is escaped.

use minijinja::value::Serde;
use minijinja::{AutoEscape, Environment};
use serde_json::Value;

/// The names and the texts of files in the folder `templates` beside the caller.
macro_rules! sources {
    ($($name:literal),+ $(,)?) => {
        &[$(($name, include_str!(concat!("templates/", $name, ".html")))),+]
    };
}
pub(crate) use sources;

pub struct Templates(Environment<'static>);

impl Templates {
    pub fn new(
        mut environment: Environment<'static>,
        sources: &[(&'static str, &'static str)],
    ) -> Self {
        environment.set_auto_escape_callback(|_| AutoEscape::Html);
        for &(template, source) in sources {
            if let Err(error) = environment.add_template(template, source) {
                tracing::error!(template, %error, "cannot read a template");
            }
        }
        Self(environment)
    }

    /// A failure is logged.
    pub fn render(&self, template: &str, variables: &Value) -> Option<String> {
        let html = self.0.get_template(template).and_then(|it| it.render(Serde(variables)));
        html.inspect_err(|error| tracing::error!(template, %error, "cannot render a page")).ok()
    }
}
