//! Reads accounts from `/etc/shadow` or a Dovecot passwd-file: `login:password`, and further fields.
//!
//! What limits a login there limits it here, or is remarked on. No message repeats a password or a
//! hash.

use std::collections::HashMap;
use std::path::Path;

use data_encoding::{BASE64, HEXLOWER_PERMISSIVE as HEX};
use jiff::Timestamp;
use pepsi_config::{Problem, Problems, Value, text};
use pepsi_mail::Domain;

use super::{Account, Login, Networks, PasswordHash, foreign_hash, password};

const PLAIN_SCHEMES: &[&str] = &["PLAIN", "CLEAR", "CLEARTEXT"];
/// Dovecot's extra fields that refuse every login.
const BARRING_FIELDS: &[&str] = &["nologin", "fail"];
/// Those that limit nothing.
const HARMLESS_FIELDS: &[&str] = &["nodelay", "reason"];
const DAY: i64 = 86_400;

#[derive(Default)]
pub struct Import {
    pub accounts: Vec<Account>,
    /// Such as the system's own users.
    pub without_password: Vec<Login>,
    /// What the postmaster must know about an account, since it works otherwise than before.
    pub remarks: Vec<(Login, String)>,
}

/// What the fields after the password say.
#[derive(Default)]
struct Limits {
    is_barred: bool,
    networks: Networks,
    remarks: Vec<String>,
}

/// A login without a domain gets its address at `domain`. Problems name `path` as their place.
pub async fn read(
    path: &Path,
    content: &str,
    domain: &Domain,
    now: Timestamp,
) -> Result<Import, Problems> {
    let (mut import, mut problems) = (Import::default(), Problems::default());
    let mut first_lines = HashMap::new();
    for line in text::lines(path, content) {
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
        let [login, password, ref rest @ ..] = fields[..] else {
            return Err("expected login:password, with a colon".into());
        };
        let login = Login::from_text(login)?;
        // `passwd -l` puts this mark before the hash.
        let unlocked = password.trim_start_matches('!');
        if unlocked.is_empty() || unlocked == "x" || unlocked.starts_with('*') {
            self.without_password.push(login.clone());
            return Ok(login);
        }
        let named = |reason| format!("{login}: {reason}");
        let mut limits = Limits::read(rest, now).map_err(named)?;
        let hash = hash_of(unlocked, &mut limits.remarks).await.map_err(named)?;
        self.accounts.push(Account {
            is_admin: false,
            domains: Vec::new(),
            address: login.address_at(domain).ok_or(format!("{login} is not a mail address"))?,
            login: login.clone(),
            is_enabled: unlocked == password && !limits.is_barred,
            password: hash,
            created_at: now,
            networks: limits.networks,
        });
        self.remarks.extend(limits.remarks.into_iter().map(|remark| (login.clone(), remark)));
        Ok(login)
    }
}

impl Limits {
    fn read(fields: &[&str], now: Timestamp) -> Result<Self, String> {
        let days = fields.iter().map(|it| (!it.is_empty()).then(|| it.parse::<i64>()).transpose());
        match days.collect::<Result<Vec<_>, _>>() {
            Ok(days) => Ok(Self::of_shadow(&days, now.as_second() / DAY)),
            Err(_) => Self::of_dovecot(fields),
        }
    }

    /// The fields of shadow(5), which count days.
    fn of_shadow(days: &[Option<i64>], today: i64) -> Self {
        let day = |at: usize| days.get(at).copied().flatten().filter(|day| *day >= 0);
        let [changed, max_age, grace, expiry] = [0, 2, 4, 5].map(day);
        let lapse = || changed?.checked_add(max_age?)?.checked_add(grace?);
        let mut limits = Self::default();
        let Some(end) = expiry.into_iter().chain(lapse()).min() else { return limits };
        limits.is_barred = end <= today;
        if !limits.is_barred
            && let Ok(end) = Timestamp::from_second(end.saturating_mul(DAY))
        {
            let end = end.strftime("%F");
            limits.remarks.push(format!("it was to expire on {end}; disable it then"));
        }
        limits
    }

    /// `uid:gid:gecos:home:shell:extra fields`. The last may hold colons, and people miscount them.
    fn of_dovecot(fields: &[&str]) -> Result<Self, String> {
        let is_limit = |word: &str| {
            let name = word.split('=').next().unwrap_or_default();
            BARRING_FIELDS.contains(&name)
                || name.starts_with("allow_")
                || name.starts_with("userdb_")
        };
        let first = fields.iter().take(5).position(|it| it.split_whitespace().any(is_limit));
        let extras = fields.get(first.unwrap_or(5)..).unwrap_or_default().join(":");
        let mut limits = Self::default();
        for extra in extras.split_whitespace().map(|extra| extra.trim_start_matches(':')) {
            let (name, value) = extra.split_once('=').unwrap_or((extra, ""));
            let name = name.trim_end_matches(':');
            if name == "allow_nets" {
                let networks =
                    Networks::from_text(value).map_err(|why| format!("{name}: {why}"))?;
                limits.is_barred |= networks.0.is_empty();
                limits.networks.0.extend(networks.0);
            } else if BARRING_FIELDS.contains(&name) {
                limits.is_barred = true;
            } else if name.starts_with("userdb_") {
                limits.remarks.push(format!("{name} concerns Dovecot's mailbox, and is left out"));
            } else if !name.is_empty() && !HARMLESS_FIELDS.contains(&name) {
                limits.is_barred = true;
                limits.remarks.push(format!(
                    "it is disabled, since Pepsi cannot heed {name}; `pepsi user enable` allows it"
                ));
            }
        }
        Ok(limits)
    }
}

async fn hash_of(field: &str, remarks: &mut Vec<String>) -> Result<PasswordHash, String> {
    let labelled = field.strip_prefix('{').and_then(|rest| rest.split_once('}'));
    let (scheme, rest) = labelled.unwrap_or(("CRYPT", field));
    let scheme = scheme.to_ascii_uppercase();
    let (name, encoding) = scheme.split_once('.').unwrap_or((&scheme, ""));
    if !PLAIN_SCHEMES.contains(&name) {
        return foreign_hash::read(&scheme, rest);
    }
    let plain = match encoding {
        "" => Ok(rest.as_bytes().to_vec()),
        "HEX" => HEX.decode(rest.as_bytes()),
        _ => BASE64.decode(rest.as_bytes()),
    };
    let plain = plain.map_err(|_| format!("the password is not in {encoding}"))?;
    if password::check_strength(&String::from_utf8_lossy(&plain)).is_err() {
        remarks.push("its password is easy to guess; `pepsi user passwd` sets another".into());
    }
    PasswordHash::of_existing(&plain).await
}
