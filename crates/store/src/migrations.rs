//! The schema, as numbered steps. A released step never changes: add another.

use crate::engine::Engine;
use crate::table::{Table, table};
use crate::{Error, Result};

pub(crate) struct Migration {
    pub sqlite: &'static str,
    pub postgres: &'static str,
    tables: &'static [Table],
}

/// A step from `migrations/NAME.sql`, or from a file for each engine. After it come those of its
/// tables that need a [`Table`].
macro_rules! migration {
    (per_engine: $name:literal $(, $table:expr)*) => {
        Migration {
            sqlite: include_str!(concat!("../migrations/", $name, ".sqlite.sql")),
            postgres: include_str!(concat!("../migrations/", $name, ".postgres.sql")),
            tables: &[$($table),*],
        }
    };
    ($name:literal $(, $table:expr)*) => {
        Migration {
            sqlite: include_str!(concat!("../migrations/", $name, ".sql")),
            postgres: include_str!(concat!("../migrations/", $name, ".sql")),
            tables: &[$($table),*],
        }
    };
}

/// The schema's version is the number of steps applied.
const MIGRATIONS: &[Migration] = &[
    migration!(per_engine: "0001_queue",
        table("workqueue").not_for_explain(),
        table("body_chunk").not_for_explain(),
        table("loose_body").not_for_explain(),
        table("history").not_for_explain(),
        table("node").not_for_explain(),
        table("wait_key").not_for_explain(),
        table("once").expiring("name")
    ),
    migration!(
        "0002_reports",
        table("tls_session").expiring("day, domain, digest").not_for_explain(),
        table("report_job").expiring("kind, day, domain")
    ),
    migration!("0003_mta_sts", table("mta_sts_policy").expiring("domain")),
    migration!(
        "0004_dmarc",
        table("dmarc_result").expiring("day, domain, digest").not_for_explain()
    ),
    migration!(
        "0005_secrets",
        table("srs_sender").expiring("token"),
        table("greylist").expiring("slot").waits(&["passes_at"]).not_for_explain()
    ),
    migration!(per_engine: "0006_decrypted"),
    migration!("0007_keys", table("peer_key").expiring("address, trust, fingerprint")),
    migration!("0008_settings", table("auto_reply").expiring("address")),
    migration!("0009_accounts", table("sending_count").expiring("login")),
    migration!(
        "0010_key_request",
        table("key_request").expiring("address").waits(&["due_at", "fresh_until"])
    ),
    migration!("0011_secure_link", table("secure_link").expiring("id")),
    migration!("0012_held_mail"),
    migration!("0013_whitelist"),
    migration!("0014_payment", table("payment_order").expiring("id")),
    migration!("0015_challenge", table("challenge").expiring("cookie")),
    migration!("0016_lists"),
    migration!("0017_list_bounce"),
    migration!("0018_list_digest", table("list_digest_post").expiring("body_id")),
    migration!("0019_certificates", table("certificate").expiring("directory, name")),
    migration!(
        "0020_console",
        table("console_session").expiring("digest"),
        table("api_token").expiring("name")
    ),
    migration!(
        "0021_list_decisions",
        table("list_held_post").expiring("id"),
        table("list_request").expiring("id")
    ),
    migration!("0022_samples", table("queue_sample").expiring("minute")),
    migration!("0023_list_approval"),
    migration!(
        "0024_key_sources",
        table("key_directory").expiring("domain"),
        table("key_server").expiring("url").waits(&["expires_at"])
    ),
    migration!(
        "0025_revocation",
        table("revocation_check").expiring("fingerprint").waits(&["due_at", "fresh_until"])
    ),
    migration!("0026_account_networks"),
    migration!("0027_shared_header"),
    migration!("0028_provider_status", table("provider_status").expiring("node").not_for_explain()),
    migration!("0029_aliases"),
    migration!("0030_key_requester"),
    migration!("0031_removed_accounts", table("removed_mail").not_for_explain()),
    migration!("0032_domains"),
    migration!("0033_removed_was_local"),
    migration!(per_engine: "0034_mailboxes",
        table("folder_message").not_for_explain(),
        table("folder_keyword").not_for_explain(),
        table("expunged").not_for_explain(),
        table("content").not_for_explain(),
        table("content_chunk").not_for_explain(),
        table("content_text").not_for_explain(),
        table("content_trigrams").not_for_explain(),
        table("loose_content").not_for_explain()
    ),
    migration!("0035_imported", table("imported").not_for_explain()),
    migration!("0036_sieve"),
    migration!("0037_app_passwords_and_quota_warnings"),
    migration!("0038_operators", table("change_log").expiring("id").not_for_explain()),
    migration!("0039_forms", table("posted_form").expiring("digest").not_for_explain()),
    migration!("0040_block_lists"),
    migration!(
        "0041_stolen_accounts",
        table("sending_event").expiring("login, kind, item").not_for_explain(),
        table("login_throttle").expiring("slot, process").not_for_explain()
    ),
    migration!(
        "0042_received_reports",
        table("received_report").expiring("digest, sender").not_for_explain()
    ),
    migration!("0043_second_factor", table("second_factor").expiring("login")),
    migration!(
        "0044_spam",
        table("spam_lesson").not_for_explain(),
        table("spam_model").not_for_explain()
    ),
    migration!(
        "0045_invitations_and_checks",
        table("invitation").expiring("login").not_for_explain(),
        table("doctor_result").not_for_explain()
    ),
    migration!(per_engine: "0046_history_index",
        table("history_unindexed").not_for_explain(),
        table("history_term").not_for_explain(),
        table("history_hour").not_for_explain(),
        table("history_start").expiring("address").not_for_explain()
    ),
    migration!("0047_list_archive", table("list_archive_post").expiring("id").not_for_explain()),
];

