//! The stages that branch, deliver locally and report.

mod aliases;
mod bounce;
mod branching;
mod custom;
mod lmtp;
mod maildir;
mod srs;
mod verify;

use crate::support::{TestServer, TestServerBuilder};

const HELLO: &str = "Subject: hello\nMessage-ID: <1@example.org>\n\nThe body.\n";

/// A server that lacks only `init`. Its stage `mailbox` delivers into `mail/USER`, as `bounce` does.
fn with_mailboxes() -> TestServerBuilder {
    TestServer::builder().config(
        "[stage-bounce]
        PROGRAM = bounce
        NEXT_STAGE = mailbox
        [stage-mailbox]
        PROGRAM = relay-to-maildir
        MAILDIR = mail/{user}
        BOUNCE_STAGE = bounce",
    )
}
