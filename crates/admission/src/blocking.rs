//! Block lists: refuses a recipient who blocks the envelope sender, and finds the lists by which
//! the message will be junk for others. While all lists are empty, a message costs one query.

use pepsi_directory::Directory;
use pepsi_directory::subjects::BlockLists;
use pepsi_mail::state::Blocks;
use pepsi_mail::{Address, Envelope, Header, Status};
use pepsi_pipeline::Intake;
use pepsi_smtp::Reply;

use crate::trouble::trouble;

/// So many addresses in `From` are looked up.
const MAX_AUTHORS: usize = 4;

/// What is known of one message.
#[derive(Default)]
pub enum Blocking {
    /// It has no recipient at our domains so far.
    #[default]
    Unasked,
    NoLists,
    /// With the lists that name its envelope sender.
    Asked(&'static dyn BlockLists, Blocks),
}

impl Blocking {
    pub async fn check_recipient(
        &mut self,
        sender: Option<&Address>,
        address: &Address,
        intake: &Intake,
    ) -> Result<(), Reply> {
        let (pipeline, store) = (intake.pipeline(), intake.store());
        let is_ours = |address: &Address| pipeline.site.is_local(address.domain());
        if !is_ours(address) || address.is_postmaster() {
            return Ok(());
        }
        if let Self::Unasked = self {
            *self = Self::ask(sender, intake).await.map_err(trouble)?;
        }
        let Self::Asked(_, blocks) = self else { return Ok(()) };
        if blocks.0.is_empty() {
            return Ok(());
        }
        let whose = match blocks.of(address) {
            Some((owner, _)) if owner == Blocks::SITE => "this site",
            Some((owner, _)) if owner.starts_with('@') => "this domain",
            Some(_) => "this recipient",
            None => {
                let directory = Directory::new(&pipeline, store);
                let targets = directory.targets(address).await.map_err(trouble)?;
                let is_blocked = |to: &Address| is_ours(to) && blocks.of(to).is_some();
                if targets.is_empty() || !targets.iter().all(is_blocked) {
                    return Ok(());
                }
                "this recipient"
            }
        };
        let text = format!("The sender is on the block list of {whose}");
        Err(Reply::new(550, Status::REFUSED_BY_POLICY, text))
    }

    /// The lists that name the sender or an author.
    pub async fn finish(
        self,
        envelope: &Envelope,
        header: &Header,
        intake: &Intake,
    ) -> Result<Blocks, Reply> {
        let Self::Asked(lists, _) = self else { return Ok(Blocks::default()) };
        let authors = header.all("From").flat_map(|field| field.addresses()).take(MAX_AUTHORS);
        let senders = Vec::from_iter(authors.chain(envelope.sender.clone()));
        lists.naming(&senders, intake.store()).await.map_err(trouble)
    }

    async fn ask(sender: Option<&Address>, intake: &Intake) -> pepsi_store::Result<Self> {
        let (registry, store) = (intake.pipeline().registry, intake.store());
        match registry.all::<&'static dyn BlockLists>().first() {
            Some(&lists) if !lists.are_empty(store).await? => {
                let senders = Vec::from_iter(sender.cloned());
                Ok(Self::Asked(lists, lists.naming(&senders, store).await?))
            }
            _ => Ok(Self::NoLists),
        }
    }
}
