//! Options that have a value for each language: `TEXT`, `TEXT.de`, `TEXT.pt-BR`.

use crate::{Field, OptionDoc, Reader, Value, value};

/// As a field in [`options!`](crate::options), reads `NAME` and every `NAME.LANGUAGE`. None of
/// them is required.
#[derive(Debug, Clone)]
pub struct PerLanguage<T> {
    plain: Option<T>,
    translations: Vec<(Language, T)>,
}

/// A language tag such as `de` or `pt-br`, in lower case (RFC 5646).
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Language(pub String);

value!(Language, "language", |text| {
    let (primary, subtag) = text.split_once('-').map_or((text, None), |(a, b)| (a, Some(b)));
    let is_tag = (2..=3).contains(&primary.len())
        && primary.bytes().all(|byte| byte.is_ascii_alphabetic())
        && subtag.is_none_or(|subtag| {
            (2..=8).contains(&subtag.len()) && subtag.bytes().all(|b| b.is_ascii_alphanumeric())
        });
    (is_tag.then(|| Language(text.to_ascii_lowercase())))
        .ok_or_else(|| format!("{text:?} is not a language like de or pt-BR"))
});

impl<T> PerLanguage<T> {
    /// The value in the first of the `wanted` languages that has one, or else in `usual`, with its
    /// language. The plain value counts as written in `usual`. Tags are in lower case.
    pub fn choose<'a>(
        &'a self,
        wanted: &[impl AsRef<str>],
        usual: &'a str,
    ) -> Option<(&'a str, &'a T)> {
        let translations = self.translations.iter().map(|(tag, value)| (tag.0.as_str(), value));
        let all: Vec<_> = translations.chain(self.plain.iter().map(|it| (usual, it))).collect();
        wanted.iter().map(AsRef::as_ref).chain([usual]).find_map(|tag| Language::nearest(tag, &all))
    }
}

impl Language {
    /// The entry for `tag`, or else one for the same language in another region.
    pub fn nearest<'a, T: Copy>(tag: &str, entries: &[(&'a str, T)]) -> Option<(&'a str, T)> {
        let is_kin = |other: &str| other.split('-').next() == tag.split('-').next();
        let kin = entries.iter().filter(|(other, _)| is_kin(other));
        kin.min_by_key(|(other, _)| (*other != tag, other.len())).copied()
    }
}

impl<T: Value> Field for PerLanguage<T> {
    fn docs(field: &str, default: Option<&'static str>, help: &'static str) -> Vec<OptionDoc> {
        let docs = <T as Field>::docs(field, default, help).into_iter();
        docs.map(|doc| OptionDoc { per_language: true, required: false, ..doc }).collect()
    }

    fn read(reader: &mut Reader<'_>, field: &str, default: Option<&str>) -> Option<Self> {
        let (name, section) = (field.to_uppercase(), reader.section);
        let plain = reader.value(&name, default);
        let translations = section.options().filter_map(|(option, _)| {
            let language = language_of(option, &name)?;
            Some(reader.value(option, None).map(|value| (language, value)))
        });
        // All are read before any is missed, so that every mistake is reported.
        let translations = Vec::from_iter(translations).into_iter().collect::<Option<_>>()?;
        Some(Self { plain: plain?, translations })
    }
}

/// The language in an `option` of the form `name.LANGUAGE`.
pub(crate) fn language_of(option: &str, name: &str) -> Option<Language> {
    Language::from_text(option.strip_prefix(name)?.strip_prefix('.')?).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_nearest_wanted_language_is_chosen() {
        let translations = ["pt-br", "pt", "de-ch"].map(|tag| (Language(tag.into()), ())).into();
        let texts = PerLanguage { plain: Some(()), translations };
        let chosen = |wanted: &[&str]| texts.choose(wanted, "en").unwrap().0;
        assert_eq!(chosen(&["pt-br"]), "pt-br");
        assert_eq!(chosen(&["pt-pt"]), "pt");
        assert_eq!(chosen(&["fr", "de"]), "de-ch");
        assert_eq!(chosen(&["en", "de"]), "en");
        assert_eq!(chosen(&[]), "en");
    }
}
