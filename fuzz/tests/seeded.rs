//! The short run: each target on its seeds, and on mutations of them that are the same every time.

#![allow(clippy::unwrap_used, reason = "these are tests")]

use std::panic::catch_unwind;

use fastrand::Rng;
use pepsi_fuzz::{TARGETS, Target};

const MUTATIONS: usize = 2000;

#[test]
fn every_target_holds_for_its_seeds_and_their_mutations() {
    let failed = TARGETS.iter().filter(|target| catch_unwind(|| run(target)).is_err());
    assert_eq!(Vec::from_iter(failed.map(|target| target.name)), [""; 0]);
}

#[test]
fn every_file_of_a_target_is_listed() {
    let files = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/src/targets")).unwrap();
    let mut files = Vec::from_iter(files.map(|it| it.unwrap().file_name().into_string().unwrap()));
    files.sort();
    assert_eq!(files, Vec::from_iter(TARGETS.iter().map(|target| format!("{}.rs", target.name))));
}

fn run(target: &Target) {
    for seed in target.seeds {
        assert!(check(target, seed), "{} refuses \"{}\"", target.name, seed.escape_ascii());
    }
    let (mut random, words) = (Rng::with_seed(1), Vec::from_iter(target.words()));
    let inputs = (0..MUTATIONS).map(|_| mutation(target.seeds, &words, &mut random));
    let taken = inputs.filter(|input| check(target, input)).count();
    assert!(taken > MUTATIONS / 50, "{} took only {taken} mutations", target.name);
}

fn check(target: &Target, input: &[u8]) -> bool {
    catch_unwind(|| (target.check)(input))
        .unwrap_or_else(|_| panic!("{} fails on \"{}\"", target.name, input.escape_ascii()))
}

fn mutation(seeds: &[&[u8]], words: &[&[u8]], random: &mut Rng) -> Vec<u8> {
    let mut input = random.choice(seeds).unwrap().to_vec();
    for _ in 0..random.usize(1..=4) {
        let new = match random.u8(..5) {
            0 => Vec::new(),
            1 => vec![random.u8(..)],
            2 => {
                let other = random.choice(seeds).unwrap();
                let rest = &other[random.usize(..other.len())..];
                rest[..random.usize(..=rest.len())].to_vec()
            }
            _ => random.choice(words).unwrap().to_vec(),
        };
        let start = random.usize(..=input.len());
        let length = if random.bool() { 0 } else { random.usize(1..8) };
        input.splice(start..input.len().min(start + length), new);
    }
    input
}
