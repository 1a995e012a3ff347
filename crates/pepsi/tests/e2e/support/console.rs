//! A test server's console, as a browser without scripts and as a program with a token.
//!
//! ```ignore
//! let server = TestServer::builder().config(CONSOLE).start()?;
//! server.add_user("root", &["--admin"])?;
//! let page = server.log_in("root")?.submit("/queue/hold", &[("id", "1")])?;
//! let object = server.api("root")?.get("/queue")?;
//! ```

use std::fs::File;
use std::net::SocketAddr;

use anyhow::{Context, ensure};
use serde_json::Value;

use super::{Browser, Fetch, Fetched, TestResult, TestServer, output_of};

pub const CONSOLE: &str = "[pepsi-console-listener-main]";
/// Of every account that [`TestServer::add_user`] makes.
pub const CONSOLE_PASSWORD: &str = "tall green window";

#[derive(Clone)]
pub struct Session {
    pub address: SocketAddr,
    pub is_tls: bool,
    /// As `name=value`.
    pub cookie: String,
    pub form_key: String,
}

pub struct Api {
    pub address: SocketAddr,
    pub token: String,
}

impl TestServer {
    pub fn add_user(&self, login: &str, flags: &[&str]) -> TestResult {
        self.write_file("password", CONSOLE_PASSWORD)?;
        let mut add = self.command(&[&["user", "add", login], flags].concat());
        output_of(add.stdin(File::open(self.path("password"))?)).map(drop)
    }

    pub fn log_in(&self, login: &str) -> TestResult<Session> {
        Session::anonymous(self.console_address()?)?.log_in(login)
    }

    /// Makes a token that is named like the login.
    pub fn api(&self, login: &str) -> TestResult<Api> {
        let name = login.replace('@', ".");
        let token = self.run(&["token", "create", &name, "--user", login])?.trim().into();
        Ok(Api { address: self.console_address()?, token })
    }

    /// Chromium, logged in and at `path`.
    pub fn browse(&self, login: &str, path: &str) -> TestResult<Browser> {
        let browser = Browser::start()?;
        browser.open(&format!("http://{}{path}", self.console_address()?))?;
        browser.type_into("[name=login]", login)?;
        browser.screenshot("console-login")?;
        browser.type_into("[name=password]", &format!("{CONSOLE_PASSWORD}\n"))?;
        browser.text("#logout")?;
        Ok(browser)
    }
}

impl Session {
    /// Has seen the login form.
    pub fn anonymous(address: SocketAddr) -> TestResult<Self> {
        Self::open(address, false)
    }

    pub fn over_tls(address: SocketAddr) -> TestResult<Self> {
        Self::open(address, true)
    }

    fn open(address: SocketAddr, is_tls: bool) -> TestResult<Self> {
        let blank = Self { address, is_tls, cookie: String::new(), form_key: String::new() };
        let form = blank.get("/login")?;
        Ok(Self { cookie: cookie(&form), form_key: form_key(&form)?, ..blank })
    }

    pub fn log_in(mut self, login: &str) -> TestResult<Self> {
        let answer = self.post("/login", &[("login", login), ("password", CONSOLE_PASSWORD)])?;
        ensure!(answer.status == 303, "the login failed: {}", answer.text());
        self.cookie = cookie(&answer);
        self.form_key = form_key(&self.get("/account")?)?;
        Ok(self)
    }

    /// With the cookie that `answer` has set, and the key of the forms at `path`.
    pub fn continued(&self, answer: &Fetched, path: &str) -> TestResult<Self> {
        let next = Self { cookie: cookie(answer), ..self.clone() };
        Ok(Self { form_key: form_key(&next.get(path)?)?, ..next })
    }

    pub fn get(&self, path: &str) -> TestResult<Fetched> {
        self.send(&format!("GET {path}"), "")
    }

    /// The HTML of a page that must exist.
    pub fn page(&self, path: &str) -> TestResult<String> {
        let page = self.get(path)?;
        ensure!(page.status == 200, "{path} gives {}: {}", page.status, page.text());
        Ok(page.text())
    }

    /// Sends a form, with its key.
    pub fn post(&self, path: &str, fields: &[(&str, &str)]) -> TestResult<Fetched> {
        let mut form = form_urlencoded::Serializer::new(String::new());
        form.append_pair("form_key", &self.form_key).extend_pairs(fields);
        self.send(&format!("POST {path}"), &form.finish())
    }

    /// Sends a form that must succeed, and returns the notice for the next page.
    pub fn submit(&self, path: &str, fields: &[(&str, &str)]) -> TestResult<String> {
        let answer = self.post(path, &[fields, &[("form_confirmed", "yes")]].concat())?;
        let cookie = cookie(&answer);
        let notice = form_urlencoded::parse(cookie.as_bytes())
            .find(|it| ["pepsi_notice", "pepsi_alert"].contains(&&*it.0));
        let failure = || format!("{path} gives {}: {}", answer.status, answer.text());
        Ok(notice.with_context(failure)?.1.into())
    }

    fn send(&self, request: &str, body: &str) -> TestResult<Fetched> {
        let fetch = Fetch::connect(self.address)?;
        let fetch = if self.is_tls { fetch.with_tls()? } else { fetch };
        fetch.send(request, &[&format!("Cookie: {}", self.cookie)], body)
    }
}

/// Paths leave out `/api/v1`.
impl Api {
    pub fn get(&self, path: &str) -> TestResult<Value> {
        succeeded(self.send("GET", path, &Value::Null)?)
    }

    pub fn post(&self, path: &str, body: &Value) -> TestResult<Value> {
        succeeded(self.send("POST", path, body)?)
    }

    /// The status and the object, for a request that may fail.
    pub fn send(&self, method: &str, path: &str, body: &Value) -> TestResult<(u16, Value)> {
        let body = if body.is_null() { String::new() } else { body.to_string() };
        let (request, token) =
            (format!("{method} /api/v1{path}"), format!("Authorization: Bearer {}", self.token));
        let answer = Fetch::connect(self.address)?.send(&request, &[&token], &body)?;
        let object = serde_json::from_slice(&answer.body).with_context(|| answer.text())?;
        if answer.status == 200 {
            super::openapi::check(self.address, method, path, &object)?;
        }
        Ok((answer.status, object))
    }
}

fn succeeded((status, object): (u16, Value)) -> TestResult<Value> {
    ensure!(status == 200, "the API answers {status}: {object}");
    Ok(object)
}

fn cookie(answer: &Fetched) -> String {
    answer.header("Set-Cookie").split(';').next().unwrap_or_default().into()
}

fn form_key(page: &Fetched) -> TestResult<String> {
    let html = page.text();
    let (_, rest) = html.split_once("name=\"form_key\" value=\"").context(html.clone())?;
    Ok(rest.split('"').next().unwrap_or_default().into())
}
