//! The console's cookies (RFC 6265). Scripts cannot read them, and other sites' forms do not send them.

use axum::http::HeaderValue;
use axum::http::header::{COOKIE, SET_COOKIE};
use axum::response::Response;
use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

use super::request::ConsoleRequest;

/// Escaped, this many characters still fit in the 4,096 bytes that a browser keeps.
pub const MAX_LENGTH: usize = 320;

#[derive(Clone, Copy)]
pub struct Cookie(&'static str);

impl Cookie {
    /// The browser's secret. Before a login it stands for nobody, and only protects that form.
    pub const SESSION: Self = Self("pepsi_session");
    /// The result of a change, on its way to the next page.
    pub const NOTICE: Self = Self("pepsi_notice");
    pub const ALERT: Self = Self("pepsi_alert");
    pub const UNDO: Self = Self("pepsi_undo");
    pub const DRAFT: Self = Self("pepsi_draft");

    pub fn get(self, request: &ConsoleRequest) -> Option<String> {
        let name = self.name(request) + "=";
        let lists = request.fields.get_all(COOKIE).iter().map(|list| list.as_bytes());
        let mut pairs = lists.flat_map(|list| list.split(|byte| *byte == b';'));
        let value = pairs.find_map(|pair| pair.trim_ascii().strip_prefix(name.as_bytes()))?;
        Some(percent_decode_str(str::from_utf8(value).ok()?).decode_utf8_lossy().into())
    }

    /// An empty value removes it.
    pub fn set(self, request: &ConsoleRequest, response: &mut Response, value: &str) {
        let value: String = value.chars().take(MAX_LENGTH).collect();
        let field = format!(
            "{}={}; Path={}/; HttpOnly; SameSite=Lax{}{}",
            self.name(request),
            utf8_percent_encode(&value, NON_ALPHANUMERIC),
            if request.client.is_https { "" } else { request.prefix() },
            if request.client.is_https { "; Secure" } else { "" },
            if value.is_empty() { "; Max-Age=0" } else { "" },
        );
        if let Ok(field) = HeaderValue::try_from(field) {
            response.headers_mut().append(SET_COOKIE, field);
        }
    }

    /// `__Host-` keeps other hosts of the domain from setting it. That allows no path, so the name has it.
    fn name(self, request: &ConsoleRequest) -> String {
        if !request.client.is_https {
            return self.0.into();
        }
        let path = request.prefix().split('/').filter(|it| !it.is_empty());
        let path = path.map(|it| format!("{}-", utf8_percent_encode(it, NON_ALPHANUMERIC)));
        format!("__Host-{}{}", String::from_iter(path), self.0)
    }
}
