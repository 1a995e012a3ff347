//! Operations on aliases and catch-alls. They show those in files too, but change none.

use pepsi_config::Value;
use pepsi_directory::alias::Listed;
use pepsi_directory::alias::stored::{Entries, Kind};
use pepsi_directory::{ClaimError, Claimant, Directory, NormalAddress, Owner, Source};
use pepsi_mail::{Address, Domain, fold_name};
use pepsi_operation::{
    Call, Confirm, Failure, Many, Needs, Notice, OneOrMore, Operation, Part, Question, Route, Sort,
    parse_typed, request,
};
use pepsi_pipeline::Site;
use pepsi_store::{Error, Store, Transaction};
use serde::Serialize;
use utoipa::ToSchema;

use super::{address, check_reach, joined, targets};

request! {
    /// Lists the aliases in the database, and then those in files.
    pub struct List {
        /// A part of an alias or of a target.
        q: Option<String>,
        /// By `address` or `targets`.
        sort: Option<Sort>,
        /// The `next` of the part before.
        after: u32 = "0",
        part: Part,
    }
}

#[derive(Serialize, ToSchema)]
pub struct Aliases {
    aliases: Vec<AliasRow>,
    total: usize,
    next: Option<usize>,
}

#[derive(Serialize, ToSchema)]
pub struct AliasRow {
    /// `@domain` is a catch-all. A name alone stands for that name in each domain.
    pub address: String,
    pub targets: Vec<String>,
    /// `FILE:LINE`, or null for one in the database.
    pub file: Option<String>,
    pub read_only: bool,
}

impl From<Listed> for AliasRow {
    fn from(Listed { name, targets, source }: Listed) -> Self {
        let read_only = source != Source::Database;
        Self { address: name, targets, file: read_only.then(|| source.to_string()), read_only }
    }
}

impl Operation for List {
    const ROUTE: Route = Route::get("/aliases").for_domains().needs(Needs::Pipeline);
    type Response = Aliases;

    async fn run(self, call: &Call) -> Result<Aliases, Failure> {
        let mut aliases = all(call).await?;
        if let Some(text) = self.q.as_deref().map(fold_name) {
            let has_text = |name: &String| name.to_lowercase().contains(&text);
            aliases.retain(|row| has_text(&row.address) || row.targets.iter().any(has_text));
        }
        if let Some(sort) = &self.sort {
            sort.apply(&mut aliases)?;
        }
        let total = aliases.len();
        aliases.drain(..total.min(self.after as usize));
        let next = self.part.cut_after(self.after, &mut aliases);
        Ok(Aliases { aliases, total, next })
    }
}

/// Those that the caller manages.
pub async fn all(call: &Call) -> Result<Vec<AliasRow>, Failure> {
    let pipeline = call.pipeline()?;
    let directory = Directory::new(&pipeline, &call.store);
    let mut all = directory.aliases().await.map_err(Failure::internal)?;
    all.retain(|alias| call.managed().has_name(&alias.name));
    Ok(all.into_iter().map(AliasRow::from).collect())
}

request! {
    /// Makes an alias or a catch-all, or gives it further targets.
    pub struct Add {
        /// An address, or @domain for a catch-all. A name alone is at the main domain.
        pub address: String,
        /// Who gets its mail.
        pub target: OneOrMore<String>,
    }
}

impl Operation for Add {
    const ROUTE: Route =
        Route::post("/aliases/add").for_domains().needs(Needs::PipelineAndNewStore);
    type Response = Notice;

