//! Operations on aliases and catch-alls. They show those in files too, but change none.

use pepsi_config::Value;
use pepsi_directory::alias::Listed;
use pepsi_directory::alias::stored::{Entries, Kind};
use pepsi_directory::{ClaimError, Claimant, Directory, NormalAddress, Owner, Source};
use pepsi_mail::{Address, Domain};
use pepsi_operation::{Call, Failure, Many, Needs, Notice, OneOrMore, Operation, Route, request};
use pepsi_pipeline::Site;
use pepsi_store::{Error, Store, Transaction};
use serde::Serialize;
use utoipa::ToSchema;

use super::{address, check_reach, joined, targets};

request! {
    /// Lists the aliases in the database, and then those in files.
    pub struct List {}
}

#[derive(Serialize, ToSchema)]
pub struct Aliases {
    pub aliases: Vec<AliasRow>,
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
        let pipeline = call.pipeline()?;
        let mut all =
            Directory::new(&pipeline, &call.store).aliases().await.map_err(Failure::internal)?;
        all.retain(|alias| call.managed().has_name(&alias.name));
        Ok(Aliases { aliases: all.into_iter().map(AliasRow::from).collect() })
    }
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
        let name = Name::read(&self.address, &call.site)?;
        call.check_address(&name.normal())?;
        check_reach(name.domain(), &directory)?;
        let targets = targets(&self.target.0, &directory).await?;
        let writes = Kind::Alias.add(&name.normal(), &targets);
        match &name {
            Name::Address(address) => {
                // The owner is the better answer to `ada: ada, bo`.
                directory.check_free(address, Claimant::Alias).await.map_err(explain)?;
                if targets.iter().any(|target| target.canonical() == address.canonical()) {
                    return Err(Failure::invalid(format!("{address} cannot lead to itself")));
                }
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

impl Operation for Remove {
    const ROUTE: Route = Route::post("/aliases/remove").for_domains().needs(Needs::Pipeline);
    type Response = Notice;

    async fn run(self, call: &Call) -> Result<Notice, Failure> {
        if call.input.is_blank("target") {
            return Err(Failure::invalid(
                "target is empty; leave it out to remove the whole alias",
            ));
        }
        let name = Name::read(&self.address, &call.site)?;
        let normal = name.normal();
        call.check_address(&normal)?;
        let Some(present) = name.targets(&call.store).await? else {
            let pipeline = call.pipeline()?;
            name.check_not_in_file(&Directory::new(&pipeline, &call.store)).await?;
            return Err(Failure::not_found(format!("there is no alias {normal}")));
        };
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
