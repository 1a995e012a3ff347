//! What a list writes to those who join, leave or change their delivery.
//!
//! Of a request, only the address is repeated, so a stranger cannot put words in our mouth.

use pepsi_store::secret::Error;

use super::{Request, RequestKind, Subscription, Subscriptions, VALID_DAYS};
use crate::list::{Delivery, ListNotice, Member, Role, TokenKind};
use crate::words::WORDS;

impl RequestKind {
    /// It completes "Please confirm that you want to".
    pub fn phrase(self) -> &'static str {
        match self {
            Self::Subscribe => "join {list}",
            Self::SubscribeToDigest => "join {list}, for its digest",
            Self::Unsubscribe => "leave {list}",
            Self::Pause => "pause the mail from {list}",
            Self::Resume => "get each post from {list}",
            Self::Digest => "get the digest of {list}",
        }
    }
}

impl Delivery {
    /// In a sentence for the member.
    pub fn meaning(self) -> &'static str {
        match self {
            Self::Each => "You get each post as it arrives.",
            Self::Digest => "You get the posts together, in a digest.",
            Self::Paused => "Your delivery is paused, so you get no posts.",
            Self::Bouncing => "You get no posts, because mail to you kept bouncing.",
        }
    }
}

impl Subscriptions<'_> {
    /// How to use the list, for anyone who asks.
    pub fn help(&self) -> ListNotice {
        let list = self.list;
        let mut text = self.instructions();
        if let Some(description) = &list.settings.description {
            text = format!("{description}\n\n{text}");
        }
        if let Some(url) = list.page_url(self.site) {
            text += &format!("\n{}\n", self.say("The list's page is {url}", &[("url", &url)]));
        }
        list.notice(self.say("Help for {name}", &[]), text)
    }

    pub fn awaiting_owner(&self) -> ListNotice {
        let text = "Your request to join the mailing list {list} waits for an owner's approval.\n\
                    You get its posts once you have been welcomed.\n\n\
                    The list's owners are at {owner}.";
        self.letter("Your request to join {name} is waiting", self.say(text, &[]))
    }

    /// `explanation` is an owner's words, and may be empty.
    pub fn not_admitted(&self, reason: &str, explanation: &str) -> ListNotice {
        let what = "Your request to join the mailing list {list} has had no effect";
        let text =
            self.list.refusal(self.language, what, reason, ("The owner wrote:", explanation));
        self.letter("You have not joined {name}", text)
    }

    pub(super) async fn challenge(&self, request: &Request) -> Result<ListNotice, Error> {
        let (list, phrase) = (self.list, request.kind.phrase());
        let link = self.tokens.link(self.store, self.site, TokenKind::Confirm, &request.id).await?;
        let ending = link.map(|link| self.say(", or open this page:\n\n{url}", &[("url", &link)]));
        let text = self.say(
            "Someone has asked, for {address},\nto {wish}.\n\n\
             To confirm, reply to this message within {days} days{ending}\n\n\
             If that was not you, do nothing, and nothing will change.",
            &[
                ("address", request.address.as_str()),
                ("wish", &self.say(phrase, &[])),
                ("days", &VALID_DAYS.to_string()),
                ("ending", ending.as_deref().unwrap_or(".")),
            ],
        );
        let wish = self.say(phrase, &[("list", &list.name())]);
        let subject = self.say("Please confirm that you want to {wish}", &[("wish", &wish)]);
        let from = self.tokens.address(self.store, list, Role::Confirm, &request.id).await?;
        Ok(ListNotice { from, ..list.notice(subject, text) })
    }

    pub(super) async fn welcome(&self, member: &Member) -> Result<ListNotice, Error> {
        let opening = "You are now a member of the mailing list {list}.";
        self.with_advice(member, "Welcome to {name}", opening).await
    }

    pub(super) async fn reminder(&self, member: &Member) -> Result<ListNotice, Error> {
        let opening = "Someone has asked, for {address}, to join\n\
                       the mailing list {list}. You are a member already.";
        self.with_advice(member, "You are a member of {name}", opening).await
    }

    pub(super) async fn own_link(&self, member: &Member) -> Result<ListNotice, Error> {
        let opening = "Someone has asked for the link of {address}\n\
                       at the mailing list {list}. If that was not you, do nothing.";
        self.with_advice(member, "Your link for {name}", opening).await
    }

    pub(super) async fn changed(&self, member: &Member) -> Result<ListNotice, Error> {
        let opening = "Your delivery of {list} is set as you asked.";
        self.with_advice(member, "Your delivery of {name}", opening).await
    }

    pub(super) fn goodbye(&self) -> ListNotice {
        let is_closed = self.list.settings.subscription == Subscription::Closed;
        let address = self.list.address_for(if is_closed { Role::Owner } else { Role::Subscribe });
        let text =
            "You have left the mailing list {list}.\n\nIf that was a mistake, write to {address}.";
        self.letter("You have left {name}", self.say(text, &[("address", address.as_str())]))
    }

    async fn with_advice(
        &self,
        member: &Member,
        subject: &str,
        opening: &str,
    ) -> Result<ListNotice, Error> {
        let Self { list, store, site, tokens, .. } = *self;
        let mut paragraphs = vec![
            self.say(opening, &[("address", member.address.as_str())]),
            self.say(member.delivery.meaning(), &[]),
        ];
        if let Some(link) = tokens.link(store, site, TokenKind::Member, &member.id).await? {
            let words = "Your page lets you change that, or leave. Keep it to yourself:";
            paragraphs.extend([self.say(words, &[]), link]);
        }
        if let Some(link) = tokens.archive_link(store, site, list, member).await? {
            paragraphs.extend([self.say("Your own link to the archive:", &[]), link]);
        }
        paragraphs.push(self.instructions());
        Ok(self.letter(subject, paragraphs.join("\n\n")))
    }

    /// No line starts with a command, or a client that quotes without marks would give them all.
    fn instructions(&self) -> String {
        let text = "Posts go to {list}, and the list's owners are at {owner}.\n\
                    For anything else, write to {request},\n\
                    with one of these words as the subject:";
        let request = self.list.address_for(Role::Request);
        let mut text = self.say(text, &[("request", request.as_str())]) + "\n\n";
        for (command, meaning) in [
            ("subscribe", "join the list"),
            ("unsubscribe", "leave it"),
            ("pause", "get no posts for now"),
            ("digest", "get the posts together"),
            ("resume", "get each post again"),
            ("help", "get these instructions"),
        ] {
            text += &format!("* {command:14}{}\n", self.say(meaning, &[]));
        }
        text
    }

    fn letter(&self, subject: &str, text: String) -> ListNotice {
        self.list.notice(self.say(subject, &[]), text)
    }

    /// In the reader's language. Any text may have the list's `{name}`, `{list}` and `{owner}`.
    fn say(&self, english: &str, values: &[(&str, &str)]) -> String {
        let (name, owner) = (self.list.name(), self.list.address_for(Role::Owner));
        let of_list = [
            ("name", name.as_str()),
            ("list", self.list.address.as_str()),
            ("owner", owner.as_str()),
        ];
        WORDS.say(self.language, english, &[values, &of_list].concat())
    }
}
