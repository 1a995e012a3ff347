//! Vacation replies in further languages.

use pepsi_config::Language;
use pepsi_operation::{Call, Confirm, Failure, Needs, Notice, Operation, Question, Route, request};
use serde::Serialize;
use utoipa::ToSchema;

use super::{escape, unescape};
use crate::settings::{Editor, Owner};

const TEXT: &str = "vacation.text";
const SUBJECT: &str = "vacation.subject";

#[derive(Serialize, ToSchema)]
pub struct VacationTranslation {
    pub language: String,
    subject: Option<String>,
    text: Option<String>,
    /// Otherwise it is the domain's or the server's, and a plain text of one's own ends it.
    pub own: bool,
}

/// All that may be sent.
pub fn all(editor: &Editor<'_>) -> Vec<VacationTranslation> {
    let mut languages = [editor.languages(TEXT), editor.languages(SUBJECT)].concat();
    languages.sort();
    languages.dedup();
    let translation = |language: String| {
        let names = [SUBJECT, TEXT].map(|name| format!("{name}.{language}"));
        let own = names.iter().any(|name| editor.is_own(name));
        let [subject, text] = names.map(|name| editor.in_force(&name).map(|it| unescape(&it)));
        VacationTranslation { language, subject, text, own }
    };
    languages.into_iter().map(translation).collect()
}

request! {
    /// Sets the reply to those who write in one language.
    pub struct Translate {
        owner: Owner,
        language: Language,
        /// Without it, the usual subject.
        subject: Option<String>,
        text: String,
    }
}

impl Operation for Translate {
    const ROUTE: Route = Route::post("/vacation/translate").for_users().needs(Needs::Pipeline);
    type Response = Notice;

    async fn run(self, call: &Call) -> Result<Notice, Failure> {
        let editor = Editor::open(call, self.owner).await?;
        let language = self.language.0;
        let text = editor.change(&format!("{TEXT}.{language}"), Some(&escape(&self.text)));
        let mut changes = vec![text.map_err(|it| it.at("text"))?];
        if self.subject.is_some() || editor.definition(SUBJECT).is_some() {
            let subject = self.subject.as_deref().map(escape);
            let change = editor.change(&format!("{SUBJECT}.{language}"), subject.as_deref());
            changes.push(change.map_err(|it| it.at("subject"))?);
        }
        editor.commit(&changes, format!("The reply in the language {language} is saved.")).await
    }
}

request! {
    /// Removes the reply in one language.
    pub struct Untranslate {
        owner: Owner,
        language: Language,
    }
}

impl Confirm for Untranslate {
    async fn question(self, call: &Call) -> Result<Question, Failure> {
        Editor::open(call, self.owner).await?;
        let title = format!("Remove the reply in the language {}?", self.language.0);
        Ok(Question::new(title, "Those who write in it then get the main reply.", "Remove it"))
    }
}

impl Operation for Untranslate {
    const ROUTE: Route = Route::post("/vacation/untranslate").for_users().needs(Needs::Pipeline);
    type Response = Notice;

    async fn run(self, call: &Call) -> Result<Notice, Failure> {
        let editor = Editor::open(call, self.owner).await?;
        let language = self.language.0;
        let mut changes = Vec::new();
        for name in [TEXT, SUBJECT].map(|name| format!("{name}.{language}")) {
            if editor.is_own(&name) {
                changes.push(editor.change(&name, None)?);
            }
        }
        if changes.is_empty() {
            let text = format!("{} has no reply of its own in that language.", editor.scope);
            return Err(Failure::not_found(text));
        }
        editor.commit(&changes, format!("The reply in the language {language} is removed.")).await
    }
}
