//! `pepsi init`: sets a server up from a profile, and says what to publish and what to run next.
//!
//! It asks nothing, uses no network but the database's, and replaces no file. If the configuration
//! that it wrote does not load, it takes its files back. A system user that it made stays.

mod arguments;
mod dovecot;
mod draft;
mod render;
mod system_user;

use std::net::IpAddr;
use std::path::{self, Path, PathBuf};

use anyhow::{Context, Result, ensure};
pub use arguments::Arguments;
use pepsi_config::{ConfigFile, Value};
use pepsi_mail::Domain;
use pepsi_net::dkim::Selector;
use pepsi_operation::{data_dir, privileges, say};
use pepsi_pipeline::Pipeline;
use pepsi_privilege::{Account, is_root};
use pepsi_server::ingress::sendmail::DropFolder;
use pepsi_signing::{command as dkim, keys, records};
use pepsi_store::Store;

use self::arguments::{Mailboxes, Profile};
use self::draft::Draft;
use crate::configuration::{self, Configuration, DEFAULT_PATH};

/// The arguments, with a value for each that was left out.
struct Plan {
    given: Arguments,
    config: PathBuf,
    hostname: Domain,
    addresses: Vec<IpAddr>,
    data_dir: PathBuf,
    user: Option<Account>,
    selector: Selector,
    key_file: PathBuf,
}

pub async fn run(arguments: Arguments, path: &Path) -> Result<()> {
    let plan = Plan::of(arguments, path)?;
    let mut draft = Draft::default();
    plan.write(&mut draft)?;
    let configuration = Configuration::read(path).context("these arguments give a faulty file")?;
    let pipeline = &configuration.pipeline;
    let records =
        records::wanted(&records::Presence::of(pipeline, keys::all(pipeline, None).await?)?);
    let written = draft.keep();
    // The database comes last, as opening it gives up root.
    let database = make_database(pipeline).await;

    written.iter().try_for_each(|file| say!("Wrote {}", file.display()))?;
    say!("\nPublish these records in the DNS. `pepsi dns` prints them again.\n")?;
    say!("{}", records::zone_text(&records))?;
    say!("\nThen:\n")?;
    plan.next_commands(path).iter().try_for_each(|line| say!("    {line}"))?;
    if let Err(error) = database {
        say!("\nThe server cannot start yet: {error:#}.")?;
    }
    let has_user_pages = pipeline.file.section("pepsi-console").get("USER_PAGES") == Some("yes");
    if let Some(url) = pipeline.site.public_url.as_ref().filter(|_| has_user_pages) {
        say!("\nUsers log in at {url}/my/ for filter rules, forwarding, vacation and held mail.")?;
    }
    Ok(plan.notes().iter().try_for_each(|note| say!("\n{note}"))?)
}

async fn make_database(Pipeline { site, options, .. }: &Pipeline) -> Result<Store> {
    privileges::drop_all(site)?;
    // Root's `sendmail` must not make it, and may run before the server does.
    DropFolder::new(&site.data_dir).create()?;
    Ok(Store::open(site.store_settings(options)).await?)
}

impl Plan {
    fn of(given: Arguments, path: &Path) -> Result<Self> {
        let config = path::absolute(path)?;
        ensure!(!config.exists(), "{} exists already, and init replaces nothing", path.display());
        given.check()?;
        let label = if given.profile == Profile::SendOnly { "out" } else { "mx" };
        let hostname = match &given.hostname {
            Some(hostname) => hostname.clone(),
            None => format!("{label}.{}", given.domain()).parse().context("give --hostname")?,
        };
        ensure!(
            *given.postmaster.domain() != hostname || given.domains.contains(&hostname),
            "there are no mailboxes at {hostname}, so --postmaster must be at another domain"
        );
        let addresses = match &given.addresses[..] {
            [] => records::public_addresses_of_interfaces(),
            named => named.to_vec(),
        };
        let data_dir = match &given.data_dir {
            Some(folder) => path::absolute(folder)?,
            None => data_dir::usual(&config),
        };
        let user = match &given.user {
            None if is_root() && data_dir::is_system_wide(&config) => {
                Some(system_user::find_or_make(&data_dir)?)
            }
            named => named.clone(),
        };
        if let Some(user) = user.as_ref().filter(|user| !user.is_current()) {
            ensure!(is_root(), "only root can set Pepsi up for the user {}", user.name);
        }
        let selector = Selector::from_text(&dkim::usual_selector()).map_err(anyhow::Error::msg)?;
        let key_file = dkim::key_file(&data_dir.join("dkim"), &selector, given.domain());
        Ok(Self { given, config, hostname, addresses, data_dir, user, selector, key_file })
    }

