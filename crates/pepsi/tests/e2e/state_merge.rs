//! The merge is defined as PostgreSQL's `||` on objects, so PostgreSQL is asked.

use fastrand::Rng;
use pepsi_mail::State;
use serde_json::{Map, Value, json};

use crate::support::{Engine, TestResult, TestServer};

/// Few names, so that they often collide.
const WORDS: [&str; 8] = ["", "a", "A", "auth", "dot-forwarders", "é\"\\", "a.b", "\u{1F4EB}\n'"];

fn object(rng: &mut Rng, depth: u32) -> Value {
    let members =
        (0..rng.usize(..5)).map(|_| (WORDS[rng.usize(..8)].to_owned(), value(rng, depth)));
    Value::Object(members.collect::<Map<_, _>>())
}

fn value(rng: &mut Rng, depth: u32) -> Value {
    match rng.u8(..if depth == 0 { 4 } else { 7 }) {
        0 => Value::Null,
        1 => rng.bool().into(),
        2 => rng.i64(..).into(),
        3 => WORDS[rng.usize(..8)].into(),
        4 => (0..rng.usize(..3)).map(|_| value(rng, depth - 1)).collect(),
        _ => object(rng, depth - 1),
    }
}

#[test]
fn our_merge_equals_postgresqls() -> TestResult {
    let database = TestServer::builder().engine(Engine::Postgres).build()?;
    let mut rng = Rng::with_seed(7);
    for _ in 0..10 {
        let pairs: Vec<_> = (0..200).map(|_| [object(&mut rng, 2), object(&mut rng, 2)]).collect();
        let theirs = database.sql(&format!(
            "SELECT (pair -> 0) || (pair -> 1) FROM jsonb_array_elements($json${}$json$) AS pair",
            json!(pairs)
        ))?;
        assert_eq!(theirs.len(), pairs.len());
        for ([old, new], theirs) in pairs.into_iter().zip(theirs) {
            let mut ours: State = serde_json::from_value(old.clone())?;
            ours.merge(serde_json::from_value(new.clone())?);
            assert_eq!(json!(ours), serde_json::from_str::<Value>(&theirs)?, "{old} || {new}");
        }
    }
    Ok(())
}
