//! A message between its header and its commit.

use pepsi_config::StageName;
use pepsi_mail::mime::StructureCheck;
use pepsi_mail::state::{Auth, Blocks, Origin, key};
use pepsi_mail::{Envelope, Header, State};
use pepsi_pipeline::{Accepted, Arrival, Diversions, Event, Intake, Kind, Message, Ruling, Site};
use pepsi_smtp::Reply;
use pepsi_smtp::server::Transaction;
use pepsi_store::{BodyWriter, QueueId, Result};
use tracing::info;

use crate::client::Client;
use crate::milters::Milters;
use crate::policy;
use crate::received::Received;
use crate::rules::Rules;
use crate::sender::{self, Checked};
use crate::submission::OVER_LIMIT;
use crate::trouble::trouble;

/// Dropping it gives up what was stored of the body.
pub struct Draft {
    pub header: Header,
    pub body: BodyWriter,
    pub structure: StructureCheck,
    pub diversions: Diversions,
}

/// A complete message, with its trace fields and its first state.
pub struct Stamped {
    id: QueueId,
    message: Message,
    writes: pepsi_store::Transaction,
    diversions: Diversions,
}

impl Draft {
    pub async fn stamp(
        self,
        transaction: &Transaction,
        origin: Origin,
        Checked { auth, junk, writes }: Checked,
        blocks: Blocks,
        site: &Site,
        intake: &Intake,
    ) -> Result<Stamped> {
        let Self { mut header, body, diversions, .. } = self;
        let envelope = transaction.envelope.clone();
        let store = intake.store();
        let id = store.next_id().await?;
        sender::remove_forged_results(&mut header, &site.hostname);
        let hostname = &site.hostname;
        let received =
            Received { origin: &origin, envelope: &envelope, hostname, time: store.now() };
        received.prepend_to(&mut header, id);
        sender::prepend_results(&mut header, &origin);
        let mut state = seed(origin, auth, &envelope, site);
        if let Some(junk) = junk {
            state.mark_junk(junk);
        }
        if !blocks.0.is_empty() {
            state.set(key::BLOCKED_BY, blocks);
        }
        if transaction.require_tls {
            state.set(key::REQUIRETLS, true);
        }
        let message =
            Message { envelope, header, body: body.finish().await?, state, outer_header: None };
        Ok(Stamped { id, message, writes, diversions })
    }
}

impl Stamped {
    /// Queues it at `init`, if the filters agree.
    pub async fn commit(
        self,
        milters: Option<&mut Milters>,
        client: &Client,
        rules: &Rules,
        intake: &Intake,
    ) -> Result<Accepted, Reply> {
        let Self { id, mut message, writes, diversions } = self;
        let ruling = match milters {
            Some(milters) => {
                let limit = rules.options.max_message_size.0;
                let ruling =
                    Box::pin(milters.message(id, &mut message, limit, intake.store())).await;
                ruling.inspect_err(|_| intake.store().abandon_body(&message.body))?
            }
            None => Ruling::default(),
        };
        let from = message.envelope.mail_from().to_owned();
        let size = message.size();
        let recipients = message.envelope.recipients.len();
        let message_id = message.header.message_id().unwrap_or_default();
        let event = Event::new(Kind::Accepted, format!("{size} bytes from {client}"));
        let arrival = Arrival { id, stage: StageName::init(), message, event, writes };
        let admitted = policy::in_time(rules, intake.admit(arrival, &diversions, ruling));
        let accepted = admitted.await?.map_err(|error| match error {
            // Only the sending limit is guarded.
            pepsi_store::Error::Guard => OVER_LIMIT,
            error => trouble(error),
        })?;
        let login = client.login();
        info!(%id, client = client.name(), login, from, recipients, size, message_id, "accepted");
        Ok(accepted)
    }
}

/// `dsn` is not among these keys, since it travels in the envelope.
fn seed(origin: Origin, auth: Auth, envelope: &Envelope, site: &Site) -> State {
    let mut state = State::NULL;
    state.set(key::LOCAL_ORIGIN, origin.auth_method.is_some());
    state.set(key::ORIGIN, origin);
    state.set(key::AUTH, auth);
    if policy::is_only_for_postmaster(site, envelope) {
        state.set(key::SPAM, false);
    }
    state
}
