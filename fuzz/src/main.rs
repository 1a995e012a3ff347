//! Runs the target that `FUZZ_TARGET` names under libFuzzer. `scripts/fuzz` starts it.

#![no_main]

use std::sync::LazyLock;
use std::{env, fs};

use pepsi_fuzz::{TARGETS, Target};

static TARGET: LazyLock<&Target> = LazyLock::new(|| {
    let name = env::var("FUZZ_TARGET").unwrap_or_default();
    TARGETS.iter().find(|target| target.name == name).expect("FUZZ_TARGET names a target")
});

libfuzzer_sys::fuzz_target!(init: sow().expect("fuzz/corpus can be written"), |input: &[u8]| {
    (TARGET.check)(input);
});

/// Writes the seeds and the dictionary, before libFuzzer looks for them.
fn sow() -> std::io::Result<()> {
    let corpus = format!("fuzz/corpus/{}", TARGET.name);
    fs::create_dir_all(&corpus)?;
    for (number, seed) in TARGET.seeds.iter().enumerate() {
        fs::write(format!("{corpus}/seed-{number}"), seed)?;
    }
    let escaped = |word: &[u8]| String::from_iter(word.iter().map(|byte| format!("\\x{byte:02x}")));
    let lines = TARGET.words().map(|word| format!("\"{}\"\n", escaped(word)));
    fs::write(format!("{corpus}.dict"), String::from_iter(lines))
}
