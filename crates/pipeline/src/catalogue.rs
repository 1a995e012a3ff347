//! The words of public pages and notices, in the languages that Pepsi speaks.

use pepsi_mail::State;

use crate::language;

const TAGS: [&str; 4] = ["en", "de", "es", "fr"];

/// One of the languages of a [`Catalogue`]. The default is English.
#[derive(Clone, Copy, Default)]
pub struct ReaderLanguage(usize);

impl ReaderLanguage {
    /// From a tag, or a list as in `Accept-Language`.
    pub fn accepted(list: &str) -> Self {
        let position = |(tag, _): (String, f32)| {
            TAGS.iter().position(|ours| tag.split('-').next() == Some(ours))
        };
        Self(language::parse(list).into_iter().find_map(position).unwrap_or(0))
    }

    /// From `state.language`.
    pub fn of_mail(state: &State) -> Self {
        Self::accepted(&state.get(pepsi_mail::state::key::LANGUAGE).unwrap_or_default())
    }

    pub fn tag(self) -> &'static str {
        TAGS[self.0]
    }
}

/// Each text in English, German, Spanish and French. Templates know those that are registered.
#[derive(Clone, Copy)]
pub struct Catalogue(pub &'static [[&'static str; 4]]);

impl Catalogue {
    pub fn find(self, language: ReaderLanguage, english: &str) -> Option<&'static str> {
        self.0.iter().find(|texts| texts[0] == english).map(|texts| texts[language.0])
    }

    /// The text, in English if it is not listed, with `values` in the place of each `{name}`.
    pub fn say(self, language: ReaderLanguage, english: &str, values: &[(&str, &str)]) -> String {
        let mut pieces = self.find(language, english).unwrap_or(english).split('{');
        let mut text = pieces.next().unwrap_or_default().to_owned();
        for piece in pieces {
            let (name, rest) = piece.split_once('}').unwrap_or_default();
            match values.iter().find(|(known, _)| *known == name) {
                Some((_, value)) => text.extend([*value, rest]),
                None => text.extend(["{", piece]),
            }
        }
        text
    }
}
