//! The life of an account on the site that `init` makes.

mod api;
mod columns;
mod maildirs;
mod removal;
mod rename;
mod stolen;

use serde_json::Value;

use crate::profiles::MAILDIRS;
use crate::profiles::newcomer::Newcomer;
use crate::support::*;

const ADA: &str = "ada@example.org";
const EVE: &str = "eve@example.org";
const EVA: &str = "eva@example.org";
const BO: &str = "bo@example.net";
const CY: &str = "cy@far.test";
const FRIEND: &str = "friend@far.test";
const TEST_CLOCK: [&str; 4] =
    ["--set", "pepsi.CLOCK_FILE=clock", "--set", "pepsi-dispatch.POLL_INTERVAL=50ms"];

fn note(from: &str, to: &str, subject: &str) -> String {
    format!("From: {from}\nTo: {to}\nSubject: {subject}\n\nAbout {subject}.\n")
}

fn receive(new: &Newcomer, from: &str, to: &str, subject: &str) -> TestResult {
    new.connect("mx", STRANGER)?.send(from, &[to], note(from, to, subject)).map(drop)
}

fn is_refused(new: &Newcomer, to: &str) -> TestResult<bool> {
    let mut client = new.connect("mx", STRANGER)?;
    client.command(format!("MAIL FROM:<{CY}>"))?;
    Ok(client.command(format!("RCPT TO:<{to}>"))?.matching("550 5.1.1 *").is_ok())
}

fn wait_in_mailbox(new: &Newcomer, user: &str, text: &str) -> TestResult<Mail> {
    wait_for(&format!("{text:?} for {user}"), || {
        Ok(new.mailbox(user).messages()?.into_iter().find(|mail| mail.text().contains(text)))
    })
}

fn wait_outside(new: &Newcomer, to: &str, text: &str) -> TestResult<Delivery> {
    wait_for(&format!("{text:?} for {to}"), || {
        let mut all = new.world.messages().into_iter();
        Ok(all.find(|it| it.rcpt_to == [to] && it.text().contains(text)))
    })
}

fn run(new: &Newcomer, command: &str) -> TestResult<String> {
    new.server.run(&Vec::from_iter(command.split(' ')))
}

fn refusal(new: &Newcomer, command: &str) -> TestResult<String> {
    new.server.run_failing(&Vec::from_iter(command.split(' ')))
}

fn lines(new: &Newcomer, command: &str) -> TestResult<Vec<Value>> {
    new.server.run_json(&Vec::from_iter(command.split(' ').chain(["--json"])))
}

fn api(new: &Newcomer, name: &str, login: &str) -> TestResult<Api> {
    let token = run(new, &format!("token create {name} --user {login}"))?.trim().to_owned();
    Ok(Api { address: new.address("console-listener-local"), token })
}

/// Eve has something of every kind: "read" is in her mailbox, and "waiting" at her gate.
fn busy_site(engine: Engine) -> TestResult<Newcomer> {
    let new = Newcomer::full_on(engine, &TEST_CLOCK)?;
    for command in [
        "keys generate eve@example.org",
        "settings set eve@example.org secretary.enabled yes",
        "settings set eve@example.org vacation.text Sailing",
        "whitelist add eve@example.org friend@far.test",
        "list create dev@example.org",
        "list add dev@example.org eve+dev@example.org",
        "list set dev@example.org owners eve@example.org",
    ] {
        run(&new, command)?;
    }
    receive(&new, FRIEND, EVE, "read")?;
    wait_in_mailbox(&new, "eve", "About read")?;
    receive(&new, CY, EVE, "waiting")?;
    wait_outside(&new, CY, "secretary-confirm+")?;
    new.server.wait_for_queue(|rows| rows.len() == 1 && rows[0].status == "paused")?;
    Ok(new)
}

/// Which of the things of [`busy_site`] the listings show under the name `user`.
fn things_of(new: &Newcomer, user: &str) -> TestResult<Vec<&'static str>> {
    let mut found = Vec::new();
    for (thing, command) in [
        ("key", "keys list"),
        ("settings", "settings list"),
        ("whitelist", "whitelist list"),
        ("held mail", "held list"),
        ("membership", "list members dev@example.org"),
        ("list", "list show dev@example.org"),
    ] {
        let text = run(new, command)?;
        assert!(!text.contains("removed:"), "{text}");
        if text.contains(&format!("{user}@example.org")) || text.contains(&format!("{user}+dev@")) {
            found.push(thing);
        }
    }
    Ok(found)
}

const ALL_THINGS: [&str; 6] = ["key", "settings", "whitelist", "held mail", "membership", "list"];

/// A message from her friend to `to` that only the key of `owner` opens.
fn encrypted(new: &Newcomer, owner: &str, to: &str) -> TestResult<String> {
    let gpg = Gpg::new()?;
    gpg.import(new.server.run(&["keys", "export", owner])?)?;
    let armour = gpg.encrypt(&[owner], None, "For her eyes.\n")?;
    Ok(format!("From: {FRIEND}\nTo: {to}\nSubject: closed\n\n{armour}"))
}
