//! What can be set for a list. Each setting is declared here once, with its default and its help.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use pepsi_config::{
    OptionDoc, Options, Problems, Section, Size, Value as _, choice, did_you_mean, options,
};
use pepsi_directory::roster;
use pepsi_mail::Address;
use pepsi_operation::{Failure, parse_typed};
use pepsi_store::{Error, Store, Transaction, Value, sql};
use serde::Serialize;
use utoipa::ToSchema;

use super::{List, archive};

const MAX_VALUE_LENGTH: usize = 8192;
/// The others that are text go into header fields.
const OF_SEVERAL_LINES: [&str; 1] = ["footer"];
const MAX_PHRASE_LENGTH: usize = 300;
const MAX_ARCHIVED_POSTS: usize = 100_000;
/// In seconds.
const TIME_UNITS: [(u64, &str); 4] =
    [(86_400, "day"), (3600, "hour"), (60, "minute"), (1, "second")];

options! {
    #[derive(Debug, Clone)]
    pub struct Settings {
        /// What people call the list. Without it, the local part of its address.
        pub name: Option<String>,
        /// One line on what it is for.
        pub description: Option<String>,
        /// Who gets the mail to `-owner`. Without any, the postmaster.
        pub owners: Vec<Address>,
        /// Who approves held posts. Without any, the owners.
        pub moderators: Vec<Address>,
        /// Who may post: anyone, members, members once a moderator agrees, or only the owners and
        /// moderators.
        pub posting: Posting = "members",
        /// What becomes of a post from someone who is not a member, unless anyone may post.
        pub non_members: NonMembers = "hold",
        /// Whether a post is refused unless aligned DKIM, DMARC or a login vouches for its From.
        /// Without it, a post in a member's name is held if nothing proves that name. With `no`,
        /// anyone can post in a member's name.
        pub require_authenticated_from: Option<bool>,
        /// Whether bulk and generated mail, such as a build server's, can be a post. An automatic
        /// reply never can.
        pub allow_generated: bool = "no",
        /// The largest post. Without it, `MAX_MESSAGE_SIZE` alone applies.
        pub max_size: Option<Size>,
        /// How long a post waits for a moderator, and a request to join for an owner.
        pub hold_for: Duration = "14d",
        /// Who may join: anyone who confirms their address, those of them whom an owner approves,
        /// or only those whom the postmaster adds.
        pub subscription: Subscription = "approval",
        /// Goes before each subject, such as `[dev]`.
        pub subject_prefix: Option<String>,
        /// Goes below each post. It may have several lines.
        pub footer: Option<String>,
        /// Whether a line below each post says how to leave.
        pub leave_footer: bool = "yes",
        /// Whether replies go to the list rather than to the author.
        pub reply_to_list: bool = "no",
        /// When the list's address replaces the author's in From: where the copies would not pass
        /// DMARC otherwise, always or never.
        pub rewrite_from: RewriteFrom = "dmarc",
        /// A Maildir that gets each post. A relative path starts at `DATA_DIR`.
        pub archive: Option<PathBuf>,
        /// Who may read the posts on the web. While it is `off`, none is kept.
        pub web_archive: WebArchive = "off",
        /// How long the web archive keeps a post.
        pub web_archive_for: Duration = "3650d",
        /// The most posts in the web archive. The oldest make way.
        pub web_archive_posts: NonZeroUsize = "10000",
        /// How long posts are collected for a digest.
        pub digest_every: Duration = "1d",
        /// A digest goes out early once its posts have this size.
        pub digest_size: Size = "512KiB",
        /// The bounce score at which a member is probed.
        pub bounce_threshold: NonZeroUsize = "5",
        /// How long without a bounce takes a point off that score.
        pub bounce_decay: Duration = "30d",
    }
}

choice! {
    pub enum Posting {
        Open = "open",
        Members = "members",
        Moderated = "moderated",
        Announce = "announce",
    }
}

choice! {
    pub enum NonMembers {
        Hold = "hold",
        Reject = "reject",
    }
}

choice! {
    pub enum Subscription {
        Open = "open",
        Approval = "approval",
        Closed = "closed",
    }
}

choice! {
    pub enum RewriteFrom {
        Dmarc = "dmarc",
        Always = "always",
        Never = "never",
    }
}

choice! {
    pub enum WebArchive {
        Off = "off",
        Members = "members",
        Public = "public",
    }
}

/// The settings that someone has set, as text, by their names in lower case.
pub(super) type Chosen = BTreeMap<String, String>;

#[derive(Serialize, ToSchema)]
pub struct ListSetting {
    pub name: String,
    /// Null while the default holds.
    pub value: Option<String>,
    default: Option<&'static str>,
    kind: String,
    help: &'static str,
    /// The value in force as a form shows it, such as `14 days`.
    shown: String,
}

impl ListSetting {
    pub fn in_force(&self) -> Option<&str> {
        self.value.as_deref().or(self.default)
    }
}

impl List {
    /// Every setting, in the order of their declaration.
    pub fn all_settings(&self) -> Vec<ListSetting> {
        let setting = |OptionDoc { name, default, kind, help, .. }| {
            let name = name.to_lowercase();
            let value = self.chosen.get(&name).cloned();
            let shown = in_words(value.as_deref().or(default).unwrap_or_default(), &kind);
            ListSetting { value, name, default, kind, help, shown }
        };
        Settings::docs().into_iter().map(setting).collect()
    }

