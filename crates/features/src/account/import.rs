//! Reads accounts from `/etc/shadow` or a Dovecot passwd-file: `login:password`, and further
//! fields that do not matter here. No message repeats a password or a hash.

use std::collections::HashMap;
use std::path::Path;

use jiff::Timestamp;
use pepsi_config::{Problem, Problems, Value, text};
use pepsi_mail::Domain;

use super::{Account, Login, PasswordHash};

/// Dovecot's names for the hashes that say themselves what they are.
const CRYPT_SCHEMES: &[&str] =
    &["CRYPT", "SHA256-CRYPT", "SHA512-CRYPT", "BLF-CRYPT", "ARGON2I", "ARGON2ID"];
const PLAIN_SCHEMES: &[&str] = &["PLAIN", "CLEAR", "CLEARTEXT"];

/// Shadow's eighth field: the day on which the account expires.
const EXPIRY_FIELD: usize = 7;

#[derive(Default)]
pub struct Import {
    pub accounts: Vec<Account>,
    /// Such as the system's own users.
    pub without_password: Vec<Login>,
}

/// A login without a domain gets its address at `domain`.
pub async fn read(path: &Path, domain: &Domain, now: Timestamp) -> Result<Import, Problems> {
    let content = text::read(path)?;
    let (mut import, mut problems) = (Import::default(), Problems::default());
    let mut first_lines = HashMap::new();
    for line in text::lines(path, &content) {
        let Some(line) = problems.absorb(line) else { continue };
        let added = import.add(line.text, domain, now).await.and_then(|login| {
            match first_lines.insert(login.clone(), line.number) {
                Some(first) => Err(format!("{login} is on line {first} too")),
                None => Ok(()),
            }
        });
        problems.absorb(added.map_err(|reason| Problem::at(path, line.number, reason)));
    }
    problems.or(import)
}

impl Import {
    async fn add(&mut self, line: &str, domain: &Domain, now: Timestamp) -> Result<Login, String> {
        let fields: Vec<_> = line.split(':').map(str::trim).collect();
        let [login, password, ..] = fields[..] else {
            return Err("expected login:password, with a colon".into());
        };
        let login = Login::from_text(login)?;
        // `passwd -l` puts this mark before the hash.
        let unlocked = password.trim_start_matches('!');
        if unlocked.is_empty() || unlocked == "x" || unlocked.starts_with('*') {
            self.without_password.push(login.clone());
            return Ok(login);
        }
        let expiry = fields.get(EXPIRY_FIELD).and_then(|day| day.parse::<i64>().ok());
        let has_expired = expiry.is_some_and(|day| day >= 0 && day <= now.as_second() / 86_400);
        let mut extras = fields.iter().skip(2).flat_map(|field| field.split_whitespace());
        let is_barred = extras.any(|extra| extra.split('=').next() == Some("nologin"));
        self.accounts.push(Account {
            is_admin: false,
            address: login.address_at(domain).ok_or(format!("{login} is not a mail address"))?,
            login: login.clone(),
            is_enabled: unlocked == password && !has_expired && !is_barred,
            password: hash_of(unlocked).await.map_err(|reason| format!("{login}: {reason}"))?,
            created_at: now,
        });
        Ok(login)
    }
}

async fn hash_of(field: &str) -> Result<PasswordHash, String> {
    let Some((scheme, rest)) = field.strip_prefix('{').and_then(|rest| rest.split_once('}')) else {
        return PasswordHash::foreign(field);
    };
    match scheme.to_ascii_uppercase().as_str() {
        scheme if PLAIN_SCHEMES.contains(&scheme) => PasswordHash::new(rest.as_bytes()).await,
        scheme if CRYPT_SCHEMES.contains(&scheme) => PasswordHash::foreign(rest),
        scheme => Err(format!("the scheme {scheme} cannot be imported; set a new password")),
    }
}
