//! What operators and users do to the aliases and forwardings in the database.

mod belongings;
mod commands;
mod forwarding;
mod forwarding_page;
mod operations;
mod operators_page;

use pepsi_config::Value;
use pepsi_directory::belongings::Keeper;
use pepsi_directory::{Directory, Owner};
use pepsi_mail::{Address, Domain};
use pepsi_operation::{Command, Failure, Operation};
use pepsi_pipeline::{Registry, Site};

pub fn register(registry: &mut Registry) {
    registry.add::<&dyn Keeper>(&belongings::Targets);
    operations::List::register(registry);
    operations::Add::register(registry);
    operations::Set::register(registry);
    operations::Remove::register(registry);
    registry.add(operators_page::PAGES);
    forwarding::List::register(registry);
    forwarding::Set::register(registry);
    forwarding::End::register(registry);
    forwarding_page::register(registry);
    registry.add(Command::group::<commands::Alias>("alias", "Manage aliases and catch-alls"));
    registry.add(Command::group::<commands::Forward>("forward", "Manage users' forwarding"));
}

/// A name without a domain, or at `localhost`, is one at the main domain.
fn address(text: &str, site: &Site) -> Result<Address, Failure> {
    if text.starts_with(['|', '/', '\\', ':']) {
        return Err(Failure::invalid(format!("{text:?} is neither a name nor a mail address")));
    }
    let main = site.main_domain();
    let whole = if text.contains('@') { text.to_owned() } else { format!("{text}@{main}") };
    let address = Address::from_text(&whole).map_err(Failure::invalid)?;
    Ok(address.instead_of_localhost(main, &site.domains).unwrap_or(address))
}

/// Each is elsewhere or exists. A catch-all makes none exist, or it would
/// hide every slip.
async fn targets(texts: &[String], directory: &Directory<'_>) -> Result<Vec<Address>, Failure> {
    let mut targets = Vec::new();
    for text in texts {
        let target = address(text, directory.site())?;
        if !directory.needs_no_owner(&target) {
            let owner = directory.owner(&target).await.map_err(Failure::internal)?;
            if matches!(owner, Owner::CatchAll(_))
                || !directory.accepts(&target).await.map_err(Failure::internal)?
            {
                let is_alias = matches!(owner, Owner::Alias(_));
                let fault = if is_alias { "leads to nobody" } else { "does not exist" };
                return Err(Failure::invalid(format!("{target} {fault}")));
            }
        }
        targets.push(target);
    }
    Ok(targets)
}

/// Refuses a rule that no mail would ever meet.
fn check_reach(domain: &Domain, directory: &Directory<'_>) -> Result<(), Failure> {
    if !directory.site().sending_domains().contains(domain) {
        return Err(Failure::invalid(format!("{domain} is not one of this server's domains")));
    }
    if directory.alias_maps().next().is_none() {
        let text = "incoming mail passes no stage with PROGRAM = aliases; add one, with no FILE";
        return Err(Failure::invalid(text));
    }
    Ok(())
}

fn joined(addresses: &[Address]) -> String {
    Vec::from_iter(addresses.iter().map(Address::as_str)).join(", ")
}
