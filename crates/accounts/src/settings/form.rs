//! Settings as a person reads and types them, several at a time.

use std::time::Duration;

use pepsi_config::Value;
use pepsi_directory::settings::Definition;
use pepsi_operation::{
    Call, Failure, Needs, Notice, Operation, Others, Route, parse_typed, request,
};

use super::{Editor, Owner};

/// The largest first, each with its letter in `pepsi.conf`.
const UNITS: [(u128, &str, &str); 4] = [
    (86_400_000, "d", "day"),
    (3_600_000, "h", "hour"),
    (60_000, "m", "minute"),
    (1000, "s", "second"),
];

request! {
    /// Changes several settings, or none if one is wrong. A blank one is emptied if it can be, else unset.
    pub struct Save {
        owner: Owner,
        /// Each setting by its name.
        values: Others,
    }
}

impl Operation for Save {
    const ROUTE: Route = Route::post("/settings/save").for_users().needs(Needs::Pipeline);
    type Response = Notice;

    async fn run(self, call: &Call) -> Result<Notice, Failure> {
        let editor = Editor::open(call, self.owner).await?;
        let mut changes = Vec::new();
        let mut labels = Vec::new();
        for (name, typed) in self.values.0.iter().filter(|(name, _)| name != "address") {
            let value = match editor.definition(name) {
                Some(definition) if typed.is_empty() => {
                    definition.check("").is_ok().then(String::new)
                }
                Some(definition) => Some(as_stored(definition, typed)),
                None => Some(typed.clone()),
            };
            changes.push(editor.change(name, value.as_deref()).map_err(|it| it.at(name))?);
            labels.push(editor.label(name));
        }
        if changes.is_empty() {
            return Ok(Notice::new("Nothing was changed."));
        }
        editor.commit(&changes, format!("Saved: {}.", labels.join("; "))).await
    }
}

fn as_stored(definition: &Definition, typed: &str) -> String {
    let duration = parse_typed(typed).ok().filter(|_| definition.option.kind == Duration::kind());
    match duration.and_then(in_units) {
        Some((count, letter, _)) => format!("{count}{letter}"),
        None => typed.into(),
    }
}

/// A value as its field shows it: `7 days` for `7d`, and `yes` for `On`.
pub fn as_shown(definition: &Definition, value: &str) -> String {
    let kind = &definition.option.kind;
    if *kind == Duration::kind()
        && let Some((count, _, unit)) = Duration::from_text(value).ok().and_then(in_units)
    {
        return format!("{count} {unit}{}", if count == 1 { "" } else { "s" });
    }
    match bool::from_text(value) {
        Ok(true) if kind.starts_with("yes, ") => "yes".into(),
        Ok(false) if kind.starts_with("yes, ") => "no".into(),
        _ if kind.contains(", ") => value.to_lowercase(),
        _ => value.into(),
    }
}

fn in_units(duration: Duration) -> Option<(u128, &'static str, &'static str)> {
    let millis = duration.as_millis();
    let (size, letter, word) = UNITS.into_iter().find(|(size, ..)| millis.is_multiple_of(*size))?;
    Some((millis / size, letter, word))
}
