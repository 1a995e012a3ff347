//! Who may use a file or a folder. Owners go by name, since another machine has other numbers.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::Path;

use anyhow::Result;
use nix::unistd::{Group, Uid, User};
use serde::{Deserialize, Serialize};

const OTHERS_MAY_ENTER: u32 = 0o001;

#[derive(Clone, Serialize, Deserialize)]
pub struct Access {
    mode: u32,
    user: Option<String>,
    group: Option<String>,
}

impl Access {
    pub fn of(path: &Path) -> Result<Self> {
        let metadata = fs::metadata(path)?;
        Ok(Self {
            mode: metadata.mode() & 0o777,
            user: User::from_uid(metadata.uid().into())?.map(|user| user.name),
            group: Group::from_gid(metadata.gid().into())?.map(|group| group.name),
        })
    }

    /// Of the nearest folder that keeps others from this file. A key may have no other protection.
    pub fn of_closed_folder(file: &Path) -> Result<Option<Self>> {
        for folder in file.canonicalize()?.ancestors().skip(1) {
            if fs::metadata(folder)?.mode() & OTHERS_MAY_ENTER == 0 {
                return Self::of(folder).map(Some);
            }
        }
        Ok(None)
    }

    /// Only root can set the owner.
    pub fn give_to(&self, file: &File) -> Result<()> {
        if Uid::effective().is_root() {
            let user = self.user.as_deref().map(User::from_name).transpose()?.flatten();
            let group = self.group.as_deref().map(Group::from_name).transpose()?.flatten();
            fchown(file, user.map(|it| it.uid.as_raw()), group.map(|it| it.gid.as_raw()))?;
        }
        Ok(file.set_permissions(Permissions::from_mode(self.mode & 0o777))?)
    }
}
