//! Operations on domains and their keys, for operators.
//!
//! They ask the database which domains are added, since a server's pipeline may be a moment behind.

use std::fmt;

use pepsi_directory::domain;
use pepsi_mail::Domain;
use pepsi_operation::{
    Call, Confirm, Failure, Needs, Notice, Operation, Question, Route, output, request,
};
use pepsi_pipeline::{Pipeline, Registry, Stage};
use pepsi_store::{Error, Store, Transaction};
use pepsi_web::filters::escape_in_url;
use serde::Serialize;
use utoipa::ToSchema;

use crate::keys::{self, Key, Origin, State, rotation, stored};
use crate::records::{Presence, Record, zone_text};
use crate::stages::dkim_sign::DkimSign;

const MOST_NAMED: usize = 10;

pub fn register(registry: &mut Registry) {
    List::register(registry);
    Add::register(registry);
    Remove::register(registry);
    Rotate::register(registry);
    super::published::Show::register(registry);
    registry.add(super::pages::PAGES);
}

request! {
    /// Lists the domains, with their DKIM keys.
    pub struct List {}
}

#[derive(Serialize, ToSchema)]
pub struct Domains {
    pub domains: Vec<DomainRow>,
}

#[derive(Serialize, ToSchema)]
pub struct DomainRow {
    pub domain: String,
    /// Reports come from it.
    pub main: bool,
    /// The configuration names it.
    pub read_only: bool,
    pub receives: bool,
    pub keys: Vec<DkimKeyRow>,
}

#[derive(Serialize, ToSchema)]
pub struct DkimKeyRow {
    pub selector: String,
    /// `pending`, `active`, `replaced` or `obsolete`.
    pub state: &'static str,
    /// Null for a key in a file.
    pub since: Option<String>,
    pub record: Record,
}

impl Operation for List {
    const ROUTE: Route = Route::get("/domains").for_domains().needs(Needs::Pipeline);
    type Response = Domains;

    async fn run(self, call: &Call) -> Result<Domains, Failure> {
        let pipeline = call.pipeline()?;
        let site = &pipeline.site;
        let configured = site.configured_domains();
        let added = domain::stored(&call.store).await?.added;
        let keys = keys::all(&pipeline, Some(&call.store)).await?;
        let signed = Vec::from_iter(pipeline.signers().into_iter().map(|it| it.domain));
        let mut domains: Vec<DomainRow> = Vec::new();
        for domain in configured.iter().chain(&added).chain(keys.iter().map(|key| &key.domain)) {
            if !call.managed().has_domain(domain)
                || domains.iter().any(|row| row.domain == **domain)
            {
                continue;
            }
            let is_configured = configured.contains(domain);
            let is_added = added.contains(domain);
            domains.push(DomainRow {
                domain: domain.to_string(),
                main: domain == site.main_domain(),
                read_only: is_configured || (!is_added && signed.contains(domain)),
                receives: !site.domains.is_empty() && (is_configured || is_added),
                keys: keys.iter().filter(|key| key.domain == *domain).map(Into::into).collect(),
            });
        }
        Ok(Domains { domains })
    }
}

impl From<&Key> for DkimKeyRow {
    fn from(key: &Key) -> Self {
        let since = match key.origin {
            Origin::Database(since) => Some(output::time(since)),
            Origin::KeyFile | Origin::KeyTable => None,
        };
        let selector = key.selector.to_string();
        Self { selector, state: key.state.as_str(), since, record: Record::dkim(key) }
    }
}

/// What is to be done in the DNS.
#[derive(Serialize, ToSchema)]
pub struct DnsChange {
    records: Vec<Record>,
    #[serde(flatten)]
    notice: Notice,
}

impl fmt::Display for DnsChange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}\n\n{}", self.notice.notice, zone_text(&self.records))
    }
}

request! {
    /// Adds a domain and makes its DKIM key. For one that is there, it only gives the records.
    pub struct Add {
        /// In Unicode or in ASCII.
        pub domain: Domain,
    }
}

impl Operation for Add {
    const ROUTE: Route =
        Route::post("/domains/add").for_domains().needs(Needs::PipelineAndNewStore);
    type Response = DnsChange;

