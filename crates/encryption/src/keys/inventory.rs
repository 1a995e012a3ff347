//! All keys in one list, for the postmaster to look through and to remove from.

use jiff::Timestamp;
use pepsi_config::choice;
use pepsi_crypto::{Certificate, Purpose, Unusable};
use pepsi_mail::Address;
use pepsi_operation::ManagedAddresses;
use pepsi_store::{Record, Statement, Store, Transaction, sql};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Protocol, Result, Status, Trust, anchors, select, take_certificate, take_word, word};

choice! {
    #[derive(Serialize, Deserialize)]
    #[serde(rename_all = "lowercase")]
    pub enum Role { Identity = "identity", Client = "client", Peer = "peer", Anchor = "anchor" }
}

/// One row of one of the tables.
pub struct StoredKey {
    pub role: Role,
    /// Empty for an anchor.
    pub address: String,
    pub trust: Trust,
    pub status: Status,
    pub certificate: Certificate,
}

#[derive(Serialize, ToSchema)]
pub struct KeyRow {
    /// `identity`, `client`, `peer` or `anchor`.
    #[schema(value_type = String)]
    role: Role,
    address: Option<String>,
    /// Of an authority.
    name: Option<String>,
    #[schema(value_type = String)]
    protocol: Protocol,
    fingerprint: String,
    #[schema(value_type = String)]
    trust: Trust,
    /// `active`, `sign-only`, `unusable`, `expired`, `retired` or `revoked`.
    status: String,
    /// Why nothing is encrypted to a key that would be active.
    fault: Option<String>,
    created_at: Timestamp,
    expires_at: Option<Timestamp>,
}

/// Without the keys of removed accounts, which have no address.
const SELECT: &str = "SELECT role, address, trust, status, protocol, certificate FROM (
    SELECT 'identity' AS role, mailbox AS address, 'own' AS trust, status, protocol, certificate,
           1 AS part, id AS age, fingerprint FROM identity WHERE mailbox LIKE '%@%'
    UNION ALL SELECT 'client', mailbox, 'own', 'active', protocol, certificate, 2, position, fingerprint
              FROM client_key WHERE mailbox LIKE '%@%'
    UNION ALL SELECT 'peer', address, trust, CASE retired WHEN 0 THEN 'active' ELSE 'retired' END,
              protocol, certificate, 3, seen_at, fingerprint FROM peer_key WHERE address LIKE '%@%'
    UNION ALL SELECT 'anchor', '', 'anchor', 'active', 'smime', certificate, 4, 0, fingerprint
              FROM ca_trust
    ) AS entry";
const ORDER: &str = "part, address, age DESC, fingerprint, trust";

/// What the listing can be sorted by.
pub const SORT_COLUMNS: &[(&str, &str)] =
    &[("address", "address"), ("role", "part"), ("protocol", "protocol")];

/// The keys of one address or of all: by role, then by address, then from the newest.
pub async fn stored_keys(store: &Store, of: Option<&Address>) -> Result<Vec<StoredKey>> {
    let select = match of {
        None => sql!(format!("{SELECT} ORDER BY {ORDER}")),
        Some(address) => {
            let filter = "WHERE (part < 3 AND address = $1) OR (part = 3 AND address = $2)";
            sql!(
                format!("{SELECT} {filter} ORDER BY {ORDER}"),
                address.mailbox(),
                address.canonical()
            )
        }
    };
    select_keys(store, select).await
}

/// A part of the keys that have `text` in their address or their fingerprint, and how many there
/// are. A correspondent's key counts once, with its best source.
pub async fn search(
    store: &Store,
    managed: &ManagedAddresses,
    text: &str,
    order: Option<String>,
    offset: u32,
    limit: usize,
) -> Result<(Vec<StoredKey>, u64)> {
    let [address, digits] = [pepsi_mail::fold_name(text), select::digits(text)]
        .map(|it| pepsi_store::like::containing(&it));
    let mut parameters = vec![address.into(), digits.into()];
    let is_managed = managed.condition("address", &mut parameters);
    let query = format!(
        r"{SELECT} WHERE (address LIKE $1 ESCAPE '\' OR fingerprint LIKE $2 ESCAPE '\')
          AND {is_managed} AND (part <> 3 OR NOT EXISTS (SELECT 1 FROM peer_key AS other
              WHERE other.address = entry.address AND other.fingerprint = entry.fingerprint
              AND {} < {}))",
        rank_of("other.trust"),
        rank_of("entry.trust"),
    );
    let count =
        Statement::new(format!("SELECT COUNT(*) FROM ({query}) AS hit"), parameters.clone());
    let total: Vec<u64> = store.query_column(count).await?;
    let order = order.map(|order| order + ",").unwrap_or_default();
    let query = format!("{query} ORDER BY {order} {ORDER} LIMIT {limit} OFFSET {offset}");
    Ok((select_keys(store, Statement::new(query, parameters)).await?, total.into_iter().sum()))
}

