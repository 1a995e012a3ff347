//! Operations on keys, for operators. No private key comes in or goes out here.

use pepsi_config::choice;
use pepsi_crypto::{Imported, Suite};
use pepsi_mail::Address;
use pepsi_operation::{
    Call, Download, Failure, Notice, Operation, Part, Route, Sort, Upload, request,
};
use pepsi_pipeline::{Registry, compute};
use serde::Serialize;
use utoipa::ToSchema;

use super::import::{self, Kind};
use super::inventory::{KeyRow, SORT_COLUMNS, search};
use super::select::select_all;
use super::{Error, Protocol, Role, Selector, best, manage};

/// A notice must fit in a cookie.
const REPORTED_KEYS: usize = 5;

pub fn register(registry: &mut Registry) {
    List::register(registry);
    Export::register(registry);
    Import::register(registry);
    Change::register(registry);
}

request! {
    /// Lists the keys of users and correspondents, and the authorities.
    pub struct List {
        /// A part of an address or a fingerprint.
        q: Option<String>,
        /// By `address`, `role` or `protocol`.
        sort: Option<Sort>,
        /// The `next` of the part before.
        after: u32 = "0",
        part: Part,
    }
}

#[derive(Serialize, ToSchema)]
pub struct KeyRows {
    keys: Vec<KeyRow>,
    next: Option<usize>,
    total: u64,
}

impl Operation for List {
    const ROUTE: Route = Route::get("/keys").for_domains();
    type Response = KeyRows;

    async fn run(self, call: &Call) -> Result<KeyRows, Failure> {
        let text = self.q.unwrap_or_default();
        let order = self.sort.map(|sort| sort.order_by(SORT_COLUMNS)).transpose()?;
        let limit = self.part.to_read();
        let (mut entries, total) =
            search(&call.store, call.managed(), &text, order, self.after, limit).await?;
        let next = self.part.cut_after(self.after, &mut entries);
        let keys = entries.iter().map(|entry| entry.describe(call.store.now())).collect();
        Ok(KeyRows { keys, next, total })
    }
}

request! {
    /// Gives a public key.
    pub struct Export {
        /// A fingerprint, or an address.
        pub key: Selector,
        /// The S/MIME certificate rather than the OpenPGP key.
        pub smime: bool = "no",
    }
}

impl Operation for Export {
    const ROUTE: Route = Route::get("/keys/export").for_domains();
    type Response = Download;

    async fn run(self, call: &Call) -> Result<Download, Failure> {
        check_key(call, &self.key).await?;
        let public =
            best(call, &self.key, self.smime, false).await.map_err(|it| explain(call, it))?;
        let ending = if public.protocol() == Protocol::Smime { "pem" } else { "asc" };
        let file_name = format!("{}.{ending}", public.fingerprint());
        Ok(Download { file_name, text: public.to_text() })
    }
}

request! {
    /// Keeps public keys or certificates.
    pub struct Import {
        /// Armoured, or PEM.
        text: Option<String>,
        /// Instead of `text`. A form's file may be binary too.
        file: Upload,
        role: Kind = "peer",
        /// Only for this address.
        address: Option<Address>,
    }
}

impl Operation for Import {
    const ROUTE: Route = Route::post("/keys/import").for_domains();
    type Response = Notice;

    async fn run(self, call: &Call) -> Result<Notice, Failure> {
        let Self { text, file: Upload(file), role, address } = self;
        match &address {
            Some(address) if role != Kind::Anchor => call.check_address(address)?,
            _ => {
                call.check_operator("import an authority, or keys without naming their address")?
            }
        }
        let (field, bytes) = match text {
            Some(text) if file.is_empty() => ("text", text.into_bytes()),
            None if !file.is_empty() => ("file", file),
            _ => return Err(Failure::invalid("Give either a file or a text.").at("file")),
        };
        let imported = match compute(move || pepsi_crypto::import(&bytes, None)).await {
            Ok(keys) if keys.iter().all(|key| matches!(key, Imported::Public(_))) => keys,
            Ok(_) | Err(pepsi_crypto::Error::Passphrase) => {
                let text =
                    "That has a private key, and nothing was kept. Give only the public key.";
                return Err(Failure::invalid(text));
            }
            Err(_) => {
                let text = "That is no OpenPGP key and no certificate, or a part of it is missing.";
                return Err(Failure::invalid(text).at(field));
            }
        };
        let mut done = Vec::new();
        let keys = import::judge(&format!("the {field}"), imported, role, address.as_ref());
        for key in keys.map_err(|it| explain(call, it).at(field))? {
            let kept = key.keep(call).await.map_err(|it| explain(call, it))?;
            done.extend(kept.lines().map(str::to_owned));
        }
        let mut notice = done[..done.len().min(REPORTED_KEYS)].join(" ");
        if done.len() > REPORTED_KEYS {
            notice += &format!(" And {} more.", done.len() - REPORTED_KEYS);
        }
        Ok(Notice::new(notice))
    }
}

