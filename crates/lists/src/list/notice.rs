//! How a list writes to one person.
//!
//! A notice has the null sender and is marked as automatic and as the list's, so that no program
//! answers it and nothing comes back (RFC 3834 §3.3, §5).

use jiff::Timestamp;
use pepsi_mail::compose::Letter;
use pepsi_mail::{Address, Envelope};
use pepsi_pipeline::{Message, ReaderLanguage, Site};

use super::{List, Role};
use crate::words::WORDS;

#[derive(Debug, Clone)]
pub struct ListNotice {
    /// Where a person's reply goes: the owners, unless it is changed to a confirming address.
    pub from: Address,
    pub subject: String,
    pub text: String,
    pub fields: Vec<(&'static str, String)>,
}

impl List {
    pub fn notice(&self, subject: String, text: String) -> ListNotice {
        let fields = vec![("List-Id", format!("<{}>", self.id()))];
        ListNotice { from: self.address_for(Role::Owner), subject, text, fields }
    }

    /// Says that `what` went wrong and why. `explanation` is a moderator's or an owner's words, and may
    /// be empty. `what` may have the `{list}`.
    pub fn refusal(
        &self,
        language: ReaderLanguage,
        what: &str,
        reason: &str,
        (who, explanation): (&str, &str),
    ) -> String {
        let owner = self.address_for(Role::Owner);
        let values = [("list", self.address.as_str()), ("owner", owner.as_str())];
        let say = |english| WORDS.say(language, english, &values);
        let explanation = match explanation {
            "" => String::new(),
            words => format!("{}\n\n{}\n", say(who), ListNotice::quote(words)),
        };
        let ending = say("The list's owners are at {owner}.");
        format!("{}:\n{}.\n\n{explanation}{ending}", say(what), say(reason))
    }
}

impl ListNotice {
    /// Marks `text` as somebody else's words.
    pub fn quote(text: &str) -> String {
        text.lines().flat_map(|line| ["> ", line, "\n"]).collect()
    }

    /// Its text, with the name of the organisation below.
    pub fn signed_text(&self, site: &Site) -> String {
        format!("{}\n\n-- \n{}\n", self.text.trim_end(), site.organisation())
    }

    /// As mail that answers none, such as to a moderator. The caller must bound how many there are.
    pub fn to(self, to: Address, site: &Site, date: Timestamp) -> Message {
        let text = self.signed_text(site);
        let Self { from, subject, fields, .. } = self;
        let hostname = site.hostname.clone();
        let letter = Letter { from, from_name: None, to, subject, text, date, hostname };
        let fields = fields.iter().map(|(name, value)| (*name, value.as_str()));
        let fields = Vec::from_iter(fields.chain([("X-Auto-Response-Suppress", "All")]));
        let content = letter.compose_with(&fields);
        Message::generated(Envelope::one_way(letter.to), content)
    }
}
