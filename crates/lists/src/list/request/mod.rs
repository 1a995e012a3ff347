//! What people ask of a list for themselves: to join, to leave, or another delivery.
//!
//! Anyone can ask in anyone's name, so a request waits until its address confirms it. Only that address
//! learns whether it is a member, and it is written to only so often. Mail and the web both come
//! here, and get back the notice and the writes to commit together.

mod application;
mod letters;

use std::time::Duration;

use jiff::Timestamp;
use pepsi_config::choice;
use pepsi_mail::Address;
use pepsi_pipeline::once::Once;
use pepsi_pipeline::{Message, ReaderLanguage, Site};
use pepsi_store::secret::Error;
use pepsi_store::{Record, Statement, Store, Transaction, earlier, later, sql};

use super::{Delivery, HOUR, List, ListNotice, Member, Tokens, held, member};
use crate::list::settings::Subscription;

const DAY: Duration = Duration::from_secs(86_400);
const VALID_DAYS: u32 = 3;
/// For so long, a link that has been used says so.
const REMEMBERED_DAYS: u32 = 30;
/// For one mailbox, whatever its `+detail`, from all lists together.
const MAX_PER_DAY: usize = 10;
/// For one list, which bounds the table and what the form can be made to send.
const MAX_PER_HOUR: u64 = 1000;

choice! {
    pub enum RequestKind {
        Subscribe = "subscribe",
        /// For those who get the digest from the start.
        SubscribeToDigest = "subscribe-digest",
        Unsubscribe = "unsubscribe",
        Pause = "pause",
        Resume = "resume",
        Digest = "digest",
    }
}

impl RequestKind {
    pub fn is_to_join(self) -> bool {
        matches!(self, Self::Subscribe | Self::SubscribeToDigest)
    }

    /// The delivery that it leads to; none for leaving.
    fn delivery(self) -> Option<Delivery> {
        match self {
            Self::Subscribe | Self::Resume => Some(Delivery::Each),
            Self::SubscribeToDigest | Self::Digest => Some(Delivery::Digest),
            Self::Pause => Some(Delivery::Paused),
            Self::Unsubscribe => None,
        }
    }
}

#[derive(Debug, Clone)]
pub struct Request {
    /// What the confirming token refers to.
    pub id: String,
    pub list: Address,
    pub address: Address,
    pub name: Option<String>,
    pub kind: RequestKind,
}

/// Why nothing comes of a request. Only its own address may be told.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum Denied {
    #[error("only its owners add members to this list")]
    Closed,
    #[error("the address is not a member")]
    NotMember,
    #[error("the address cannot be a member")]
    Unfit,
    #[error("the address was asked to confirm this within the hour")]
    AskedAlready,
    #[error("too many confirmations have been asked for")]
    OverLimit,
}

/// A notice, and the writes to commit with it. If one of their guards fails, start again.
#[must_use]
pub struct Prepared {
    pub mail: Message,
    pub writes: Transaction,
    /// For the history.
    pub summary: String,
}

/// Where the requests of one list are dealt with.
#[derive(Clone, Copy)]
pub struct Subscriptions<'a> {
    pub list: &'a List,
    pub store: &'a Store,
    pub site: &'a Site,
    pub tokens: &'a Tokens,
    /// That of whoever asks.
    pub language: ReaderLanguage,
}

impl Request {
    pub fn new(list: &List, address: Address, name: Option<&str>, kind: RequestKind) -> Self {
        let name = name.and_then(member::tidy_name);
        Self { id: super::new_reference(), list: list.address.clone(), address, name, kind }
    }

    /// The one that a token refers to, unless it has expired or been carried out.
    pub async fn by_id(store: &Store, id: &str) -> pepsi_store::Result<Option<Self>> {
        let select = "SELECT id, list, address, name, wish FROM list_request
                      WHERE id = $1 AND expires_at > $2";
        store.query_first(sql!(select, id, store.now())).await?.map(Self::read).transpose()
    }

