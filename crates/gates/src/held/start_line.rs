//! What a user's start page says of her held mail.

use pepsi_mail::Address;
use pepsi_operation::{Call, Failure, Input, Operation, Request};
use pepsi_web::console::StartLine;

use super::operations::List;

pub const START_LINE: StartLine =
    StartLine { path: "/held", read: |call, address| Box::pin(line(call, address)) };

async fn line(call: &Call, address: &Address) -> Result<String, Failure> {
    let list = List::read(&Input::read([("address", address.as_str())], "", b"")?)?;
    let held = list.run(call).await?;
    Ok(match held.messages.len() {
        0 => "Nothing is held.".into(),
        count if held.next.is_some() => format!("More than {count} messages are held."),
        1 => "1 message is held.".into(),
        count => format!("{count} messages are held."),
    })
}
