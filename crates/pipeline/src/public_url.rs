//! The address under which browsers reach our web listener.

use std::fmt;

use pepsi_config::value;
use pepsi_mail::Domain;
use pepsi_net::http::Url;

/// Written without a final slash, so that a path can follow.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct PublicUrl(Url);

value!(PublicUrl, "URL", |text| {
    let example = "https://mx.example.org or https://example.org/mail";
    let url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    let url = url.ok_or_else(|| format!("{text:?} is not a URL like {example}"))?;
    let has_user = !url.username().is_empty() || url.password().is_some();
    if has_user || url.query().is_some() || url.fragment().is_some() {
        return Err("it cannot have a user name, a query or a fragment".into());
    }
    // The path goes into cookies and redirects.
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "/-._~".contains(c);
    if !url.path().chars().all(is_plain) || url.path().contains("//") {
        return Err("its path may have only letters, digits, single slashes and - . _ ~".into());
    }
    Ok(Self(url))
});

impl PublicUrl {
    /// Its path: empty, or like `/mail`.
    pub fn prefix(&self) -> &str {
        self.0.path().trim_end_matches('/')
    }

    /// Its host, unless that is an IP address.
    pub fn domain(&self) -> Option<Domain> {
        self.0.domain()?.parse().ok()
    }

    pub fn is_https(&self) -> bool {
        self.0.scheme() == "https"
    }
}

impl fmt::Display for PublicUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0.as_str().trim_end_matches('/'))
    }
}

#[cfg(test)]
mod tests {
    use pepsi_config::Value;

    use super::*;

    #[test]
    fn only_a_plain_web_address_will_do() {
        let url = PublicUrl::from_text("HTTPS://Bücher.example:443/mail/").unwrap();
        assert_eq!(url.to_string(), "https://xn--bcher-kva.example/mail");
        assert_eq!(url.prefix(), "/mail");
        assert_eq!(PublicUrl::from_text("http://a.test:8080").unwrap().prefix(), "");
        for bad in [
            "a.test",
            "ftp://a.test",
            "https://u@a.test",
            "https://a.test/?q",
            "https://a.test/a;b",
            "https://a.test//b",
        ] {
            assert!(PublicUrl::from_text(bad).is_err(), "{bad}");
        }
    }
}
