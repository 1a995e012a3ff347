//! The words of a notice, in the language that suits its reader.

use pepsi_pipeline::auto_reply;

use super::{Range, Settings};
use crate::vacation::unescape;

pub struct Notice {
    pub language: String,
    pub subject: String,
    pub text: String,
}

#[derive(Clone, Copy)]
struct Wording {
    text: &'static str,
    /// Stands for `{until}` when the range has no end.
    no_end: &'static str,
}

const ENGLISH: (&str, Wording) = wording(
    "en",
    "I am away until {until}, and will read your message when I am back.",
    "further notice",
);
const BUILT_IN: &[(&str, Wording)] = &[
    ENGLISH,
    wording(
        "de",
        "Ich bin bis {until} abwesend und lese Ihre Nachricht nach meiner Rückkehr.",
        "auf Weiteres",
    ),
    wording("es", "Estoy ausente hasta {until} y leeré su mensaje a mi regreso.", "nuevo aviso"),
    wording(
        "fr",
        "Je lirai votre message à mon retour. Fin de mon absence : {until}.",
        "date indéterminée",
    ),
];

const fn wording(
    language: &'static str,
    text: &'static str,
    no_end: &'static str,
) -> (&'static str, Wording) {
    (language, Wording { text, no_end })
}

impl Notice {
    /// `wanted` are the languages of the message that is answered, and `subject` is its subject.
    pub fn new(settings: &Settings, range: Range, wanted: &[String], subject: &str) -> Self {
        let usual = settings.language.0.as_str();
        let (language, text) = match settings.text.choose(wanted, usual) {
            Some((language, text)) => (language, text.as_str()),
            None => {
                let (language, wording) =
                    auto_reply::wording(BUILT_IN, wanted.iter().map(String::as_str).chain([usual]));
                (language, wording.text)
            }
        };
        let no_end = auto_reply::wording(BUILT_IN, [language]).1.no_end;
        let until = range.last.map_or(no_end.to_owned(), |date| date.to_string());
        // The stranger's words go in last, so that they are never taken for a placeholder.
        let fill = |template: &str| {
            unescape(template).replace("{until}", &until).replace("{subject}", subject)
        };
        let title = settings.subject.choose(&[language], usual);
        let subject = fill(title.map_or("", |(_, title)| title));
        Self { language: language.to_owned(), subject, text: fill(text) }
    }
}
