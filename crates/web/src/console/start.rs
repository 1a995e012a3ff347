//! What a subject says on a user's start page.

use futures_util::future::BoxFuture;
use pepsi_mail::Address;
use pepsi_operation::{Call, Failure};

/// One line below the name of a page in the menu. That page must take the parameter `address`.
pub struct StartLine {
    pub path: &'static str,
    /// The caller may act for the address.
    pub read: for<'a> fn(&'a Call, &'a Address) -> BoxFuture<'a, Result<String, Failure>>,
}
