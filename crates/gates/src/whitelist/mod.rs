//! Lists of senders whose mail passes the gates: one for each owner, and shared ones with a name.
//!
//! A row names who may stand in `From`, and what must prove it. Rows only ever admit, so one that
//! fits is enough. [`find`] reads them, stages add to them with [`learn`], and the operator
//! with [`add`] and [`import`].

mod bounce_address;
mod change;
pub mod correspondents;
mod lookup;
mod names;
pub mod operations;
mod proof;
pub mod sent;

pub use change::{add, import, learn, learn_new, remove};
use jiff::Timestamp;
pub use lookup::{admits, find, page, search};
pub use names::{ListName, Sender};
use pepsi_config::choice;
use pepsi_mail::{Address, Domain};
use pepsi_store::{Record, Result, Store, any_of};
pub use proof::entry_for;
use serde::{Deserialize, Serialize};

/// In the order of [`StoredEntry::read`].
const COLUMNS: &str = "list, sender, envelope_sender, sealer_domain, dkim_required, \
                       signature_required, trust_from, source, added_at";

/// A sender and its conditions. With none, anything that authenticates the `From` will do: aligned
/// DKIM or SPF, a `valid` signature, or a login that is bound to the address.
///
/// A challenge keeps what [`entry_for`] gave as JSON, and that never names a sealer.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct WhitelistEntry {
    pub sender: Sender,
    /// Only DKIM aligned with the `From` will do, or else the seal of `sealer_domain`.
    pub dkim_required: bool,
    /// The message must also have a `valid` OpenPGP or S/MIME signature.
    pub signature_required: bool,
    /// The message must have come through this ARC sealer, which then vouches for the `From`.
    #[serde(skip)]
    pub sealer_domain: Option<Domain>,
    /// The message must have this envelope sender, authenticated, which then vouches for the `From`.
    pub envelope_sender: Option<Sender>,
    /// The `From` needs no proof, so anyone can forge it.
    pub trust_from: bool,
    pub source: AddedBy,
}

choice! {
    /// How a row came to be.
    #[derive(Serialize, Deserialize)]
    #[serde(rename_all = "lowercase")]
    pub enum AddedBy {
        /// Added or imported by an operator.
        Operator = "operator",
        /// The owner added it in the console.
        Owner = "owner",
        /// The owner wrote to the sender.
        Sent = "sent",
        /// The sender answered a challenge.
        Confirmed = "confirmed",
        Paid = "paid",
        /// The owner let held mail through.
        Released = "released",
    }
}

/// An entry as it is stored.
#[derive(Debug, Clone)]
pub struct StoredEntry {
    pub list: ListName,
    pub entry: WhitelistEntry,
    pub added_at: Timestamp,
}

impl WhitelistEntry {
    /// An operator's entry without conditions.
    pub fn new(sender: Sender) -> Self {
        Self {
            sender,
            dkim_required: false,
            signature_required: false,
            sealer_domain: None,
            envelope_sender: None,
            trust_from: false,
            source: AddedBy::Operator,
        }
    }

    /// The entry for someone whom the owner wrote to, whatever their `+detail`.
    pub fn address(address: &Address) -> Self {
        Self { source: AddedBy::Sent, ..Self::new(Sender::mailbox(address)) }
    }

    /// Whether it demands more than an authenticated `From`.
    pub fn is_strict(&self) -> bool {
        self.dkim_required || self.signature_required || self.sealer_domain.is_some()
    }

    /// What a message must have, in words for the operator.
    pub fn demands(&self) -> String {
        let proof = match (&self.sealer_domain, &self.envelope_sender) {
            (Some(sealer), _) if self.dkim_required => {
                format!("aligned DKIM or a valid ARC seal of {sealer}")
            }
            (Some(sealer), _) => format!("a valid ARC seal of {sealer}"),
            _ if self.dkim_required => "aligned DKIM".into(),
            (_, Some(sender)) => format!("the authenticated envelope sender {sender}"),
            _ if self.signature_required => return "a valid signature".into(),
            _ if self.trust_from => "no proof".into(),
            _ => "an authenticated From".into(),
        };
        if self.signature_required { format!("{proof}, and a valid signature") } else { proof }
    }

    /// The columns that, with the list, are the primary key.
    fn key(&self) -> [&str; 3] {
        let envelope_sender = self.envelope_sender.as_ref().map_or("", Sender::as_str);
        [self.sender.as_str(), envelope_sender, self.sealer_domain.as_deref().unwrap_or_default()]
    }
}

impl StoredEntry {
    fn read(mut record: Record) -> Result<Self> {
        let list = ListName(record.take()?);
        let entry = WhitelistEntry {
            sender: Sender(record.take()?),
            envelope_sender: Some(Sender(record.take()?)).filter(|it| !it.0.is_empty()),
            sealer_domain: record.take::<String>()?.parse().ok(),
            dkim_required: record.take()?,
            signature_required: record.take()?,
            trust_from: record.take()?,
            source: record.take_parsed()?,
        };
        Ok(Self { list, entry, added_at: record.take()? })
    }

    /// The rows in these slots, by index look-ups alone.
    async fn in_slots(store: &Store, slots: &[String]) -> Result<Vec<Self>> {
        let select = format!("SELECT {COLUMNS} FROM whitelist WHERE slot");
        let slots = Vec::from_iter(slots.iter().map(String::as_str));
        let records = any_of::select(store, &select, &[], &slots).await?;
        records.into_iter().map(Self::read).collect()
    }
}
