//! Prints lists and their members: as tables, as JSON and as CSV.

use std::io::{BufWriter, Write, stdout};

use anyhow::Result;
use pepsi_features::list::{self, List, Member, Role, bounce, member, transfer};
use pepsi_store::Store;
use serde_json::json;

use crate::{output, say};

const PAGE: usize = 1000;

pub async fn count(store: &Store, list: &List) -> Result<u64> {
    Ok(member::count(store, list).await?.iter().map(|(_, count)| count).sum())
}

pub async fn lists(store: &Store, json: bool) -> Result<()> {
    let mut rows = Vec::new();
    for list in list::all(store).await? {
        let members = count(store, &list).await?;
        if json {
            output::json(&as_json(&list, members))?;
        } else {
            let (address, posting) = (list.address.to_string(), list.settings.posting.to_string());
            rows.push([address, members.to_string(), posting, list.name()]);
        }
    }
    if !json {
        output::table(["LIST", "MEMBERS", "POSTING", "NAME"], rows)?;
    }
    Ok(())
}

fn as_json(list: &List, members: u64) -> serde_json::Value {
    let settings = list.all_settings();
    let settings = settings.iter().map(|it| (it.name.clone(), json!(it.value())));
    json!({
        "address": list.address,
        "id": list.id(),
        "members": members,
        "created_at": output::time(list.created_at),
        "settings": serde_json::Map::from_iter(settings),
    })
}

pub async fn list(store: &Store, list: &List, json: bool) -> Result<()> {
    if json {
        return Ok(output::json(&as_json(list, count(store, list).await?))?);
    }
    for (purpose, role) in [
        ("Posts", Role::Post),
        ("Joining", Role::Subscribe),
        ("Leaving", Role::Unsubscribe),
        ("Commands", Role::Request),
        ("Owners", Role::Owner),
    ] {
        say!("{purpose:10}{}", list.address_for(role))?;
    }
    let counts = member::count(store, list).await?;
    let counts = Vec::from_iter(counts.iter().map(|(delivery, it)| format!("{it} {delivery}")));
    say!(
        "{:10}{}\n",
        "Members",
        if counts.is_empty() { "none".into() } else { counts.join(", ") }
    )?;
    let rows = list.all_settings().into_iter().map(|setting| {
        let origin = if setting.chosen.is_some() { "set" } else { "default" };
        let value = setting.value().unwrap_or_default().replace('\n', "\\n");
        [setting.name, origin.into(), value]
    });
    Ok(output::table(["SETTING", "FROM", "VALUE"], rows.collect())?)
}

pub async fn members(store: &Store, list: &List, json: bool) -> Result<()> {
    let (mut rows, standings) = (Vec::new(), bounce::standings(store, list).await?);
    for_each_member(store, list, |member| {
        let Member { address, name, delivery, moderated, joined_at, .. } = member;
        let (delivery, joined) = (delivery.to_string(), output::time(*joined_at));
        let standing = standings.get(&member.id);
        let score = standing.map_or(0, |standing| standing.score(list, store.now()));
        if json {
            output::json(&json!({
                "address": address, "name": name, "delivery": delivery, "moderated": moderated,
                "joined_at": joined, "bounce_score": score,
                "bounced_at": standing.map(|it| output::time(it.changed_at)),
                "bounce_reason": standing.map(|it| &it.reason),
            }))?;
        } else {
            let moderated = if *moderated { "yes" } else { "no" }.into();
            let name = name.clone().unwrap_or_default();
            rows.push([address.to_string(), delivery, score.to_string(), moderated, joined, name]);
        }
        Ok(())
    })
    .await?;
    if !json {
        output::table(["ADDRESS", "DELIVERY", "BOUNCES", "MODERATED", "JOINED", "NAME"], rows)?;
    }
    Ok(())
}

pub async fn csv(store: &Store, list: &List) -> Result<()> {
    let mut out = BufWriter::new(stdout());
    out.write_all(transfer::CSV_HEADINGS.as_bytes())?;
    let write = |member: &Member| Ok(out.write_all(transfer::csv_line(member).as_bytes())?);
    for_each_member(store, list, write).await?;
    Ok(out.flush()?)
}

async fn for_each_member(
    store: &Store,
    list: &List,
    mut visit: impl FnMut(&Member) -> Result<()>,
) -> Result<()> {
    let mut after = None;
    loop {
        let mut members = member::page(store, list, after.as_ref(), PAGE).await?;
        members.iter().try_for_each(&mut visit)?;
        let Some(last) = members.pop() else { return Ok(()) };
        after = Some(last.address);
    }
}