    /// Whether the request with this id has been carried out.
    pub async fn was_confirmed(store: &Store, id: &str) -> pepsi_store::Result<bool> {
        Self::confirmation(id).is_done(store).await
    }

    fn confirmation(id: &str) -> Once {
        Once::new("list-confirmed", &[id], DAY * REMEMBERED_DAYS)
    }

    fn read(mut record: Record) -> pepsi_store::Result<Self> {
        Ok(Self {
            id: record.take()?,
            list: record.take_parsed()?,
            address: record.take_parsed()?,
            name: record.take()?,
            kind: record.take_parsed()?,
        })
    }

    fn insert(&self, now: Timestamp) -> Statement {
        sql!(
            "INSERT INTO list_request (id, list, address, canonical, name, wish, asked_at,
             expires_at) VALUES ($1, $2, $3, $4, $5, $6, $7, $8)",
            &self.id,
            self.list.as_str(),
            self.address.as_str(),
            self.address.canonical(),
            self.name.clone(),
            self.kind.as_str(),
            now,
            later(now, DAY * VALID_DAYS),
        )
    }
}

impl Subscriptions<'_> {
    /// Asks the address to confirm. A member who asks to join is reminded of their page instead,
    /// and an applicant that they must wait.
    pub async fn ask(&self, request: &Request) -> Result<Result<Prepared, Denied>, Error> {
        let Request { address, kind, .. } = request;
        let member = member::find(self.store, self.list, address).await?;
        if let Err(denied) = self.check(request, member.as_ref()) {
            return Ok(Err(denied));
        }
        let mut writes = match self.count_letter(request).await? {
            Ok(guard) => guard,
            Err(denied) => return Ok(Err(denied)),
        };
        writes.push(request.insert(self.store.now()));
        let (notice, summary) = match member.filter(|_| kind.is_to_join()) {
            Some(member) => (self.reminder(&member).await?, "is a member already".into()),
            None if kind.is_to_join()
                && held::awaits_admission(self.store, self.list, address).await? =>
            {
                (self.awaiting_owner(), "waits for an owner already".into())
            }
            None => (self.challenge(request).await?, format!("is asked to confirm: {kind}")),
        };
        Ok(Ok(self.tell(address, notice, writes, &summary)))
    }

    /// Sends a member the link to their page. Nobody else is written to.
    pub async fn send_link(&self, address: &Address) -> Result<Result<Prepared, Denied>, Error> {
        let Self { list, store, .. } = *self;
        let member = match member::find(store, list, address).await? {
            Some(member) => Some(member),
            None => member::at_mailbox(store, list, address).await?.into_iter().next(),
        };
        let Some(member) = member else { return Ok(Err(Denied::NotMember)) };
        let hourly = Once::new("list-link", &[&member.id], HOUR);
        if hourly.is_done(store).await? {
            return Ok(Err(Denied::AskedAlready));
        }
        let mut writes = match self.count_for_day(&member.address).await? {
            Ok(guard) => guard,
            Err(denied) => return Ok(Err(denied)),
        };
        writes.append(hourly.guard(store.now()));
        let notice = self.own_link(&member).await?;
        Ok(Ok(self.tell(&member.address, notice, writes, "is sent the link to their page")))
    }

    /// Carries out a stored request, which can happen only once.
    pub async fn confirm(&self, request: &Request) -> Result<Result<Prepared, Denied>, Error> {
        let spend = sql!("DELETE FROM list_request WHERE id = $1", &request.id).guarded();
        Ok(self.grant(request).await?.map(|prepared| {
            let mut writes = Transaction::from_iter([spend]);
            writes.append(Request::confirmation(&request.id).guard(self.store.now()));
            writes.append(prepared.writes);
            Prepared { writes, ..prepared }
        }))
    }

    /// Carries out a request that is known to come from its address, or puts it to the owners.
    pub async fn grant(&self, request: &Request) -> Result<Result<Prepared, Denied>, Error> {
        let member = member::find(self.store, self.list, &request.address).await?;
        if let Err(denied) = self.check(request, member.as_ref()) {
            return Ok(Err(denied));
        }
        if member.is_none() && self.needs_approval(request) {
            return Ok(Ok(self.apply(request)));
        }
        self.carry_out(request, member).await
    }

    async fn carry_out(
        &self,
        request: &Request,
        member: Option<Member>,
    ) -> Result<Result<Prepared, Denied>, Error> {
        let Self { list, store, .. } = *self;
        let Request { address, name, kind, .. } = request;
        let (mut writes, notice, summary) = match (member, kind.delivery()) {
            (None, None) => return Ok(Err(Denied::NotMember)),
            (None, Some(delivery)) => {
                let member = Member::new(list, address.clone(), name.as_deref(), store.now());
                let member = Member { delivery, ..member };
                (member::add(&member), self.welcome(&member).await?, "has joined".into())
            }
            (Some(member), None) => (member::remove(&member), self.goodbye(), "has left".into()),
            (Some(member), Some(delivery)) => {
                let member = Member { delivery, ..member };
                let summary = format!("now has the delivery {delivery}");
                (
                    member::set_delivery(&member, delivery, store.now()),
                    self.changed(&member).await?,
                    summary,
                )
            }
        };
        writes.push(self.cancel_requests(address));
        Ok(Ok(self.tell(address, notice, writes, &summary)))
    }

    /// Ends the other requests of `address`, so that an old link cannot undo a newer request.
    fn cancel_requests(&self, address: &Address) -> Statement {
        let delete = "DELETE FROM list_request WHERE list = $1 AND canonical = $2";
        sql!(delete, self.list.address.as_str(), address.canonical())
    }

    fn check(&self, request: &Request, member: Option<&Member>) -> Result<(), Denied> {
        let Request { address, kind, .. } = request;
        // A literal would let a stranger choose the host that we connect to.
        let is_unfit =
            address.domain().literal().is_some() || self.list.check_person(address).is_err();
        match member {
            Some(_) => Ok(()),
            None if !kind.is_to_join() => Err(Denied::NotMember),
            None if self.list.settings.subscription == Subscription::Closed => Err(Denied::Closed),
            None if is_unfit => Err(Denied::Unfit),
            None => Ok(()),
        }
    }

    /// The guard for one more letter to the address. Racing requests pick the same one.
    async fn count_letter(&self, request: &Request) -> Result<Result<Transaction, Denied>, Error> {
        let (store, list) = (self.store, self.list.address.as_str());
        let now = store.now();
        let recent = "FROM list_request WHERE list = $1 AND asked_at > $2";
        let same = format!("SELECT 1 {recent} AND canonical = $3 AND wish = $4");
        let (since, kind) = (earlier(now, HOUR), request.kind.as_str());
        let same = sql!(same, list, since, request.address.canonical(), kind);
        if store.query_first(same).await?.is_some() {
            return Ok(Err(Denied::AskedAlready));
        }
        let count = store.query_column(sql!(format!("SELECT COUNT(*) {recent}"), list, since));
        if count.await?.pop().unwrap_or(0_u64) >= MAX_PER_HOUR {
            return Ok(Err(Denied::OverLimit));
        }
        self.count_for_day(&request.address).await
    }

    async fn count_for_day(&self, to: &Address) -> Result<Result<Transaction, Denied>, Error> {
        for number in 0..MAX_PER_DAY {
            let once = Once::new("list-request", &[&to.mailbox(), &number.to_string()], DAY);
            if !once.is_done(self.store).await? {
                return Ok(Ok(once.guard(self.store.now())));
            }
        }
        Ok(Err(Denied::OverLimit))
    }

    fn tell(&self, to: &Address, notice: ListNotice, writes: Transaction, news: &str) -> Prepared {
        let mail = notice.to(to.clone(), self.site, self.store.now());
        Prepared { mail, writes, summary: format!("{to} {news}") }
    }
}