    fn write(&self, draft: &mut Draft) -> Result<()> {
        let render::Files { config, aliases, dovecot } = render::files(self)?;
        // Any user's `sendmail` may read it, unless that would give a password away.
        let is_secret = configuration::holds_secrets(&ConfigFile::parse(&self.config, &config)?);
        let reader = self.user.as_ref();
        draft.add(&self.config, &config, if is_secret { 0o640 } else { 0o644 }, reader)?;
        draft.add(&self.config.with_file_name("aliases"), &aliases, 0o644, None)?;
        if let Some(text) = &dovecot {
            draft.add(&self.config.with_file_name(dovecot::FILE), text, 0o644, None)?;
        }
        if self.given.self_signed || (dovecot.is_some() && self.given.uses_acme()) {
            let made = rcgen::generate_simple_self_signed([self.hostname.to_string()])?;
            let pem = made.cert.pem() + &made.signing_key.serialize_pem();
            draft.add(&self.config.with_file_name(render::SELF_SIGNED), &pem, 0o600, None)?;
        }
        draft.add_dkim_key(&self.key_file, &self.data_dir, self.user.as_ref())
    }

    fn next_commands(&self, path: &Path) -> Vec<String> {
        let pepsi = match path == Path::new(DEFAULT_PATH) {
            true => "pepsi".to_owned(),
            false => format!("pepsi -c {}", quoted(&path.to_string_lossy())),
        };
        let Arguments { postmaster, profile, .. } = &self.given;
        let mut commands = Vec::new();
        let sender = match profile {
            Profile::Full if self.given.domains.contains(postmaster.domain()) => {
                commands.push(format!("{pepsi} user add {} --admin", quoted(postmaster.as_str())));
                postmaster.to_string()
            }
            _ => format!("postmaster@{}", self.given.domain()),
        };
        if self.given.has_dovecot() {
            let file = self.config.with_file_name(dovecot::FILE);
            commands.push(format!("dovecot -c {}", file.display()));
        }
        commands.push(format!("{pepsi} serve"));
        commands.push(format!("{pepsi} doctor"));
        // Other users may not choose their sender.
        let flag = if is_root() { format!(" -f {}", quoted(&sender)) } else { String::new() };
        let to = quoted(postmaster.as_str());
        commands.push(format!("echo 'Subject: It works' | {pepsi} sendmail{flag} {to}"));
        commands
    }

    fn notes(&self) -> Vec<&'static str> {
        let notes = [
            (
                self.given.mailboxes() == Some(Mailboxes::Builtin),
                "To read and send mail, give a mail client the account's address and password. It \
                 finds\nthe rest by the records above.",
            ),
            (
                self.given.has_dovecot() && self.given.uses_acme(),
                "Dovecot cannot read the certificates that Pepsi gets by ACME, so it has a \
                 self-signed\none. Name a trusted one as ssl_cert and ssl_key in dovecot.conf.",
            ),
            (
                self.given.uses_acme(),
                "Starting the server accepts the terms of service of Let's Encrypt. It has a \
                 self-signed\ncertificate until the address records are published.",
            ),
            (
                is_root() && self.user.is_none(),
                "The server will run as root. To give that up, make a system user, name it as USER \
                 in\n[pepsi], and give it DATA_DIR with chown -R.",
            ),
        ];
        notes.into_iter().filter_map(|(applies, note)| applies.then_some(note)).collect()
    }
}

/// As one word for a shell.
fn quoted(text: &str) -> String {
    match text.chars().all(|c| c.is_alphanumeric() || "/._-+@".contains(c)) {
        true => text.to_owned(),
        false => format!("'{}'", text.replace('\'', r"'\''")),
    }
}
