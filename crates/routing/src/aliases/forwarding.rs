//! Operations on an account's forwarding, which its user may set.

use pepsi_directory::alias::stored::{Entries, Entry, Kind};
use pepsi_directory::alias::{Resolution, Resolver};
use pepsi_directory::{Directory, NormalAddress, Owner};
use pepsi_mail::Address;
use pepsi_operation::{
    Call, Failure, Needs, Notice, OneOrMore, Operation, Route, parse_typed, request,
};
use pepsi_pipeline::Defer;
use pepsi_store::{Error, Transaction, sql};
use serde::Serialize;
use utoipa::ToSchema;

use super::{address, check_reach, joined, targets};

/// A stranger's message leaves once for each.
const MAX_TARGETS: usize = 10;

request! {
    /// Shows where an account's mail is forwarded to.
    pub struct List {
        /// The account's address. Without it, an operator gets all.
        pub address: Option<String>,
    }
}

#[derive(Serialize, ToSchema)]
pub struct Forwardings {
    pub forwardings: Vec<ForwardingRow>,
}

#[derive(Serialize, ToSchema)]
pub struct ForwardingRow {
    pub address: String,
    pub targets: Vec<String>,
    pub keep_copy: bool,
}

impl ForwardingRow {
    fn of(name: &NormalAddress, entry: &Entry) -> Option<Self> {
        let others = entry.forwarding.iter().filter(|target| NormalAddress::of(target) != *name);
        let targets = Vec::from_iter(others.map(Address::to_string));
        let keep_copy = targets.len() < entry.forwarding.len();
        let is_in_force = entry.account.is_some() && !targets.is_empty();
        is_in_force.then(|| Self { address: name.to_string(), targets, keep_copy })
    }
}

impl Operation for List {
    const ROUTE: Route = Route::get("/forwarding").for_users();
    type Response = Forwardings;

    async fn run(self, call: &Call) -> Result<Forwardings, Failure> {
        let owner = call.owner_or_all(normal(self.address.as_deref(), call)?, NormalAddress::of)?;
        let entries = match &owner {
            Some(name) => entries_of(name.clone(), call).await?,
            None => Entries::all(&call.store).await?,
        };
        let rows =
            entries.sorted().into_iter().filter_map(|(name, it)| ForwardingRow::of(name, it));
        let rows = rows.filter(|row| owner.is_some() || call.managed().has_name(&row.address));
        Ok(Forwardings { forwardings: rows.collect() })
    }
}

request! {
    /// Forwards an account's mail, in place of any earlier forwarding.
    pub struct Set {
        /// The account's address. An operator must give it.
        pub address: Option<String>,
        /// Who gets the mail; at most ten.
        pub target: OneOrMore<String>,
        /// Whether the account's own mailbox gets it too.
        pub keep_copy: bool = "yes",
    }
}

impl Operation for Set {
    const ROUTE: Route = Route::post("/forwarding/set").for_users().needs(Needs::Pipeline);
    type Response = Notice;

    async fn run(self, call: &Call) -> Result<Notice, Failure> {
        let pipeline = call.pipeline()?;
        let directory = Directory::new(&pipeline, &call.store);
        let name = account(self.address.as_deref(), call).await?;
        let own = address(name.as_str(), &call.site)?;
        check_account(&own, &directory).await?;
        let invalid = |text: String| Failure::invalid(text).at("target");
        let named = Vec::from_iter(self.target.0.iter().flat_map(|text| pasted(text)));
        if named.is_empty() {
            return Err(invalid("target is missing".into()));
        }
        if named.len() > MAX_TARGETS {
            return Err(invalid(format!("name at most {MAX_TARGETS} targets")));
        }
        let mut targets = targets(&named, &directory).await.map_err(|it| it.at("target"))?;
        for target in &targets {
            if target.mailbox() == own.mailbox() {
                return Err(invalid(format!("{own} cannot be forwarded to itself")));
            }
            let obstacle = unfit_end(target, directory).await.map_err(Failure::internal)?;
            if let Some(owner) = obstacle {
                let text = format!("mail cannot be forwarded to {target}, which leads to {owner}");
                return Err(invalid(text));
            }
        }
        let copy = if self.keep_copy {
            "keeps a copy. Its gates check only that copy"
        } else {
            "keeps no copy. So no gate checks its mail, and no vacation notice answers it"
        };
        let notice = format!("{own} is forwarded to {}, and {copy}.", joined(&targets));
        targets.extend(self.keep_copy.then_some(own));
        replace(&name, &targets, call).await?;
        Ok(Notice::new(notice))
    }
}

