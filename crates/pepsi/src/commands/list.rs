//! `pepsi list`: mailing lists, their settings and their members. Nothing here sends mail.

use std::path::Path;

use anyhow::{Result, ensure};
use clap::Subcommand;
use pepsi_config::{ConfigFile, Value};
use pepsi_features::list::{self, Delivery, List, Member, Role, bounce, manage, member};
use pepsi_mail::Address;
use pepsi_pipeline::Site;
use pepsi_store::{Store, Transaction};
use serde_json::json;

use crate::{configuration, output, say};

const PAGE: usize = 1000;

#[derive(Subcommand)]
pub enum Command {
    /// Make a list to which its members may post
    Create {
        /// Where posts go, such as dev@example.org
        #[arg(value_parser = Address::from_text)]
        list: Address,
    },
    /// Delete a list and its members; its archive stays
    Delete {
        #[arg(value_parser = Address::from_text)]
        list: Address,
        /// Even if it has members
        #[arg(long)]
        force: bool,
    },
    /// List the lists
    List {
        /// Print an object on each line
        #[arg(long)]
        json: bool,
    },
    /// Show a list's addresses and settings
    Show {
        #[arg(value_parser = Address::from_text)]
        list: Address,
        /// Print one object
        #[arg(long)]
        json: bool,
    },
    /// Change a setting
    Set {
        #[arg(value_parser = Address::from_text)]
        list: Address,
        name: String,
        #[arg(allow_hyphen_values = true)]
        value: String,
    },
    /// Give a setting its default back
    Unset {
        #[arg(value_parser = Address::from_text)]
        list: Address,
        name: String,
    },
    /// List the members
    Members {
        #[arg(value_parser = Address::from_text)]
        list: Address,
        /// Print an object on each line
        #[arg(long)]
        json: bool,
    },
    /// Add a member, without asking them
    Add {
        #[command(flatten)]
        who: Who,
        #[command(flatten)]
        traits: Traits,
    },
    /// Change a member's delivery, name or moderation
    Change {
        #[command(flatten)]
        who: Who,
        #[command(flatten)]
        traits: Traits,
    },
    /// Remove a member
    Remove(Who),
}

#[derive(clap::Args)]
pub struct Who {
    #[arg(value_parser = Address::from_text)]
    list: Address,
    #[arg(value_parser = Address::from_text)]
    member: Address,
}

#[derive(clap::Args)]
pub struct Traits {
    /// The member's name
    #[arg(long, allow_hyphen_values = true)]
    name: Option<String>,
    /// each, digest or paused
    #[arg(long, value_parser = Delivery::from_text)]
    delivery: Option<Delivery>,
    /// Whether their posts wait for a moderator
    #[arg(long, value_name = "yes|no", value_parser = bool::from_text)]
    moderated: Option<bool>,
}

impl Command {
    pub async fn run(self, config: &Path) -> Result<()> {
        let store = &configuration::open_store(config).await?;
        let get = async |address: &Address| manage::get(store, address).await;
        match self {
            Self::Create { list } => {
                let site: Site = ConfigFile::read(config)?.section(Site::SECTION).read()?;
                manage::create(store, &site, &list).await?;
            }
            Self::Delete { list, force } => {
                let list = get(&list).await?;
                let (address, count) = (&list.address, count(store, &list).await?);
                ensure!(force || count == 0, "{address} has {count} member(s); add --force");
                manage::delete(store, &list).await?;
            }
            Self::List { json } => print_lists(store, json).await?,
            Self::Show { list, json } => show(store, &get(&list).await?, json).await?,
            Self::Set { list, name, value } => {
                manage::configure(store, &get(&list).await?, &[(&name, Some(&value))]).await?;
            }
            Self::Unset { list, name } => {
                manage::configure(store, &get(&list).await?, &[(&name, None)]).await?;
            }
            Self::Members { list, json } => print_members(store, &get(&list).await?, json).await?,
            Self::Add { who, traits } => {
                add(store, &get(&who.list).await?, who.member, traits).await?
            }
            Self::Change { who, traits } => change(store, &who.find(store).await?, traits).await?,
            Self::Remove(who) => drop(store.commit(member::remove(&who.find(store).await?)).await?),
        }
        Ok(())
    }
}

impl Who {
    async fn find(&self, store: &Store) -> Result<Member> {
        Ok(manage::get_member(store, &manage::get(store, &self.list).await?, &self.member).await?)
    }
}

async fn add(store: &Store, list: &List, address: Address, traits: Traits) -> Result<()> {
    let member = Member {
        delivery: traits.delivery.unwrap_or(Delivery::Each),
        moderated: traits.moderated.unwrap_or(false),
        ..Member::new(list, address.clone(), traits.name.as_deref(), store.now())
    };
    let added = manage::add_members(store, list, &[member]).await?;
    ensure!(added == 1, "{address} is a member already; see `pepsi list change`");
    Ok(())
}

async fn change(store: &Store, member: &Member, traits: Traits) -> Result<()> {
    let changes = [
        traits.name.map(|name| member::set_name(member, &name)),
        traits.delivery.map(|delivery| member::set_delivery(member, delivery)),
        traits.moderated.map(|moderated| member::set_moderated(member, moderated)),
    ];
    let mut writes = Transaction::default();
    changes.into_iter().flatten().for_each(|change| writes.append(change));
    ensure!(!writes.statements().is_empty(), "give --name, --delivery or --moderated");
    store.commit(writes).await?;
    Ok(())
}

async fn count(store: &Store, list: &List) -> Result<u64> {
    Ok(member::count(store, list).await?.iter().map(|(_, count)| count).sum())
}

async fn print_lists(store: &Store, json: bool) -> Result<()> {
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

async fn show(store: &Store, list: &List, json: bool) -> Result<()> {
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

async fn print_members(store: &Store, list: &List, json: bool) -> Result<()> {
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
