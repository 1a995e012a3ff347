//! Lists the pages in `docs/stages`, so that each becomes a man page without being named anywhere.

use std::error::Error;
use std::fmt::Write;
use std::path::Path;
use std::{env, fs};

const FOLDER: &str = "../../docs/stages";

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed={FOLDER}");
    let files = fs::read_dir(FOLDER)?.map(|entry| Ok(entry?.file_name()));
    let mut files = files.collect::<std::io::Result<Vec<_>>>()?;
    files.sort();
    let mut list = String::new();
    for stage in files.iter().filter_map(|file| file.to_str()?.strip_suffix(".md")) {
        let path = format!(r#"concat!(env!("CARGO_MANIFEST_DIR"), "/{FOLDER}/{stage}.md")"#);
        writeln!(list, "({stage:?}, include_str!({path})),")?;
    }
    Ok(fs::write(Path::new(&env::var("OUT_DIR")?).join("stage_pages.rs"), format!("&[{list}]"))?)
}