    async fn run(self, call: &Call) -> Result<DnsChange, Failure> {
        let Self { domain } = self;
        call.check_domain(&domain)?;
        check_name(&domain).map_err(|it| it.at("domain"))?;
        let pipeline = call.pipeline()?;
        let is_there = pipeline.site.configured_domains().contains(&domain)
            || domain::stored(&call.store).await?.added.contains(&domain);
        if !is_there {
            call.check_operator("add a domain")?;
        }
        let mut text = if is_there || !add(&domain, &pipeline, call).await? {
            format!("{domain} is there already.")
        } else {
            format!("Added {domain}.")
        };
        if pipeline.site.domains.is_empty() {
            text += " This host has no DOMAINS, so it only sends for it.";
        }
        if pipeline.signers().is_empty() {
            text += " No stage signs mail yet.";
        }
        text += " Publish these records in the DNS.";
        if call.is_command() {
            text += " `pepsi dns` prints them again.";
        }
        let keys = keys::of(&domain, &pipeline, &call.store).await?;
        let records = Presence::records_of(&pipeline, &domain, keys)?;
        let page = format!("/domains/records?domain={}", escape_in_url(&domain));
        Ok(DnsChange { records, notice: Notice::new(text).leading_to(page) })
    }
}

/// False if another request was faster.
async fn add(domain: &Domain, pipeline: &Pipeline, call: &Call) -> Result<bool, Failure> {
    let store = &call.store;
    let mut change = domain::add(domain, store.now());
    if let Some(state) = state_of_first_key(domain, pipeline, store).await? {
        change.push(stored::make(store, domain, state).await?.1);
    }
    commit(change, call, &format!("added the domain {domain}")).await
}

/// A key that is in use is published, and a new one is not yet. Nothing if `domain` needs none.
async fn state_of_first_key(
    domain: &Domain,
    pipeline: &Pipeline,
    store: &Store,
) -> Result<Option<State>, Error> {
    let keys = keys::all(pipeline, Some(store)).await?;
    let has_stored = |state| {
        let mut stored = keys.iter().filter(|key| matches!(key.origin, Origin::Database(_)));
        stored.any(|key| key.domain == *domain && key.state == state)
    };
    // A key that only `arc` has signs no mail.
    let stages = pipeline.stages().filter(|stage| stage.program.name == DkimSign::NAME);
    let mut signers = stages.filter_map(|it| it.properties().signers).flat_map(|it| it.signers());
    if has_stored(State::Active) || signers.any(|signer| signer.domain == *domain) {
        return Ok(None);
    }
    // A parent's key signs for a domain that has none.
    let covers = |key: &Key| key.domain == *domain || domain.ends_with(&format!(".{}", key.domain));
    if keys.iter().any(|key| key.state == State::Active && covers(key)) {
        return Ok((!has_stored(State::Pending)).then_some(State::Pending));
    }
    Ok(Some(State::Active))
}

fn check_name(domain: &Domain) -> Result<(), Failure> {
    let reason = match domain.rsplit_once('.') {
        _ if domain.literal().is_some() => "it is an IP address",
        None => "it has no dot",
        Some((_, last)) if last.bytes().all(|it| it.is_ascii_digit()) => "it ends in a number",
        // RFC 5321 §4.1.2.
        _ if domain.contains('_') => "it has an underscore",
        _ if domain.split('.').any(|label| label.ends_with('-')) => "a label ends in a hyphen",
        _ if domain.len() > stored::LONGEST_DOMAIN => {
            "it leaves no room for the name of a DKIM key"
        }
        _ => return Ok(()),
    };
    Err(Failure::invalid(format!("{domain} cannot be a mail domain: {reason}.")))
}

request! {
    /// Removes an added domain and its keys, unless accounts, aliases, lists or queued mail need it.
    pub struct Remove {
        /// In Unicode or in ASCII.
        pub domain: Domain,
    }
}

impl Operation for Remove {
    const ROUTE: Route = Route::post("/domains/remove").needs(Needs::Pipeline);
    type Response = DnsChange;

    async fn run(self, call: &Call) -> Result<DnsChange, Failure> {
        let Self { domain } = self;
        let (mut keys, is_signed) = check_unneeded(&domain, call).await?;
        let pipeline = call.pipeline()?;
        let mut change = domain::remove(&domain);
        if is_signed {
            // The stages go on signing for it, with the key that is published now.
            keys.clear();
        } else {
            change.push(stored::delete_all_of(&domain));
        }
        commit(change, call, &format!("removed the domain {domain}")).await?;
        let mut records = Presence::records_of(&pipeline, &domain, keys)?;
        for record in &mut records {
            record.withdraw = true;
            record.purpose =
                "Withdraw these. Keep a DKIM key for a week, for mail that is on its way.";
        }
        Ok(DnsChange { records, notice: Notice::new(format!("Removed {domain}.")) })
    }
}

