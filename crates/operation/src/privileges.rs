//! Which user this process runs as, and which users its helper may act as.

use std::fs::{self, DirBuilder, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt, lchown};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use nix::unistd::{Gid, Uid, setegid, seteuid};
use pepsi_config::ConfigFile;
use pepsi_pipeline::Site;
use pepsi_privilege::{Account, Policy, is_root};

/// The users that the stages in `file` need.
pub fn policy(file: &ConfigFile, site: &Site) -> Policy {
    let mut policy = Policy::default();
    for (_, section) in file.sections("stage-") {
        let program = section.get("PROGRAM").unwrap_or_default().to_lowercase();
        let is_in_home =
            section.get("MAILDIR").is_some_and(|maildir| maildir.starts_with("{home}"));
        match section.get("USER") {
            Some(user) if user != "{user}" => policy.named_users.extend([user.to_owned()]),
            None if !is_in_home && !program.ends_with("dot-forward") => {}
            _ => policy.min_uid = Some(site.min_uid),
        }
    }
    policy
}

/// Makes `DATA_DIR` for `USER`, who may have no right to do so.
pub fn make_data_dir(site: &Site) -> Result<()> {
    let folder = &site.data_dir;
    let made = user_to_become(site).map_or(Ok(()), |user| hand_over(folder, user));
    made.with_context(|| format!("DATA_DIR {}", folder.display()))
}

/// For a process that runs stages: becomes `USER`, and leaves the helper behind.
pub fn drop_keeping_helper(site: &Site, policy: &Policy) -> io::Result<()> {
    pepsi_privilege::configure(policy);
    user_to_become(site).map_or(Ok(()), pepsi_privilege::drop_to)
}

/// For a command: becomes `USER`, so as to leave no file of root's in `DATA_DIR`.
pub fn drop_all(site: &Site) -> io::Result<()> {
    user_to_become(site).map_or(Ok(()), Account::assume)
}

/// For a command that needs root again: acts as `user` until the result is dropped.
pub fn act_as(user: Option<&Account>) -> io::Result<Option<ActingAsUser>> {
    let Some(user) = user.filter(|_| is_root()) else { return Ok(None) };
    let acting = ActingAsUser(Gid::effective());
    setegid(user.gid.into()).and_then(|()| seteuid(user.uid.into()))?;
    Ok(Some(acting))
}

/// For a command that has a file of root's to read later, with [`as_caller`]: acts as `USER`.
pub fn set_root_aside(site: &Site) -> io::Result<()> {
    let Some(user) = user_to_become(site) else { return Ok(()) };
    Ok(setegid(user.gid.into()).and_then(|()| seteuid(user.uid.into()))?)
}

/// Does `work` with the rights of whoever ran the command.
pub fn as_caller<T>(work: impl FnOnce() -> T) -> io::Result<T> {
    let acting = Uid::effective();
    // Each change interrupts every thread.
    if acting == Uid::current() {
        return Ok(work());
    }
    seteuid(Uid::current())?;
    let result = work();
    seteuid(acting)?;
    Ok(result)
}

pub struct ActingAsUser(Gid);

impl Drop for ActingAsUser {
    fn drop(&mut self) {
        // Without root, the next step that needs it fails and says so.
        let _ = seteuid(Uid::from_raw(0)).and_then(|()| setegid(self.0));
    }
}

/// Tells the postmaster where the rights that the server started with are too many or too few.
pub fn check(site: &Site, policy: &Policy) -> Result<()> {
    match &site.user {
        None if is_root() => {
            tracing::warn!("running as root; set USER in [pepsi] to give up root after the start");
        }
        _ if is_root() => {}
        Some(user) if !user.is_current() => {
            anyhow::bail!("USER is {0}, so Pepsi must be started as root or as {0}", user.name)
        }
        _ if *policy == Policy::default() => {}
        _ => tracing::warn!("Pepsi was not started as root, so its stages can act only as itself"),
    }
    Ok(())
}

fn user_to_become(site: &Site) -> Option<&Account> {
    site.user.as_ref().filter(|_| is_root())
}

/// A folder with files in it is left alone: a mistyped `DATA_DIR` must not give away `/var/lib`.
pub fn hand_over(folder: &Path, user: &Account) -> Result<()> {
    make_folder(folder, 0o711)?;
    if !folder.is_symlink() && fs::read_dir(folder)?.next().is_none() {
        lchown(folder, Some(user.uid), Some(user.gid))?;
    }
    ensure!(
        fs::metadata(folder)?.uid() == user.uid,
        "it does not belong to {0}; if it holds only Pepsi's files, run chown -R {0}: on it",
        user.name
    );
    Ok(())
}

/// Whatever the umask, others can pass through the folders that this makes, as `USER` must.
pub fn make_folder(folder: &Path, mode: u32) -> io::Result<()> {
    if folder.exists() {
        return Ok(());
    }
    folder.parent().map_or(Ok(()), |parent| make_folder(parent, 0o755))?;
    DirBuilder::new().recursive(true).mode(mode).create(folder)?;
    fs::set_permissions(folder, Permissions::from_mode(mode))
}
