//! Who asks for an operation, and what it works with.

use std::fmt::Display;
use std::net::IpAddr;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use http::StatusCode;
use pepsi_directory::Directory;
use pepsi_directory::account::session::Proof;
use pepsi_directory::account::{Account, Attempt, Bearer, Login, Throttle, ThrottleOptions};
use pepsi_mail::{Address, Domain};
use pepsi_pipeline::{Intake, Pipeline, Registry, Site};
use pepsi_store::Store;

use crate::{Failure, Input, ManagedAddresses};

pub struct Call {
    /// How the history and the log name the caller.
    pub who: String,
    pub store: Store,
    pub site: Arc<Site>,
    pub registry: &'static Registry,
    /// The parameters as they were typed. A command has none.
    pub input: Input,
    /// None for a command, which has an operator's rights.
    pub(crate) remote: Option<(Account, PasswordCheck)>,
    pub(crate) intake: Option<Intake>,
    /// The name of the API token that it came with.
    pub token: Option<String>,
    /// Or the secret of its session in the console.
    pub session: Option<Bearer>,
    pub(crate) managed: OnceLock<ManagedAddresses>,
    /// What the log of changes says that it is about.
    pub(crate) object: Mutex<Option<String>>,
}

/// Checks one client's passwords, no more often than the throttle allows.
#[derive(Clone)]
pub struct PasswordCheck {
    pub throttle: Arc<Throttle>,
    pub limits: ThrottleOptions,
    pub client: Option<IpAddr>,
}

impl Call {
    /// From the console or the API.
    pub fn remote(
        user: Account,
        who: String,
        input: Input,
        passwords: PasswordCheck,
        intake: Intake,
    ) -> Self {
        let pipeline = intake.pipeline();
        Self {
            who,
            store: intake.store().clone(),
            site: pipeline.site.clone(),
            registry: pipeline.registry,
            input,
            remote: Some((user, passwords)),
            intake: Some(intake),
            token: None,
            session: None,
            managed: OnceLock::new(),
            object: Mutex::default(),
        }
    }

    /// For advice that names a flag rather than a parameter.
    pub fn is_command(&self) -> bool {
        self.remote.is_none()
    }

    /// Of the whole site. For a limited operator, see [`Call::managed`].
    pub fn is_operator(&self) -> bool {
        self.remote.as_ref().is_none_or(|(user, _)| user.is_admin)
    }

    /// Of the whole site, or of some domains.
    pub fn is_any_operator(&self) -> bool {
        self.remote.as_ref().is_none_or(|(user, _)| user.is_any_operator())
    }

    /// What the caller is an operator for.
    pub fn managed(&self) -> &ManagedAddresses {
        self.managed.get_or_init(|| {
            if self.is_operator() { ManagedAddresses::ALL } else { ManagedAddresses::default() }
        })
    }

    /// Before [`Call::managed`] is first asked, or a limited operator manages nothing.
    pub async fn read_managed(&self) -> Result<(), Failure> {
        if let (Some((user, _)), None) = (&self.remote, self.managed.get()) {
            let pipeline = self.pipeline()?;
            let managed = ManagedAddresses::of(user, Directory::new(&pipeline, &self.store)).await;
            let managed = managed.map_err(Failure::internal)?;
            self.managed.get_or_init(|| managed);
        }
        Ok(())
    }

    /// Fails unless the caller manages this address or `@domain`, which is then the call's object.
    pub fn check_address(&self, name: &impl Display) -> Result<(), Failure> {
        let name = name.to_string();
        self.check(self.managed().has_name(&name), &name)?;
        self.set_object(&name);
        Ok(())
    }

    /// The same for an account.
    pub fn check_account(&self, account: &Account) -> Result<(), Failure> {
        self.check(self.managed().has_account(account), account.login.as_str())?;
        self.set_object(&account.address);
        Ok(())
    }

    /// The same for what belongs to a domain but to none of its addresses, such as its DKIM key.
    pub fn check_domain(&self, domain: &Domain) -> Result<(), Failure> {
        self.check(self.managed().has_domain(domain), domain)?;
        self.set_object(&format!("@{domain}"));
        Ok(())
    }

    /// Fails unless the caller is an operator of the whole site. `what` is such as "make operators".
    pub fn check_operator(&self, what: &str) -> Result<(), Failure> {
        if self.is_operator() {
            return Ok(());
        }
        Err(Failure::forbidden(format!("Only an operator of the whole site can {what}.")))
    }

