//! Writing to a list, and reading what it sends back.

use anyhow::Context;

use crate::gates::{Gated, text_of};
use crate::support::{Delivery, Mail, TestResult};

/// The mail that leaves the site because of `act`, once only held posts are left in the queue.
pub fn exchange<T>(site: &Gated, act: impl FnOnce() -> TestResult<T>) -> TestResult<Vec<Delivery>> {
    let before = site.remote.messages().len();
    act()?;
    site.server.wait_for_queue(|rows| rows.iter().all(|row| row.status == "paused"))?;
    Ok(site.remote.messages().split_off(before))
}

/// `rest` is the message after its `From` field.
pub fn write(site: &Gated, from: &str, to: &str, rest: &str) -> TestResult<Vec<Delivery>> {
    exchange(site, || site.receive(from, &[to], &format!("From: {from}\n{rest}")))
}

#[track_caller]
pub fn only(mut mail: Vec<Delivery>) -> Delivery {
    assert_eq!(mail.len(), 1, "{:?}", Vec::from_iter(mail.iter().map(|it| &it.mail)));
    mail.remove(0)
}

pub fn reply_address(mail: &Mail) -> String {
    mail.header("From").unwrap_or_default().trim_matches(['<', '>']).to_owned()
}

/// The path of the first link to a list's page.
pub fn link(mail: &Mail) -> TestResult<String> {
    let text = text_of(mail)?;
    let path = text.split_whitespace().find_map(|word| Some(&word[word.find("/list/")?..]));
    Ok(path.context("no link")?.to_owned())
}
