//! A mail's HTML, made into a document that runs nothing and loads nothing.
//!
//! Its styles stay, so that what it hides stays hidden. The policy keeps them from loading anything.

use std::borrow::Cow;
use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use ammonia::{Builder, Url, UrlRelative};
use html5gum::{DefaultEmitter, Token, Tokenizer};
use percent_encoding::percent_decode_str;

/// The parser's work grows with the product of these.
const MAX_DEPTH: usize = 200;
const MAX_TAGS: usize = 20_000;
const MAX_REPEATED: usize = 32 << 20;

const HEAD: &str = "<!doctype html><meta charset=utf-8>\
    <meta http-equiv=Content-Security-Policy \
    content=\"default-src 'none'; img-src data:; style-src 'unsafe-inline'\">\
    <style>body { font-family: system-ui, sans-serif; overflow-wrap: break-word } \
    img { max-width: 100% }</style>";

/// Elements that need no end tag.
const UNCLOSED: &str = "area base br col hr img input link meta option p source td th tr wbr";
/// They need none either, but can be nested.
const ITEMS: &str = "dd dt li";
const FORMATTING: &str = "a b big code em font i nobr s small strike strong tt u";
/// An end tag within these closes nothing outside.
const SCOPES: &str = "applet marquee math object select svg table template";
const MORE_TAGS: &str = "address big font label main section style tfoot";
const MORE_ATTRIBUTES: &str = "align bgcolor border cellpadding cellspacing class color dir face \
                               height hidden id size style valign width";

/// `data:` URLs by `Content-ID`.
pub type Pictures = HashMap<String, String>;

pub struct Cleaner {
    urls: Arc<Mutex<Urls>>,
    tags: usize,
}

struct Urls {
    pictures: Pictures,
    /// The bytes that pictures may still take, since one can be named many times.
    room: usize,
    links: BTreeSet<String>,
}

impl Cleaner {
    pub fn new(pictures: Pictures, room: usize) -> Self {
        let urls = Urls { pictures, room, links: BTreeSet::new() };
        Self { urls: Arc::new(Mutex::new(urls)), tags: 0 }
    }

    /// `None` if it would take too long.
    pub fn document(&mut self, html: &str) -> Option<String> {
        self.tags += html.matches('<').count();
        if self.tags > MAX_TAGS || is_too_costly(html) {
            return None;
        }
        let urls = self.urls.clone();
        let mut builder = Builder::default();
        builder
            .rm_clean_content_tags(["style"])
            .add_clean_content_tags(["title", "iframe", "noembed", "noframes", "select"])
            .add_tags(MORE_TAGS.split(' '))
            .add_generic_attributes(MORE_ATTRIBUTES.split(' '))
            .add_tag_attributes("style", ["media"])
            .add_url_schemes(["cid", "data"])
            .url_relative(UrlRelative::Deny)
            .set_tag_attribute_value("a", "target", "_blank")
            .attribute_filter(move |_, attribute, value| match attribute {
                "href" => lock(&urls).link(value).map(Cow::Owned),
                "src" => lock(&urls).picture(value).map(Cow::Owned),
                _ => Some(value.into()),
            });
        Some(format!("{HEAD}{}", builder.clean(html)))
    }

    pub fn links(self) -> Vec<String> {
        lock(&self.urls).links.iter().cloned().collect()
    }
}

impl Urls {
    fn link(&mut self, text: &str) -> Option<String> {
        let url = Url::parse(text).ok();
        let url = url.filter(|url| ["http", "https", "mailto", "tel"].contains(&url.scheme()))?;
        self.links.insert(url.to_string());
        Some(url.into())
    }

    fn picture(&mut self, text: &str) -> Option<String> {
        if text.starts_with("data:image/") {
            return Some(text.into());
        }
        let id = percent_decode_str(text.strip_prefix("cid:")?).decode_utf8_lossy();
        let url = self.pictures.get(&*id)?;
        self.room = self.room.checked_sub(url.len())?;
        Some(url.clone())
    }
}

fn lock(urls: &Mutex<Urls>) -> MutexGuard<'_, Urls> {
    urls.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Whether the parser might nest too deep, or repeat too much: it opens each formatting element that
/// was left open again in every later block, with its attributes.
fn is_too_costly(html: &str) -> bool {
    let mut emitter = DefaultEmitter::<()>::default();
    emitter.naively_switch_states(true);
    let is_among = |name: &[u8], names: &str| names.split(' ').any(|it| it.as_bytes() == name);
    // Each with the bytes that opening it again takes.
    let mut open = Vec::<(Vec<u8>, usize)>::new();
    let mut repeated = 0;
    for token in Tokenizer::new_with_emitter(html, emitter).flatten() {
        match token {
            Token::StartTag(tag) if !is_among(&tag.name, UNCLOSED) => {
                if is_among(&tag.name, ITEMS) {
                    let group = if *tag.name == b"li" { "li" } else { "dd dt" };
                    open.pop_if(|(name, _)| is_among(name, group));
                }
                let sizes =
                    tag.attributes.iter().map(|(name, value)| 64 + name.len() + value.len());
                let size =
                    if is_among(&tag.name, FORMATTING) { 64 + sizes.sum::<usize>() } else { 0 };
                open.push((tag.name.to_vec(), size));
            }
            Token::EndTag(tag) => {
                let is_end = |(name, _): &(Vec<u8>, usize)| **name == **tag.name;
                let at = open.iter().rposition(|it| is_end(it) || is_among(&it.0, SCOPES));
                if let Some(at) = at.filter(|&at| is_end(&open[at])) {
                    let (_, inner) = (open.remove(at), open.split_off(at));
                    open.extend(inner.into_iter().filter(|(name, _)| !is_among(name, ITEMS)));
                }
            }
            _ => {}
        }
        repeated += open.iter().map(|(_, size)| size).sum::<usize>();
        if open.len() > MAX_DEPTH || repeated > MAX_REPEATED {
            return true;
        }
    }
    false
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_the_parser_would_repeat_or_nest_is_refused() {
        let bold = format!("<p><b title='{}'>", "x".repeat(100_000));
        assert!(is_too_costly(&format!("{bold}{}", "<p>x".repeat(1000))));
        assert!(is_too_costly(&format!("{bold}<table></b></table>{}", "<p>x".repeat(1000))));
        assert!(is_too_costly(&"<li><dd>".repeat(200)));
        assert!(!is_too_costly(&"<ul><li><b>one</b><li>two</ul>".repeat(1000)));
    }
}
