//! The members of a list. Nobody is asked or told of what an operator does here.

use pepsi_mail::Address;
use pepsi_operation::{
    Call, Clearable, Confirm, Download, Failure, Notice, Operation, Part, Question, Route, Sort,
    parse_typed, request,
};
use pepsi_store::Transaction;
use serde::Serialize;
use utoipa::ToSchema;

use super::{ListSummary, managed_list, summary};
use crate::list::describe::{self, MemberRow};
use crate::list::member::MemberSearch;
use crate::list::{Delivery, Member, bounce, member, transfer};

const SORTABLE: [(&str, &str); 4] = [
    ("address", "canonical"),
    ("name", "lower(COALESCE(name, ''))"),
    ("delivery", "delivery"),
    ("joined_at", "joined_at"),
];

request! {
    /// Lists the members.
    pub struct List {
        list: Address,
        /// Only this one.
        address: Option<Address>,
        /// A part of an address or of a name.
        q: Option<String>,
        /// `address`, `name`, `delivery` or `joined_at`.
        sort: Option<Sort>,
        /// The `next` of the part before.
        after: Option<String>,
        part: Part,
    }
}

#[derive(Serialize, ToSchema)]
pub struct Members {
    list: ListSummary,
    members: Vec<MemberRow>,
    /// How many there are in all parts.
    total: u64,
    next: Option<String>,
}

impl Operation for List {
    const ROUTE: Route = Route::get("/lists/{list}/members").for_domains();
    type Response = Members;

    async fn run(self, call: &Call) -> Result<Members, Failure> {
        let store = &call.store;
        let list = managed_list(call, &self.list).await?;
        let typed = self.q.as_deref().unwrap_or_default();
        let pasted = parse_typed::<Address>(typed).ok().map(|address| address.canonical());
        let search = MemberSearch { list: &list, text: pasted.as_deref().unwrap_or(typed) };
        let (limit, after) = (self.part.to_read(), self.after.as_deref());
        let not_next = || Failure::invalid("after is not the next of an earlier part");
        let (found, total, next) = if let Some(address) = &self.address {
            let found = Vec::from_iter(member::find(store, &list, address).await?);
            let total = found.len() as u64;
            (found, total, None)
        } else if let Some(sort) = &self.sort {
            let skipped = after.unwrap_or("0").parse::<u32>().map_err(|_| not_next())?;
            let order = sort.order_by(&SORTABLE)?;
            let mut found = search.page(store, &order, (None, skipped), limit).await?;
            let next = self.part.cut_after(skipped, &mut found).map(|count| count.to_string());
            (found, search.count(store).await?, next)
        } else {
            let after = after.map(str::parse::<Address>).transpose().map_err(|_| not_next())?;
            let mut found = search.page(store, "list", (after.as_ref(), 0), limit).await?;
            let next = self.part.cut(&mut found).map(|member| member.address.to_string());
            (found, search.count(store).await?, next)
        };
        let bounces = bounce::of_list(store, &list).await?;
        let describe = |it: &Member| describe::member(&list, it, bounces.get(&it.id), store.now());
        let members = found.iter().map(describe).collect();
        Ok(Members { list: summary(call, &list).await?, members, total, next })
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
        list.check_person(&member).map_err(|reason| Failure::invalid(reason).at("member"))?;
        let new = Member {
            delivery: delivery.unwrap_or(Delivery::Each),
            moderated: moderated.unwrap_or(false),
            ..Member::new(&list, member.clone(), name.0.as_deref(), call.store.now())
        };
        if member::import(&call.store, &[new]).await? == 0 {
            let advice = if call.is_command() { "; see `pepsi list change`" } else { "." };
            return Err(
                Failure::invalid(format!("{member} is a member already{advice}")).at("member")
            );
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
            writes.append(member::set_delivery(&member, delivery, call.store.now()));
        }
        if let Some(moderated) = self.settings.moderated {
            writes.append(member::set_moderated(&member, moderated));
        }
        if writes.statements().is_empty() {
            // A form sends only what was changed in it.
            if call.session.is_some() {
                return Ok(Notice::new(format!("{} stays as before.", member.address)));
            }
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

impl Confirm for Remove {
    async fn question(self, call: &Call) -> Result<Question, Failure> {
        let Member { address, list, .. } = self.who.find(call).await?;
        let text = "They will get no more posts, and are not told.";
        Ok(Question::new(format!("Remove {address} from {list}?"), text, "Remove"))
    }
}