/// The place on the trust ladder, in SQL. The best is 0.
fn rank_of(column: &str) -> String {
    let stored = ["pinned", "dane", "wkd-advanced", "wkd-direct", "vks", "autocrypt", "attached"];
    let cases = stored.iter().enumerate().map(|(rank, it)| format!("WHEN '{it}' THEN {rank} "));
    format!("CASE {column} {}ELSE {} END", String::from_iter(cases), stored.len())
}

/// Those whose fingerprint begins or ends with these hexadecimal `digits`.
pub(super) async fn stored_keys_by_id(store: &Store, digits: &str) -> Result<Vec<StoredKey>> {
    let query =
        format!("{SELECT} WHERE fingerprint LIKE $1 OR fingerprint LIKE $2 ORDER BY {ORDER}");
    select_keys(store, sql!(query, format!("{digits}%"), format!("%{digits}"))).await
}

async fn select_keys(store: &Store, select: Statement) -> Result<Vec<StoredKey>> {
    let anchors = anchors(store).await?;
    let revoked = crate::revocation::all_revoked(store).await?;
    let read = |mut record: Record| {
        let mut entry = StoredKey {
            role: take_word(&mut record)?,
            address: record.take()?,
            trust: take_word(&mut record)?,
            status: take_word(&mut record)?,
            certificate: take_certificate(&mut record)?,
        };
        // An identity keeps the status that `pepsi keys` gave it, by which it is used.
        let by_issuer =
            entry.role != Role::Identity && revoked.contains(&entry.certificate.fingerprint());
        if entry.certificate.is_revoked() || by_issuer {
            entry.status = Status::Revoked;
        }
        if entry.trust < Trust::Anchor && entry.certificate.is_anchored(&anchors, store.now()) {
            entry.trust = Trust::Anchor;
        }
        Ok(entry)
    };
    store.query(select).await?.into_iter().map(read).collect()
}

impl StoredKey {
    /// `active` only if mail can be encrypted to it.
    pub fn shown_status(&self, now: Timestamp) -> String {
        let is_over = self.certificate.expires_at().is_some_and(|end| end <= now);
        if self.status == Status::Active && is_over {
            "expired".into()
        } else if self.fault(Purpose::Encrypt, now).is_none() {
            word(self.status)
        } else if self.fault(Purpose::Sign, now).is_none() {
            "sign-only".into()
        } else {
            "unusable".into()
        }
    }

    /// What keeps a key that is in use from serving `purpose`.
    fn fault(&self, purpose: Purpose, now: Timestamp) -> Option<Unusable> {
        if self.status != Status::Active || self.role == Role::Anchor {
            return None;
        }
        let mut address = self.mail_address().ok()?;
        // A user's key may name a `+detail`, or the address from before a rename.
        if self.role != Role::Peer && !self.certificate.names(&address) {
            address = self.certificate.addresses().into_iter().next()?;
        }
        self.certificate.check(purpose, &address, now).err()
    }

    pub fn authority_name(&self) -> Option<String> {
        self.certificate.name().filter(|_| self.role == Role::Anchor)
    }

    /// For the commands and the API.
    pub fn describe(&self, now: Timestamp) -> KeyRow {
        let Self { role, address, trust, certificate, .. } = self;
        KeyRow {
            role: *role,
            address: (!address.is_empty()).then(|| address.clone()),
            name: self.authority_name(),
            protocol: certificate.protocol(),
            fingerprint: certificate.fingerprint(),
            trust: *trust,
            status: self.shown_status(now),
            fault: self.fault(Purpose::Encrypt, now).map(|fault| fault.to_string()),
            created_at: certificate.created_at(),
            expires_at: certificate.expires_at(),
        }
    }

    pub(super) fn mail_address(&self) -> Result<Address> {
        // The canonical form has no quotes.
        let (local_part, domain) = self.address.rsplit_once('@').unwrap_or_default();
        let damaged = |why| pepsi_store::Error::Data(format!("{}: {why}", self.address));
        Ok(Address::new(local_part, domain).map_err(damaged)?)
    }

    /// Deletes this key of this address, whichever sources gave it.
    pub fn remove(&self, transaction: &mut Transaction) {
        let fingerprint = self.certificate.fingerprint();
        let delete = |table, column| {
            let delete = format!("DELETE FROM {table} WHERE fingerprint = $1 AND {column} = $2");
            sql!(delete, &fingerprint, &self.address)
        };
        transaction.push(match self.role {
            Role::Identity => delete("identity", "mailbox"),
            Role::Client => delete("client_key", "mailbox"),
            Role::Peer => delete("peer_key", "address"),
            Role::Anchor => sql!("DELETE FROM ca_trust WHERE fingerprint = $1", &fingerprint),
        });
    }
}
