//! Mailing lists: their settings, addresses and members.
//!
//! Nothing is cached, so a change by any process holds for the next message.

pub mod address;
pub mod archive;
pub mod belongings;
pub mod bounce;
pub mod describe;
pub mod digest;
pub mod held;
pub mod member;
mod notice;
mod poster;
pub mod request;
pub mod sender;
pub mod settings;
mod token;
pub mod transfer;

use std::time::Duration;

pub use address::{ListAddress, recognise};
use jiff::Timestamp;
pub use member::{Delivery, Member};
pub use notice::ListNotice;
use pepsi_mail::state::key;
pub use pepsi_mail::state::{ListDescriptor as Descriptor, ListRole as Role};
use pepsi_mail::{Address, Field, Header};
use pepsi_operation::Failure;
use pepsi_pipeline::{Defer, Message, Site};
use pepsi_store::{Error, Record, Store, sql};
pub use poster::Poster;
pub use settings::Settings;
pub use token::{MAX_REFERENCE_LENGTH, TokenKind, Tokens};

const HOUR: Duration = Duration::from_secs(3600);
const MAX_SEARCH_LENGTH: usize = 254;
const SELECT: &str = "SELECT address, settings, created_at FROM list";

#[derive(Debug, Clone)]
pub struct List {
    /// Where posts go. It is in lower case, and so is the list's key in every table.
    pub address: Address,
    pub settings: Settings,
    pub created_at: Timestamp,
    /// What `settings` was read from.
    chosen: settings::Chosen,
    /// That as it is stored, for the guard of a change.
    stored: String,
}

impl List {
    /// As in `List-Id`, without the brackets (RFC 2919 §2).
    pub fn id(&self) -> String {
        format!("{}.{}", self.address.local_part(), self.address.domain())
    }

    /// What people call it.
    pub fn name(&self) -> String {
        self.settings.name.clone().unwrap_or_else(|| self.address.local_part().into())
    }

    /// Never empty: the postmaster stands in.
    pub fn owners(&self, site: &Site) -> Vec<Address> {
        match &self.settings.owners[..] {
            [] => vec![site.postmaster()],
            owners => owners.to_vec(),
        }
    }

    /// Never empty: the owners stand in.
    pub fn moderators(&self, site: &Site) -> Vec<Address> {
        match &self.settings.moderators[..] {
            [] => self.owners(site),
            moderators => moderators.to_vec(),
        }
    }

    /// Its public page, if there is a `PUBLIC_URL`.
    pub fn page_url(&self, site: &Site) -> Option<String> {
        Some(format!("{}/list/{}", site.public_url.as_ref()?, self.address))
    }

    /// What goes below each post. It is the same for all members, so that their copies share a
    /// body, and a reply that quotes it gives nobody's link away.
    pub fn footer(&self, site: &Site) -> Option<String> {
        let own = self.settings.footer.clone();
        if !self.settings.leave_footer {
            return own;
        }
        let (start, address) = (own.unwrap_or("-- ".into()), self.address_for(Role::Unsubscribe));
        let page = self.page_url(site).map(|page| format!("\nor open {page}/link"));
        Some(format!("{start}\nTo leave this list, write to {address}{}", page.unwrap_or_default()))
    }

    /// What shows that this list has sent a message before, in words for the history. `X-BeenThere`
    /// is Mailman's.
    pub fn sign_of_loop(&self, header: &Header) -> Option<String> {
        let id = format!("<{}>", self.id());
        let names_list = |field: &Field<'_>| {
            if field.is("X-Loop") || field.is("X-BeenThere") {
                field.addresses().iter().any(|it| it.canonical() == self.address.canonical())
            } else {
                field.is("List-Id") && field.text().to_lowercase().contains(&id)
            }
        };
        let name = header.fields().find(names_list)?.name();
        Some(format!("its {name} field names {}, so there is a loop", self.address))
    }

    pub fn descriptor(&self, role: Role, reference: Option<String>) -> Descriptor {
        Descriptor { address: self.address.clone(), id: self.id(), role, reference }
    }

    fn read(mut record: Record, store: &Store) -> Result<Self, Error> {
        let address: Address = record.take_parsed()?;
        let stored: String = record.take()?;
        let chosen = serde_json::from_str(&stored)
            .map_err(|error| Error::Data(format!("the settings of {address}: {error}")))?;
        let settings = Settings::from_stored(&chosen, store)?;
        Ok(Self { address, settings, created_at: record.take()?, chosen, stored })
    }
}

/// The list whose posts go to `address`.
pub async fn find(store: &Store, address: &Address) -> Result<Option<List>, Error> {
    let select = sql!(format!("{SELECT} WHERE address = $1"), address.canonical());
    store.query_first(select).await?.map(|record| List::read(record, store)).transpose()
}

/// Like [`find`], for a list that must be there.
pub async fn get(store: &Store, address: &Address) -> Result<List, Failure> {
    if let Some(list) = find(store, address).await? {
        return Ok(list);
    }
    let lists = all(store).await?;
    let at_domain = lists.iter().filter(|list| list.address.domain() == address.domain());
    let hint = pepsi_config::did_you_mean(&address.user(), at_domain.map(|it| it.address.user()));
    let hint = hint.replace('?', &format!("@{}?", address.domain()));
    Err(Failure::not_found(format!("there is no list {address}{hint}")))
}

/// In the order of their addresses.
pub async fn all(store: &Store) -> Result<Vec<List>, Error> {
    let records = store.query(sql!(format!("{SELECT} ORDER BY address"))).await?;
    records.into_iter().map(|record| List::read(record, store)).collect()
}

/// For the stages after `list`: the list that `message` is for, unless it has since been deleted.
pub async fn of(message: &Message, store: &Store) -> Result<Option<(List, Descriptor)>, Defer> {
    let descriptor = message.state.get(key::LIST);
    let descriptor = descriptor.ok_or_else(|| Defer::new("it has not passed a list stage"))?;
    Ok(find(store, &descriptor.address).await?.map(|list| (list, descriptor)))
}

/// A random id for a record that a token is to refer to.
fn new_reference() -> String {
    pepsi_mail::compose::unique_token()[..MAX_REFERENCE_LENGTH].to_owned()
}

/// The pattern for `LIKE … ESCAPE '!'` that finds `text` anywhere.
fn containing(text: &str) -> String {
    let text = &text[..text.floor_char_boundary(MAX_SEARCH_LENGTH)];
    format!("%{}%", text.replace('!', "!!").replace('%', "!%").replace('_', "!_"))
}
