//! Operations on mailing lists and their settings, for operators.

pub mod archive;
pub mod import;
pub mod members;
pub mod posts;

use pepsi_directory::{ClaimError, Claimant, Directory, Owner};
use pepsi_mail::Address;
use pepsi_operation::{
    Call, Confirm, Failure, Needs, Notice, Operation, Others, ProblemSource, Question, Route, Sort,
    request,
};
use pepsi_pipeline::Registry;
use pepsi_store::{Transaction, sql};
use pepsi_web::console::filters::escape_in_url;
use serde::Serialize;
use utoipa::ToSchema;

use crate::list::address::{ENDINGS, MAX_LOCAL_PART, short_name};
use crate::list::archive::Archive;
use crate::list::describe::{self, ListRow};
use crate::list::settings::ListSetting;
use crate::list::{self, List, digest, held, member};

pub fn register(registry: &mut Registry) {
    All::register(registry);
    Create::register(registry);
    Show::register(registry);
    Configure::register(registry);
    Delete::register(registry);
    members::List::register(registry);
    members::Export::register(registry);
    members::Add::register(registry);
    members::Change::register(registry);
    members::Remove::register(registry);
    import::Import::register(registry);
    import::Preview::register(registry);
    import::RemoveMany::register(registry);
    archive::List::register(registry);
    archive::Remove::register(registry);
    archive::Clear::register(registry);
    posts::List::register(registry);
    posts::Read::register(registry);
    posts::Overdue::register_problems(registry);
    posts::Moderate::register(registry);
}

#[derive(Serialize, ToSchema)]
pub struct ListSummary {
    #[serde(flatten)]
    list: ListRow,
    /// The posts and the requests to join that wait for a decision.
    held: usize,
    /// Its public page, if the site has public pages.
    page: Option<String>,
}

request! {
    /// Lists the lists.
    pub struct All {
        /// `address`, `members` or `held`.
        sort: Option<Sort>,
    }
}

#[derive(Serialize, ToSchema)]
pub struct Lists {
    lists: Vec<ListSummary>,
    /// Whether the pipeline has a stage for them.
    has_stage: bool,
}

impl Operation for All {
    const ROUTE: Route = Route::get("/lists").for_domains().needs(Needs::Pipeline);
    type Response = Lists;

    async fn run(self, call: &Call) -> Result<Lists, Failure> {
        let mut lists = Vec::new();
        for list in list::all(&call.store).await? {
            if call.managed().has(&list.address) {
                lists.push(summary(call, &list).await?);
            }
        }
        if let Some(sort) = self.sort {
            sort.apply(&mut lists)?;
        }
        let has_stage = call.pipeline()?.stages().any(|stage| stage.program.name == "list");
        Ok(Lists { lists, has_stage })
    }
}

request! {
    /// Makes a list to which its members may post, and whose owners approve who joins.
    pub struct Create {
        /// Where posts go, such as dev@example.org.
        pub list: Address,
    }
}

#[derive(Serialize, ToSchema)]
pub struct Created {
    list: ListRow,
    #[serde(flatten)]
    notice: Notice,
}

impl Operation for Create {
    const ROUTE: Route =
        Route::post("/lists/create").for_domains().needs(Needs::PipelineAndNewStore);
    type Response = Created;

    async fn run(self, call: &Call) -> Result<Created, Failure> {
        let (store, address) = (&call.store, &self.list);
        call.check_address(address)?;
        let refuse = |reason| {
            Failure::invalid(format!("{address} cannot be a new list: {reason}")).at("list")
        };
        check_name(call, address).map_err(refuse)?;
        let with_ending = |ending: &str| Address::new(&(address.user() + ending), address.domain());
        let own = Vec::from_iter(ENDINGS.iter().flat_map(|&(ending, _)| with_ending(ending)));
        let short = format!("{}@{}", short_name(&address.user()), address.domain());
        let insert = "INSERT INTO list (address, short_address, settings, created_at)
                      VALUES ($1, $2, '{}', $3) ON CONFLICT DO NOTHING";
        let insert = sql!(insert, address.canonical(), short, store.now()).guarded();
        let pipeline = call.pipeline()?;
        let directory = Directory::new(&pipeline, store);
        match directory.claim(&own, Claimant::List, Transaction::from_iter([insert])).await {
            Err(ClaimError::Taken(_, Owner::List(list)))
                if list.canonical() == address.canonical() =>
            {
                return Err(refuse("it is one already".into()));
            }
            Err(ClaimError::Taken(own, owner)) => {
                return Err(refuse(format!(
                    "it needs the address {own}, which belongs to {owner}"
                )));
            }
            Err(error @ ClaimError::NotFree(..)) => return Err(refuse(error.to_string())),
            result => result?,
        }
        let list = list::get(store, address).await?;
        let notice = Notice::new(format!("{} is a list now.", list.address))
            .leading_to(console_path(&list.address));
        Ok(Created { list: describe::list(&list, 0), notice })
    }
}

