//! What an HTML part shows, where its links lead, and how it is marked up. One pass, and no tree.

use std::convert::Infallible;

use html5gum::emitters::callback::{CallbackEmitter, CallbackEvent};
use html5gum::{Span, Tokenizer};

/// These do not part words, so that `V<b></b>iagra` is one.
const INLINE: &[&str] =
    &["b", "big", "em", "font", "i", "s", "small", "span", "strong", "sub", "sup", "u"];
const UNSEEN: &[&str] = &["script", "style"];
/// Of a name or a value in the markup, where a tag's name is repeated for each attribute.
const LONGEST: usize = 24;

#[derive(Default)]
pub struct Html {
    pub text: String,
    pub links: Vec<Link>,
    /// A line for each tag, and for each attribute with its value if that is short.
    pub markup: String,
    pub asks_for_password: bool,
}

pub struct Link {
    pub target: String,
    /// Empty for a picture's source.
    pub text: String,
}

#[derive(Default)]
struct Reader {
    html: Html,
    tag: String,
    attribute: String,
    is_unseen: bool,
    /// The target of the open `a`, and where its text begins.
    open_link: Option<(String, usize)>,
}

impl Html {
    pub fn read(source: &str) -> Self {
        let mut reader = Reader::default();
        let mut emitter =
            CallbackEmitter::new(|event: CallbackEvent<'_>, _: Span<()>| -> Option<Infallible> {
                reader.take(event);
                None
            });
        emitter.naively_switch_states(true);
        let Ok(()) = Tokenizer::new_with_emitter(source, emitter).finish();
        reader.close_link();
        reader.html
    }
}

impl Reader {
    fn take(&mut self, event: CallbackEvent<'_>) {
        match event {
            CallbackEvent::OpenStartTag { name } => {
                self.pass_tag(name);
                self.is_unseen = UNSEEN.contains(&&*self.tag);
                self.html.markup.extend(["\n", &self.tag]);
            }
            CallbackEvent::EndTag { name } => {
                self.pass_tag(name);
                self.is_unseen = false;
            }
            CallbackEvent::AttributeName { name } => {
                self.attribute.clear();
                self.attribute.push_str(&String::from_utf8_lossy(&name[..name.len().min(LONGEST)]));
            }
            CallbackEvent::AttributeValue { value } => self.value(&String::from_utf8_lossy(value)),
            CallbackEvent::String { value } if !self.is_unseen => {
                self.html.text.push_str(&String::from_utf8_lossy(value));
            }
            CallbackEvent::Comment { .. } => self.html.markup.push_str("\n!--"),
            _ => {}
        }
    }

    fn pass_tag(&mut self, name: &[u8]) {
        self.tag.clear();
        self.tag.push_str(&String::from_utf8_lossy(&name[..name.len().min(LONGEST)]));
        if self.tag == "a" {
            self.close_link();
        }
        if !INLINE.contains(&&*self.tag) {
            self.html.text.push(' ');
        }
    }

    fn value(&mut self, value: &str) {
        let shown = if value.len() <= LONGEST { value } else { "" };
        self.html.markup.extend(["\n", &self.tag, " ", &self.attribute, "=", shown]);
        match (&*self.tag, &*self.attribute) {
            ("a", "href") => self.open_link = Some((value.to_owned(), self.html.text.len())),
            (_, "href" | "src" | "action") => {
                self.html.links.push(Link { target: value.to_owned(), text: String::new() });
            }
            ("input", "type") if value.eq_ignore_ascii_case("password") => {
                self.html.asks_for_password = true;
            }
            _ => {}
        }
    }

    fn close_link(&mut self) {
        if let Some((target, start)) = self.open_link.take() {
            self.html.links.push(Link { target, text: self.html.text[start..].trim().to_owned() });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_markup_grows_with_the_source() {
        let source = format!("<{}{}>", "a".repeat(40_000), " b=c".repeat(10_000));
        assert!(Html::read(&source).markup.len() < 10 * source.len());
    }
}
