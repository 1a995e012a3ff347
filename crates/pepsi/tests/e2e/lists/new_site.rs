//! The list [`LIST`] on the site that `init` writes, with its pages and the operator olga.

use serde_json::Value;

use super::LIST;
use super::forgery::Club;
use crate::profiles::newcomer::Newcomer;
use crate::support::{
    Api, Browser, CONSOLE_PASSWORD, Delivery, Engine, Fetch, Fetched, STRANGER, Session, TestResult,
};

pub const PAGE: &str = "/list/dev@example.org";
pub const CONSOLE_PAGE: &str = "/lists/dev@example.org";
/// SPF vouches for both.
pub const CY: &str = "cy@far.test";
pub const DI: &str = "di@far.test";

impl Club {
    pub fn on(engine: Engine, members: &[&str]) -> TestResult<Self> {
        let options = [
            "pepsi.CLOCK_FILE=clock",
            "pepsi-dispatch.POLL_INTERVAL=40ms",
            "pepsi.ORGANISATION=Example Club",
            "pepsi-web-listener-https.CERT_FILE=cert.pem",
            "pepsi-web-listener-https.KEY_FILE=key.pem",
        ];
        let club = Self(Newcomer::full_on(engine, &options.map(|it| ["--set", it]).concat())?);
        club.0.server.add_user("olga", &["--admin"])?;
        club.run("create", &[])?;
        for member in members {
            club.run("add", &[member])?;
        }
        Ok(club)
    }

    /// `rest` is the message after its `From` and `To`.
    pub fn post(&self, from: &str, rest: &str) -> TestResult<Vec<Delivery>> {
        let sender = from.trim_end_matches('>').rsplit('<').next().unwrap_or_default();
        let message = format!("From: {from}\nTo: {LIST}\n{rest}\n");
        self.after(|| self.0.connect("mx", STRANGER)?.send(sender, &[LIST], message))
    }

    /// `request` is like `POST /path`.
    pub fn fetch_in(&self, language: &str, request: &str, form: &str) -> TestResult<Fetched> {
        let language = format!("Accept-Language: {language}");
        let fields = ["Content-Type: application/x-www-form-urlencoded", &language];
        Fetch::connect(self.0.address("web-listener-https"))?
            .with_tls()?
            .send(request, &fields, form)
    }

    pub fn fetch(&self, request: &str, form: &str) -> TestResult<Fetched> {
        self.fetch_in("en", request, form)
    }

    pub fn get(&self, path: &str) -> TestResult<Fetched> {
        self.fetch(&format!("GET {path}"), "")
    }

    pub fn rows(&self, command: &str, arguments: &[&str]) -> TestResult<Vec<Value>> {
        self.0.server.run_json(&[&["list", command, LIST, "--json"], arguments].concat())
    }

    pub fn operator(&self) -> TestResult<Api> {
        let token = self.0.server.run(&["token", "create", "olga", "--user", "olga"])?;
        Ok(Api { address: self.0.address("console-listener-local"), token: token.trim().into() })
    }

    pub fn session(&self) -> TestResult<Session> {
        Session::anonymous(self.0.address("console-listener-local"))?.log_in("olga")
    }

    pub fn visit(&self, browser: &Browser, path: &str) -> TestResult {
        let (scheme, listener) = if path.starts_with("/list/") {
            ("https", "web-listener-https")
        } else {
            ("http", "console-listener-local")
        };
        browser.open(&format!("{scheme}://{}{path}", self.0.address(listener)))
    }

    pub fn browse_as_operator(&self) -> TestResult<Browser> {
        let browser = Browser::start()?;
        self.visit(&browser, "/lists")?;
        browser.type_into("[name=login]", "olga")?;
        browser.type_into("[name=password]", &format!("{CONSOLE_PASSWORD}\n"))?;
        browser.text("#logout")?;
        Ok(browser)
    }
}

/// The path of the first link in `text` that has `part`.
pub fn path_with(text: &str, part: &str) -> String {
    let word = text.split([' ', '\r', '\n', '<', '>']).find(|word| word.contains(part));
    let word = word.unwrap_or_else(|| panic!("no link with {part} in {text}"));
    word[word.find("/list/").unwrap_or(0)..].to_owned()
}
