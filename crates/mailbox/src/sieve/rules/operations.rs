//! The operations on filter rules. A user has them for her own mailbox, and an operator for any.

use pepsi_config::{Size, choice, value};
use pepsi_directory::Directory;
use pepsi_mail::Address;
use pepsi_operation::{
    Call, Confirm, Failure, Needs, Notice, Operation, Question, Route, parse_typed, request,
};
use pepsi_pipeline::Registry;
use pepsi_web::filters::escape_in_url;
use serde::Serialize;
use utoipa::ToSchema;

use super::FilterRule;
use super::stored::StoredRules;
use crate::console::{has_mailboxes, owner};
use crate::folder;
use crate::sieve::{scripts, target};

const MOST_RULES: usize = 100;

pub fn register(registry: &mut Registry) {
    List::register(registry);
    Save::register(registry);
    Move::register(registry);
    Delete::register(registry);
    Undo::register(registry);
    Switch::register(registry);
}

request! {
    /// Lists a mailbox's filter rules, in the order in which they are tried.
    pub struct List {
        /// Without it, the caller's.
        pub address: Option<Address>,
        /// The rule whose form the console opens.
        pub edit: Option<u64>,
    }
}

#[derive(Serialize, ToSchema)]
pub struct FilterRules {
    address: String,
    /// Whether this server delivers to the built-in mailboxes.
    pub available: bool,
    pub rules: Vec<FilterRule>,
    /// Whether the rules filter arriving mail.
    pub active: bool,
    /// Those that the editor did not write, or that a client has changed.
    pub scripts: Vec<OtherScript>,
    folders: Vec<String>,
    /// The rule that `edit` names.
    edited: Option<FilterRule>,
}

#[derive(Serialize, ToSchema)]
pub struct OtherScript {
    name: String,
    text: String,
    pub active: bool,
}

impl Operation for List {
    const ROUTE: Route = Route::get("/rules").for_users().needs(Needs::Pipeline);
    type Response = FilterRules;

    async fn run(self, call: &Call) -> Result<FilterRules, Failure> {
        let stored = read(call, self.address).await?;
        let all = folder::all(&call.store, &stored.owner).await?;
        let mut folders = Vec::from_iter(all.into_iter().map(|it| it.name));
        folders.extend(stored.set.rules.iter().filter_map(|rule| rule.folder.clone()));
        folders.sort();
        folders.dedup();
        let other = |it: scripts::Script| OtherScript {
            name: it.name,
            text: it.text,
            active: it.is_active,
        };
        Ok(FilterRules {
            address: stored.owner.address().into(),
            available: has_mailboxes(call)?,
            edited: stored.set.rules.iter().find(|rule| Some(rule.id) == self.edit).cloned(),
            rules: stored.set.rules,
            active: stored.own.is_some_and(|own| own.is_active),
            scripts: stored.others.into_iter().map(other).collect(),
            folders,
        })
    }
}

struct RuleText(String);

value!(RuleText, "text", |text| match text.chars().count() {
    1..=200 if !text.contains(char::is_control) => Ok(Self(text.into())),
    _ => Err("write one line of up to 200 characters".into()),
});

struct MessageSize(u64);

value!(MessageSize, "size", |text| match Size::from_text(text) {
    Ok(Size(bytes @ 1..=2_000_000_000)) => Ok(Self(bytes)),
    _ => Err("write a size like 500 kB or 5 MB, up to 2 GB".into()),
});

request! {
    /// Adds a rule at the end, or replaces one. It needs a condition and an action.
    pub struct Save {
        /// Without it, the caller's.
        address: Option<Address>,
        /// The rule to replace.
        id: Option<u64>,
        /// With it, the rule is replaced only if it has not changed since.
        revision: Option<u64>,
        /// An address, an @domain, or a part of the field.
        from: Option<RuleText>,
        /// The same, for To and Cc.
        to: Option<RuleText>,
        /// A part of it.
        subject: Option<RuleText>,
        /// A part of List-Id, or the list's address.
        list: Option<RuleText>,
        larger_than: Option<MessageSize>,
        smaller_than: Option<MessageSize>,
        /// Whether one condition is enough.
        any: bool = "no",
        /// Where to file it. The folder is made if need be.
        folder: Option<RuleText>,
        /// Counts in the place of `folder`.
        new_folder: Option<RuleText>,
        mark_read: bool = "no",
        flag: bool = "no",
        /// Who gets a copy.
        redirect: Option<Address>,
        /// Whether the mailbox keeps nothing of it.
        discard: bool = "no",
    }
}

