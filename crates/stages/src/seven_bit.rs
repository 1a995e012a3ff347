//! Makes a message 7-bit before it is signed, as a conversion on the way would break the signature
//! (RFC 6376 §5.3).

use pepsi_mail::Header;
use pepsi_mail::mime::{self, HeaderBytes};
use pepsi_pipeline::{Defer, Message, compute_if_large};
use pepsi_store::Store;

use crate::delivery::declares_utf8;

/// Converts what it can, and says for the history what became of an 8-bit body.
pub async fn convert(message: &mut Message, store: &Store) -> Result<Option<String>, Defer> {
    let headers = if declares_utf8(message) { HeaderBytes::Utf8 } else { HeaderBytes::Undeclared };
    let header = message.header.clone();
    if headers == HeaderBytes::Utf8 {
        // With an address in UTF-8, the message travels by SMTPUTF8 or not at all.
        let to_ascii = move || mime::to_ascii(&header).unwrap_or(header);
        message.header = compute_if_large(message, to_ascii).await;
    }
    if !message.body.is_8bit() {
        return Ok(None);
    }
    let whole = store.load_message(&message.header, &message.body).await?;
    let to_7bit = move || {
        mime::to_7bit(&whole, headers).or_else(|_| mime::to_7bit(&whole, HeaderBytes::Undeclared))
    };
    Ok(Some(match compute_if_large(message, to_7bit).await {
        Ok(converted) => {
            let (header, body) = Header::split(converted);
            (message.header, message.body) = (header, body.into());
            "made 7-bit first".into()
        }
        Err(reason) => format!("left 8-bit, as {reason}"),
    }))
}
