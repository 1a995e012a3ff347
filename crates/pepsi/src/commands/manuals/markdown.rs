//! Reduces Markdown to the flat blocks and three fonts that a man page has.

use std::mem::take;

use clap_mangen::roff::{Inline, bold, italic, roman};
use pulldown_cmark::{Event, Options, Parser, Tag, TagEnd};

pub type Text = Vec<Inline>;

pub enum Block {
    Heading(usize, String),
    Paragraph(Text),
    /// With its number, if its list has them.
    Item(Option<u64>, Text),
    Code(String),
    /// The first row has the headings.
    Table(Vec<Vec<Text>>),
}

/// The blocks of `markdown`, and where its links lead.
pub fn parse(markdown: &str) -> (Vec<Block>, Vec<String>) {
    let mut reader = Reader::default();
    for event in Parser::new_ext(markdown, Options::ENABLE_TABLES) {
        match event {
            Event::Start(tag) => reader.open(tag),
            Event::End(tag) => reader.close(tag),
            Event::Code(code) => reader.text.push(bold(&*code)),
            Event::Text(words) | Event::InlineHtml(words) => reader.add(&words),
            Event::SoftBreak | Event::HardBreak => reader.add(" "),
            _ => {}
        }
    }
    (reader.blocks, reader.links)
}

pub fn plain(text: &[Inline]) -> String {
    let words = text.iter().map(|inline| match inline {
        Inline::Roman(words) | Inline::Italic(words) | Inline::Bold(words) => words.as_str(),
        Inline::LineBreak => " ",
    });
    words.collect()
}

#[derive(Default)]
struct Reader {
    blocks: Vec<Block>,
    links: Vec<String>,
    text: Text,
    row: Vec<Text>,
    rows: Vec<Vec<Text>>,
    /// The next number of each list that is open.
    lists: Vec<Option<u64>>,
    is_item_new: bool,
    is_bold: bool,
    is_italic: bool,
}

impl Reader {
    fn open(&mut self, tag: Tag<'_>) {
        match tag {
            Tag::Strong => self.is_bold = true,
            Tag::Emphasis => self.is_italic = true,
            Tag::Link { dest_url, .. } => self.links.push(dest_url.into_string()),
            Tag::Item => self.is_item_new = true,
            // The text of an item in a tight list has no paragraph to end it.
            Tag::CodeBlock(_) | Tag::Table(_) => self.end_paragraph(),
            Tag::List(first) => {
                self.end_paragraph();
                self.lists.push(first);
            }
            _ => {}
        }
    }

    fn close(&mut self, tag: TagEnd) {
        match tag {
            TagEnd::Strong => self.is_bold = false,
            TagEnd::Emphasis => self.is_italic = false,
            TagEnd::Paragraph | TagEnd::Item => self.end_paragraph(),
            TagEnd::List(_) => _ = self.lists.pop(),
            TagEnd::Heading(level) => {
                self.blocks.push(Block::Heading(level as usize, plain(&take(&mut self.text))));
            }
            TagEnd::CodeBlock => self.blocks.push(Block::Code(plain(&take(&mut self.text)))),
            TagEnd::TableCell => self.row.push(take(&mut self.text)),
            TagEnd::TableHead | TagEnd::TableRow => self.rows.push(take(&mut self.row)),
            TagEnd::Table => self.blocks.push(Block::Table(take(&mut self.rows))),
            _ => {}
        }
    }

    fn add(&mut self, words: &str) {
        self.text.push(match (self.is_bold, self.is_italic) {
            (true, _) => bold(words),
            (_, true) => italic(words),
            _ => roman(words),
        });
    }

    fn end_paragraph(&mut self) {
        if self.text.is_empty() {
            return;
        }
        let text = take(&mut self.text);
        self.blocks.push(match self.lists.last_mut().filter(|_| take(&mut self.is_item_new)) {
            Some(next) => {
                let number = *next;
                *next = number.map(|it| it + 1);
                Block::Item(number, text)
            }
            None => Block::Paragraph(text),
        });
    }
}
