//! Adds the accounts of a password file. Existing ones are left alone, so that it can be run again.

use std::collections::HashSet;
use std::path::Path;

use jiff::Timestamp;
use pepsi_directory::account::{self, Account, import};
use pepsi_directory::{ClaimError, Claimant, Directory};
use pepsi_mail::Domain;
use pepsi_operation::{
    Call, Confirm, Failure, Needs, Notice, Operation, Question, Route, Upload, Verbatim, output,
    request,
};
use pepsi_pipeline::Site;
use serde::Serialize;
use utoipa::ToSchema;

use super::change::{finish_earlier, names_of};

/// How many accounts go into one commit.
const SLICE: usize = 500;
const MOST_PREVIEWED: usize = 100;

request! {
    /// Adds the accounts of a shadow file or a Dovecot passwd-file, with their passwords.
    pub struct Import {
        pub text: Verbatim,
        /// Instead of `text`.
        pub file: Upload,
        /// What errors call the text.
        pub file_name: String = "text",
        /// For logins without a domain. Without it, the first of DOMAINS.
        pub domain: Option<Domain>,
    }
}

#[derive(Serialize, ToSchema)]
pub struct ImportedUsers {
    added: usize,
    /// How many logins had an account already.
    present: usize,
    #[serde(flatten)]
    pub notice: Notice,
}

impl Operation for Import {
    const ROUTE: Route =
        Route::post("/users/import").for_domains().needs(Needs::PipelineAndNewStore);
    type Response = ImportedUsers;

    async fn run(self, call: &Call) -> Result<ImportedUsers, Failure> {
        add(call, self.read_for(call).await?).await
    }
}

impl Confirm for Import {
    async fn question(self, call: &Call) -> Result<Question, Failure> {
        let read = self.read_for(call).await?;
        let plan = Plan::of(call, &read).await?;
        let remarks = plan.remarks(call, &read);
        if plan.new.is_empty() {
            return Err(
                Failure::invalid(format!("There is no account to add.{remarks}")).at("text")
            );
        }
        let names = output::some_of(plan.new.iter().map(|it| &it.address), MOST_PREVIEWED);
        let count = plan.new.len();
        let title = format!("Import {count} account{}?", if count == 1 { "" } else { "s" });
        Ok(Question::new(title, format!("New: {names}.{remarks}"), "Import"))
    }
}

impl Import {
    async fn read_for(mut self, call: &Call) -> Result<import::Import, Failure> {
        if !self.file.0.is_empty() {
            if !self.text.0.trim().is_empty() {
                return Err(Failure::invalid("Give either a text or a file.").at("text"));
            }
            self.text.0 = pepsi_config::text::decode(&self.file.0);
        }
        let mut result = self.read_accounts(&call.site, call.store.now()).await;
        if let (Err(failure), Some(_)) = (&mut result, &call.session) {
            failure.text = failure.text.replace("text:", "Line ").replace("text has", "This has");
        }
        result.map_err(|it| it.at("text"))
    }

    /// It needs no database, so a command need make none for a faulty file.
    pub async fn read_accounts(
        &self,
        site: &Site,
        now: Timestamp,
    ) -> Result<import::Import, Failure> {
        let domain = self.domain.as_ref().unwrap_or(site.main_domain());
        let read = import::read(Path::new(&self.file_name), &self.text.0, domain, now).await;
        let read = read.map_err(|problems| Failure::invalid(problems.to_string()))?;
        if read.accounts.is_empty() {
            return Err(Failure::invalid(format!(
                "{} has no login with a password",
                self.file_name
            )));
        }
        Ok(read)
    }
}

pub async fn add(call: &Call, read: import::Import) -> Result<ImportedUsers, Failure> {
    let plan = Plan::of(call, &read).await?;
    let Plan { new, old, .. } = &plan;
    let names = Vec::from_iter(new.iter().flat_map(|account| names_of(account)));
    finish_earlier(call.intake()?, &names).await?;
    for slice in new.chunks(SLICE) {
        let addresses = slice.iter().map(|account| account.address.clone()).collect();
        let writes = slice.iter().map(|account| account.insert()).collect();
        super::claim(call, addresses, writes).await?;
    }

    let text = format!("Imported {} account(s).{}", new.len(), plan.remarks(call, &read));
    Ok(ImportedUsers { added: new.len(), present: old.len(), notice: Notice::new(text) })
}

/// What an import would do.
struct Plan<'a> {
    new: Vec<&'a Account>,
    old: Vec<&'a Account>,
    /// A line for each whose address is not free.
    skipped: String,
}

impl<'a> Plan<'a> {
    async fn of(call: &Call, read: &'a import::Import) -> Result<Self, Failure> {
        if !call.is_operator() {
            for Account { login, address, .. } in &read.accounts {
                super::check_new_names(call, Some(login), address)?;
            }
        }
        let existing = account::list(&call.store).await?;
        let logins = HashSet::<_>::from_iter(existing.iter().map(|account| &account.login));
        let pipeline = call.pipeline()?;
        let directory = Directory::new(&pipeline, &call.store);
        let mut taken = HashSet::<_>::from_iter(existing.iter().map(|it| it.address.canonical()));
        let mut old = Vec::new();
        let mut new = Vec::new();
        let mut skipped = String::new();
        for account @ Account { login, address, .. } in &read.accounts {
            if logins.contains(login) {
                old.push(account);
                continue;
            }
            if !taken.insert(address.canonical()) {
                return Err(Failure::invalid(format!(
                    "{login}: {address} belongs to another account"
                )));
            }
            match directory.check_free(address, Claimant::Account).await {
                Ok(()) => new.push(account),
                // Such as root, which is an alias on most sites.
                Err(why @ (ClaimError::Taken(..) | ClaimError::NotFree(..))) => {
                    skipped += &format!("\nSkipped {login}, since {why}.")
                }
                Err(error) => return Err(error.into()),
            }
        }
        Ok(Self { new, old, skipped })
    }

    /// Each begins a new line.
    fn remarks(&self, call: &Call, read: &import::Import) -> String {
        let Self { new, old, skipped } = self;
        let mut text = String::new();
        let locked = new.iter().filter(|account| !account.is_enabled);
        let restricted = new.iter().filter(|account| !account.networks.0.is_empty());
        let remarks: [(_, Vec<_>); 4] = [
            ("Disabled", locked.map(|account| &account.login).collect()),
            ("Restricted by allow_nets", restricted.map(|account| &account.login).collect()),
            ("Left as they were", old.iter().map(|account| &account.login).collect()),
            ("Skipped for lack of a password", read.without_password.iter().collect()),
        ];
        for (remark, logins) in remarks.into_iter().filter(|(_, logins)| !logins.is_empty()) {
            text += &format!("\n{remark}: {}.", output::some_of(logins, 20));
        }
        text += skipped;
        let added = HashSet::<_>::from_iter(new.iter().map(|account| &account.login));
        for (login, remark) in read.remarks.iter().filter(|(login, _)| added.contains(login)) {
            let advice = remark.find("; `pepsi ").filter(|_| !call.is_command());
            text += &format!("\n{login}: {}.", &remark[..advice.unwrap_or(remark.len())]);
        }
        text
    }
}
