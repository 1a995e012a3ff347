//! The `vacation` stage's settings as one form: the days away, and what senders are told.

use jiff::civil::Date;
use pepsi_config::{Value, value};
use pepsi_directory::settings::Scope;
use pepsi_mail::Address;
use pepsi_operation::{Call, Clearable, Failure, Many, Needs, Notice, Operation, Route, request};
use pepsi_pipeline::Registry;
use serde::Serialize;
use utoipa::ToSchema;

use super::translations::{self, Translate, Untranslate, VacationTranslation};
use super::{Range, Zone, escape, unescape};
use crate::settings::{Editor, Owner};

const RANGE: &str = "vacation.range";
const ZONE: &str = "vacation.time_zone";

pub fn register(registry: &mut Registry) {
    Show::register(registry);
    Set::register(registry);
    End::register(registry);
    Translate::register(registry);
    Untranslate::register(registry);
}

request! {
    /// Tells the days away, and what senders are told then.
    pub struct Show {
        owner: Owner,
    }
}

#[derive(Serialize, ToSchema)]
pub struct Vacation {
    address: String,
    /// Which of `range`, `subject`, `text` and `time_zone` the caller may change.
    changeable: Vec<&'static str>,
    away: bool,
    /// Those that are not over.
    periods: Vec<Period>,
    subject: Option<String>,
    text: Option<String>,
    time_zone: Option<String>,
    /// What counts while the three above are null.
    usual_subject: Option<String>,
    usual_text: Option<String>,
    usual_time_zone: Option<String>,
    translations: Vec<VacationTranslation>,
}

#[derive(Serialize, ToSchema)]
struct Period {
    first: Option<Date>,
    last: Option<Date>,
    /// As `also` takes it.
    range: String,
}

impl Operation for Show {
    const ROUTE: Route = Route::get("/vacation").for_users().needs(Needs::Pipeline);
    type Response = Vacation;

    async fn run(self, call: &Call) -> Result<Vacation, Failure> {
        let editor = Editor::open(call, self.owner).await?;
        let value =
            |name: &str| editor.stored(&format!("vacation.{name}")).map(|it| it.value.clone());
        let today = today(editor.in_force(ZONE), call);
        let ranges = coming_ranges(&editor, call);
        let period = |it: &Range| Period { first: it.first, last: it.last, range: it.to_string() };
        let mut changeable = vec!["range", "subject", "text", "time_zone"];
        changeable.retain(|name| editor.definition(&format!("vacation.{name}")).is_some());
        Ok(Vacation {
            address: editor.scope.to_string(),
            changeable,
            away: Range::around(today, &ranges).is_some(),
            periods: ranges.iter().map(period).collect(),
            subject: value("subject").as_deref().map(unescape),
            text: value("text").as_deref().map(unescape),
            time_zone: value("time_zone"),
            usual_subject: editor.usual("vacation.subject").as_deref().map(unescape),
            usual_text: editor.usual("vacation.text").as_deref().map(unescape),
            usual_time_zone: editor.usual(ZONE),
            translations: translations::all(&editor),
        })
    }
}

pub async fn start_line(call: &Call, address: &Address) -> Result<String, Failure> {
    let owner = Owner { address: Some(Scope::of(address)) };
    let vacation = Show { owner }.run(call).await?;
    Ok(match vacation.periods.first() {
        Some(Period { first: Some(day), .. }) if !vacation.away => format!("Planned from {day}."),
        Some(Period { last: Some(day), .. }) => format!("On until {day}."),
        Some(_) => "On, with no last day.".into(),
        None => "Off.".into(),
    })
}

fn today(zone: Option<String>, call: &Call) -> Date {
    let zone = zone.and_then(|name| Zone::from_text(&name).ok());
    zone.map_or(jiff::tz::TimeZone::UTC, |it| it.0).to_datetime(call.store.now()).date()
}

/// Those that are not over, by their first day.
fn coming_ranges(editor: &Editor<'_>, call: &Call) -> Vec<Range> {
    let today = today(editor.in_force(ZONE), call);
    let mut ranges: Vec<Range> =
        editor.in_force(RANGE).and_then(|it| Vec::from_text(&it).ok()).unwrap_or_default();
    ranges.retain(|range| range.last.is_none_or(|last| last >= today));
    ranges.sort_by_key(|range| range.first);
    ranges
}

struct Day(Date);

value!(Day, "date", |text| text
    .parse()
    .map(Day)
    .map_err(|_| "write a date like 2026-08-14".into()));

request! {
    /// Replaces the days away. The wording stays if it is left out, and is unset if it is blank.
    pub struct Set {
        owner: Owner,
        first: Option<Day>,
        last: Option<Day>,
        /// More periods.
        also: Many<Range>,
        subject: Clearable,
        text: Clearable,
        time_zone: Clearable,
    }
}