    /// Sets each setting, or with no value gives it its default back. One bad value prevents all.
    pub async fn configure(
        &self,
        store: &Store,
        changes: &[(&str, Option<&str>)],
    ) -> Result<(), Failure> {
        let mut chosen = self.chosen.clone();
        for (name, value) in changes {
            let name = known_name(name).map_err(Failure::invalid)?;
            let value = value.map(|value| sound_value(&name, value, store));
            match value.transpose().map_err(|reason| Failure::invalid(reason).at(&name))? {
                Some(value) => chosen.insert(name, value),
                None => chosen.remove(&name),
            };
        }
        let new = Settings::from_stored(&chosen, store)?;
        for (name, people) in [("owners", &new.owners), ("moderators", &new.moderators)] {
            for person in people {
                self.check_person(person).map_err(|reason| Failure::invalid(reason).at(name))?;
            }
        }
        let update = "UPDATE list SET settings = $1 WHERE address = $2 AND settings = $3";
        let update = sql!(update, Value::json(&chosen), self.address.as_str(), &self.stored);
        let mut writes = Transaction::from_iter([update.guarded()]);
        if new.web_archive_for != self.settings.web_archive_for {
            writes.push(archive::set_lifetime(self, new.web_archive_for));
        }
        match store.commit(writes).await {
            Err(Error::Guard) => {
                Err(Failure::invalid(format!("{} has just been changed; try again", self.address)))
            }
            result => Ok(result.map(drop)?),
        }
    }
}

impl Settings {
    /// Passes over names that it does not know, which a newer node may have stored.
    pub(super) fn from_stored(chosen: &Chosen, store: &Store) -> Result<Self, Error> {
        let section = Section::of_values(&store.settings().data_dir, chosen);
        let mut reader = pepsi_config::Reader::new(&section);
        reader.read().ok_or_else(|| Error::Data(reasons(&reader.abandon())))
    }
}

/// The stored form of a setting's name, which may be written with `-` and in any letter case.
fn known_name(typed: &str) -> Result<String, String> {
    let name = typed.to_lowercase().replace('-', "_");
    let names = Vec::from_iter(Settings::docs().iter().map(|doc| doc.name.to_lowercase()));
    if !names.contains(&name) {
        return Err(format!("a list has no setting {typed:?}{}", did_you_mean(&name, names)));
    }
    Ok(name)
}

/// The stored form of a value for the known setting `name`, or what is wrong with it.
fn sound_value(name: &str, typed: &str, store: &Store) -> Result<String, String> {
    let value = typed.trim().replace("\r\n", "\n");
    let doc = Settings::docs().into_iter().find(|doc| doc.name.eq_ignore_ascii_case(name));
    let kind = doc.map(|doc| doc.kind).unwrap_or_default();
    let value = plain_form(&value, &kind).unwrap_or(value);
    let is_phrase = kind == "text" && !OF_SEVERAL_LINES.contains(&name);
    let longest = if is_phrase { MAX_PHRASE_LENGTH } else { MAX_VALUE_LENGTH };
    if value.len() > longest {
        return Err(format!("{name}: the value is longer than {longest} bytes"));
    }
    if value.contains(|c: char| c.is_control() && (is_phrase || !matches!(c, '\n' | '\t'))) {
        return Err(format!("{name}: the value has a line break or another control character"));
    }
    let section = Section::of_values(&store.settings().data_dir, [(name, &value)]);
    let read = section.read::<Settings>().map_err(|problems| reasons(&problems));
    let settings = read.map_err(|reason| reason.replacen(&name.to_uppercase(), name, 1))?;
    let Settings { hold_for, digest_every, bounce_decay, web_archive_for, .. } = settings;
    if [hold_for, digest_every, bounce_decay, web_archive_for].contains(&Duration::ZERO) {
        return Err(format!("{name}: it must be longer than 0"));
    }
    if settings.web_archive_posts.get() > MAX_ARCHIVED_POSTS {
        return Err(format!("{name}: it can be {MAX_ARCHIVED_POSTS} at most"));
    }
    Ok(value)
}

/// `2h` for `2 hours`, and the address alone for `Bo <bo@far.test>`.
fn plain_form(typed: &str, kind: &str) -> Option<String> {
    if kind == Duration::kind() && Duration::from_text(typed).is_err() {
        let (count, unit) = in_largest_unit(parse_typed(typed).ok()?)?;
        return Some(format!("{count}{}", &unit[..1]));
    }
    let are_pasted = kind == Vec::<Address>::kind() && Vec::<Address>::from_text(typed).is_err();
    let addresses = are_pasted.then(|| roster::mailboxes(typed))?;
    Some(Vec::from_iter(addresses.into_iter().map(|(address, _)| address)).join(", "))
}

/// One spelling of a stored value, which [`sound_value`] takes back.
fn in_words(value: &str, kind: &str) -> String {
    if kind == Duration::kind()
        && let Some((count, unit)) = Duration::from_text(value).ok().and_then(in_largest_unit)
    {
        return format!("{count} {unit}{}", if count == 1 { "" } else { "s" });
    }
    if kind == bool::kind()
        && let Ok(flag) = bool::from_text(value)
    {
        return if flag { "yes" } else { "no" }.into();
    }
    kind.split(", ").find(|word| word.eq_ignore_ascii_case(value)).unwrap_or(value).into()
}

fn in_largest_unit(time: Duration) -> Option<(u64, &'static str)> {
    let fits =
        |(length, _): &(u64, &str)| time.as_millis().is_multiple_of(u128::from(length * 1000));
    TIME_UNITS.into_iter().find(fits).map(|(length, unit)| (time.as_secs() / length, unit))
}

fn reasons(problems: &Problems) -> String {
    Vec::from_iter(problems.iter().map(|problem| problem.message.as_str())).join("; ")
}
