//! The queue: its rows by filter, and the operator's actions on them.
//!
//! A request works for a bounded time. If rows remain, its answer has a `next` id to go on after.

use std::time::{Duration, Instant};

use pepsi_config::{StageName, choice};
use pepsi_directory::account::Login;
use pepsi_operation::{
    Call, Confirm, Failure, Input, Many, Needs, Notice, Operation, Part, Question, Route, part,
    request,
};
use pepsi_pipeline::operator::{Action, Refusal};
use pepsi_store::QueueId;
use pepsi_web::console::filters::{escape_in_url, number};
use serde::Serialize;
use utoipa::ToSchema;

use super::stage_names;
use crate::change::{ActionReport, Forecast, Unchanged};
use crate::describe::{QueuedMessage, messages};
use crate::visible::VisibleMail;
use crate::{AddressFilter, Change, Selection, StatusFilter};

const CHANGE_TIME: Duration = Duration::from_secs(15);
const LISTED_REFUSALS: usize = 100;

const FILTERS: &[&str] = &["stage", "status", "held", "from", "to", "login", "older_than"];

request! {
    /// A message must meet every condition that is given.
    pub struct Filters {
        /// Any of these.
        pub id: Many<QueueId>,
        pub stage: Option<StageName>,
        /// Any of these.
        pub status: Many<StatusFilter>,
        pub held: Option<bool>,
        /// An address, an @domain, or <> for the null sender.
        pub from: Option<AddressFilter>,
        /// An address or an @domain. An action leaves a message's other recipients alone.
        pub to: Option<AddressFilter>,
        /// The login that submitted it, or with whose mail it is held.
        pub login: Option<Login>,
        /// Only messages that arrived longer ago.
        pub older_than: Option<Duration>,
        /// Only higher ids. Pass the `next` of the answer before.
        pub after: Option<QueueId>,
        /// No higher id. Pass a listing's `up_to` to an action, so that it leaves newer mail alone.
        pub up_to: Option<QueueId>,
    }
}

impl Filters {
    /// An account's address stands for its login, as it does when one logs in.
    pub async fn selection(self, call: &Call) -> Result<Selection, Failure> {
        let Filters { id, stage, status, held, from, to, login, older_than, after, up_to } = self;
        let ids = id.0.into_iter().collect();
        let login = match login {
            Some(typed) => Some(pepsi_directory::account::login_for(&call.store, &typed).await?),
            None => None,
        };
        Ok(Selection {
            ids,
            stage,
            statuses: status.0,
            is_held: held,
            from,
            to,
            login,
            older_than,
            after,
            up_to,
            visible: VisibleMail::of(call),
        })
    }
}

request! {
    /// Lists messages in the queue, by id. A part can be empty without being the last.
    pub struct List {
        filters: Filters,
        part: Part,
        /// Only the console's page heeds it.
        resume: Option<String>,
    }
}

#[derive(Serialize, ToSchema)]
pub struct Queue {
    messages: Vec<QueuedMessage>,
    #[schema(value_type = Option<i64>)]
    next: Option<QueueId>,
    /// The one given, or else the highest id that this answer knew of.
    #[schema(value_type = i64)]
    up_to: QueueId,
    /// The names of all stages.
    stages: Vec<String>,
}

impl Operation for List {
    const ROUTE: Route = Route::get("/queue").for_domains().needs(Needs::Pipeline);
    type Response = Queue;

    async fn run(self, call: &Call) -> Result<Queue, Failure> {
        let Self { filters, part, resume: _resume } = self;
        let selection = filters.selection(call).await?;
        let _turn = part::SCANS.acquire().await?;
        let newest = call.store.newest_row().await?;
        let start = Instant::now();
        let mut pages = selection.pages(&call.store);
        let mut rows = Vec::new();
        while let Some(page) = pages.next().await? {
            rows.extend(page);
            if rows.len() >= part.to_read() || start.elapsed() > part::SCAN_TIME {
                break;
            }
        }
        let next = part.cut(&mut rows).map(|last| last.row.id).or(pages.rest());
        // An action on "all that match" takes in what was shown, but no mail that arrives later.
        let highest = rows.last().map_or(newest, |last| last.row.id.max(newest));
        if let Some(visible) = &selection.visible {
            rows.iter_mut().for_each(|row| visible.narrow_row(row));
        }
        let ids = Vec::from_iter(rows.iter().map(|found| found.row.id));
        let at_gates = call.store.kept_from_recipients(&ids).await?;
        let messages = rows.iter().map(|it| QueuedMessage::new(it, at_gates.contains(&it.row.id)));
        Ok(Queue {
            messages: messages.collect(),
            next,
            up_to: selection.up_to.unwrap_or(highest),
            stages: stage_names(call)?,
        })
    }
}