    async fn run(self, call: &Call) -> Result<Notice, Failure> {
        let pipeline = call.pipeline()?;
        let directory = Directory::new(&pipeline, &call.store);
        let at_address = |failure: Failure| failure.at("address");
        let name = Name::read(&self.address, &call.site).map_err(at_address)?;
        call.check_address(&name.normal()).map_err(at_address)?;
        check_reach(name.domain(), &directory).map_err(at_address)?;
        let targets = targets(&each_typed(&self.target.0)?, &directory).await;
        let targets = targets.map_err(|it| it.at("target"))?;
        let writes = Kind::Alias.add(&name.normal(), &targets);
        match &name {
            Name::Address(address) => {
                // The owner is the better answer to `ada: ada, bo`.
                directory
                    .check_free(address, Claimant::Alias)
                    .await
                    .map_err(explain)
                    .map_err(at_address)?;
                name.check_not_among(&targets)?;
                let own = std::slice::from_ref(address);
                directory.claim(own, Claimant::Alias, writes).await.map_err(explain)?;
            }
            Name::CatchAll(_) => {
                name.check_not_in_file(&directory).await?;
                call.store.commit(writes).await?;
            }
        }
        name.report(&call.store).await
    }
}

request! {
    /// Changes the targets of an alias or a catch-all.
    pub struct Set {
        address: String,
        /// Who gets its mail from now on.
        target: OneOrMore<String>,
        /// Its targets as you last saw them. With these, what others have changed since then stays.
        shown: Many<Address>,
    }
}

impl Operation for Set {
    const ROUTE: Route = Route::post("/aliases/set").for_domains().needs(Needs::Pipeline);
    type Response = Notice;

    async fn run(self, call: &Call) -> Result<Notice, Failure> {
        let (name, present) = Name::existing(&self.address, call).await?;
        let shown = if self.shown.0.is_empty() { &present } else { &self.shown.0 };
        let has =
            |all: &[Address], one: &Address| all.iter().any(|it| it.canonical() == one.canonical());
        let mut wanted = Vec::new();
        for text in each_typed(&self.target.0)? {
            wanted.push(address(&text, &call.site).map_err(|it| it.at("target"))?);
        }
        let new = wanted.iter().filter(|it| !has(shown, it));
        let new = Vec::from_iter(new.map(Address::to_string));
        let pipeline = call.pipeline()?;
        let new = targets(&new, &Directory::new(&pipeline, &call.store)).await;
        let new = new.map_err(|it| it.at("target"))?;
        name.check_not_among(&new)?;
        let normal = name.normal();
        let mut writes = Kind::Alias.add(&normal, &new);
        for target in present.iter().filter(|it| has(shown, it) && !has(&wanted, it)) {
            writes.push(Kind::Alias.remove_target(&normal, target));
        }
        match call.store.commit(writes).await {
            Err(Error::Guard) => return Err(Failure::invalid("It has just changed. Try again.")),
            result => result?,
        };
        name.report(&call.store).await
    }
}

/// A form has one on each line, perhaps with its name, or several between commas.
fn each_typed(texts: &[String]) -> Result<Vec<String>, Failure> {
    let mut all = Vec::new();
    for line in texts.iter().flat_map(|text| text.lines()) {
        let is_one = parse_typed::<Address>(line).is_ok();
        for text in line.split(|it| it == ',' && !is_one).map(str::trim).filter(|it| !it.is_empty())
        {
            all.push(
                parse_typed::<Address>(text).map_or_else(|_| text.into(), |it| it.to_string()),
            );
        }
    }
    if all.is_empty() {
        return Err(Failure::invalid("Give at least one address.").at("target"));
    }
    Ok(all)
}

fn explain(error: ClaimError) -> Failure {
    match error {
        ClaimError::Taken(_, Owner::Account(_)) => {
            Failure::invalid(format!("{error}; its forwarding can send its mail on"))
        }
        ClaimError::Taken(..) | ClaimError::NotFree(..) => Failure::invalid(error.to_string()),
        _ => Failure::internal(error),
    }
}

request! {
    /// Removes an alias or a catch-all, or some of its targets.
    pub struct Remove {
        /// An address, or @domain for a catch-all. A name alone is at the main domain.
        pub address: String,
        /// If it is left out, the whole alias goes.
        pub target: Many<String>,
    }
}

impl Confirm for Remove {
    async fn question(self, call: &Call) -> Result<Question, Failure> {
        let (name, present) = Name::existing(&self.address, call).await?;
        let targets =
            if self.target.0.is_empty() { joined(&present) } else { self.target.0.join(", ") };
        let text = format!("Its mail then no longer goes to: {targets}.");
        Ok(Question::new(format!("Remove the alias {}?", name.normal()), text, "Remove it"))
    }
}

