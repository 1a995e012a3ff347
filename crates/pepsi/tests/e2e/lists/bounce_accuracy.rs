//! The classes of real bounces, against the labels that flufl.bounce gives them.

use std::collections::BTreeMap;
use std::fs;
use std::io::{self, Write};

use anyhow::Context;
use pepsi_mail::Header;
use pepsi_mail::returned::{Class, Returned};
use serde_json::Value;

use crate::support::*;

#[test]
fn real_bounces_are_classed_as_labelled() -> TestResult {
    let Some(folder) = vectors("bounces-flufl")? else { return Ok(()) };
    let rows: Vec<Value> = serde_json::from_slice(&fs::read(folder.join("expected.json"))?)?;
    let mut classed = BTreeMap::<_, Vec<_>>::new();
    // A row without recipients says only that one of flufl.bounce's detectors finds none.
    for row in rows.iter().filter(|row| row["recipients"][0].is_string()) {
        let (file, label) = row["file"].as_str().zip(row["kind"].as_str()).context("a bad row")?;
        let (header, body) = Header::split(fs::read(folder.join(file))?.into());
        classed.entry((label, Returned::classify(&header, &body).class)).or_default().push(file);
    }
    for ((label, class), files) in &classed {
        let named = if files.len() < 10 { files.join(" ") } else { String::new() };
        writeln!(io::stderr(), "labelled {label}, {class}: {} {named}", files.len())?;
    }
    let count = |label, class| classed.get(&(label, class)).map_or(0, Vec::len);
    let (counted, refused) =
        (count("permanent", Class::Permanent), count("permanent", Class::Refusal));
    assert!(counted >= 87 && counted + refused >= 89);
    // The costly mistake is to count a delay.
    assert_eq!(count("temporary", Class::Temporary), 10);
    Ok(())
}
