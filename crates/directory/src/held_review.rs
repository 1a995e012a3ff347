//! Requests to look at held mail again, since a setting or a whitelist has changed.

use pepsi_store::{Result, Statement, Store, sql};

/// The write that goes with such a change. `sender` has joined the whitelist `scope`, or is empty.
pub fn request(scope: &str, sender: &str) -> Statement {
    // The update locks an older request, which so cannot be taken before this change is committed.
    let upsert = "INSERT INTO held_review (scope, sender) SELECT $1, $2
                  WHERE EXISTS (SELECT 1 FROM held_mail)
                  ON CONFLICT (scope, sender) DO UPDATE SET sender = excluded.sender";
    sql!(upsert, scope, sender)
}

/// Deletes all requests, and gives the scope and the sender of each.
pub async fn take(store: &Store) -> Result<Vec<(String, String)>> {
    let mut requests = Vec::new();
    if store.query_first(sql!("SELECT 1 FROM held_review LIMIT 1")).await?.is_some() {
        let delete = sql!("DELETE FROM held_review RETURNING scope, sender");
        for mut record in store.execute(delete).await? {
            requests.push((record.take()?, record.take()?));
        }
    }
    Ok(requests)
}
