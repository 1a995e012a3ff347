//! What would be stranded if a domain were removed.

use pepsi_mail::{Address, Domain};
use pepsi_pipeline::{Defer, Pipeline};
use pepsi_store::{QueueId, Store, sql};

use crate::subjects::Lists;
use crate::{Directory, Source, account};

const QUEUE_PAGE: usize = 1000;

/// Each kind of thing that still needs `domain`, with their names.
pub async fn dependants(
    domain: &Domain,
    pipeline: &Pipeline,
    store: &Store,
) -> Result<Vec<(&'static str, Vec<String>)>, Defer> {
    let there = |addresses: Vec<Address>| {
        Vec::from_iter(addresses.iter().filter(|it| it.domain() == domain).map(Address::to_string))
    };
    let accounts = account::list(store).await?.into_iter().map(|it| it.address).collect();
    let removed = account::removed::list(store).await?;
    let removed = removed.into_iter().map(|it| it.account.address).collect();
    let suffix = format!("@{domain}");
    let is_there = |text: &String| {
        text.to_lowercase().ends_with(&suffix)
            || text.parse().is_ok_and(|it: Address| it.domain() == domain)
    };
    let mut aliases = Vec::new();
    for alias in Directory::new(pipeline, store).aliases().await? {
        // Such a line takes cron's mail whether or not the host's name is one of our domains.
        let is_for_host = *domain == pipeline.site.hostname && alias.source != Source::Database;
        if !is_for_host && (is_there(&alias.name) || alias.targets.iter().any(is_there)) {
            aliases.push(alias.name);
        }
    }
    let mut lists = Vec::new();
    for subject in pipeline.registry.all::<&dyn Lists>() {
        lists.extend(subject.addresses(store).await?);
    }
    // They would get the domain's next holder too.
    let mut operators = account::operators(store).await?;
    operators.extend(account::removed::list(store).await?.into_iter().map(|it| it.account));
    operators.retain(|it| it.domains.contains(domain));
    let mut kinds = vec![
        ("POSTMASTER", there(vec![pipeline.site.postmaster()])),
        ("accounts", there(accounts)),
        ("accounts that can be restored, until `pepsi user purge`", there(removed)),
        ("operators", operators.iter().map(|it| it.login.to_string()).collect()),
        ("aliases", aliases),
        ("lists", there(lists)),
    ];
    // Mail for a domain that is only signed for leaves either way.
    if !pipeline.site.domains.is_empty() {
        kinds.push(("queued messages", queued_for(domain, store).await?));
    }
    kinds.retain(|(_, names)| !names.is_empty());
    Ok(kinds)
}

async fn queued_for(domain: &Domain, store: &Store) -> pepsi_store::Result<Vec<String>> {
    let select =
        "SELECT id, CAST(rcpt_to AS TEXT) FROM workqueue WHERE id > $1 ORDER BY id LIMIT $2";
    let mut found = Vec::new();
    let mut last = QueueId(0);
    loop {
        let page = store.query(sql!(select, last, QUEUE_PAGE)).await?;
        if page.is_empty() {
            return Ok(found);
        }
        for mut record in page {
            last = record.take()?;
            // A damaged row goes nowhere.
            let recipients: Vec<Address> = record.take_json().unwrap_or_default();
            if recipients.iter().any(|recipient| recipient.domain() == domain) {
                found.push(last.to_string());
            }
        }
    }
}
