//! The spam filter, on the site that `init` writes.

mod commands;
mod learning;
mod signals;

use crate::profiles::newcomer::Newcomer;
use crate::support::*;

const ADA: &str = "ada@example.org";
const EVE: &str = "eve@example.org";
const UMA: &str = "uma@example.org";
/// SPF vouches for all at far.test.
const CY: &str = "cy@far.test";
const FIELD: &str = "X-Pepsi-Spam";

const OFFERS: &str = "winner prize claim cheap pills casino bonus lottery urgent million loan \
    discount guaranteed exclusive miracle jackpot bitcoin inheritance watches weight";
const OFFICE: &str = "meeting agenda minutes budget review draft schedule project release lunch \
    report colleague quarter deadline workshop feedback contract planning office thursday";
const GARDEN: &str = "roses compost seedling tomato pruning greenhouse tulips mulch watering \
    harvest orchard lavender trowel hedge blossom spade fern beans cuttings soil";

/// Sixty words of `topic`. Two numbers give texts that have few runs of words in common.
fn text(topic: &str, number: u64) -> String {
    let words = Vec::from_iter(topic.split(' '));
    let mut dice = fastrand::Rng::with_seed(number);
    Vec::from_iter((0..60).map(|_| words[dice.usize(..words.len())])).join(" ")
}

/// Each has another author and id.
fn letter(text: &str) -> String {
    let number = fastrand::u64(..);
    format!(
        "From: u{number}@far.test\nDate: Mon, 1 Jan 2024 12:00:00 +0000\nMessage-ID: <{number}@far.test>\n\
         Subject: Hello\n\n{text}\n"
    )
}

fn site(engine: Engine) -> TestResult<Newcomer> {
    let options = ["--set", "pepsi.CLOCK_FILE=clock", "--set", "pepsi-dispatch.POLL_INTERVAL=40ms"];
    Newcomer::full_on(engine, &options)
}

/// The folder in which `mail` from the stranger ends for the user at `to`, and the filter's field.
fn deliver(new: &Newcomer, to: &str, mail: &str) -> TestResult<(&'static str, String)> {
    let count = |name| TestResult::Ok(new.server.folder(to, name).messages()?.len());
    let before = count("Junk")?;
    new.connect("mx", STRANGER)?.send(CY, &[to], mail)?;
    new.server.wait_for_empty_queue()?;
    let name = if count("Junk")? > before { "Junk" } else { "INBOX" };
    let last = new.server.folder(to, name).messages()?.pop();
    Ok((name, last.and_then(|mail| mail.header(FIELD)).unwrap_or_default()))
}

#[track_caller]
fn assert_ends_in(folder: &str, reason: &str, (name, field): (&str, String)) {
    assert!(name == folder && field.contains(reason), "{name}: {field}");
}

/// Writes an mbox of `count` letters on `topic`, and gives its path.
fn mbox(server: &TestServer, name: &str, topic: &str, count: u64) -> TestResult<String> {
    let entry =
        |number| format!("From cy Mon Jan  1 12:00:00 2024\n{}\n", letter(&text(topic, number)));
    server.write_file(name, String::from_iter((0..count).map(entry)))?;
    Ok(server.path(name).display().to_string())
}

/// Cuts the rest short that a model takes after each training.
fn wait_for_training(server: &TestServer, owner: &str) -> TestResult {
    wait_until("the training", || {
        server.sql("UPDATE spam_owner SET due_at = 0 WHERE due_at = rests_until")?;
        let due =
            format!("SELECT 1 FROM spam_owner WHERE owner = '{owner}' AND due_at IS NOT NULL");
        Ok(server.sql(&due)?.is_empty())
    })
}
