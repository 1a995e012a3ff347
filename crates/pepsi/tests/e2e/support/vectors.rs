//! Third-party test data, which is kept in `../shared/vectors`, beside the checkout.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, ensure};

use super::TestResult;

/// The folder of the set `name`. If that is absent the test skips, or fails when `CI=true`:
/// `let Some(folder) = vectors("dkim")? else { return Ok(()) };`
pub fn vectors(name: &str) -> TestResult<Option<PathBuf>> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../shared/vectors").join(name);
    if folder.exists() {
        return Ok(Some(folder));
    }
    skip(&format!("{} is missing", folder.display())).map(|()| None)
}

/// Says that a test is skipped for want of something, or fails it when `CI=true`.
pub fn skip(reason: &str) -> TestResult {
    ensure!(!env::var("CI").is_ok_and(|ci| ci == "true"), "{reason}");
    // Unlike `eprintln!`, this shows although the test passes.
    Ok(writeln!(io::stderr(), "skipping a test: {reason}")?)
}

/// Every file in `folder` or below it, sorted.
pub fn files_in(folder: &Path) -> TestResult<Vec<PathBuf>> {
    let mut files = Vec::new();
    for entry in fs::read_dir(folder).with_context(|| format!("reading {}", folder.display()))? {
        let path = entry?.path();
        if path.is_dir() {
            files.extend(files_in(&path)?);
        } else {
            files.push(path);
        }
    }
    files.sort();
    Ok(files)
}