fn check_name(call: &Call, address: &Address) -> Result<(), String> {
    let name = address.local_part();
    // It goes into `List-Id` (RFC 2919 §2), into links, and before the `+` of a token.
    let is_word = |word: &str| {
        !word.is_empty() && word.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c))
    };
    if !call.site.sending_domains().contains(address.domain()) {
        let ours = if call.session.is_some() { "this server's domains" } else { "DOMAINS" };
        Err(format!("{} is not one of {ours}", address.domain()))
    } else if !name.split('.').all(is_word) {
        Err("use only the letters a to z, digits, - and _ before the @, and dots between them"
            .into())
    } else if name.len() > MAX_LOCAL_PART {
        Err(format!("it has more than {MAX_LOCAL_PART} characters before the @"))
    } else {
        Ok(())
    }
}

request! {
    /// Shows a list's settings.
    pub struct Show {
        list: Address,
    }
}

#[derive(Serialize, ToSchema)]
pub struct ListSettings {
    list: ListSummary,
    settings: Vec<ListSetting>,
    /// Who stands in while the list has no owner.
    postmaster: String,
}

impl Operation for Show {
    const ROUTE: Route = Route::get("/lists/{list}").for_domains();
    type Response = ListSettings;

    async fn run(self, call: &Call) -> Result<ListSettings, Failure> {
        let list = managed_list(call, &self.list).await?;
        let (settings, postmaster) = (list.all_settings(), call.site.postmaster().to_string());
        Ok(ListSettings { list: summary(call, &list).await?, settings, postmaster })
    }
}

request! {
    /// Changes a list's settings. One bad value prevents all.
    pub struct Configure {
        list: Address,
        /// Any setting, by its name. Null or blank gives the default back.
        settings: Others,
    }
}

impl Operation for Configure {
    const ROUTE: Route = Route::post("/lists/{list}/set").for_domains();
    type Response = Notice;

    async fn run(self, call: &Call) -> Result<Notice, Failure> {
        let list = managed_list(call, &self.list).await?;
        let mut changes = Vec::new();
        for (name, value) in self.settings.0.iter().filter(|(name, _)| name != "list") {
            changes.push((name.as_str(), (!value.is_empty()).then_some(value.as_str())));
        }
        // It is a path on the server.
        let archive = list.all_settings().into_iter().find(|it| it.name == "archive");
        let archive = archive.and_then(|it| it.value);
        let moves_archive = |(name, value): &(&str, Option<&str>)| {
            name.trim().eq_ignore_ascii_case("archive") && *value != archive.as_deref()
        };
        if changes.iter().any(moves_archive) {
            call.check_operator("choose the folder of an archive")?;
        }
        list.configure(&call.store, &changes).await?;
        Ok(Notice::new("The settings are saved."))
    }
}

request! {
    /// Deletes a list with its members, its web archive and what waits for it. Its Maildir stays.
    pub struct Delete {
        pub list: Address,
        /// Even if it has members.
        pub force: bool = "no",
    }
}

impl Operation for Delete {
    const ROUTE: Route = Route::post("/lists/{list}/delete").for_domains();
    type Response = Notice;

    async fn run(self, call: &Call) -> Result<Notice, Failure> {
        let list = managed_list(call, &self.list).await?;
        let address = &list.address;
        let count = member::total(&call.store, &list).await?;
        if count > 0 && !self.force {
            let advice = if call.is_command() { "add --force" } else { "set force." };
            return Err(Failure::invalid(format!("{address} has {count} member(s); {advice}")));
        }
        let store = &call.store;
        member::remove_all(store, &list).await?;
        list::archive::remove_all(store, &list).await?;
        // Their stages find the list gone, and end their rows.
        let mut writes = Transaction::default();
        for post in held::waiting(store, &list).await? {
            writes.append(post.wake(store.now()));
        }
        for post in digest::collected(store, &list).await? {
            writes.settle(&post.wait_key(), store.now());
        }
        writes.push(sql!("DELETE FROM list WHERE address = $1", address.as_str()));
        store.commit(writes).await?;
        Ok(Notice::new(format!("{address} is deleted.")).leading_to("/lists".to_owned()))
    }
}

impl Confirm for Delete {
    async fn question(self, call: &Call) -> Result<Question, Failure> {
        let (list, store) = (managed_list(call, &self.list).await?, &call.store);
        let members = counted(member::total(store, &list).await?, "member");
        let mut text = format!("Its settings and its {members} are gone for good.");
        let archived = Archive { store, list: &list, is_for_member: true }.total().await?;
        for (count, what) in [
            (held::waiting(store, &list).await?.len() as u64, "waiting for approval"),
            (digest::collected(store, &list).await?.len() as u64, "collected for the next digest"),
            (archived, "in the web archive"),
        ] {
            if count > 0 {
                text += &format!(" So is what is {what} ({count}).");
            }
        }
        let title = format!("Delete the list {}?", list.address);
        Ok(Question::new(title, text, "Delete the list").with("force", "yes"))
    }
}

/// The list, if the caller manages it.
pub async fn managed_list(call: &Call, address: &Address) -> Result<List, Failure> {
    call.check_address(address)?;
    list::get(&call.store, address).await
}

async fn summary(call: &Call, list: &List) -> Result<ListSummary, Failure> {
    let members = member::total(&call.store, list).await?;
    let held = held::waiting(&call.store, list).await?.len();
    Ok(ListSummary { list: describe::list(list, members), held, page: list.page_url(&call.site) })
}

fn console_path(list: &Address) -> String {
    format!("/lists/{}", escape_in_url(list.as_str()))
}

/// Such as `1 post` or `2 posts`.
fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
