//! Lets the program act as the command whose name it is linked under.

use std::ffi::OsString;
use std::path::Path;

const TRADITIONAL_NAMES: [&str; 3] = ["sendmail", "mailq", "newaliases"];

/// The command line as if `pepsi` had been called with a subcommand.
pub fn normalize(mut words: Vec<OsString>, is_subcommand: impl Fn(&str) -> bool) -> Vec<OsString> {
    let name = words.first().and_then(|path| Path::new(path).file_name()?.to_str());
    let subcommand = name.and_then(|name| match name.strip_prefix("pepsi-") {
        Some(rest) => is_subcommand(rest).then_some(rest),
        None => TRADITIONAL_NAMES.contains(&name).then_some(name),
    });
    if let Some(subcommand) = subcommand.map(OsString::from) {
        words.splice(..1, ["pepsi".into(), subcommand]);
    }

    // `sendmail` reads its own flags, and a `--` among them.
    let mut place = 1;
    while let Some(flag) =
        words.get(place).and_then(|it| it.to_str()).filter(|it| it.starts_with('-'))
    {
        place += if matches!(flag, "-c" | "--config") { 2 } else { 1 };
    }
    if let Some([command, rest @ ..]) = words.get(place..)
        && command == "sendmail"
        && rest != ["--help"]
    {
        words.insert(place + 1, "--".into());
    }
    words
}
