//! Keeps the keys of a file. All of them are judged before any is kept.

use pepsi_config::choice;
use pepsi_crypto::{Certificate, Imported, Purpose, SecretKey};
use pepsi_mail::Address;
use pepsi_operation::Call;
use pepsi_store::{Store, Transaction, sql};

use super::{Error, Protocol, Result, Status, add_client_key, identity_with, is_ours, manage};

choice! {
    /// What the keys are to be.
    pub enum Kind {
        /// Pinned, or identities if they come with their private half.
        Peer = "peer",
        Client = "client",
        Anchor = "anchor",
    }
}

const OUTSIDE_IDENTITY: &str = "the address is not at one of our DOMAINS, so the key only signs \
                                and decrypts; to pin it, import its public half";

/// One key of the file.
pub struct ImportedKey {
    kind: Kind,
    certificate: Certificate,
    secret: Option<SecretKey>,
    addresses: Vec<Address>,
}

/// The keys of the file `name`, from the oldest, so that the newest ends up in use. With `only`,
/// each counts for no other address.
pub fn judge(
    name: &str,
    keys: Vec<Imported>,
    kind: Kind,
    only: Option<&Address>,
) -> Result<Vec<ImportedKey>> {
    let mut found: Vec<_> = keys.into_iter().map(|key| ImportedKey::new(key, kind, only)).collect();
    let with_secret = found.iter().filter(|key| key.secret.is_some());
    let with_secret: Vec<_> = with_secret.map(|key| key.certificate.fingerprint()).collect();
    found.retain(|key| {
        key.secret.is_some() || !with_secret.contains(&key.certificate.fingerprint())
    });
    found.sort_by_key(|key| key.certificate.created_at());
    let is_x509 = |key: &ImportedKey| key.certificate.protocol() == Protocol::Smime;
    Err(Error::Refused(match (kind, only) {
        (Kind::Anchor, _) if found.iter().all(is_x509) => {
            let Some(key) = found.iter().find(|key| !key.certificate.is_authority()) else {
                return Ok(found);
            };
            let holder = key.addresses.first().map(Address::to_string).or(key.certificate.name());
            format!(
                "{name} holds the certificate of {}, who is no authority; import that of its issuer",
                holder.unwrap_or_else(|| "somebody".into())
            )
        }
        (Kind::Anchor, _) => format!("{name} holds OpenPGP keys; an anchor is X.509"),
        _ if found.iter().any(|key| !key.addresses.is_empty()) => return Ok(found),
        (_, Some(address)) => format!("no key in {name} names {address}"),
        (_, None) => {
            format!(
                "no key in {name} names an address; for an authority's certificate, add --anchor"
            )
        }
    }))
}

impl ImportedKey {
    fn new(key: Imported, kind: Kind, only: Option<&Address>) -> Self {
        let (certificate, secret) = match key {
            Imported::Public(certificate) => (certificate, None),
            Imported::Secret(secret) => (secret.certificate(), Some(secret)),
        };
        let mut addresses = certificate.addresses();
        addresses.retain(|it| only.is_none_or(|only| it.canonical() == only.canonical()));
        Self { kind, certificate, secret, addresses }
    }

    /// Stores it, and says as what.
    pub async fn keep(&self, Call { store, site, .. }: &Call) -> Result<String> {
        let fingerprint = self.certificate.fingerprint();
        if self.kind == Kind::Anchor {
            let insert = "INSERT INTO ca_trust (fingerprint, certificate) VALUES ($1, $2)
                          ON CONFLICT DO NOTHING";
            store.execute(sql!(insert, &fingerprint, self.certificate.to_bytes())).await?;
            let name = self.certificate.name().map(|name| format!(" It is {name}."));
            return Ok(format!("Imported {fingerprint} as an anchor.{}", name.unwrap_or_default()));
        }
        if self.addresses.is_empty() {
            return Ok(format!("Skipped {fingerprint}, which names no such address."));
        }
        let refusal = |address: &Address| match self.kind {
            Kind::Client => manage::refuse_correspondent(site, address).err(),
            _ => None,
        };
        let mut refusals = Vec::from_iter(self.addresses.iter().filter_map(refusal));
        if refusals.len() == self.addresses.len() {
            return Err(refusals.remove(0));
        }
        let mut done = Vec::new();
        for address in &self.addresses {
            if refusal(address).is_some() {
                done.push(format!("Skipped {address}, which is not at one of our DOMAINS."));
                continue;
            }
            let role = self.keep_for(store, address).await?;
            let unusable = self.certificate.check(Purpose::Encrypt, address, store.now());
            let mut fault = unusable.err().map(|fault| fault.to_string());
            if self.kind == Kind::Peer && self.secret.is_some() && !is_ours(site, address) {
                fault = Some(OUTSIDE_IDENTITY.into());
            }
            let remark = fault.map(|fault| format!(" Nothing is encrypted to it: {fault}."));
            let remark = remark.unwrap_or_default();
            done.push(format!("Imported {fingerprint} as {role} of {address}.{remark}"));
        }
        Ok(done.join("\n"))
    }

    /// Gives the role in words.
    async fn keep_for(&self, store: &Store, address: &Address) -> Result<&'static str> {
        if self.kind == Kind::Client {
            let mut transaction = Transaction::default();
            add_client_key(store, &mut transaction, address, &self.certificate).await?;
            store.commit(transaction).await?;
            return Ok("a client key");
        }
        let Some(secret) = &self.secret else {
            manage::add_pinned(store, address, &self.certificate).await?;
            return Ok("a pinned key");
        };
        manage::add_identity(store, address, secret, false).await?;
        let identity = identity_with(store, address, &self.certificate).await?;
        let is_active = identity.is_some_and(|it| it.status == Status::Active);
        Ok(if is_active { "the identity" } else { "an old identity" })
    }
}
