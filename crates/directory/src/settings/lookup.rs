//! Finds the settings for a message, with one query on the table's primary key.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use pepsi_config::{Options, PerAddress};
use pepsi_mail::Address;
use pepsi_mail::state::key;
use pepsi_pipeline::{Context, Defer, Message, Outcome};
use pepsi_store::{Store, any_of};

use super::{SELECT, Scope, Setting};

/// Whose settings a stage follows.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Whose {
    /// The sender's for `local_origin` mail, and otherwise the recipient's.
    LocalParty,
    /// Always the recipient's, for a stage that acts on the recipient's behalf.
    Recipient,
}

/// Options with their values as text, in the order in which they are laid over the section.
type Values = Vec<(String, String)>;

/// Gives the outcome of `run` with the settings of `program` for this message. If its recipients'
/// settings differ, the outcome is instead a split, each part of which comes to this stage again.
///
/// A stored value that is no longer sound is passed over, and noted in the log and the history.
pub async fn apply<T: Options, F: Future<Output = Result<Outcome, Defer>>>(
    (program, options): (&str, &PerAddress<T>),
    whose: Whose,
    message: &Message,
    context: &Context<'_>,
    run: impl FnOnce(Arc<T>) -> F,
) -> Result<Outcome, Defer> {
    let follows_sender = whose == Whose::LocalParty && message.state.is(key::LOCAL_ORIGIN);
    let sender = message.original_sender();
    let layers = |recipient: &Address| {
        let owner = if follows_sender { sender.as_ref() } else { Some(recipient) };
        owner.map(|owner| Scope::of(owner).layers()).into_iter().flatten()
    };
    let scopes = BTreeSet::from_iter(message.envelope.addresses().flat_map(layers));

    let mut stored = HashMap::<Scope, Values>::new();
    let mut faults = Vec::new();
    for Setting { scope, name, value } in load(context.store, program, scopes).await? {
        let option = option_in(&name);
        match options.check(&option, &value) {
            Ok(()) => stored.entry(scope).or_default().push((option, value)),
            Err(reason) => faults.push(format!("{name} of {scope} is ignored: {reason}")),
        }
    }
    let mut groups = message.envelope.split_by(|recipient| -> Values {
        let values = layers(&recipient.address).filter_map(|scope| stored.get(&scope));
        values.flatten().cloned().collect()
    });
    if groups.len() > 1 {
        return Ok(Outcome::split(context.stage, groups));
    }

    let settings = options.with(&groups.pop().unwrap_or_default().0)?;
    let mut outcome = run(settings).await?;
    for fault in faults {
        tracing::warn!(id = %context.id, "{}", pepsi_mail::clean(&fault));
        outcome = outcome.note(fault);
    }
    Ok(outcome)
}

/// The settings of `program` for one address, without any that are no longer sound.
pub async fn of<T: Options>(
    (program, options): (&str, &PerAddress<T>),
    address: &Address,
    store: &Store,
) -> Result<Arc<T>, Defer> {
    let own = Scope::of(address);
    let mut stored = load(store, program, BTreeSet::from(own.layers())).await?;
    stored.sort_by_key(|setting| setting.scope == own);
    let mut values = Values::new();
    for Setting { name, value, .. } in stored {
        let option = option_in(&name);
        if options.check(&option, &value).is_ok() {
            values.push((option, value));
        }
    }
    Ok(options.with(&values)?)
}

fn option_in(name: &str) -> String {
    name.split_once('.').unwrap_or_default().1.to_uppercase()
}

/// Sorted by name, so that a plain option comes before its translations.
async fn load(
    store: &Store,
    program: &str,
    scopes: BTreeSet<Scope>,
) -> pepsi_store::Result<Vec<Setting>> {
    let select = format!("{SELECT} WHERE program = $1 AND scope");
    let scopes = Vec::from_iter(scopes.iter().map(|scope| scope.0.as_str()));
    let mut settings =
        Setting::from_records(any_of::select(store, &select, &[program], &scopes).await?)?;
    settings.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(settings)
}
