//! The parameters of a request, from its path, its query, and its form or JSON object alike.
//!
//! Each is a list of texts, read as the values of `pepsi.conf` are. An empty text counts as absent,
//! since that is what a form sends for a field left blank.

use std::collections::BTreeMap;

use pepsi_config::{Value, did_you_mean};
use serde::Serialize;
use serde_json::Value as Json;

use crate::{Failure, multipart, parse_typed};

#[derive(Clone, Default, Serialize)]
pub struct Input {
    texts: BTreeMap<String, Vec<String>>,
    /// The exact bytes of uploads that are not UTF-8.
    files: BTreeMap<String, Vec<u8>>,
}

impl Input {
    pub fn read<'a>(
        path: impl IntoIterator<Item = (&'a str, &'a str)>,
        query: &str,
        body: &[u8],
    ) -> Result<Self, Failure> {
        let mut input = Self::default();
        for (name, text) in path {
            input.add(name, text);
        }
        input.add_form(query.as_bytes());
        // A form would have these characters escaped, and clients often mislabel JSON.
        match body.trim_ascii_start().first() {
            Some(b'{' | b'[') => input.add_json(body)?,
            Some(b'-') if body.starts_with(b"--") => input.add_multipart(body)?,
            _ => input.add_form(body),
        }
        input.add_unticked();
        input.remove_unchanged();
        Ok(input)
    }

    /// As it was given; empty if it was not.
    pub fn text(&self, name: &str) -> &str {
        self.texts(name).first().map_or("", String::as_str)
    }

    pub fn required<T: Value>(&self, name: &str) -> Result<T, Failure> {
        self.optional(name)?.ok_or_else(|| Failure::missing(name))
    }

    pub(crate) fn optional<T: Value>(&self, name: &str) -> Result<Option<T>, Failure> {
        let mut values = self.all(name)?;
        match values.len() {
            0 | 1 => Ok(values.pop()),
            _ => Err(Failure::invalid(format!("{name} is given more than once"))),
        }
    }

    /// Of a parameter that may be repeated, or be an array.
    pub(crate) fn all<T: Value>(&self, name: &str) -> Result<Vec<T>, Failure> {
        let texts = self.texts(name).iter().map(|text| text.trim()).filter(|it| !it.is_empty());
        let values: Result<_, String> = texts.map(parse_typed).collect();
        values.map_err(|reason| Failure::invalid(format!("{name}: {reason}")).at(name))
    }

    /// Of a parameter that may be blank, or an array that stands for a list in `pepsi.conf`.
    pub(crate) fn joined(&self, name: &str) -> Option<String> {
        self.texts.get(name).map(|texts| texts.join(", ").trim().to_owned())
    }

    /// Without those that every form has.
    pub(crate) fn names(&self) -> impl Iterator<Item = &str> {
        self.texts
            .keys()
            .map(String::as_str)
            .filter(|name| *name != "back" && !name.starts_with("form_"))
    }

    /// Whether it was given, but without a value.
    pub fn is_blank(&self, name: &str) -> bool {
        self.texts.get(name).is_some_and(|texts| texts.iter().all(|text| text.trim().is_empty()))
    }

    /// For a template to fill its fields with: the first text of each parameter but passwords.
    pub fn echo(&self) -> Json {
        let names = self.texts.keys().filter(|name| !is_secret(name));
        names.map(|name| (name.clone(), Json::from(self.text(name)))).collect()
    }

    /// The same, with all texts of each.
    pub fn echo_all(&self) -> BTreeMap<String, Vec<String>> {
        let mut texts = self.texts.clone();
        texts.retain(|name, _| !is_secret(name));
        texts
    }

    pub(crate) fn bytes(&self, name: &str) -> &[u8] {
        self.files.get(name).map_or(self.text(name).as_bytes(), Vec::as_slice)
    }

    pub(crate) fn check_names(&self, known: &[&str]) -> Result<(), Failure> {
        let Some(name) = self.names().find(|name| !known.contains(name)) else { return Ok(()) };
        let hint = did_you_mean(name, known.iter().copied());
        Err(Failure::invalid(format!("There is no parameter {name:?}{hint}")))
    }

    fn texts(&self, name: &str) -> &[String] {
        self.texts.get(name).map_or(&[], Vec::as_slice)
    }

    fn add(&mut self, name: &str, text: &str) {
        self.texts.entry(name.into()).or_default().push(text.into());
    }

    fn add_form(&mut self, form: &[u8]) {
        form_urlencoded::parse(form).for_each(|(name, text)| self.add(&name, &text));
    }

    fn add_multipart(&mut self, body: &[u8]) -> Result<(), Failure> {
        let broken = || Failure::invalid("The form did not arrive whole. Send it again.");
        for (name, content) in multipart::fields(body).ok_or_else(broken)? {
            self.add(name, &String::from_utf8_lossy(content));
            if str::from_utf8(content).is_err() {
                self.files.insert(name.into(), content.to_vec());
            }
        }
        Ok(())
    }

    /// A browser sends nothing for a box without a tick, so `form_box` names each box.
    fn add_unticked(&mut self) {
        for name in self.texts.remove("form_box").unwrap_or_default() {
            self.texts.entry(name).or_insert_with(|| vec!["no".into()]);
        }
    }

    /// `form_was.NAME` has what a field held at first. An older tab then saves only its own changes.
    fn remove_unchanged(&mut self) {
        let is_unchanged =
            |name: &&String| self.texts(name) == self.texts(&format!("form_was.{name}"));
        let given = self.texts.keys().filter(|name| !self.texts(name).is_empty());
        for name in Vec::from_iter(given.filter(is_unchanged).cloned()) {
            self.texts.remove(&name);
        }
    }

    fn add_json(&mut self, body: &[u8]) -> Result<(), Failure> {
        let object: serde_json::Map<String, Json> = serde_json::from_slice(body)
            .map_err(|error| Failure::invalid(format!("The body is no JSON object: {error}")))?;
        for (name, value) in &object {
            self.texts.entry(name.clone()).or_default();
            for item in value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice) {
                match item {
                    Json::Null => {}
                    Json::Bool(flag) => self.add(name, if *flag { "yes" } else { "no" }),
                    Json::Number(number) => self.add(name, &number.to_string()),
                    Json::String(text) => self.add(name, text),
                    _ => return Err(Failure::invalid(format!("{name} is nested too deeply"))),
                }
            }
        }
        Ok(())
    }
}

fn is_secret(name: &str) -> bool {
    name == "code"
        || ["password", "passphrase", "passcode", "secret"].iter().any(|word| name.contains(word))
}
