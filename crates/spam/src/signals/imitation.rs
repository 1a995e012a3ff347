//! Finds a stranger's `From` that looks like one of our users or domains.
//!
//! A user's name is learnt from the mail that they send, or read from an address like `ada.lovelace@`.

use pepsi_mail::{Address, Header, is_within};
use pepsi_pipeline::Site;
use pepsi_store::{Result, Statement, Store, sql};
use unicode_normalization::UnicodeNormalization;
use unicode_normalization::char::is_combining_mark;

use super::Signal;
use super::content::mixes_scripts;
use crate::words::is_invisible;

const ROLES: &str =
    "account admin billing contact help info mail office reply sales security service support team";
const LONGEST_NAME: usize = 100;
/// Shorter domains differ in one letter by chance.
const SHORTEST_WITH_TYPO: usize = 7;

/// The first entry of the `From` field.
pub struct Author {
    name: String,
    address: Option<Address>,
}

impl Author {
    pub fn of(header: &Header) -> Self {
        let entry = header.first("From").and_then(|it| it.address_entries().into_iter().next());
        let (name, address) = entry.map(|it| (it.name, it.address)).unwrap_or_default();
        let name = name.unwrap_or_default().chars().take(LONGEST_NAME).collect();
        Self { name, address: address.and_then(|it| it.parse().ok()) }
    }

    /// `domain` is where its recipient is.
    pub async fn imitation(
        &self,
        is_proven: bool,
        domain: &str,
        site: &Site,
        store: &Store,
    ) -> Result<Option<Signal>> {
        let own_domain = self.address.as_ref().map_or("", |it| it.domain());
        // Whether it may use our address is for SPF and DKIM to say.
        if site.sending_domains().iter().any(|ours| is_within(own_domain, ours)) {
            return Ok(None);
        }
        if let Some(signal) = self.imitation_of_domain(own_domain, is_proven, site) {
            return Ok(Some(signal));
        }
        if let Some(name) = self.full_name() {
            let words = Vec::from_iter(words(&self.name.to_lowercase()).map(str::to_owned));
            let [forwards, backwards] = [words.join("."), format!("{}.{}", words[1], words[0])];
            let select = "SELECT 1 FROM sender_name WHERE name = $1 AND owner LIKE $4
                          UNION ALL SELECT 1 FROM account WHERE mailbox IN ($2, $3)";
            let select = sql!(
                select,
                name,
                format!("{forwards}@{domain}"),
                format!("{backwards}@{domain}"),
                format!("%@{domain}")
            );
            if store.query_first(select).await?.is_some() {
                let signal =
                    Signal::new(3.0, "it has the name of one of our users, but not their address");
                return Ok(Some(signal.about(&self.name)));
            }
        }
        let mixed = Signal::new(2.0, "its sender's name mixes letters that only look alike");
        Ok(mixes_scripts(&self.name).then(|| mixed.weak()))
    }

    /// The write that keeps this name for `owner`, if it is news.
    pub async fn remember(&self, owner: &Address, store: &Store) -> Result<Option<Statement>> {
        // Not "Customer Support", nor a name that a user has merely typed.
        let user = looks(&owner.user());
        let is_own =
            |name: &String| name.split(' ').any(|word| word.len() > 1 && user.contains(word));
        let is_role = ROLES.split(' ').any(|role| owner.user().contains(role));
        let Some(name) = self.full_name().filter(|name| is_own(name) && !is_role) else {
            return Ok(None);
        };
        let select = "SELECT 1 FROM sender_name WHERE owner = $1 AND name = $2";
        let known = store.query_first(sql!(select, owner.mailbox(), &name)).await?;
        let upsert = "INSERT INTO sender_name (owner, name) VALUES ($1, $2)
                      ON CONFLICT (owner) DO UPDATE SET name = $2";
        Ok(known.is_none().then(|| sql!(upsert, owner.mailbox(), name)))
    }

    fn imitation_of_domain(
        &self,
        own_domain: &str,
        is_proven: bool,
        site: &Site,
    ) -> Option<Signal> {
        let (theirs, name) = (looks(&idna::domain_to_unicode(own_domain).0), looks(&self.name));
        let is_part = |c: char| c.is_alphanumeric() || ".-_+@".contains(c);
        let names = Vec::from_iter(name.split(|c| !is_part(c)).filter(|it| !it.is_empty()));
        site.sending_domains().iter().find_map(|domain| {
            let ours = looks(&idna::domain_to_unicode(domain).0);
            let is_named = |it: &&str| is_within(it.rsplit('@').next().unwrap_or(it), &ours);
            let ((label, ending), (own_label, own_ending)) =
                (ours.split_once('.')?, theirs.split_once('.').unwrap_or_default());
            let has_typo = ending == own_ending
                && label.len() >= SHORTEST_WITH_TYPO
                && strsim::osa_distance(label, own_label) == 1;
            if is_within(&theirs, &ours) {
                Some(Signal::new(7.0, "its sender's domain only looks like ours").about(own_domain))
            } else if names.iter().any(is_named) {
                // Contact forms do so too, and lists: "ada@example.org via the team's list".
                let is_address = names.len() == 1 && names[0].contains('@');
                let points = if is_address && !is_proven { 5.0 } else { 3.0 };
                Some(
                    Signal::new(points, "its sender's name is made to look like ours")
                        .about(&self.name),
                )
            } else {
                let signal = Signal::new(3.0, "its sender's domain is ours but for one letter");
                has_typo.then(|| signal.about(own_domain))
            }
        })
    }

    /// The same for "Ada Lovelace" and "LOVELACE, Ada". None for one word, which many people share.
    fn full_name(&self) -> Option<String> {
        let name = self.name.to_lowercase();
        let mut words = Vec::from_iter(words(&name).map(looks));
        words.sort();
        (words.len() >= 2).then(|| words.join(" "))
    }
}

fn words(name: &str) -> impl Iterator<Item = &str> {
    name.split(|c: char| c.is_whitespace() || ",.'\"()".contains(c)).filter(|it| !it.is_empty())
}

/// The same for texts that a reader would confuse, such as `examp1e` and `exаmple` (UTS 39 §4).
fn looks(text: &str) -> String {
    let text = String::from_iter(text.nfkc().filter(|&c| !is_invisible(c))).to_lowercase();
    let skeleton = unicode_security::skeleton(&text).filter(|&c| !is_combining_mark(c));
    // A capital I looks like an l.
    skeleton.flat_map(char::to_lowercase).map(|c| if c == 'i' { 'l' } else { c }).collect()
}