request! {
    /// Ends an account's forwarding.
    pub struct End {
        /// The account's address. An operator must give it.
        pub address: Option<String>,
    }
}

impl Operation for End {
    const ROUTE: Route = Route::post("/forwarding/end").for_users();
    type Response = Notice;

    async fn run(self, call: &Call) -> Result<Notice, Failure> {
        let name = account(self.address.as_deref(), call).await?;
        let entries = entries_of(name.clone(), call).await?;
        let before = entries.get(&name).and_then(|entry| ForwardingRow::of(&name, entry));
        replace(&name, &[], call).await?;
        let notice = Notice::new(format!("{name} is not forwarded."));
        let Some(ForwardingRow { address, targets, keep_copy }) = before else { return Ok(notice) };
        Ok(notice.undone_by::<Set>(&[
            ("address", &address),
            ("target", &targets.join("\n")),
            ("keep_copy", if keep_copy { "yes" } else { "no" }),
        ]))
    }
}

/// The addresses in a field, which may be like `Bo <bo@far.test>`, on lines or between commas.
fn pasted(text: &str) -> Vec<String> {
    let plain = |text: &str| parse_typed::<Address>(text).map(|it| it.to_string());
    let mut all = Vec::new();
    for line in text.lines() {
        match plain(line) {
            Ok(address) => all.push(address),
            Err(_) => {
                let pieces = line.split([',', ';']).map(str::trim).filter(|it| !it.is_empty());
                all.extend(pieces.map(|piece| plain(piece).unwrap_or_else(|_| piece.into())));
            }
        }
    }
    all
}

fn normal(named: Option<&str>, call: &Call) -> Result<Option<NormalAddress>, Failure> {
    let named = named.map(|text| address(text, &call.site)).transpose()?;
    Ok(named.as_ref().map(NormalAddress::of))
}

async fn account(named: Option<&str>, call: &Call) -> Result<NormalAddress, Failure> {
    let name = call.owner(normal(named, call)?, NormalAddress::of)?;
    let name = name.ok_or_else(|| Failure::invalid("address is missing"))?;
    let entries = entries_of(name.clone(), call).await?;
    match entries.get(&name) {
        Some(Entry { account: Some(_), .. }) => Ok(name),
        _ => Err(no_account(&name)),
    }
}

async fn entries_of(name: NormalAddress, call: &Call) -> Result<Entries, Failure> {
    let mut entries = Entries::default();
    entries.load(&call.store, [name].into()).await?;
    Ok(entries)
}

fn no_account(name: &NormalAddress) -> Failure {
    Failure::not_found(format!("no account has the address {name}"))
}

async fn check_account(own: &Address, directory: &Directory<'_>) -> Result<(), Failure> {
    check_reach(own.domain(), directory)?;
    if own.canonical() != own.mailbox() {
        return Err(Failure::invalid(format!("{own} has no mailbox of its own")));
    }
    if !directory.reaches_own_mailbox(own).await.map_err(Failure::internal)? {
        return Err(Failure::invalid(format!("an alias in a file takes all mail for {own}")));
    }
    Ok(())
}

/// A list would publish what others wrote to one person, and a stage would take it for their orders.
async fn unfit_end(target: &Address, directory: Directory<'_>) -> Result<Option<Owner>, Defer> {
    let mut ends = vec![target.clone()];
    for map in directory.alias_maps() {
        if let Resolution::Targets(all) =
            Resolver::new(directory, map).await?.resolve(target).await?
        {
            ends.extend(all);
        }
    }
    for end in ends.iter().filter(|end| directory.site().sending_domains().contains(end.domain())) {
        if let owner @ (Owner::List(_) | Owner::Stage) = directory.owner(end).await? {
            return Ok(Some(owner));
        }
    }
    Ok(None)
}

async fn replace(name: &NormalAddress, targets: &[Address], call: &Call) -> Result<(), Failure> {
    // It orders this among other changes, and leaves nothing for the next holder of the address.
    let lock =
        sql!("UPDATE account SET generation = generation WHERE mailbox = $1", name).guarded();
    let mut writes = Transaction::from_iter([lock, Kind::Forwarding.remove(name)]);
    writes.append(Kind::Forwarding.add(name, targets));
    match call.store.commit(writes).await {
        Err(Error::Guard) => Err(no_account(name)),
        result => Ok(result.map(drop)?),
    }
}
