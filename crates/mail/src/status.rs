//! Enhanced status codes (RFC 3463).

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// A code such as `5.1.1`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Status {
    /// 2 for success, 4 for a passing failure, 5 for a permanent one.
    pub class: u8,
    pub subject: u16,
    pub detail: u16,
}

impl Status {
    pub const OK: Self = Self::new(2, 0, 0);
    pub const DELIVERY_TIME_EXPIRED: Self = Self::new(4, 4, 7);
    pub const FAILED: Self = Self::new(5, 0, 0);
    pub const NO_SUCH_MAILBOX: Self = Self::new(5, 1, 1);
    pub const ROUTING_LOOP: Self = Self::new(5, 4, 6);
    pub const REFUSED_BY_POLICY: Self = Self::new(5, 7, 1);

    pub const fn new(class: u8, subject: u16, detail: u16) -> Self {
        Self { class, subject, detail }
    }
}

impl FromStr for Status {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let number = |digits: &str| {
            let is_sound = digits.len() <= 3 && digits.bytes().all(|b| b.is_ascii_digit());
            digits.parse::<u16>().ok().filter(|_| is_sound)
        };
        let mut parts = text.split('.').map(number);
        match [parts.next(), parts.next(), parts.next(), parts.next()] {
            [Some(Some(class @ (2 | 4 | 5))), Some(Some(subject)), Some(Some(detail)), None] => {
                Ok(Self::new(class as u8, subject, detail))
            }
            _ => Err(format!("{text:?} is not an enhanced status code like 5.7.1")),
        }
    }
}

pepsi_config::value!(Status, "status code", |text| text.parse());

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}.{}", self.class, self.subject, self.detail)
    }
}

impl TryFrom<String> for Status {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<Status> for String {
    fn from(status: Status) -> Self {
        status.to_string()
    }
}