choice! {
    pub enum Action {
        Generate = "generate",
        Rotate = "rotate",
        Pin = "pin",
        Retire = "retire",
        Revoke = "revoke",
        Remove = "remove",
    }
}

request! {
    /// Makes, replaces, trusts, withdraws or deletes a key.
    pub struct Change {
        pub action: Action,
        /// For `generate` and `rotate`. With `remove`, the key stays for other addresses.
        pub address: Option<Address>,
        /// For `generate` and `rotate`.
        pub suite: Suite = "curve25519",
        /// For the other actions: a fingerprint, or an address that has one such key.
        pub key: Option<Selector>,
        /// With `remove`, the key stays in other roles.
        pub role: Option<Role>,
        /// Needed to remove an identity, since mail to it can then never be read.
        pub secret: bool = "no",
    }
}

impl Change {
    pub fn new(action: Action) -> Self {
        Self {
            action,
            address: None,
            suite: Suite::Curve25519,
            key: None,
            role: None,
            secret: false,
        }
    }

    pub(super) async fn check_rights(&self, call: &Call) -> Result<(), Failure> {
        if let Some(address) = &self.address {
            call.check_address(address)?;
        }
        match &self.key {
            Some(key) => check_key(call, key).await,
            None => Ok(()),
        }
    }
}

impl Operation for Change {
    const ROUTE: Route = Route::post("/keys/{action}").for_domains();
    type Response = Notice;

    async fn run(self, call: &Call) -> Result<Notice, Failure> {
        self.check_rights(call).await?;
        let missing = || Failure::invalid("address is missing").at("address");
        let address = self.address.clone().ok_or_else(missing);
        let key = self.key.ok_or_else(|| Failure::invalid("key is missing"));
        let done = match self.action {
            Action::Generate => manage::make_identity(call, &address?, self.suite, true).await,
            Action::Rotate => manage::rotate(call, &address?, self.suite).await,
            Action::Pin => manage::pin(&call.store, &key?).await,
            Action::Retire => manage::retire(&call.store, &key?).await,
            Action::Revoke => manage::revoke(&call.store, &key?).await,
            Action::Remove => {
                let key = key?;
                let rows = manage::select_rows(&call.store, &key, self.role, self.address.as_ref());
                let rows = rows.await.map_err(|it| explain(call, it))?;
                manage::remove(&call.store, &key, &rows, self.secret).await
            }
        };
        let done = done.map_err(|it| explain(call, it))?;
        Ok(Notice::new(for_caller(call, &done)))
    }
}

/// Fails unless the caller manages every address that has the key.
async fn check_key(call: &Call, key: &Selector) -> Result<(), Failure> {
    if let Selector::Address(address) = key {
        return call.check_address(address);
    }
    for entry in select_all(&call.store, key).await.map_err(|it| explain(call, it))? {
        if !call.managed().has_name(&entry.address) {
            return call.check_operator(&format!("act on {key}"));
        }
        call.set_object(&entry.address);
    }
    Ok(())
}

pub(super) fn explain(call: &Call, error: Error) -> Failure {
    match error {
        Error::Refused(_) | Error::TooLarge(_) | Error::Full(_) => {
            Failure::invalid(for_caller(call, &error.to_string()))
        }
        _ => error.into(),
    }
}

/// Only a command's caller gets the last clause of a line if that names a command or a flag.
fn for_caller(call: &Call, text: &str) -> String {
    let shorten = |line: &str| {
        let advice = line.find("`pepsi ").or(line.find(" --")).filter(|_| !call.is_command());
        let end = advice.and_then(|at| line[..at].rfind("; ").or(line[..at].rfind(". ")));
        end.map_or(line.to_owned(), |end| format!("{}.", &line[..end]))
    };
    Vec::from_iter(text.lines().map(shorten)).join("\n")
}
