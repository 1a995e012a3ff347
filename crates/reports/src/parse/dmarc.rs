//! DMARC aggregate reports (RFC 7489 Appendix C, and DMARCbis), in any namespace.
//!
//! Real reports break the schema, and some are not even well-formed. So an element is known by its
//! name and its parent's, and an end tag closes whatever was left open within it.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::mem::take;
use std::net::IpAddr;

use jiff::Timestamp;
use quick_xml::Reader;
use quick_xml::escape::resolve_predefined_entity;
use quick_xml::events::Event;

use super::{Unreadable, count, domain, short};
use crate::report::{Evaluation, MAX_ROWS, Report, Rows};

const MAX_DEPTH: usize = 32;
const MAX_RECORDS: usize = 50_000;

#[derive(Default)]
struct Feedback {
    organization: String,
    email: String,
    id: String,
    begin: String,
    domain: String,
    first_author: String,
    records: usize,
    rows: BTreeMap<Evaluation, u64>,
    record: Record,
}

/// The one that is being read.
#[derive(Default)]
struct Record {
    evaluation: Evaluation,
    count: Option<u64>,
    /// Of the DKIM or SPF result that is being read.
    domain: String,
    has_passed: bool,
    dkim_domain: Option<String>,
    spf_domain: Option<String>,
}

/// None if it has no `feedback` element.
pub fn parse(xml: &str) -> Result<Option<Report>, Unreadable> {
    let mut reader = Reader::from_str(xml);
    let config = reader.config_mut();
    config.check_end_names = false;
    config.allow_unmatched_ends = true;
    config.allow_dangling_amp = true;
    let mut feedback = Feedback::default();
    let mut open: Vec<String> = Vec::new();
    let mut text = String::new();
    loop {
        match reader.read_event() {
            Ok(Event::Start(tag)) => {
                let name = tag.local_name().as_ref().to_ascii_lowercase();
                if open.len() == MAX_DEPTH {
                    return Err(Unreadable::new("its XML is nested too deeply"));
                }
                if !open.is_empty() || name == "feedback" {
                    open.push(name);
                }
                text.clear();
            }
            Ok(Event::End(tag)) => {
                let name = tag.local_name().as_ref().to_ascii_lowercase();
                let Some(level) = open.iter().rposition(|it| *it == name) else { continue };
                if level == 0 {
                    let rest = xml.get(reader.buffer_position() as usize..);
                    return feedback.finish(rest.unwrap_or_default()).map(Some);
                }
                feedback.close(&open[level - 1], &name, take(&mut text).trim())?;
                open.truncate(level);
            }
            Ok(Event::Text(piece)) => text.push_str(&piece),
            Ok(Event::CData(piece)) => text.push_str(&piece),
            // Entities that the document declares are never expanded.
            Ok(Event::GeneralRef(name)) => match name.resolve_char_ref() {
                Ok(Some(character)) => text.push(character),
                _ => text.push_str(resolve_predefined_entity(&name).unwrap_or_default()),
            },
            Ok(Event::Eof) | Err(_) if open.is_empty() => return Ok(None),
            Ok(Event::Eof) => return Err(Unreadable::new("its XML ends before </feedback>")),
            Err(error) => return Err(Unreadable::new(format!("its XML is malformed: {error}"))),
            Ok(_) => {}
        }
    }
}

impl Feedback {
    fn close(&mut self, parent: &str, name: &str, text: &str) -> Result<(), Unreadable> {
        let is = |word: &str| text.eq_ignore_ascii_case(word);
        let record = &mut self.record;
        let evaluation = &mut record.evaluation;
        match (parent, name) {
            ("report_metadata", "org_name") => self.organization = short(text),
            ("report_metadata", "email") => self.email = short(text),
            ("report_metadata", "report_id") => self.id = short(text),
            ("date_range", "begin") => self.begin = short(text),
            ("policy_published", "domain") => self.domain = domain(text),
            ("identifiers", "header_from") if self.first_author.is_empty() => {
                self.first_author = domain(text);
            }
            ("row", "source_ip") => {
                evaluation.ip = text.parse().ok().map(|ip: IpAddr| ip.to_canonical());
            }
            ("row", "count") if !text.is_empty() => record.count = Some(count("<count>", text)?),
            ("policy_evaluated", "dkim") => evaluation.dkim = is("pass"),
            ("policy_evaluated", "spf") => evaluation.spf = is("pass"),
            ("policy_evaluated", "disposition") => {
                evaluation.stopped = is("quarantine") || is("reject");
            }
            ("reason", "type") => {
                evaluation.forwarded |=
                    is("forwarded") || is("trusted_forwarder") || is("mailing_list");
            }
            // Google says so when ARC has made up for DMARC.
            ("reason", "comment") => evaluation.forwarded |= text.starts_with("arc=pass"),
            ("dkim" | "spf", "domain") => record.domain = domain(text),
            ("dkim" | "spf", "result") => record.has_passed = is("pass"),
            ("auth_results", "dkim" | "spf") => {
                let proven = take(&mut record.domain);
                let first =
                    if name == "dkim" { &mut record.dkim_domain } else { &mut record.spf_domain };
                if take(&mut record.has_passed) && !proven.is_empty() {
                    first.get_or_insert(proven);
                }
            }
            (_, "record") => return self.add_record(),
            _ => {}
        }
        Ok(())
    }

    fn add_record(&mut self) -> Result<(), Unreadable> {
        let Record { mut evaluation, count, dkim_domain, spf_domain, .. } = take(&mut self.record);
        self.records += 1;
        if self.records > MAX_RECORDS {
            return Err(Unreadable::new(format!("it has over {MAX_RECORDS} records")));
        }
        if !evaluation.spf {
            let signer = dkim_domain.filter(|_| !evaluation.dkim);
            evaluation.proven = signer.or(spf_domain).unwrap_or_default();
        }
        // A report on no mail may have one record with nothing in it.
        let count = count.unwrap_or(evaluation.ip.is_some().into());
        if count > 0 {
            *self.rows.entry(evaluation).or_default() += count;
        }
        Ok(())
    }

    fn finish(self, rest: &str) -> Result<Report, Unreadable> {
        if rest.contains("feedback>") {
            return Err(Unreadable::new("it has several reports in one XML file"));
        }
        let domain = if self.domain.is_empty() { self.first_author } else { self.domain };
        if domain.is_empty() {
            return Err(Unreadable::new("its <policy_published> names no domain"));
        }
        let seconds = self.begin.split('.').next().and_then(|it| it.parse().ok());
        let Some(begin) = seconds.and_then(|it| Timestamp::from_second(it).ok()) else {
            let reason = format!("its <begin> is not a time in seconds: {}", self.begin);
            return Err(Unreadable::new(reason));
        };
        let reporter = if self.organization.is_empty() { self.email } else { self.organization };
        Ok(Report { reporter, id: self.id, domain, begin, rows: Rows::Dmarc(limit(self.rows)) })
    }
}

/// Sums up the least telling rows, so that the totals stay right. A botnet's go first.
fn limit(rows: BTreeMap<Evaluation, u64>) -> Vec<(Evaluation, u64)> {
    let mut rows = Vec::from_iter(rows);
    rows.sort_by_key(|(it, count)| (!it.passes() && it.proven.is_empty(), Reverse(*count)));
    let mut rest = BTreeMap::<Evaluation, u64>::new();
    for (evaluation, count) in rows.split_off(rows.len().min(MAX_ROWS)) {
        let unnamed = Evaluation { ip: None, proven: String::new(), ..evaluation };
        *rest.entry(unnamed).or_default() += count;
    }
    rows.extend(rest);
    rows
}