impl Operation for Remove {
    const ROUTE: Route = Route::post("/aliases/remove").for_domains().needs(Needs::Pipeline);
    type Response = Notice;

    async fn run(self, call: &Call) -> Result<Notice, Failure> {
        if call.input.is_blank("target") {
            return Err(Failure::invalid(
                "target is empty; leave it out to remove the whole alias",
            ));
        }
        let (name, present) = Name::existing(&self.address, call).await?;
        let normal = name.normal();
        let mut writes = Transaction::default();
        for target in &self.target.0 {
            writes.push(Kind::Alias.remove_target(&normal, &address(target, &call.site)?));
        }
        if self.target.0.is_empty() {
            writes.push(Kind::Alias.remove(&normal));
        }
        match call.store.commit(writes).await {
            Err(Error::Guard) => {
                let text = format!("{normal} has no such target; it leads to {}", joined(&present));
                return Err(Failure::not_found(text));
            }
            result => result?,
        };
        name.report(&call.store).await
    }
}

enum Name {
    Address(Address),
    CatchAll(Domain),
}

impl Name {
    fn read(text: &str, site: &Site) -> Result<Self, Failure> {
        match text.strip_prefix('@').or_else(|| text.strip_prefix("*@")) {
            Some(domain) => Domain::from_text(domain).map(Self::CatchAll).map_err(Failure::invalid),
            None => address(text, site).map(Self::Address),
        }
    }

    /// One in the database that the caller manages, with its targets.
    async fn existing(text: &str, call: &Call) -> Result<(Self, Vec<Address>), Failure> {
        let name = Self::read(text, &call.site)?;
        call.check_address(&name.normal())?;
        let Some(present) = name.targets(&call.store).await? else {
            let pipeline = call.pipeline()?;
            name.check_not_in_file(&Directory::new(&pipeline, &call.store)).await?;
            return Err(Failure::not_found(format!("there is no alias {}", name.normal())));
        };
        Ok((name, present))
    }

    fn check_not_among(&self, targets: &[Address]) -> Result<(), Failure> {
        match self {
            Self::Address(own) if targets.iter().any(|it| it.canonical() == own.canonical()) => {
                Err(Failure::invalid(format!("{own} cannot lead to itself")).at("target"))
            }
            _ => Ok(()),
        }
    }

    fn domain(&self) -> &Domain {
        match self {
            Self::Address(address) => address.domain(),
            Self::CatchAll(domain) => domain,
        }
    }

    fn normal(&self) -> NormalAddress {
        match self {
            Self::Address(address) => NormalAddress::of(address),
            Self::CatchAll(domain) => NormalAddress::catch_all(domain),
        }
    }

    async fn check_not_in_file(&self, directory: &Directory<'_>) -> Result<(), Failure> {
        let source = match self {
            Self::Address(address) => directory.alias_in_file(address).await,
            Self::CatchAll(domain) => directory.catch_all_in_file(domain).await,
        };
        let Some(source) = source.map_err(Failure::internal)? else { return Ok(()) };
        let name = self.normal();
        Err(Failure::invalid(format!("{name} belongs to an alias in {source}; change it there")))
    }

    /// None if the database has no such alias.
    async fn targets(&self, store: &Store) -> Result<Option<Vec<Address>>, Failure> {
        let mut entries = Entries::default();
        entries.load(store, [self.normal()].into()).await?;
        Ok(entries.get(&self.normal()).and_then(|entry| entry.alias.clone()))
    }

    async fn report(&self, store: &Store) -> Result<Notice, Failure> {
        let name = self.normal();
        Ok(Notice::new(match self.targets(store).await?.as_deref() {
            None => format!("Removed {name}."),
            Some([]) => format!("{name} leads only to removed accounts."),
            Some(targets) => format!("{name} leads to {}.", joined(targets)),
        }))
    }
}