impl Confirm for Remove {
    async fn question(self, call: &Call) -> Result<Question, Failure> {
        check_unneeded(&self.domain, call).await?;
        let text = "Mail for it is then refused, and its signing keys are deleted for good. \
                    Afterwards, take its records out of the DNS.";
        Ok(Question::new(format!("Remove the domain {}?", self.domain), text, "Remove it"))
    }
}

/// Gives its keys, and whether a stage signs for it all the same.
async fn check_unneeded(domain: &Domain, call: &Call) -> Result<(Vec<Key>, bool), Failure> {
    call.check_domain(domain)?;
    let pipeline = call.pipeline()?;
    let is_added = domain::stored(&call.store).await?.added.contains(domain);
    let is_signed = pipeline.signers().iter().any(|signer| signer.domain == *domain);
    if pipeline.site.configured_domains().contains(domain) || (is_signed && !is_added) {
        let text = format!("{domain} is read-only, since the configuration names it. Edit that.");
        return Err(Failure::invalid(text));
    }
    // A domain that has left the file may have left keys behind.
    let keys = keys::of(domain, &pipeline, &call.store).await?;
    if !is_added && keys.is_empty() {
        return Err(unknown(domain));
    }
    let left = domain::dependants(domain, &pipeline, &call.store).await;
    let mut left = left.map_err(Failure::internal)?;
    let options = pipeline.foreign_domains(|other| *other != *domain);
    if !options.is_empty() {
        left.push(("options", options.iter().map(ToString::to_string).collect()));
    }
    if !left.is_empty() {
        let mut text = format!("{domain} is still needed. First remove or change these:");
        for (kind, names) in left {
            let advice = kind.find(", until `pepsi ").filter(|_| !call.is_command());
            let kind = &kind[..advice.unwrap_or(kind.len())];
            text += &format!("\n  {kind}: {}", output::some_of(names, MOST_NAMED));
        }
        return Err(Failure::invalid(text));
    }
    Ok((keys, is_signed))
}

request! {
    /// Makes a domain's next DKIM key or, if that is made and the DNS shows it, switches to it.
    pub struct Rotate {
        /// In Unicode or in ASCII.
        pub domain: Domain,
    }
}

impl Operation for Rotate {
    const ROUTE: Route = Route::post("/domains/rotate").for_domains().needs(Needs::Pipeline);
    type Response = DnsChange;

    async fn run(self, call: &Call) -> Result<DnsChange, Failure> {
        let Self { domain } = self;
        call.check_domain(&domain)?;
        let store = &call.store;
        let pipeline = call.pipeline()?;
        let keys = keys::of(&domain, &pipeline, store).await?;
        if keys.is_empty()
            && !pipeline.site.configured_domains().contains(&domain)
            && !domain::stored(store).await?.added.contains(&domain)
        {
            return Err(unknown(&domain));
        }
        if rotation::has_key_table(&keys) {
            let text = format!("A KEY_TABLE names the keys of {domain}. Change them there.");
            return Err(Failure::invalid(text));
        }
        let text = match keys.iter().find(|key| key.state == State::Pending) {
            Some(next)
                if rotation::activate_if_published(next, &keys, &pipeline, store).await? =>
            {
                format!("{} signs from now on.", next.name())
            }
            Some(next) => {
                format!("The DNS does not show {} yet. Nothing has changed.", next.name())
            }
            None => {
                match store.execute(stored::make(store, &domain, State::Pending).await?.1).await {
                    Ok(_) | Err(Error::Guard) => format!("The next key of {domain} is made."),
                    Err(error) => return Err(error.into()),
                }
            }
        };
        let records = Record::of_keys(&keys::of(&domain, &pipeline, store).await?);
        Ok(DnsChange { records, notice: Notice::new(text) })
    }
}

/// False if a guard fails.
async fn commit(change: Transaction, call: &Call, what: &str) -> Result<bool, Failure> {
    match domain::commit(&call.store, change).await {
        Ok(()) => tracing::info!("{} {what}", call.who),
        Err(Error::Guard) => return Ok(false),
        Err(error) => return Err(error.into()),
    }
    Ok(true)
}

pub(super) fn unknown(domain: &Domain) -> Failure {
    Failure::not_found(format!("{domain} is not one of this site's domains."))
}
