//! The members of a list. Nobody is asked or told of what an operator does here.

use pepsi_mail::Address;
use pepsi_operation::{
    Call, Clearable, Download, Failure, Notice, Operation, Part, Route, Verbatim, request,
};
use pepsi_store::Transaction;
use serde::Serialize;
use utoipa::ToSchema;

use super::{ListSummary, managed_list, summary};
use crate::list::describe::{self, MemberRow};
use crate::list::{Delivery, Member, bounce, member, transfer};

request! {
    /// Lists the members.
    pub struct List {
        list: Address,
        /// Only this one.
        address: Option<Address>,
        /// The `next` of the part before.
        after: Option<Address>,
        part: Part,
    }
}

#[derive(Serialize, ToSchema)]
pub struct Members {
    list: ListSummary,
    members: Vec<MemberRow>,
    next: Option<String>,
}

impl Operation for List {
    const ROUTE: Route = Route::get("/lists/{list}/members").for_domains();
    type Response = Members;

    async fn run(self, call: &Call) -> Result<Members, Failure> {
        let store = &call.store;
        let list = managed_list(call, &self.list).await?;
        let mut found = match &self.address {
            Some(address) => Vec::from_iter(member::find(store, &list, address).await?),
            None => member::page(store, &list, self.after.as_ref(), self.part.to_read()).await?,
        };
        let next = self.part.cut(&mut found).map(|member| member.address.to_string());
        let bounces = bounce::of_list(store, &list).await?;
        let describe = |it: &Member| describe::member(&list, it, bounces.get(&it.id), store.now());
        let members = found.iter().map(describe).collect();
        Ok(Members { list: summary(call, &list).await?, members, next })
    }
}

request! {
    /// Gives the members as CSV.
    pub struct Export {
        pub list: Address,
    }
}

impl Operation for Export {
    const ROUTE: Route = Route::get("/lists/{list}/members/export").for_domains();
    type Response = Download;

    async fn run(self, call: &Call) -> Result<Download, Failure> {
        let list = managed_list(call, &self.list).await?;
        let mut text = transfer::CSV_HEADINGS.to_owned();
        member::for_each::<Failure>(&call.store, &list, |member| {
            text += &transfer::csv_line(member);
            Ok(())
        })
        .await?;
        Ok(Download { file_name: format!("{}.csv", list.id()), text })
    }
}

request! {
    pub struct Who {
        pub list: Address,
        pub member: Address,
    }
}

impl Who {
    async fn find(&self, call: &Call) -> Result<Member, Failure> {
        let list = managed_list(call, &self.list).await?;
        let absent = format!("{} is not a member of {}", self.member, list.address);
        member::find(&call.store, &list, &self.member).await?.ok_or(Failure::invalid(absent))
    }
}

request! {
    pub struct MemberSettings {
        pub name: Clearable,
        pub delivery: Option<Delivery>,
        /// Whether their posts wait for a moderator.
        pub moderated: Option<bool>,
    }
}

request! {
    /// Adds a member, without asking them.
    pub struct Add {
        pub who: Who,
        pub settings: MemberSettings,
    }
}

impl Operation for Add {
    const ROUTE: Route = Route::post("/lists/{list}/members/add").for_domains();
    type Response = Notice;

    async fn run(self, call: &Call) -> Result<Notice, Failure> {
        let Who { list, member } = self.who;
        let MemberSettings { name, delivery, moderated } = self.settings;
        let list = managed_list(call, &list).await?;
        list.check_person(&member).map_err(Failure::invalid)?;
        let new = Member {
            delivery: delivery.unwrap_or(Delivery::Each),
            moderated: moderated.unwrap_or(false),
            ..Member::new(&list, member.clone(), name.0.as_deref(), call.store.now())
        };
        if member::import(&call.store, &[new]).await? == 0 {
            let advice = if call.is_command() { "; see `pepsi list change`" } else { "." };
            return Err(Failure::invalid(format!("{member} is a member already{advice}")));
        }
        Ok(Notice::new(format!("{member} is a member now.")))
    }
}

request! {
    /// Changes a member's name, delivery or moderation.
    pub struct Change {
        pub who: Who,
        pub settings: MemberSettings,
    }
}

impl Operation for Change {
    const ROUTE: Route = Route::post("/lists/{list}/members/change").for_domains();
    type Response = Notice;

    async fn run(self, call: &Call) -> Result<Notice, Failure> {
        let member = self.who.find(call).await?;
        let mut writes = Transaction::default();
        if let Some(name) = self.settings.name.0 {
            writes.append(member::set_name(&member, &name));
        }
        if let Some(delivery) = self.settings.delivery {
            writes.append(member::set_delivery(&member, delivery));
        }
        if let Some(moderated) = self.settings.moderated {
            writes.append(member::set_moderated(&member, moderated));
        }
        if writes.statements().is_empty() {
            return Err(Failure::invalid(if call.is_command() {
                "give --name, --delivery or --moderated"
            } else {
                "Give name, delivery or moderated."
            }));
        }
        call.store.commit(writes).await?;
        Ok(Notice::new(format!("{} is changed.", member.address)))
    }
}

request! {
    /// Removes a member.
    pub struct Remove {
        pub who: Who,
    }
}

impl Operation for Remove {
    const ROUTE: Route = Route::post("/lists/{list}/members/remove").for_domains();
    type Response = Notice;

    async fn run(self, call: &Call) -> Result<Notice, Failure> {
        let member = self.who.find(call).await?;
        call.store.commit(member::remove(&member)).await?;
        Ok(Notice::new(format!("{} is no longer a member.", member.address)))
    }
}

request! {
    /// Adds members, without asking them. Those who are on the list stay as they are.
    pub struct Import {
        list: Address,
        /// Like a file for `pepsi list import`.
        text: Verbatim,
    }
}

#[derive(Serialize, ToSchema)]
pub struct Imported {
    added: usize,
    present: usize,
    /// A line for each, with the reason.
    left_out: Vec<String>,
    #[serde(flatten)]
    notice: Notice,
}

impl Operation for Import {
    const ROUTE: Route = Route::post("/lists/{list}/members/import").for_domains();
    type Response = Imported;

    async fn run(self, call: &Call) -> Result<Imported, Failure> {
        let list = managed_list(call, &self.list).await?;
        let file = transfer::read_text("text", &self.text.0, &list, call.store.now());
        let file = file.map_err(|problems| Failure::invalid(problems.to_string()))?;
        let added = member::import(&call.store, &file.members).await?;
        Ok(Imported {
            added,
            present: file.members.len() - added,
            left_out: file.left_out.iter().map(ToString::to_string).collect(),
            notice: Notice::new(format!("{}.", file.summary(added))),
        })
    }
}