impl Operation for Save {
    const ROUTE: Route = Route::post("/rules/save").for_users().needs(Needs::Pipeline);
    type Response = Notice;

    async fn run(self, call: &Call) -> Result<Notice, Failure> {
        let mut stored = open(call, self.address.clone()).await?;
        let (id, revision) = (self.id, self.revision);
        let rule = self.checked(stored.set.fresh_number(call.store.now()), call).await?;
        let page = format!("/rules?address={}", escape_in_url(stored.owner.address()));
        let Some(id) = id else {
            if stored.set.rules.len() >= MOST_RULES {
                return Err(Failure::invalid(format!("A mailbox has at most {MOST_RULES} rules.")));
            }
            stored.set.rules.push(rule);
            return Ok(commit(&stored, "The rule is added.", call).await?.leading_to(page));
        };
        let place = place_of(&stored, id)?;
        if revision.is_some_and(|it| it != stored.set.rules[place].revision) {
            return Err(Failure::invalid(
                "This rule has been changed since you opened it. Save again to replace it.",
            ));
        }
        stored.set.take(place);
        stored.set.rules.insert(place, rule);
        let notice = commit(&stored, "The rule is changed.", call).await?;
        Ok(with_undo(notice, &stored, id).leading_to(page))
    }
}

impl Save {
    async fn checked(self, number: u64, call: &Call) -> Result<FilterRule, Failure> {
        let party =
            |RuleText(text)| parse_typed::<Address>(&text).map_or(text, |it| it.to_string());
        let folder_field = if self.new_folder.is_some() { "new_folder" } else { "folder" };
        let rule = FilterRule {
            id: self.id.unwrap_or(number),
            revision: number,
            from: self.from.map(party),
            to: self.to.map(party),
            subject: self.subject.map(|it| it.0),
            list: self.list.map(|it| it.0),
            larger_than: self.larger_than.map(|it| it.0),
            smaller_than: self.smaller_than.map(|it| it.0),
            any: self.any,
            folder: self.new_folder.or(self.folder).map(|it| it.0),
            mark_read: self.mark_read,
            flag: self.flag,
            redirect: self.redirect.as_ref().map(Address::to_string),
            discard: self.discard,
        };
        let keeps = rule.folder.is_some() || rule.mark_read || rule.flag;
        if rule.tests().is_empty() {
            return Err(Failure::invalid("Fill in at least one condition.").at("from"));
        }
        if !keeps && !rule.discard && rule.redirect.is_none() {
            return Err(Failure::invalid("Choose at least one thing to do.").at("folder"));
        }
        if keeps && rule.discard {
            let text = "Mail that is discarded cannot also be filed, marked or flagged.";
            return Err(Failure::invalid(text).at("discard"));
        }
        if let Some(Err(error)) = rule.folder.as_deref().map(folder::check_name) {
            return Err(Failure::invalid(format!("{folder_field}: {error}")).at(folder_field));
        }
        if let Some(to) = &self.redirect {
            let pipeline = call.pipeline()?;
            let obstacle = target::obstacle(to, Directory::new(&pipeline, &call.store)).await;
            if let Some(end) = obstacle.map_err(Failure::internal)? {
                let text = format!("Mail cannot be sent on to {to}, which leads to {end}.");
                return Err(Failure::invalid(text).at("redirect"));
            }
        }
        Ok(rule)
    }
}

choice! {
    enum Side { Before = "before", After = "after" }
}

request! {
    /// Puts a rule before or after another.
    pub struct Move {
        /// Without it, the caller's.
        address: Option<Address>,
        id: u64,
        side: Side,
        other: u64,
    }
}

impl Operation for Move {
    const ROUTE: Route = Route::post("/rules/move").for_users().needs(Needs::Pipeline);
    type Response = Notice;

    async fn run(self, call: &Call) -> Result<Notice, Failure> {
        let mut stored = open(call, self.address).await?;
        let from = place_of(&stored, self.id)?;
        let rule = stored.set.rules.remove(from);
        let place = place_of(&stored, self.other)? + usize::from(self.side == Side::After);
        stored.set.rules.insert(place, rule);
        commit(&stored, &format!("The rule is number {} now.", place + 1), call).await
    }
}

request! {
    /// Deletes a rule.
    pub struct Delete {
        /// Without it, the caller's.
        address: Option<Address>,
        id: u64,
    }
}

