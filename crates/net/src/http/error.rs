//! Why an HTTP request got no answer, told apart as far as callers act on it.

use std::error::Error as StdError;
use std::net::IpAddr;
use std::time::Duration;
use std::{io, iter};

use crate::dns;

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("the URL cannot be used: {0}")]
    BadUrl(String),
    #[error("{0} is not a public address, and ALLOW_PRIVATE_TARGETS is not set")]
    NotPublic(IpAddr),
    #[error(transparent)]
    Dns(dns::Error),
    #[error("the server's certificate is not accepted: {0}")]
    Certificate(String),
    #[error("the answer is larger than {0} bytes")]
    TooLarge(usize),
    #[error("there are too many redirects")]
    TooManyRedirects,
    #[error("no complete answer came within {0:?}")]
    Timeout(Duration),
    #[error("the request failed: Connection refused")]
    Refused,
    #[error("the request failed: {0}")]
    Failed(String),
}

impl From<reqwest::Error> for Error {
    fn from(error: reqwest::Error) -> Self {
        // A URL may hold a secret.
        let error: &(dyn StdError + 'static) = &error.without_url();
        let root = iter::successors(Some(error), |&error| cause(error)).last().unwrap_or(error);
        let kind = root.downcast_ref().map(io::Error::kind);
        match (root.downcast_ref::<Self>(), root.downcast_ref()) {
            (Some(ours), _) => ours.clone(),
            (_, Some(rustls::Error::InvalidCertificate(fault))) => {
                Self::Certificate(pepsi_mail::clean(fault.to_string()))
            }
            _ if kind == Some(io::ErrorKind::ConnectionRefused) => Self::Refused,
            _ => Self::Failed(pepsi_mail::clean(root.to_string())),
        }
    }
}

/// The `source` of an [`io::Error`] skips the error that it wraps.
fn cause<'a>(error: &'a (dyn StdError + 'static)) -> Option<&'a (dyn StdError + 'static)> {
    match error.downcast_ref::<io::Error>().and_then(io::Error::get_ref) {
        Some(wrapped) => Some(wrapped),
        None => error.source(),
    }
}
