//! What the console asks before it changes a key.

use pepsi_crypto::Suite;
use pepsi_mail::Address;
use pepsi_operation::{Call, Confirm, Failure, Notice, Operation, Question, Route, request};

use super::operations::{Action, Change, explain};
use super::{Role, manage};

request! {
    /// Makes a first identity. It is the one change that needs no question.
    pub struct Generate {
        address: Address,
        suite: Suite = "curve25519",
    }
}

impl Operation for Generate {
    const ROUTE: Route = Route::post("/keys/generate").for_domains();
    type Response = Notice;

    async fn run(self, call: &Call) -> Result<Notice, Failure> {
        let Self { address, suite } = self;
        let change = Change { address: Some(address), suite, ..Change::new(Action::Generate) };
        change.run(call).await.map_err(|failure| failure.at("address"))
    }
}

impl Confirm for Change {
    async fn question(self, call: &Call) -> Result<Question, Failure> {
        self.check_rights(call).await?;
        if matches!(self.action, Action::Generate | Action::Rotate) {
            let missing = || Failure::invalid("Fill this in.").at("address");
            let title = format!("Replace the key of {}?", self.address.ok_or_else(missing)?);
            let text = "A new key is published, and signs from now on. The old one still decrypts.";
            return Ok(Question::new(title, text, "Replace it"));
        }
        let key = self.key.ok_or_else(|| Failure::invalid("Choose a key."))?;
        let rows = manage::select_rows(&call.store, &key, self.role, self.address.as_ref()).await;
        let row = rows.map_err(|it| explain(call, it))?.remove(0);
        let (verb, effect) = match (self.action, row.role) {
            (Action::Pin, _) => ("Pin", "It is then trusted above any key that is discovered."),
            (Action::Retire, Role::Identity) => {
                ("Retire", "It stops signing and being published. It still decrypts.")
            }
            (Action::Retire, _) => {
                ("Retire", "Mail goes as if this key were unknown, so perhaps in the clear.")
            }
            (Action::Revoke, _) => {
                ("Revoke", "It is never used again, and cannot be restored. It still decrypts.")
            }
            (_, Role::Identity) => (
                "Remove",
                "Its private key is deleted, so mail that is encrypted to it can never be read. \
                 If you retire it instead, it still decrypts.",
            ),
            (_, Role::Anchor) => (
                "Remove",
                "The certificates that it has issued are no longer believed. Nobody's key is removed.",
            ),
            _ => ("Remove", "Nothing is encrypted to it any more, so mail may go in the clear."),
        };
        let fingerprint = row.certificate.fingerprint();
        let title = match row.role {
            Role::Anchor => {
                let name = row.authority_name().unwrap_or_else(|| "without a name".into());
                format!("{verb} the authority {name}?")
            }
            _ => format!("{verb} this key of {}?", row.address),
        };
        let mut text = format!("{effect} Its fingerprint is {fingerprint}.");
        if self.action != Action::Remove && row.certificate.addresses().len() > 1 {
            text += " This counts for its other addresses too.";
        }
        let question = Question::new(title, text, &format!("{verb} it"));
        let deletes_secret = self.action == Action::Remove && row.role == Role::Identity;
        Ok(if deletes_secret { question.with("secret", "yes") } else { question })
    }
}
