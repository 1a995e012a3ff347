//! The gates, and the site that their tests share.

mod blocking;
mod exempt;
mod held;
mod language;
mod language_accuracy;
mod pay;
mod review;
mod secretary;
mod whitelist;

use anyhow::Context;

use crate::profiles::newcomer::Newcomer;
use crate::support::{
    Api, Dns, Engine, FakeMx, Fetch, Fetched, Mail, Maildir, STRANGER, TestResult, TestServer,
};

/// example.org behind gates. SPF vouches for `STRANGER` at far.test, and for nobody at forged.test.
/// At proven.test, DMARC passes too.
pub struct Gated {
    pub server: TestServer,
    /// Gets all mail that leaves the site.
    pub remote: FakeMx,
    _dns: Dns,
}

impl Gated {
    /// `gates` has `[stage-init]`, and leads to the stage `deliver`.
    pub fn start(engine: Engine, gates: &str) -> TestResult<Self> {
        let dns = Dns::start(format!(
            "far.test TXT \"v=spf1 ip4:{STRANGER} -all\"\nforged.test TXT \"v=spf1 ?all\"
             proven.test TXT \"v=spf1 ip4:{STRANGER} -all\"
             _dmarc.proven.test TXT \"v=DMARC1; p=none\""
        ))?;
        let remote = FakeMx::start()?;
        let delivery = "
            [pepsi-web-listener-http]
            [stage-deliver]
            PROGRAM = route
            LOCAL_STAGE = inbox
            REMOTE_STAGE = out
            [stage-inbox]
            PROGRAM = relay-to-maildir
            MAILDIR = mail/{user}
        ";
        let builder = TestServer::builder().engine(engine).config(dns.config());
        let mut server = builder.config(delivery).config(remote.stage("out")).build()?;
        let address = server.web_address("http")?;
        server.configure(&format!("[pepsi]\nPUBLIC_URL = http://{address}\n{gates}"))?;
        server.start()?;
        Ok(Self { server, remote, _dns: dns })
    }

    /// Sends a message from outside, and gives its queue id.
    pub fn receive(&self, from: &str, to: &[&str], message: &str) -> TestResult<String> {
        self.server.connect_from(STRANGER)?.hello()?.send(from, to, message)
    }

    pub fn inbox(&self, user: &str) -> Maildir {
        self.server.maildir(format!("mail/{user}"))
    }

    /// `request` is like `POST /path`.
    pub fn fetch(&self, request: &str, form: &str) -> TestResult<Fetched> {
        let fields = ["Content-Type: application/x-www-form-urlencoded"];
        Fetch::connect(self.server.web_address("http")?)?.send(request, &fields, form)
    }
}

/// For tests on the site that `init` writes.
impl Newcomer {
    /// Runs `pepsi` with these words.
    fn pepsi(&self, words: &str) -> TestResult<String> {
        self.server.run(&Vec::from_iter(words.split(' ')))
    }

    /// Sends a message from outside that begins with `From: {author}`.
    fn mail_from(&self, sender: &str, author: &str, to: &[&str]) -> TestResult<String> {
        let message = format!("From: {author}\nSubject: Lunch\n\nShall we have lunch?\n");
        self.connect("mx", STRANGER)?.send(sender, to, message)
    }

    /// How many messages the INBOX and Junk of `user` have, once no mail is on its way.
    fn filed(&self, user: &str) -> TestResult<[usize; 2]> {
        self.server.wait_for_queue(|rows| rows.iter().all(|row| row.status == "paused"))?;
        Ok([self.mailbox(user).messages()?.len(), self.junk(user).messages()?.len()])
    }

    fn api_of(&self, login: &str) -> TestResult<Api> {
        let token =
            self.pepsi(&format!("token create {} --user {login}", login.replace('@', ".")))?;
        Ok(Api { address: self.address("console-listener-local"), token: token.trim().into() })
    }
}

/// The first text part, decoded.
pub fn text_of(mail: &Mail) -> TestResult<String> {
    let parsed = mail_parser::MessageParser::new().parse(&mail.bytes);
    Ok(parsed.as_ref().and_then(|mail| mail.body_text(0)).context("no text")?.into())
}
