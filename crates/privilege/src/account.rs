//! The system's users, as the C library finds them: in `/etc/passwd`, LDAP or elsewhere.

use std::ffi::CString;
use std::io;
use std::path::PathBuf;

use nix::unistd::{self, User};
use serde::{Deserialize, Serialize};

/// `nobody`, which many services share.
const OVERFLOW_UID: u32 = 65_534;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Account {
    pub name: String,
    pub uid: u32,
    pub gid: u32,
    pub home: PathBuf,
    pub shell: PathBuf,
}

pepsi_config::value!(Account, "system user", |text| {
    let account = Account::named(text).map_err(|error| error.to_string())?;
    if account.uid == 0 { Err("Pepsi never acts as root".into()) } else { Ok(account) }
});

pub fn is_root() -> bool {
    unistd::geteuid().is_root()
}

impl Account {
    /// Blocks. An error means that the user may well exist.
    pub fn find(name: &str) -> io::Result<Option<Self>> {
        Ok(User::from_name(name)?.map(|user| Self {
            name: user.name,
            uid: user.uid.as_raw(),
            gid: user.gid.as_raw(),
            home: user.dir,
            shell: user.shell,
        }))
    }

    pub(crate) fn named(name: &str) -> io::Result<Self> {
        Self::find(name)?.ok_or_else(|| io::Error::other(format!("there is no user {name:?}")))
    }

    /// Whether this is a person's account, and not the system's.
    pub fn is_ordinary(&self, min_uid: u32) -> bool {
        self.uid >= min_uid.max(1) && self.uid != OVERFLOW_UID
    }

    /// Whether this process already runs as this user.
    pub fn is_current(&self) -> bool {
        unistd::geteuid().as_raw() == self.uid
    }

    /// Makes every thread of this process this user, with the user's groups, for good.
    pub fn assume(&self) -> io::Result<()> {
        if self.is_current() {
            return Ok(());
        }
        let (uid, gid) = (self.uid.into(), self.gid.into());
        unistd::initgroups(&CString::new(&*self.name)?, gid)
            .and_then(|()| unistd::setresgid(gid, gid, gid))
            .and_then(|()| unistd::setresuid(uid, uid, uid))
            .map_err(|error| io::Error::other(format!("cannot become {}: {error}", self.name)))?;
        match unistd::setuid(0.into()) {
            Ok(()) => Err(io::Error::other(format!("{} could become root again", self.name))),
            Err(_) => Ok(()),
        }
    }
}
