//! Turns a message into links: first the heavy part, which needs no database, then the writes.

use std::sync::Arc;

use bytes::Bytes;
use jiff::Timestamp;
use pepsi_config::StageName;
use pepsi_mail::{Address, Header};
use pepsi_pipeline::{ReaderLanguage, Site};
use pepsi_store::{Message, QueueId, Result, Store, Transaction, later};

use super::cipher::{Key, random};
use super::unlock::Access;
use super::{Content, Link, Passcode, Terms, Token, letters};

/// Who makes links, and on what terms.
#[derive(Clone)]
pub struct Issuer {
    pub terms: Terms,
    /// Without a final slash.
    pub public_url: String,
    pub site: Arc<Site>,
    /// Where the notices and the replies enter the pipeline.
    pub reply_stage: StageName,
}

/// A sealed message with its links, none of it stored yet.
pub struct Deposit {
    sealed: Bytes,
    links: Vec<Link>,
    notices: Notices,
    expires_at: Timestamp,
}

/// The only copies of the links and the passcodes.
#[derive(Default)]
pub struct Notices {
    /// For each recipient in turn, the link's id and the message that carries the link.
    pub links: Vec<(String, (Header, Bytes))>,
    /// For the sender, unless there was no recipient.
    pub passcodes: Option<Message>,
}

impl Issuer {
    /// Gives each recipient a link and a passcode of their own. This computes for a while.
    pub fn seal(
        &self,
        (header, body): (&Header, &Bytes),
        queue_id: QueueId,
        sender: &Address,
        recipients: &[Address],
        language: ReaderLanguage,
        now: Timestamp,
    ) -> Result<Deposit> {
        let (content, mut plain) = Content::extract(header, body);
        let start = plain.len();
        serde_json::to_writer(&mut plain, &content).map_err(|_| super::cipher::CipherError)?;
        let access = Access { key: Key(random()?), content: start..plain.len() };
        let sealed = access.key.seal_pieces(&plain)?.into();

        let expires_at = later(now, self.terms.link_lifetime);
        let mut links = Vec::new();
        let mut notices = Notices::default();
        let mut passcodes = Vec::new();
        for recipient in recipients {
            let token = Token::new()?;
            let passcode = Passcode::new()?;
            let link = Link {
                id: token.id(),
                queue_id,
                sender: sender.clone(),
                recipient: recipient.clone(),
                created_at: now,
                expires_at,
                opened_at: None,
                guesses_left: self.terms.link_guesses.get().try_into().unwrap_or(u32::MAX),
                replies_left: self.terms.link_replies,
                removal: None,
                reply_stage: self.reply_stage.clone(),
                body_id: 0,
                sealed_key: token.key_with(&passcode)?.seal(&access.to_bytes())?.into(),
                ticket_salt: random::<32>()?.to_vec().into(),
            };
            let notice = letters::link(self, &link, &token, header, language);
            notices.links.push((link.id.clone(), notice));
            passcodes.push((recipient, passcode));
            links.push(link);
        }
        notices.passcodes =
            links.first().map(|any| letters::passcodes(&self.site, any, &content, &passcodes));
        Ok(Deposit { sealed, links, notices, expires_at })
    }
}

impl Deposit {
    /// Gives the notices, which must be committed with `transaction`. A large message is uploaded
    /// now, in batches, and swept away if that commit never comes.
    pub async fn store(self, store: &Store, transaction: &mut Transaction) -> Result<Notices> {
        let body_id = store.keep(self.sealed, self.expires_at, transaction).await?;
        for link in self.links {
            Link { body_id, ..link }.insert(transaction);
        }
        Ok(self.notices)
    }
}
