//! What `pepsi secret retire` first does with the second factors that the generation wraps.

use anyhow::{Context, Result};
use pepsi_directory::account::second_factor::wrapping;
use pepsi_operation::{Rewrapping, say};
use pepsi_store::{Store, secret};

pub const REWRAPPING: Rewrapping = Rewrapping {
    secret: wrapping::SECRET,
    run: |store, generation, discard| Box::pin(rewrap(store, generation, discard)),
};

async fn rewrap(store: &Store, generation: u32, discard: bool) -> Result<()> {
    match wrapping::rewrap(store, generation).await {
        Ok(0) => {}
        Ok(count) => say!("Second factors moved to the newest generation: {count}.")?,
        Err(_) if discard && secret::is_lost(store, wrapping::SECRET, generation).await? => {
            for login in wrapping::discard(store, generation).await? {
                say!("{login} now needs a recovery code, or `pepsi user second-factor reset`.")?;
            }
        }
        Err(error) => {
            return Err(error).context(
                "cannot unwrap its second factors; if its file is lost, --discard-keys voids them",
            );
        }
    }
    Ok(())
}
