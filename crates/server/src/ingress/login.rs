//! Finds out who a client is: from its password, or from the kernel.

use std::net::IpAddr;

use nix::unistd::{Uid, User};
use pepsi_admission::{Identity, policy};
use pepsi_config::Value;
use pepsi_directory::account::senders::{Proof, Refusal};
use pepsi_directory::account::{self, Attempt, Login};
use pepsi_mail::Status;
use pepsi_smtp::Reply;
use pepsi_smtp::server::Credentials;
use tracing::{info, warn};

use super::Shared;
use super::dovecot;
use super::listener::{Listener, Sasl};

// RFC 4954 §6.
const WRONG: Reply = Reply::fixed(535, Status::new(5, 7, 8), "Wrong login or password");
const NOT_AUTHORIZED: Reply =
    Reply::fixed(535, Status::new(5, 7, 8), "This login may not act as that identity");
const OUTAGE: Reply = Reply::fixed(454, Status::new(4, 7, 0), "Cannot check logins, try later");
const THROTTLED: Reply =
    Reply::fixed(454, Status::new(4, 7, 0), "Too many failed logins, try later");

pub(super) async fn by_password(
    credentials: Credentials,
    client: Option<IpAddr>,
    listener: &Listener,
    shared: &Shared,
) -> Result<Identity, Reply> {
    let checked = check(&credentials, client, listener, shared).await;
    let Credentials { mechanism, authcid: name, authzid, .. } = credentials;
    let client = client.map(|client| client.to_string());
    let (login, app_password) =
        checked.inspect_err(|reply| info!(client, login = name, %reply, "login failed"))?;
    let needs_account = listener.options.auth.sasl == Sasl::Accounts;
    Ok(Identity { login, name, mechanism: Some(mechanism), authzid, needs_account, app_password })
}

/// `None` unless `uid` has a login that the listener permits.
pub async fn by_uid(uid: u32, listener: &Listener) -> Result<Option<Identity>, String> {
    // The user database may be on the network.
    let found = tokio::task::spawn_blocking(move || User::from_uid(Uid::from_raw(uid))).await;
    let found = found.map_err(|error| error.to_string())?;
    let user = found.map_err(|error| format!("cannot look up uid {uid}: {error}"))?;
    let permitted = &listener.options.auth.peercred_logins;
    let Some(User { name, .. }) = user else { return Ok(None) };
    let Ok(login) = Login::from_text(&name) else { return Ok(None) };
    if !permitted.is_empty() && !permitted.contains(&login) {
        return Ok(None);
    }
    Ok(Some(Identity {
        login,
        name,
        mechanism: None,
        authzid: None,
        needs_account: false,
        app_password: None,
    }))
}

/// Gives the login, and perhaps the digest of an application password.
async fn check(
    credentials: &Credentials,
    client: Option<IpAddr>,
    listener: &Listener,
    shared: &Shared,
) -> Result<(Login, Option<String>), Reply> {
    let options = &listener.options.auth;
    let rules = &listener.rules;
    let store = shared.intake.store();
    let typed = Login::from_text(&credentials.authcid).map_err(|_| WRONG)?;
    let verify = async {
        if options.sasl == Sasl::Dovecot {
            let socket = &options.dovecot_socket;
            let verified = dovecot::verify(socket, credentials, client).await;
            let verified = verified.map_err(|error| format!("Dovecot at {socket}: {error}"));
            let Some(login) = verified.map_err(outage)? else { return Ok(None) };
            let rights = rules.senders.rights(store, &login, Proof::Password);
            return match policy::in_time(rules, rights).await.map_err(|_| OUTAGE)? {
                Ok(_) => Ok(Some((login, None))),
                Err(Refusal::Unsure(cause)) => Err(outage(cause)),
                Err(_) => Ok(None),
            };
        }
        let login = policy::in_time(rules, account::login_for(store, &typed)).await;
        let login = login.map_err(|_| OUTAGE)?.map_err(outage)?;
        let verified = account::verify(store, &login, &credentials.password, client);
        let verified = policy::in_time(rules, verified).await.map_err(|_| OUTAGE)?;
        Ok(verified.map_err(outage)?.map(|verified| (login, verified.app_password)))
    };
    let limits = listener.server.throttle;
    let attempt = shared.logins.attempt(limits, client, &typed, store, verify);
    let (login, app_password) = match attempt.await? {
        Attempt::Passed(passed) => passed,
        Attempt::Failed => return Err(WRONG),
        Attempt::Throttled => return Err(THROTTLED),
    };
    // An authzid grants nothing, but filters may believe it, so it must be the login's to use.
    if let Some(authzid) = &credentials.authzid {
        let rights = rules.senders.rights(store, &login, Proof::Password).await.map_err(outage)?;
        let other = Login::from_text(authzid).map_err(|_| NOT_AUTHORIZED)?;
        let address = other.address_at(rules.site.main_domain()).ok_or(NOT_AUTHORIZED)?;
        let pipeline = shared.intake.pipeline();
        match rights.check_sender(&address, &rules.directory(store, &pipeline)).await {
            Ok(()) => {}
            Err(Refusal::Unsure(cause)) => return Err(outage(cause)),
            Err(_) => return Err(NOT_AUTHORIZED),
        }
    }
    Ok((login, app_password))
}

fn outage(cause: impl std::fmt::Display) -> Reply {
    warn!("cannot check a login: {cause}");
    OUTAGE
}
