//! Operations on per-address settings. A user sees and changes those of their own that
//! `USER_SETTINGS` lists, and an operator all of any address or domain.

use pepsi_directory::settings::{Catalogue, Change, Definition, Scope, Setting};
use pepsi_operation::{Call, Clearable, Failure, Needs, Notice, Operation, Route, request};
use pepsi_pipeline::Registry;
use pepsi_store::Transaction;
use serde::Serialize;
use utoipa::ToSchema;

pub fn register(registry: &mut Registry) {
    List::register(registry);
    Set::register(registry);
    Unset::register(registry);
}

request! {
    pub struct Owner {
        /// Whose settings: an address or, for an operator, an @domain. Without it, the caller's.
        address: Option<Scope>,
    }
}

request! {
    /// Lists the settings that have an effect here, with their values.
    pub struct List {
        owner: Owner,
    }
}

#[derive(Serialize, ToSchema)]
pub struct Settings {
    address: String,
    settings: Vec<AddressSetting>,
}

#[derive(Serialize, ToSchema)]
struct AddressSetting {
    name: String,
    kind: String,
    help: &'static str,
    per_language: bool,
    /// Whether users may change it.
    users: bool,
    /// Null while the stage's section applies.
    value: Option<String>,
    /// The address or domain that the value is set for.
    set_for: Option<String>,
}

impl Operation for List {
    const ROUTE: Route = Route::get("/settings").for_users().needs(Needs::Pipeline);
    type Response = Settings;

    async fn run(self, call: &Call) -> Result<Settings, Failure> {
        let editor = Editor::open(call, self.owner).await?;
        let mut names = Vec::new();
        for Definition { name, .. } in editor.catalogue.definitions() {
            let translations = editor.stored.iter().map(|setting| &setting.name);
            names.push(name);
            names.extend(translations.filter(|it| it.starts_with(&format!("{name}."))));
        }
        let settings = names.into_iter().filter_map(|name| editor.describe(name)).collect();
        Ok(Settings { address: editor.scope.to_string(), settings })
    }
}

request! {
    /// Gives an address or a domain a value of its own.
    pub struct Set {
        owner: Owner,
        /// Such as vacation.range.
        name: String,
        value: Clearable,
    }
}

impl Operation for Set {
    const ROUTE: Route = Route::post("/settings/set").for_users().needs(Needs::Pipeline);
    type Response = Notice;

    async fn run(self, call: &Call) -> Result<Notice, Failure> {
        let value = self.value.0.ok_or_else(|| Failure::invalid("value is missing"))?;
        let editor = Editor::open(call, self.owner).await?;
        let change = editor.change(&self.name, Some(&value))?;
        let notice = format!("{} is set for {}.", change.name(), editor.scope);
        editor.commit(&[change], notice).await
    }
}

request! {
    /// Removes such a value.
    pub struct Unset {
        owner: Owner,
        name: String,
    }
}

impl Operation for Unset {
    const ROUTE: Route = Route::post("/settings/unset").for_users().needs(Needs::Pipeline);
    type Response = Notice;

    async fn run(self, call: &Call) -> Result<Notice, Failure> {
        let editor = Editor::open(call, self.owner).await?;
        let change = editor.change(&self.name, None)?;
        let notice = format!("{} is unset for {}.", change.name(), editor.scope);
        editor.commit(&[change], notice).await
    }
}

/// The settings of the owner that a call is about, as far as its caller may change them.
pub struct Editor<'a> {
    call: &'a Call,
    catalogue: Catalogue,
    pub scope: Scope,
    stored: Vec<Setting>,
}

impl<'a> Editor<'a> {
    pub async fn open(call: &'a Call, owner: Owner) -> Result<Self, Failure> {
        let scope = match call.owner(owner.address, Scope::of)? {
            Some(scope) => scope,
            None => Scope::of(&call.user()?.address),
        };
        call.set_object(&scope);
        let stored = Setting::in_force(&call.store, &scope).await?;
        Ok(Self { call, catalogue: Catalogue::in_use(&*call.pipeline()?), scope, stored })
    }

    /// The setting, if it has an effect here and the caller may change it.
    pub fn definition(&self, name: &str) -> Option<&Definition> {
        let is_managed = self.call.managed().has_name(&self.scope.to_string());
        let is_open = |it: &&Definition| {
            self.call.is_operator()
                || it.is_open_to_users(&self.call.site)
                || (is_managed && !names_a_whitelist(it))
        };
        self.catalogue.get(name).filter(is_open)
    }

    /// The owner's value or their domain's, if the caller may see it.
    pub fn stored(&self, name: &str) -> Option<&Setting> {
        self.definition(name).and(self.stored.iter().find(|setting| setting.name == name))
    }

    pub fn change(&self, name: &str, value: Option<&str>) -> Result<Change, Failure> {
        let change = if self.call.is_operator()
            || self.definition(name).is_some_and(|it| !it.is_open_to_users(&self.call.site))
        {
            self.catalogue.change(name, value)
        } else {
            self.catalogue.change_by_user(&self.call.site, name, value)
        };
        let is_closed = self.catalogue.get(name).is_some() && self.definition(name).is_none();
        change.map_err(|it| if is_closed { Failure::forbidden(it) } else { Failure::invalid(it) })
    }

    pub async fn commit(&self, changes: &[Change], notice: String) -> Result<Notice, Failure> {
        let mut writes = Transaction::default();
        for change in changes {
            writes.append(change.writes(&self.scope));
        }
        self.call.store.commit(writes).await?;
        let domain = self.scope.domain();
        if self.call.site.sending_domains().iter().any(|ours| **ours == *domain) {
            return Ok(Notice::new(notice));
        }
        Ok(Notice::new(format!("{notice} But {domain} is not one of DOMAINS.")).alarming_if(true))
    }

    fn describe(&self, name: &str) -> Option<AddressSetting> {
        let definition = self.definition(name)?;
        let stored = self.stored(name);
        Some(AddressSetting {
            name: name.into(),
            kind: definition.option.kind.clone(),
            help: definition.option.help,
            per_language: definition.option.per_language,
            users: definition.is_open_to_users(&self.call.site),
            value: stored.map(|it| it.value.clone()),
            set_for: stored.map(|it| it.scope.to_string()),
        })
    }
}

/// Its value may be anybody's whitelist, which would then be read or learnt into.
fn names_a_whitelist(definition: &Definition) -> bool {
    definition.option.kind.contains("list name")
}
