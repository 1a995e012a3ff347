//! The server's log: one line for each event, on standard error, as text or as a JSON object.

use pepsi_pipeline::{LogFormat, LogLevel, Site};
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;
use tracing_subscriber::{Registry, fmt, reload};

pub struct Log(reload::Handle<Targets, Registry>);

impl Log {
    pub fn start(site: &Site) -> Self {
        let (filter, handle) = reload::Layer::new(filter(site.log_level));
        // A log that nobody reads any more must not stop the mail.
        let lines =
            fmt::layer().with_target(false).with_writer(std::io::stderr).log_internal_errors(false);
        let lines = match site.log_format {
            LogFormat::Text => lines.boxed(),
            LogFormat::Json => lines.json().flatten_event(true).boxed(),
        };
        tracing_subscriber::registry().with(filter).with(lines).init();
        Self(handle)
    }

    pub fn set_level(&self, level: LogLevel) {
        if let Err(error) = self.0.reload(filter(level)) {
            tracing::warn!("LOG_LEVEL stays as it was: {error}");
        }
    }
}

/// Libraries have their say only when something is wrong.
fn filter(level: LogLevel) -> Targets {
    let level = match level {
        LogLevel::Error => Level::ERROR,
        LogLevel::Warn => Level::WARN,
        LogLevel::Info => Level::INFO,
        LogLevel::Debug => Level::DEBUG,
    };
    Targets::new().with_default(Level::ERROR).with_target("pepsi", level)
}