    /// Names the address or `@domain` that a change is about, for the log. The first one counts.
    pub fn set_object(&self, name: &impl Display) {
        let name = name.to_string();
        let name = name.parse::<Address>().map_or(name, |address| address.mailbox());
        self.object.lock().unwrap_or_else(PoisonError::into_inner).get_or_insert(name);
    }

    pub(crate) fn take_object(&self) -> Option<String> {
        self.object.lock().unwrap_or_else(PoisonError::into_inner).take()
    }

    fn check(&self, is_managed: bool, name: &str) -> Result<(), Failure> {
        if is_managed {
            return Ok(());
        }
        self.check_operator(&format!("act for {name}"))
    }

    /// The caller's account. A command has none.
    pub fn user(&self) -> Result<&Account, Failure> {
        Ok(&self.account()?.0)
    }

    /// Whose things the call is about, spelt as `of` spells an address. An operator names anybody or
    /// nobody, and a user is kept to their own mailbox. A limited operator may name what they manage.
    pub fn owner<T: PartialEq + Display>(
        &self,
        named: Option<T>,
        of: fn(&Address) -> T,
    ) -> Result<Option<T>, Failure> {
        let is_managed = |name: &T| self.managed().has_name(&name.to_string());
        if self.is_operator() || named.as_ref().is_some_and(is_managed) {
            named.iter().for_each(|name| self.set_object(name));
            return Ok(named);
        }
        let address = &self.user()?.address;
        // The account ada+printer is not the account ada.
        if address.canonical() != address.mailbox() {
            return Err(Failure::forbidden(format!("{address} has no mailbox of its own.")));
        }
        let own = of(address);
        if let Some(other) = named.filter(|other| *other != own) {
            if self.is_any_operator() {
                self.check_address(&other)?;
            }
            return Err(Failure::forbidden(format!("You can only act for {address}.")));
        }
        self.set_object(&own);
        Ok(Some(own))
    }

    /// The same, but a limited operator may name nobody too. Keep to [`Call::managed`] then.
    pub fn owner_or_all<T: PartialEq + Display>(
        &self,
        named: Option<T>,
        of: fn(&Address) -> T,
    ) -> Result<Option<T>, Failure> {
        if named.is_none() && self.is_any_operator() { Ok(None) } else { self.owner(named, of) }
    }

    /// Fails unless `password` is the caller's.
    pub async fn check_password(&self, password: &str) -> Result<(), Failure> {
        let (user, check) = self.account()?;
        check.prove(&self.store, &user.login, password).await.map(drop)
    }

    /// Fails if the caller has a second factor, and this is no code of it. Check a password first.
    pub async fn check_code(&self, code: Option<&str>) -> Result<(), Failure> {
        crate::check_code(&self.store, self.user()?, code).await
    }

    /// The route must say [`Needs::Pipeline`](crate::Needs::Pipeline), as for [`Call::pipeline`].
    pub fn intake(&self) -> Result<&Intake, Failure> {
        self.intake.as_ref().ok_or_else(|| Failure::internal("the pipeline has not been read"))
    }

    pub fn pipeline(&self) -> Result<Arc<Pipeline>, Failure> {
        Ok(self.intake()?.pipeline())
    }

    fn account(&self) -> Result<&(Account, PasswordCheck), Failure> {
        self.remote.as_ref().ok_or_else(|| Failure::invalid("A command has no account of its own."))
    }
}

impl PasswordCheck {
    pub async fn prove(
        &self,
        store: &Store,
        login: &Login,
        password: &str,
    ) -> Result<Proof, Failure> {
        let check = Proof::check(store, login, password.as_bytes(), self.client);
        let attempt = self.throttle.attempt(self.limits, self.client, login, store, check);
        let failure = match attempt.await? {
            Attempt::Passed(proof) => return Ok(proof),
            Attempt::Failed => Failure::wrong_password(),
            Attempt::Throttled => Failure::new(
                StatusCode::TOO_MANY_REQUESTS,
                "There were too many wrong passwords. Try again later.",
            ),
        };
        let client = self.client.map(|client| client.to_string());
        tracing::info!(client, %login, reason = failure.text, "console login failed");
        Err(failure)
    }
}
