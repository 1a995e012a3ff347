//! Relative links, and their anchors.

use std::path::PathBuf;

use pulldown_cmark::{Event, Tag, TagEnd};

use super::{Page, pages};
use crate::support::TestResult;

struct Link {
    url: String,
    offset: usize,
    /// `None` if there is no such file.
    target: Option<PathBuf>,
}

#[test]
fn every_link_leads_somewhere() -> TestResult {
    let pages = pages()?;
    let mut broken = Vec::new();
    for page in &pages {
        for Link { url, offset, target } in links(page) {
            let has_anchor = |target: PathBuf| match url.split_once('#') {
                Some((_, anchor)) => {
                    pages.iter().any(|it| it.path == target && anchors(it).contains(&anchor.into()))
                }
                None => true,
            };
            if !target.is_some_and(has_anchor) {
                broken.push(format!("{}: {url}", page.place(offset)));
            }
        }
    }
    assert!(broken.is_empty(), "\n{}", broken.join("\n"));
    Ok(())
}

#[test]
fn the_readme_names_every_page_or_its_folder() -> TestResult {
    let pages = pages()?;
    let named: Vec<_> = links(&pages[0]).into_iter().filter_map(|link| link.target).collect();
    let is_named = |page: &&Page| named.iter().any(|target| page.path.starts_with(target));
    let left_out: Vec<_> =
        pages[1..].iter().filter(|it| !is_named(it)).map(|it| &it.path).collect();
    assert!(left_out.is_empty(), "{left_out:?}");
    Ok(())
}

fn links(page: &Page) -> Vec<Link> {
    let link = |(event, offset)| match event {
        Event::Start(Tag::Link { dest_url: url, .. } | Tag::Image { dest_url: url, .. })
            if !url.contains(':') =>
        {
            let target = match url.split('#').next()? {
                "" => Some(page.path.clone()),
                file => page.path.parent()?.join(file).canonicalize().ok(),
            };
            Some(Link { url: url.into_string(), offset, target })
        }
        _ => None,
    };
    page.events().filter_map(link).collect()
}

/// The names that GitHub and most other viewers give to the headings.
fn anchors(page: &Page) -> Vec<String> {
    let (mut anchors, mut words) = (Vec::new(), String::new());
    for (event, _) in page.events() {
        match event {
            Event::Start(Tag::Heading { .. }) => words.clear(),
            Event::Text(text) | Event::Code(text) => words.push_str(&text),
            Event::End(TagEnd::Heading(_)) => {
                words.retain(|c| c.is_alphanumeric() || " -_".contains(c));
                anchors.push(words.to_lowercase().replace(' ', "-"));
            }
            _ => {}
        }
    }
    anchors
}
