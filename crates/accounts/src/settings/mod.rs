//! Operations on per-address settings. A user sees and changes those of their own that
//! `USER_SETTINGS` lists, and an operator all of any address or domain.

mod form;
mod labels;

use std::sync::Arc;

pub use form::Save;
pub use labels::SettingLabel;
use pepsi_config::{Language, Section};
use pepsi_directory::settings::{Catalogue, Change, Definition, Scope, Setting};
use pepsi_operation::{Call, Clearable, Failure, Needs, Notice, Operation, Route, request};
use pepsi_pipeline::{Pipeline, Registry};
use pepsi_store::Transaction;
use serde::Serialize;
use utoipa::ToSchema;

pub fn register(registry: &mut Registry) {
    List::register(registry);
    Set::register(registry);
    Save::register(registry);
    Unset::register(registry);
}

request! {
    pub struct Owner {
        /// Whose settings: an address or, for an operator, an @domain. Without it, the caller's.
        pub address: Option<Scope>,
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
    groups: Vec<&'static str>,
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
    /// That value, or else the section's or the default, as a person would write it.
    in_force: Option<String>,
    /// The console's words for it, like the next three. They may change.
    label: String,
    group: &'static str,
    hint: &'static str,
    example: &'static str,
    /// Pairs of a value and its label.
    choices: Vec<Vec<&'static str>>,
}

impl Operation for List {
    const ROUTE: Route = Route::get("/settings").for_users().needs(Needs::Pipeline);
    type Response = Settings;

    async fn run(self, call: &Call) -> Result<Settings, Failure> {
        let editor = Editor::open(call, self.owner).await?;
        let mut definitions = Vec::from_iter(editor.catalogue.definitions());
        definitions
            .sort_by_cached_key(|it| SettingLabel::of(&it.name).map_or(usize::MAX, |it| it.0));
        let mut settings = Vec::new();
        for Definition { name, .. } in definitions {
            settings.extend(editor.describe(name));
            for language in editor.languages(name) {
                settings.extend(editor.describe(&format!("{name}.{language}")));
            }
        }
        let mut groups = Vec::from_iter(settings.iter().map(|setting| setting.group));
        groups.dedup();
        Ok(Settings { address: editor.scope.to_string(), settings, groups })
    }
}

request! {
    /// Gives an address or a domain a value of its own.
    pub struct Set {
        owner: Owner,
        /// Such as vacation.range.
        name: String,
        /// For a text, the language that it is in.
        language: Option<Language>,
        value: Clearable,
    }
}

impl Operation for Set {
    const ROUTE: Route = Route::post("/settings/set").for_users().needs(Needs::Pipeline);
    type Response = Notice;

    async fn run(self, call: &Call) -> Result<Notice, Failure> {
        let value = self.value.0.ok_or_else(|| Failure::invalid("value is missing"))?;
        let editor = Editor::open(call, self.owner).await?;
        let name = match self.language {
            Some(Language(language)) => format!("{}.{language}", self.name),
            None => self.name,
        };
        let change = editor.change(&name, Some(&value))?;
        let notice = format!("Set for {}: {}.", editor.scope, editor.label(change.name()));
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
        let name = change.name().to_owned();
        let notice = format!("Reset for {}: {}.", editor.scope, editor.label(&name));
        let notice = editor.commit(&[change], notice).await?;
        let Some(before) = editor.stored(&name).filter(|it| it.scope == editor.scope) else {
            return Ok(notice);
        };
        let address = editor.scope.to_string();
        Ok(notice.undone_by::<Set>(&[
            ("address", &address),
            ("name", &name),
            ("value", &before.value),
        ]))
    }
}

/// The settings of the owner that a call is about, as far as its caller may change them.
pub struct Editor<'a> {
    call: &'a Call,
    pipeline: Arc<Pipeline>,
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
        let pipeline = call.pipeline()?;
        Ok(Self { call, catalogue: Catalogue::in_use(&pipeline), pipeline, scope, stored })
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

    pub fn is_own(&self, name: &str) -> bool {
        self.stored(name).is_some_and(|it| it.scope == self.scope)
    }

    /// The stored value, or else the usual one.
    pub fn in_force(&self, name: &str) -> Option<String> {
        self.stored(name).map(|it| it.value.clone()).or_else(|| self.usual(name))
    }

    /// The section's value, or else the default. A stored plain text hides the section's translations.
    pub fn usual(&self, name: &str) -> Option<String> {
        let definition = self.definition(name)?;
        let is_plain = name == definition.name;
        if !is_plain && self.stored(&definition.name).is_some() {
            return None;
        }
        let option = name.split_once('.')?.1.to_uppercase();
        let default = definition.option.default.filter(|_| is_plain);
        self.section(name)?.get(&option).or(default).map(str::to_owned)
    }

    /// Those in which the text `name` has a translation in force.
    pub fn languages(&self, name: &str) -> Vec<String> {
        let program = name.split('.').next().unwrap_or_default();
        let options = self.section(name).into_iter().flat_map(|section| section.options());
        let mut names =
            Vec::from_iter(options.map(|(it, _)| format!("{program}.{}", it.to_lowercase())));
        names.extend(self.stored.iter().map(|setting| setting.name.clone()));
        names.retain(|it| self.in_force(it).is_some());
        names.sort();
        names.dedup();
        let stem = format!("{name}.");
        names.iter().filter_map(|it| it.strip_prefix(&stem)).map(str::to_owned).collect()
    }

    /// Of several stages with that program, the first.
    fn section(&self, name: &str) -> Option<&Section> {
        let program = name.split('.').next()?;
        self.pipeline.stages().find(|stage| stage.program.name == program).map(|it| &it.section)
    }

    /// A setting of a stage from another build has only its name.
    fn label(&self, name: &str) -> String {
        let plain = self.catalogue.get(name).map_or(name, |it| it.name.as_str());
        let label = SettingLabel::of(plain).map_or(plain, |(.., it)| it.label);
        match name.strip_prefix(plain).and_then(|rest| rest.strip_prefix('.')) {
            Some(language) => format!("{label}, in the language {language}"),
            None => label.into(),
        }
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
        Ok(Notice::new(format!("{notice} But {domain} is not one of this server's domains."))
            .alarming_if(true))
    }

    fn describe(&self, name: &str) -> Option<AddressSetting> {
        let definition = self.definition(name)?;
        let stored = self.stored(name);
        let words = SettingLabel::of(&definition.name);
        let choices = words.iter().flat_map(|(.., it)| it.choices);
        Some(AddressSetting {
            name: name.into(),
            kind: definition.option.kind.clone(),
            help: definition.option.help,
            per_language: definition.option.per_language,
            users: definition.is_open_to_users(&self.call.site),
            value: stored.map(|it| it.value.clone()),
            set_for: stored.map(|it| it.scope.to_string()),
            in_force: self.in_force(name).map(|value| form::as_shown(definition, &value)),
            label: self.label(name),
            group: words.map_or("Other settings", |(_, group, _)| group),
            hint: words.map_or(definition.option.help, |(.., it)| it.hint),
            example: words.map_or("", |(.., it)| it.example),
            choices: choices.map(|&(word, label)| vec![word, label]).collect(),
        })
    }
}

/// Its value may be anybody's whitelist, which would then be read or learnt into.
fn names_a_whitelist(definition: &Definition) -> bool {
    definition.option.kind.contains("list name")
}