impl Operation for Delete {
    const ROUTE: Route = Route::post("/rules/delete").for_users().needs(Needs::Pipeline);
    type Response = Notice;

    async fn run(self, call: &Call) -> Result<Notice, Failure> {
        let mut stored = open(call, self.address).await?;
        let place = place_of(&stored, self.id)?;
        stored.set.take(place);
        Ok(with_undo(commit(&stored, "The rule is deleted.", call).await?, &stored, self.id))
    }
}

request! {
    /// Takes back a rule's last edit or its deletion. The last five rules changed have one.
    pub struct Undo {
        /// Without it, the caller's.
        address: Option<Address>,
        id: u64,
    }
}

impl Operation for Undo {
    const ROUTE: Route = Route::post("/rules/undo").for_users().needs(Needs::Pipeline);
    type Response = Notice;

    async fn run(self, call: &Call) -> Result<Notice, Failure> {
        let mut stored = open(call, self.address).await?;
        let set = &mut stored.set;
        let found = set.earlier.iter().position(|(_, rule)| rule.id == self.id);
        let found = found.ok_or_else(|| Failure::not_found("There is nothing to undo."))?;
        let revision = set.fresh_number(call.store.now());
        let (place, rule) = set.earlier.remove(found);
        let rule = FilterRule { revision, ..rule };
        match set.place_of(self.id) {
            Some(place) => set.rules[place] = rule,
            None => set.rules.insert(place.min(set.rules.len()), rule),
        }
        commit(&stored, "The rule is as it was.", call).await
    }
}

request! {
    /// Chooses what filters the mail: the rules, or another script. No script is changed or deleted.
    pub struct Switch {
        /// Without it, the caller's.
        address: Option<Address>,
        /// Without it, the rules.
        script: Option<String>,
    }
}

impl Confirm for Switch {
    async fn question(self, call: &Call) -> Result<Question, Failure> {
        let stored = read(call, self.address).await?;
        let wanted = self.script.map_or("the rules".into(), |name| format!("the script {name}"));
        let text = match stored.foreign() {
            Some(script) => format!(
                "The script {} then stops filtering. It is kept, and you can go back to it.",
                script.name
            ),
            None => "Only one can filter at a time. Nothing is deleted.".into(),
        };
        Ok(Question::new(format!("Filter by {wanted}?"), text, "Switch"))
    }
}

impl Operation for Switch {
    const ROUTE: Route = Route::post("/rules/switch").for_users();
    type Response = Notice;

    async fn run(self, call: &Call) -> Result<Notice, Failure> {
        let stored = read(call, self.address).await?;
        let (name, text) = match self.script {
            Some(name) if stored.others.iter().any(|script| script.name == name) => {
                let text = format!("The script {name} filters the mail now.");
                (name, text)
            }
            Some(name) => return Err(Failure::not_found(format!("There is no script {name}."))),
            None => (stored.write(&call.store).await?, "The rules filter the mail now.".into()),
        };
        scripts::activate(&call.store, &stored.owner, Some(&name)).await?;
        Ok(Notice::new(text))
    }
}

async fn read(call: &Call, address: Option<Address>) -> Result<StoredRules, Failure> {
    StoredRules::read(owner(call, address).await?, &call.store).await
}

/// For a change, which would have no effect while another script is active.
async fn open(call: &Call, address: Option<Address>) -> Result<StoredRules, Failure> {
    let stored = read(call, address).await?;
    if !has_mailboxes(call)? {
        return Err(Failure::invalid("This server does not keep the mail, so it runs no rules."));
    }
    if let Some(script) = stored.foreign() {
        return Err(Failure::invalid(format!(
            "The script {} filters this mail, and was written elsewhere. Switch to the rules first.",
            script.name
        )));
    }
    Ok(stored)
}

fn place_of(stored: &StoredRules, id: u64) -> Result<usize, Failure> {
    stored.set.place_of(id).ok_or_else(|| Failure::not_found("That rule is no longer there."))
}

async fn commit(stored: &StoredRules, text: &str, call: &Call) -> Result<Notice, Failure> {
    stored.write(&call.store).await?;
    let is_off = stored.own.as_ref().is_some_and(|own| !own.is_active);
    let remark = if is_off { " But the rules are switched off." } else { "" };
    Ok(Notice::new(format!("{text}{remark}")).alarming_if(is_off))
}

fn with_undo(notice: Notice, stored: &StoredRules, id: u64) -> Notice {
    notice.undone_by::<Undo>(&[("address", stored.owner.address()), ("id", &id.to_string())])
}