impl Operation for Set {
    const ROUTE: Route = Route::post("/vacation/set").for_users().needs(Needs::Pipeline);
    type Response = Notice;

    async fn run(self, call: &Call) -> Result<Notice, Failure> {
        let editor = open(call, self.owner).await?;
        let range = Range { first: self.first.map(|day| day.0), last: self.last.map(|day| day.0) };
        let period = match (range.first, range.last) {
            (Some(first), Some(last)) if last < first => {
                return Err(Failure::invalid("The last day is before the first.").at("last"));
            }
            (Some(first), Some(last)) => format!("from {first} to {last}"),
            (Some(first), None) => format!("from {first} on"),
            (None, Some(last)) => format!("until {last}"),
            (None, None) => {
                return Err(
                    Failure::invalid("Give the first day, the last day, or both.").at("first")
                );
            }
        };
        let zone = match self.time_zone.0.as_deref() {
            Some("") => editor.usual(ZONE),
            Some(name) => Some(name.into()),
            None => editor.in_force(ZONE),
        };
        let today = today(zone, call);
        if range.last.is_some_and(|last| last < today) {
            return Err(Failure::invalid("The last day has passed.").at("last"));
        }
        let verb = if range.first.is_some_and(|first| first > today) { "will be" } else { "is" };
        let mut notice = format!("{} {verb} away {period}.", editor.scope);
        let ranges = Vec::from_iter([range].iter().chain(&self.also.0).map(Range::to_string));
        let mut changes = vec![editor.change(RANGE, Some(&ranges.join(" ")))?];
        for (field, value) in
            [("subject", self.subject), ("text", self.text), ("time_zone", self.time_zone)]
        {
            let Clearable(Some(value)) = value else { continue };
            let (name, value) = (format!("vacation.{field}"), escape(&value));
            let change = editor.change(&name, Some(value.as_str()).filter(|it| !it.is_empty()));
            let change = change.map_err(|it| at_field(it, &name, field))?;
            // What the form merely shows of the domain's values must not become the owner's own.
            let shown = editor.stored(&name).map(|it| unescape(&it.value));
            if change.value().map(unescape) != shown {
                changes.push(change);
            }
        }
        let own = translations::all(&editor).into_iter().filter(|it| it.own);
        let languages = Vec::from_iter(own.map(|it| it.language));
        if !languages.is_empty() {
            let languages = languages.join(" or ");
            notice +=
                &format!(" Those who write in the language {languages} get the reply for it.");
        }
        editor.commit(&changes, notice).await
    }
}

request! {
    /// Removes the days away.
    pub struct End {
        owner: Owner,
    }
}

impl Operation for End {
    const ROUTE: Route = Route::post("/vacation/end").for_users().needs(Needs::Pipeline);
    type Response = Notice;

    async fn run(self, call: &Call) -> Result<Notice, Failure> {
        let editor = open(call, self.owner).await?;
        // Days that are set for the whole domain or server can only be overruled, by having none.
        let ranges = coming_ranges(&editor, call);
        let select = "SELECT 1 FROM setting WHERE scope = $1 AND scope <> $2
                      AND program || '.' || name = $3 AND value <> ''";
        let (domain, own) = (format!("@{}", editor.scope.domain()), editor.scope.to_string());
        let of_domain =
            call.store.query_first(pepsi_store::sql!(select, domain, own, RANGE)).await?;
        let is_inherited = of_domain.is_some() || editor.usual(RANGE).is_some();
        let change = editor.change(RANGE, is_inherited.then_some(""))?;
        let address = editor.scope.to_string();
        let notice = format!("The days away of {address} are removed.");
        let notice = editor.commit(&[change], notice).await?;
        if ranges.is_empty() {
            return Ok(notice);
        }
        let value = Vec::from_iter(ranges.iter().map(Range::to_string)).join(" ");
        let undo = [("address", &*address), ("name", RANGE), ("value", &*value)];
        Ok(notice.undone_by::<crate::settings::Set>(&undo))
    }
}

/// A complaint about a setting, as one about the parameter that stands for it.
fn at_field(failure: Failure, name: &str, field: &str) -> Failure {
    let text = failure.text.replacen(&format!("{name}: "), &format!("{field}: "), 1);
    Failure { text, ..failure }.at(field)
}

async fn open(call: &Call, owner: Owner) -> Result<Editor<'_>, Failure> {
    let editor = Editor::open(call, owner).await?;
    let reason = "This server has no vacation stage, or only its operators may set the days.";
    editor.definition(RANGE).ok_or_else(|| Failure::forbidden(reason))?;
    Ok(editor)
}
