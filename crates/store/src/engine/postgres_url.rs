//! The option `DATABASE`: a PostgreSQL URL, with TLS as libpq understands it.

use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use pepsi_config::{Value, ValueContext};
use pepsi_net::tls::client::Trust;
use tokio_postgres::Config;
use tokio_postgres::config::TargetSessionAttrs;
use tokio_postgres_rustls::MakeRustlsConnect;

use crate::{Error, Result};

/// How long a server may be silent at the level of TCP before it is given up.
const PATIENCE: Duration = Duration::from_secs(10);

/// It may hold a password, so neither it nor an error about it shows the URL.
#[derive(Clone, PartialEq)]
pub struct DatabaseUrl {
    config: Box<Config>,
    verifies: bool,
    root_certificates: Option<PathBuf>,
}

pepsi_config::value!(DatabaseUrl, "postgres:// URL", |text, context| DatabaseUrl::read(
    text, context
));

impl DatabaseUrl {
    fn read(text: &str, context: &mut ValueContext<'_>) -> Result<Self, String> {
        if !text.starts_with("postgres://") && !text.starts_with("postgresql://") {
            return Err("expected postgres://USER@HOST:PORT/NAME; for SQLite, leave it out".into());
        }
        // The driver knows neither `sslrootcert` nor the modes that verify.
        let (base, query) = text.split_once('?').unwrap_or((text, ""));
        let (mut verifies, mut root_certificates, mut kept) = (false, None, Vec::new());
        for parameter in query.split('&').filter(|parameter| !parameter.is_empty()) {
            match parameter.split_once('=') {
                Some(("sslmode", "verify-ca" | "verify-full")) => {
                    verifies = true;
                    kept.push("sslmode=require");
                }
                Some(("sslrootcert", "system")) => verifies = true,
                Some(("sslrootcert", path)) => {
                    (verifies, root_certificates) = (true, Some(PathBuf::parse(path, context)?));
                }
                _ => kept.push(parameter),
            }
        }
        let config = format!("{base}?{}", kept.join("&")).parse::<Config>().map_err(|error| {
            let cause = std::error::Error::source(&error).map(ToString::to_string);
            format!("the URL is malformed: {}", cause.unwrap_or_default())
        })?;
        Ok(Self { config: config.into(), verifies, root_certificates })
    }

    pub(super) fn config(&self) -> Config {
        let mut config = Config::clone(&self.config);
        if config.get_hosts().is_empty() && config.get_hostaddrs().is_empty() {
            config.host_path("/var/run/postgresql");
        }
        // Of several hosts, only the primary is of use.
        config.target_session_attrs(TargetSessionAttrs::ReadWrite);
        config.application_name(self.config.get_application_name().unwrap_or("pepsi"));
        config.connect_timeout(*self.config.get_connect_timeout().unwrap_or(&PATIENCE));
        config.tcp_user_timeout(*self.config.get_tcp_user_timeout().unwrap_or(&(3 * PATIENCE)));
        config.keepalives_idle(PATIENCE).keepalives_interval(PATIENCE);
        config
    }

    pub(super) fn tls(&self) -> Result<MakeRustlsConnect> {
        let trust = match (&self.root_certificates, self.verifies) {
            (Some(path), _) => Trust::file(path).map_err(Error::Unavailable)?,
            (None, true) => Trust::System,
            (None, false) => Trust::Anyone,
        };
        let connector = trust.connector().map_err(|error| Error::Unavailable(error.to_string()))?;
        Ok(MakeRustlsConnect::new((**connector.config()).clone()))
    }
}

impl fmt::Debug for DatabaseUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "PostgreSQL database {}", self.config.get_dbname().unwrap_or("of the user"))
    }
}

#[cfg(test)]
mod tests {
    use tokio_postgres::config::SslMode;

    use super::*;

    #[test]
    fn verify_full_requires_tls_and_checks_the_certificate() {
        let url = "postgres://u@a.test,b.test/mail?sslmode=verify-full&sslrootcert=/ca.pem";
        let url = DatabaseUrl::from_text(url).unwrap();
        assert_eq!(
            (url.config().get_ssl_mode(), url.config().get_hosts().len()),
            (SslMode::Require, 2)
        );
        assert_eq!((url.verifies, url.root_certificates), (true, Some("/ca.pem".into())));
    }

    #[test]
    fn the_password_is_never_shown() {
        let error = DatabaseUrl::from_text("postgres://u:hunter2@a.test:port/mail").unwrap_err();
        assert_eq!(error, "the URL is malformed: invalid value for option `port`");
        let url = DatabaseUrl::from_text("postgres://u:hunter2@a.test/mail").unwrap();
        assert_eq!(format!("{url:?}"), "PostgreSQL database mail");
    }
}
