//! Goes through the entries of a mailbox, a domain or the site, a page at a time.

use pepsi_store::{QueueId, Result, Store};

use super::HeldMessage;

const PAGE_LENGTH: usize = 500;

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Whom {
    All,
    Domain(String),
    Mailbox(String),
}

pub struct Cursor {
    whom: Whom,
    before: Option<QueueId>,
    page: std::vec::IntoIter<HeldMessage>,
}

impl Whom {
    /// `scope` is a mailbox or `@domain`.
    pub fn of(scope: &str) -> Self {
        match scope.strip_prefix('@') {
            Some(domain) => Self::Domain(domain.into()),
            None => Self::Mailbox(scope.into()),
        }
    }
}

impl Cursor {
    pub fn new(whom: Whom) -> Self {
        Self { whom, before: None, page: Vec::new().into_iter() }
    }

    pub async fn next(&mut self, store: &Store) -> Result<Option<HeldMessage>> {
        loop {
            if let Some(entry) = self.page.next() {
                return Ok(Some(entry));
            }
            let mailbox = if let Whom::Mailbox(it) = &self.whom { Some(it.as_str()) } else { None };
            let mut page = HeldMessage::list(store, mailbox, self.before, PAGE_LENGTH).await?;
            let Some(last) = page.last() else { return Ok(None) };
            self.before = Some(last.id);
            if let Whom::Domain(domain) = &self.whom {
                page.retain(|entry| **entry.recipient.domain() == **domain);
            }
            self.page = page.into_iter();
        }
    }
}