choice! {
    pub enum Verb {
        Retry = "retry",
        Hold = "hold",
        Release = "release",
        Reroute = "reroute",
        Bounce = "bounce",
        Delete = "delete",
    }
}

request! {
    /// Acts on messages in the queue, for up to 15 seconds.
    pub struct Act {
        pub action: Verb,
        pub filters: Filters,
        /// All that match. Either this or `id` is needed.
        pub all: bool = "no",
        /// Stop after the slice of 200 in which so many are done.
        pub limit: Option<u64>,
        /// For `reroute`.
        pub to_stage: Option<StageName>,
        /// For `bounce`: what the senders are told.
        pub reason: Option<String>,
    }
}

#[derive(Serialize, ToSchema)]
pub struct Acted {
    #[serde(flatten)]
    pub report: ActionReport,
    /// Unless it is null, repeat the request with it as `after`, and with `up_to`.
    #[schema(value_type = Option<i64>)]
    pub next: Option<QueueId>,
    #[schema(value_type = i64)]
    pub up_to: QueueId,
    #[serde(flatten)]
    notice: Notice,
}

impl Operation for Act {
    const ROUTE: Route = Route::post("/queue/{action}").for_domains().needs(Needs::Pipeline);
    type Response = Acted;

    async fn run(self, call: &Call) -> Result<Acted, Failure> {
        let action = &self.action()?;
        let selection = &self.filters.selection(call).await?;
        check_extent(&call.input, self.all, selection)?;
        let pipeline = &call.pipeline()?;
        let change = Change { action, selection, who: &call.who, store: &call.store, pipeline };
        let start = Instant::now();
        let mut pages = change.pages().await?;
        let mut report = ActionReport::default();
        while let Some(rows) = pages.next().await? {
            change.apply(rows, &mut report).await.map_err(|refusal| match refusal {
                Refusal::Store(error) => error.into(),
                refusal if call.is_command() => Failure::invalid(refusal.to_string()),
                refusal => Failure::invalid(format!("to_stage: {refusal}")),
            })?;
            for id in pages.missing.drain(..) {
                report.refuse(id, "it is not in the queue");
            }
            if self.limit.is_some_and(|limit| report.done >= limit) || start.elapsed() > CHANGE_TIME
            {
                break;
            }
        }
        if !call.is_command() {
            report.refusals.truncate(LISTED_REFUSALS);
        }
        let next = pages.rest();
        let mut text = in_words(&report, action);
        let unseen = next.map_or(0, |next| selection.ids.iter().filter(|id| **id > next).count());
        if unseen > 0 {
            text += &format!(" {unseen} more were not reached; choose them again.");
        }
        // That page offers all that match, which must not take the place of the ticked ones.
        let rest = next.filter(|_| selection.ids.is_empty());
        let notice = Notice::new(text)
            .alarming_if(report.refused > 0 || unseen > 0)
            .leading_to(rest.map(|next| page_of_the_rest(&call.input, next, pages.up_to)));
        Ok(Acted { report, next, up_to: pages.up_to, notice })
    }
}

impl Confirm for Act {
    async fn question(self, call: &Call) -> Result<Question, Failure> {
        let action = &self.action()?;
        let selection = &self.filters.selection(call).await?;
        check_extent(&call.input, self.all, selection)?;
        let pipeline = &call.pipeline()?;
        let change = Change { action, selection, who: &call.who, store: &call.store, pipeline };
        let _turn = part::SCANS.acquire().await?;
        let (forecast, up_to) = change.forecast(part::SCAN_TIME).await?;
        if forecast.messages == 0 && !forecast.is_partial {
            let reason = forecast.obstacle.unwrap_or("no such message is in the queue now");
            return Err(Failure::invalid(format!("Nothing was changed: {reason}.")));
        }
        let (verb, effect) = match action {
            Action::Retry => ("Retry", "The next attempt begins now.".into()),
            Action::Hold => ("Stop", "The mail stays in the queue until it is released.".into()),
            Action::Release => ("Release", "The mail goes on to its recipients.".into()),
            Action::Reroute(stage) => ("Reroute", format!("The mail goes to the stage {stage}.")),
            Action::Bounce(reason) => ("Bounce", format!("The senders are told: {reason}.")),
            Action::Delete => ("Delete", "The mail is gone for good, and nobody is told.".into()),
        };
        let at_least = if forecast.is_partial { "at least " } else { "" };
        let title = format!(
            "{verb} {at_least}{}{}?",
            messages(forecast.messages),
            filters_in_words(&call.input)
        );
        let text = format!("{} {effect}", forecast_in_words(&forecast));
        Ok(Question::new(title, text, verb).with("up_to", up_to))
    }
}

