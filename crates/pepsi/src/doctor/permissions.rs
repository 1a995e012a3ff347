//! Whether the server can use its files, and other users cannot.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{self, Path, PathBuf};

use pepsi_config::{ConfigFile, Value, ValueContext, text};
use pepsi_pipeline::Site;
use pepsi_privilege::is_root;

use super::check::{Fault, Finding, Verdict};
use crate::configuration::holds_secrets;

const CHECK: &str = "permissions";
const SECRET_OPTIONS: [&str; 2] = ["PASSWORD_FILE", "TOKEN_FILE"];

/// For `DATA_DIR`, and for each file that loading the configuration has read.
pub fn findings(config: &ConfigFile, site: &Site) -> Vec<Finding> {
    let mut findings = vec![Finding::of(CHECK, site.data_dir.display(), data_dir(site))];
    let secrets = files_with_passwords(config);
    findings.extend(pepsi_config::file::read_so_far().iter().map(|path| {
        let has_key =
            || fs::read(path).is_ok_and(|it| text::decode(&it).contains("PRIVATE KEY-----"));
        Finding::of(CHECK, path.display(), file(path, secrets.contains(path) || has_key()))
    }));
    if site.user.is_none() && is_root() {
        let remedy = "Make a system user, set USER in [pepsi], and give it DATA_DIR with chown -R.";
        let fault = Fault::warning("a server that root starts stays root", remedy);
        findings.push(Finding::of(CHECK, "USER", Err(fault)));
    }
    findings
}

fn files_with_passwords(config: &ConfigFile) -> BTreeSet<PathBuf> {
    let folder = config.path().parent().unwrap_or(Path::new(""));
    let sections = config.sections("stage-").map(|(_, section)| section);
    let named =
        sections.flat_map(|section| SECRET_OPTIONS.map(|option| section.get(option))).flatten();
    let named = named.filter_map(|text| PathBuf::parse(text, &mut ValueContext::new(folder)).ok());
    let itself = holds_secrets(config).then(|| config.path().to_owned());
    named.chain(itself).filter_map(|path| path::absolute(path).ok()).collect()
}

/// A group may be meant, as `ssl-cert` is.
fn file(path: &Path, is_secret: bool) -> Verdict {
    let mode = fs::metadata(path).map_err(|error| Fault::failure(error, "Restore it."))?.mode();
    let path = path.display();
    if mode & 0o002 != 0 {
        Err(Fault::failure("every user can change it", format!("chmod o-w {path}")))
    } else if is_secret && mode & 0o004 != 0 {
        let message = "it holds a key or a password, and every user can read it";
        Err(Fault::failure(message, format!("chmod o-r {path}, and replace the secret")))
    } else {
        Ok(format!("mode {:04o}", mode & 0o7777))
    }
}

fn data_dir(site: &Site) -> Verdict {
    let shown = site.data_dir.display();
    let about = fs::metadata(&site.data_dir).map_err(|error| {
        Fault::failure(error, "Correct DATA_DIR, or start the server, which makes it.")
    })?;
    let parts = ["", "pepsi.sqlite", "secrets"].map(|name| site.data_dir.join(name));
    let parts =
        Vec::from_iter(parts.iter().filter_map(|path| Some((path, fs::metadata(path).ok()?))));
    if let Some(user) = &site.user
        && let Some((path, _)) = parts.iter().find(|(_, about)| about.uid() != user.uid)
    {
        let message = format!("{} does not belong to {}", path.display(), user.name);
        let remedy = format!("If it holds only Pepsi's files: chown -R {}: {shown}", user.name);
        return Err(Fault::failure(message, remedy));
    }
    if about.mode() & 0o022 != 0 {
        return Err(Fault::failure("other users can write in it", format!("chmod 711 {shown}")));
    }
    if let Some((path, _)) = parts.iter().skip(1).find(|(_, about)| about.mode() & 0o077 != 0) {
        let remedy = format!("chmod go= {}", path.display());
        return Err(Fault::failure(format!("{} is open to others", path.display()), remedy));
    }
    match about.mode() & 0o001 {
        0 => Err(Fault::warning("other users cannot use sendmail", format!("chmod 711 {shown}"))),
        _ => Ok(format!("mode {:04o}", about.mode() & 0o7777)),
    }
}
