//! What a message's attachments, links and header give away.

use pepsi_mail::is_within;
use pepsi_pipeline::Site;
use url::{Host, Url};

use super::Signal;
use crate::html::Link;
use crate::reading::{File, Reading};

/// Windows runs these at a click, and people have no reason to mail them.
const PROGRAMS: &str = "bat chm cmd cpl exe hta jse lnk msc pif scr vbe vbs wsf wsh xll";
/// The same, but programmers do mail them.
const SCRIPTS: &str = "apk iso jar js msi ps1 reg vhd";
/// Turns the rest of a name around, so that `fdp.exe` shows as `exe.pdf` (UTR 36 §2.5).
const RIGHT_TO_LEFT_OVERRIDE: char = '\u{202E}';
/// SpamAssassin's test string, which every filter takes for spam.
const GTUBE: &str = "XJS*C4JDBQADN1.NSBN3*2IDNEN*GTUBE-STANDARD-ANTI-UBE-TEST-EMAIL*C.34X";
const MOST_LINKS: usize = 200;

pub fn of(reading: &Reading, site: &Site) -> Vec<Signal> {
    let worst = |a: &Signal, b: &Signal| a.points.total_cmp(&b.points);
    let links = reading.html.links.iter().take(MOST_LINKS);
    let mut signals = Vec::from_iter(reading.files.iter().filter_map(attachment).max_by(worst));
    signals.extend(links.filter_map(|it| link(it, site)).max_by(worst));
    if reading.html.asks_for_password {
        signals.push(Signal::new(2.5, "it has a form that asks for a password").weak());
    }
    if mixes_scripts(&reading.subject) {
        signals.push(Signal::new(2.0, "its subject mixes letters that only look alike").weak());
    }
    if ["Date", "Message-ID"].iter().any(|name| reading.header.first(name).is_none()) {
        signals.push(Signal::new(0.4, "it lacks a date or an id, which mail programs add").weak());
    }
    if reading.plain.contains(GTUBE) || reading.html.text.contains(GTUBE) {
        signals.push(Signal::new(1000.0, "it has the test string for spam filters"));
    }
    signals
}

fn attachment(file: &File) -> Option<Signal> {
    let extension = file.extension();
    let is_among = |extensions: &str| extensions.split(' ').any(|it| it == extension);
    let signal = if file.name.contains(RIGHT_TO_LEFT_OVERRIDE) {
        Signal::new(7.0, "the name of an attachment hides its type")
    } else if is_among(PROGRAMS) && file.is_zipped {
        Signal::new(3.5, "an attached archive holds a program")
    } else if is_among(PROGRAMS) {
        Signal::new(7.0, "an attachment is a program")
    } else if is_among(SCRIPTS) {
        Signal::new(2.5, "an attachment may be a program")
    } else {
        return None;
    };
    Some(signal.about(file.name.replace(RIGHT_TO_LEFT_OVERRIDE, "")))
}

fn link(link: &Link, site: &Site) -> Option<Signal> {
    if link.text.is_empty() {
        return None;
    }
    let target = Url::parse(&link.target).ok().filter(|it| it.scheme().starts_with("http"))?;
    let host = target.host_str()?;
    let is_ours = |host: &str| site.sending_domains().iter().any(|ours| is_within(host, ours));
    if let Some(shown) = shown_host(&link.text).filter(|shown| owner(shown) != owner(host)) {
        // Large providers lead every link through a page of their own.
        let leads_on =
            target.query_pairs().any(|(_, value)| shown_host(&value).as_ref() == Some(&shown));
        let signal = match is_ours(&shown) && !is_ours(host) {
            _ if leads_on => Signal::new(0.5, "a link leads through another address").weak(),
            true => Signal::new(3.0, "a link shows our address, but leads elsewhere"),
            // So do the links by which newsletters count their readers.
            false => Signal::new(2.0, "a link shows one address, but leads to another").weak(),
        };
        return Some(signal.about(format!("{shown} leads to {host}")));
    }
    let is_hidden =
        !target.username().is_empty() || !matches!(target.host(), Some(Host::Domain(_)));
    is_hidden.then(|| Signal::new(1.5, "a link hides where it leads").weak().about(host))
}

/// If the text is a web address. A bare name needs `www.`, or `notes.txt` would be one.
fn shown_host(text: &str) -> Option<String> {
    let text = text.split_whitespace().next()?.to_ascii_lowercase();
    let url = match text.split_once("://") {
        Some(("http" | "https", _)) => Url::parse(&text),
        None if text.starts_with("www.") || text.ends_with(".com") && !text.contains('@') => {
            Url::parse(&format!("http://{text}"))
        }
        _ => return None,
    };
    Some(url.ok()?.host_str()?.trim_end_matches('.').to_owned())
}

/// About what its owner has registered: the last two labels, or three as in `example.co.uk`.
fn owner(host: &str) -> &str {
    let mut labels = host.rsplit('.').map(str::len);
    let is_under_country = labels.next() == Some(2) && labels.next().is_some_and(|it| it <= 3);
    let dot = host.rmatch_indices('.').nth(1 + usize::from(is_under_country));
    dot.map_or(host, |(dot, _)| &host[dot + 1..])
}

/// Whether a word has both Latin and Cyrillic letters.
pub fn mixes_scripts(text: &str) -> bool {
    text.split(|c: char| !c.is_alphabetic()).any(|word| {
        word.contains(|c: char| c.is_ascii())
            && word.contains(|c| ('\u{400}'..='\u{4FF}').contains(&c))
    })
}