impl Act {
    pub fn action(&self) -> Result<Action, Failure> {
        let missing = || Failure::invalid("to_stage is missing").at("to_stage");
        Ok(match self.action {
            Verb::Retry => Action::Retry,
            Verb::Hold => Action::Hold,
            Verb::Release => Action::Release,
            Verb::Reroute => Action::Reroute(self.to_stage.clone().ok_or_else(missing)?),
            Verb::Bounce => {
                Action::Bounce(self.reason.clone().unwrap_or(Action::USUAL_REASON.into()))
            }
            Verb::Delete => Action::Delete,
        })
    }
}

/// No slip, such as an unset variable in a script, may widen a change to the whole queue.
fn check_extent(input: &Input, all: bool, selection: &Selection) -> Result<(), Failure> {
    if let Some(name) = FILTERS.iter().chain(&["id"]).find(|name| input.is_blank(name)) {
        return Err(Failure::invalid(format!("{name} is empty")));
    }
    match (all, selection.ids.is_empty()) {
        (false, true) => Err(Failure::invalid("Choose some messages by id, or all that match.")),
        (true, false) => Err(Failure::invalid("Choose some messages or all that match, not both.")),
        _ => Ok(()),
    }
}

fn page_of_the_rest(input: &Input, after: QueueId, up_to: QueueId) -> String {
    let filter = |name: &&str| format!("&{name}={}", escape_in_url(input.text(name)));
    let filters: String = FILTERS.iter().map(filter).collect();
    format!("/queue?resume=yes&after={after}&up_to={up_to}{filters}")
}

/// Such as " for @dead.test", so that nobody acts under a filter that they did not mean.
fn filters_in_words(input: &Input) -> String {
    let mut words = String::new();
    for (name, before) in [
        ("from", " from "),
        ("to", " for "),
        ("login", " of the login "),
        ("stage", " at the stage "),
        ("status", " with the status "),
        ("older_than", " older than "),
        ("held", ", held or stopped: "),
    ] {
        if !input.text(name).is_empty() {
            words.extend([before, input.text(name)]);
        }
    }
    words
}

pub fn forecast_in_words(forecast: &Forecast) -> String {
    let recipients =
        |count| format!("{} recipient{}", number(count), if count == 1 { "" } else { "s" });
    let mut text = format!("This concerns {}.", recipients(forecast.recipients));
    if forecast.spared_recipients > 0 {
        let spared = recipients(forecast.spared_recipients);
        text += &format!(" It leaves {spared} of the same mail alone.");
    }
    if let Some(obstacle) = forecast.obstacle {
        text += &format!(" It passes over {}: {obstacle}.", messages(forecast.unchanged));
    }
    text
}

pub fn in_words(report: &ActionReport, action: &Action) -> String {
    let verb = match action {
        Action::Retry => "Retrying",
        Action::Hold => "Stopped",
        Action::Release => "Released",
        Action::Reroute(_) => "Rerouted",
        Action::Bounce(_) => "Bounced",
        Action::Delete => "Deleted",
    };
    let mut done = format!("{verb} {}.", messages(report.done));
    if report.running > 0 {
        let running = number(report.running);
        done += &format!(" Running: {running}; there it takes effect when the attempt ends.");
    }
    let Some(Unchanged { id, reason }) = report.refusals.first() else { return done };
    match report.refused {
        1 => format!("{done} Message {id} is unchanged: {reason}."),
        count => format!("{done} {} are unchanged, such as message {id}: {reason}.", number(count)),
    }
}