pub(crate) fn tables() -> impl Iterator<Item = &'static Table> {
    MIGRATIONS.iter().flat_map(|migration| migration.tables)
}

pub(crate) const CREATE_VERSION_TABLE: &str =
    "CREATE TABLE IF NOT EXISTS schema_version (version BIGINT NOT NULL)";
pub(crate) const READ_VERSION: &str = "SELECT COALESCE(MAX(version), 0) FROM schema_version";

pub(crate) async fn apply(engine: &Engine) -> Result<()> {
    // Most starts have nothing to do, and should not wait for the lock to learn that.
    match version(engine).await {
        Ok(version) if known(version)? == MIGRATIONS.len() => Ok(()),
        _ => engine.migrate().await,
    }
}

/// 0 if nothing has made the schema yet.
pub(crate) async fn version(engine: &Engine) -> Result<i64> {
    match engine.query(crate::sql!(READ_VERSION)).await {
        Ok(mut records) => records.pop().map_or(Ok(0), |mut record| record.take()),
        Err(Error::Data(_)) => Ok(0),
        Err(outage) => Err(outage),
    }
}

/// Fails unless the schema is there and up to date.
pub(crate) async fn check(engine: &Engine) -> Result<()> {
    match known(version(engine).await?)? {
        version if version == MIGRATIONS.len() => Ok(()),
        0 => Err(Error::Data(
            "the database has no tables of Pepsi's; is it the right one, and has the server been \
             started?"
                .into(),
        )),
        version => Err(Error::Data(format!(
            "the database has schema version {version}, of an older Pepsi; restart the server, \
             which migrates it"
        ))),
    }
}

pub(crate) type Dialect = fn(&Migration) -> &'static str;

/// The SQL that brings a schema of `version` up to date.
pub(crate) fn script(version: i64, dialect: Dialect) -> Result<String> {
    Ok(join(known(version)?..MIGRATIONS.len(), dialect))
}

/// The SQL that makes the schema of `version` from nothing.
pub(crate) fn script_up_to(version: i64, dialect: Dialect) -> Result<String> {
    Ok(join(0..known(version)?, dialect))
}

fn known(version: i64) -> Result<usize> {
    let newest = MIGRATIONS.len();
    usize::try_from(version).ok().filter(|&version| version <= newest).ok_or_else(|| {
        Error::Data(format!(
            "the database has schema version {version}, but this Pepsi knows only versions up to \
             {newest}; run a newer Pepsi"
        ))
    })
}

fn join(steps: std::ops::Range<usize>, dialect: Dialect) -> String {
    let recorded = |index: usize| {
        let (step, version) = (dialect(&MIGRATIONS[index]), index + 1);
        format!("{step}\nINSERT INTO schema_version (version) VALUES ({version});\n")
    };
    steps.map(recorded).collect()
}
