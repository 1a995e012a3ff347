//! Filter rules: a simple form of a Sieve script, for those who do not write one.
//!
//! The script is all that is stored. Its last line, a comment, has the rules as JSON. A script counts
//! as ours only if those rules give exactly its text, so one that a client has changed is never
//! written to. What [`RuleSet::script`] writes for given rules must therefore stay as it is.

pub mod operations;
mod stored;

use pepsi_mail::Address;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

const HEAD: &str = r#"# Written by the rule editor. If you change it, the editor leaves it alone.
require ["fileinto", "mailbox", "imap4flags", "spamtest", "relational", "comparator-i;ascii-numeric"];
# Junk stays in Junk.
if spamtest :value "ge" :comparator "i;ascii-numeric" "9" { stop; }
"#;
const MARK: &str = "# rules: ";
const MOST_UNDOS: usize = 5;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct RuleSet {
    rules: Vec<FilterRule>,
    /// Rules as they were before an edit or a deletion, each with its place.
    earlier: Vec<(usize, FilterRule)>,
}

#[derive(Clone, Serialize, Deserialize, ToSchema)]
pub struct FilterRule {
    id: u64,
    /// It changes with each edit.
    revision: u64,
    from: Option<String>,
    to: Option<String>,
    subject: Option<String>,
    list: Option<String>,
    /// In bytes, like the next.
    larger_than: Option<u64>,
    smaller_than: Option<u64>,
    /// One of the conditions is enough.
    any: bool,
    folder: Option<String>,
    mark_read: bool,
    flag: bool,
    redirect: Option<String>,
    discard: bool,
}

impl RuleSet {
    /// `None` for a script that we did not write, or that has been changed.
    fn of(script: &str) -> Option<Self> {
        let json = script.lines().next_back()?.strip_prefix(MARK)?;
        serde_json::from_str(json).ok().filter(|set: &Self| set.script() == script)
    }

    /// The first rule that fits a message decides.
    fn script(&self) -> String {
        let mut script = HEAD.to_owned();
        for rule in &self.rules {
            let join = if rule.any { "anyof" } else { "allof" };
            script += &format!("\nif {join} ({}) {{\n", rule.tests().join(", "));
            for command in rule.commands() {
                script += &format!("    {command};\n");
            }
            script += "    stop;\n}\n";
        }
        let json = serde_json::to_string(self).unwrap_or_default();
        format!("{script}\n{MARK}{json}\n").replace('\n', "\r\n")
    }

    fn place_of(&self, id: u64) -> Option<usize> {
        self.rules.iter().position(|rule| rule.id == id)
    }

    /// Removes a rule, and keeps it for an undo.
    fn take(&mut self, place: usize) {
        let rule = self.rules.remove(place);
        self.earlier.retain(|(_, other)| other.id != rule.id);
        self.earlier.insert(0, (place, rule));
        self.earlier.truncate(MOST_UNDOS);
    }

    /// A number that no rule has had, so that an older tab cannot hit the wrong one.
    fn fresh_number(&self, now: jiff::Timestamp) -> u64 {
        let all = self.rules.iter().chain(self.earlier.iter().map(|(_, rule)| rule));
        let highest = all.map(|rule| rule.revision).max().unwrap_or(0);
        now.as_millisecond().unsigned_abs().max(highest.saturating_add(1))
    }
}

impl FilterRule {
    fn tests(&self) -> Vec<String> {
        let contains = |field, text: &str| format!("header :contains \"{field}\" {}", quoted(text));
        let tests = [
            self.from.as_deref().map(|text| address_test(r#""From""#, text)),
            self.to.as_deref().map(|text| address_test(r#"["To", "Cc"]"#, text)),
            self.subject.as_deref().map(|text| contains("Subject", text)),
            // A list's identifier is mostly its address with a dot (RFC 2919 §2).
            self.list.as_deref().map(|text| contains("List-Id", &text.replace('@', "."))),
            self.larger_than.map(|bytes| format!("size :over {bytes}")),
            self.smaller_than.map(|bytes| format!("size :under {bytes}")),
        ];
        tests.into_iter().flatten().collect()
    }

    fn commands(&self) -> Vec<String> {
        let mut commands = Vec::new();
        for (is_wanted, flag) in [(self.mark_read, "\\Seen"), (self.flag, "\\Flagged")] {
            if is_wanted {
                commands.push(format!("addflag {}", quoted(flag)));
            }
        }
        if let Some(target) = &self.redirect {
            commands.push(format!("redirect {}", quoted(target)));
        }
        commands.push(match &self.folder {
            Some(folder) => format!("fileinto :create {}", quoted(folder)),
            None if self.discard => "discard".into(),
            None => "keep".into(),
        });
        commands
    }
}

/// An address or a domain must match whole, lest a rule for bo@ catch jumbo@.
fn address_test(fields: &str, text: &str) -> String {
    match text.strip_prefix('@') {
        Some(domain) => format!("address :domain :is {fields} {}", quoted(domain)),
        None if text.parse::<Address>().is_ok() => format!("address :is {fields} {}", quoted(text)),
        None => format!("header :contains {fields} {}", quoted(text)),
    }
}

/// RFC 5228 §2.4.2. The script has neither variables nor wildcards, so nothing else is special.
fn quoted(text: &str) -> String {
    format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\""))
}
