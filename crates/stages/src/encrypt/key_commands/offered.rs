//! The public keys that a message brings: attached, pasted, or in its Autocrypt header.

use bytes::Bytes;
use pepsi_crypto::{Certificate, Imported, autocrypt};
use pepsi_mail::Address;
use pepsi_mail::mime::Part;
use pepsi_pipeline::{Defer, Message, compute};
use pepsi_store::Store;

/// The body of a larger message is not searched.
const LARGEST_MESSAGE: u64 = 1 << 20;

/// Those that the author added come before the one that the client adds by itself.
pub async fn keys(
    message: &Message,
    author: &Address,
    store: &Store,
) -> Result<Vec<Certificate>, Defer> {
    let mut keys = Vec::new();
    if message.size() <= LARGEST_MESSAGE {
        let body = store.load_body(&message.body).await?;
        let whole = [&message.header.as_bytes()[..], &body].concat();
        keys = compute(move || in_parts(whole.into())).await;
    }
    keys.extend(autocrypt::announced(&message.header, author).map(|it| it.certificate));
    Ok(keys)
}

fn in_parts(message: Bytes) -> Vec<Certificate> {
    let top = Part::parse(&message).ok();
    let contents =
        top.iter().flat_map(Part::leaves).filter_map(|it| it.decode(&message[it.body()]));
    // Whatever its media type says: clients send a key as text, or as mere octets.
    let files = contents.filter_map(|content| pepsi_crypto::import(&content, None).ok());
    let public = |key| match key {
        Imported::Public(certificate) => certificate,
        Imported::Secret(secret) => secret.certificate(),
    };
    files.flatten().map(public).collect()
}
