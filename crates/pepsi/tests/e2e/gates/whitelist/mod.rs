//! Whitelists: whom they admit, how they learn, and their command.

mod command;
mod conditions;
mod learning;

use serde_json::json;

use crate::support::*;

const ANN: &str = "ann@example.org";
const CY: &str = "cy@example.org";
const BO: &str = "bo@far.test";
const NOBODY: [&str; 0] = [];

const STAGES: &str = "
    [stage-init]
    PROGRAM = auto-whitelist
    NEXT_STAGE = check
    [stage-check]
    PROGRAM = check-whitelist
    NEXT_STAGE = end
    [stage-end]
    PROGRAM = hold
";

/// A server that learns, checks, and then holds all mail.
struct Site {
    server: TestServer,
    _dns: Dns,
}

impl Site {
    /// SPF vouches for `STRANGER` at far.test and below, and at other.test.
    fn start(builder: TestServerBuilder, records: &str, config: &str) -> TestResult<Self> {
        let spf = ["far.test", "*.far.test", "other.test"]
            .map(|name| format!("{name} TXT \"v=spf1 ip4:{STRANGER} -all\"\n"));
        let dns = Dns::builder().records(spf.concat()).records(records).start()?;
        let server = builder.config(dns.config()).config(STAGES).config(config).start()?;
        Ok(Self { server, _dns: dns })
    }

    fn on(engine: Engine) -> TestResult<Self> {
        Self::start(TestServer::builder().engine(engine), "", "")
    }

    /// Runs `pepsi` with these words.
    fn run(&self, words: &str) -> TestResult<String> {
        self.server.run(&Vec::from_iter(words.split(' ')))
    }

    /// The recipients for whom a message from outside is marked as no spam.
    fn admitted(
        &self,
        sender: &str,
        to: &[&str],
        mail: impl AsRef<[u8]>,
    ) -> TestResult<Vec<String>> {
        self.server.connect_from(STRANGER)?.hello()?.send(sender, to, mail)?;
        let mut admitted = Vec::new();
        for row in self.take(to.len())? {
            match row.state.get("spam") {
                Some(spam) => assert_eq!(spam, &json!(false)),
                None => continue,
            }
            admitted.extend(row.rcpt_to);
        }
        admitted.sort();
        Ok(admitted)
    }

    fn admits(&self, sender: &str, mail: impl AsRef<[u8]>) -> TestResult<bool> {
        Ok(self.admitted(sender, &[ANN], mail)? == [ANN])
    }

    /// Empties the queue, once it holds mail for so many recipients.
    fn take(&self, recipients: usize) -> TestResult<Vec<Row>> {
        let rows = self.server.wait_for_queue(|rows| {
            let held = rows.iter().filter(|row| row.json["held"] == true);
            held.map(|row| row.rcpt_to.len()).sum::<usize>() == recipients
        })?;
        self.run("queue delete --all")?;
        Ok(rows)
    }

    /// The senders on a list, in order.
    fn senders(&self, owner: &str) -> TestResult<Vec<String>> {
        let rows = self.server.run_json(&["whitelist", "list", owner, "--json"])?;
        let mut senders = Vec::from_iter(rows.iter().filter_map(|row| row["sender"].as_str()));
        senders.sort_unstable();
        Ok(senders.into_iter().map(str::to_owned).collect())
    }
}

fn from(author: &str) -> String {
    format!("From: {author}\nTo: {ANN}\nSubject: hello\n\nThe body.\n")
}

on_both_engines!(a_friend_passes_and_a_forgery_does_not);
fn a_friend_passes_and_a_forgery_does_not(engine: Engine) -> TestResult {
    let site = Site::on(engine)?;
    site.run("whitelist add Ann@example.org Bo@Far.test")?;
    assert!(site.admits(BO, from("Bo <bo+news@far.test>"))?);
    for (sender, author) in [
        ("eve@other.test", BO),
        ("eve@sub.far.test", BO),
        ("", BO),
        (BO, "al@far.test"),
        (BO, "bo@far.test <eve@other.test>"),
        (BO, "bo@far.test, eve@far.test"),
    ] {
        assert!(!site.admits(sender, from(author))?, "{author} from {sender}");
    }
    let trace = site.run("trace eve@other.test")?;
    assert!(trace.contains("but this message lacks an authenticated From"), "{trace}");

    site.run("whitelist add ann@example.org bo@far.test --trust-from")?;
    assert!(site.admits("eve@other.test", from(BO))?);
    site.run("whitelist remove ann@example.org bo@far.test")?;
    assert!(!site.admits(BO, from(BO))?);
    Ok(())
}

on_both_engines!(a_list_admits_only_for_those_who_use_it);
fn a_list_admits_only_for_those_who_use_it(engine: Engine) -> TestResult {
    let site = Site::on(engine)?;
    let admitted = |author| site.admitted(author, &[CY, ANN], from(author));
    site.run("whitelist add ann@example.org @far.test")?;
    site.run("whitelist add partners news-*@*.far.test")?;
    assert_eq!(admitted(BO)?, [ANN]);
    assert_eq!(admitted("news-1@a.far.test")?, NOBODY);

    site.run("settings set cy@example.org check-whitelist.lists partners")?;
    assert_eq!(admitted("news-1@a.far.test")?, [CY]);
    assert_eq!(admitted("bo@a.far.test")?, NOBODY);
    site.run("settings set ann@example.org check-whitelist.enabled no")?;
    assert_eq!(admitted(BO)?, NOBODY);
    Ok(())
}
