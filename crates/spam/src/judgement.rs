//! Adds up what speaks for and against a message.

use pepsi_mail::Header;
use pepsi_mail::state::{SpamScore, SpamVerdict};
use pepsi_pipeline::Site;
use pepsi_store::{Result, Store};

use crate::features::Features;
use crate::model::{Model, Tally, Verdict};
use crate::reading::Reading;
use crate::sender::ProvenSender;
use crate::signals::imitation::Author;
use crate::signals::{Signal, content};
use crate::sketch::Sketch;

/// The classifier's own threshold is at this many points.
pub const SPAM_SCORE: f64 = 5.0;
const POINTS_OF_MARGIN: f64 = 10.0;
/// Words that look good, which a spammer can copy, take off at most this much.
const MOST_CREDIT: f64 = 2.0;
/// What is left of a weak signal beside a classifier.
const WEAK_SHARE: f64 = 0.05;
const LIKE_JUNK: f64 = 8.0;
const LIKE_WANTED: f64 = -6.0;
/// Verdicts that a reputation is taken to have already, half of each kind.
const NEUTRAL_VERDICTS: f64 = 3.0;

/// All that is known of a message, whoever gets it.
pub struct Evidence {
    pub author: Author,
    pub sender: ProvenSender,
    pub signals: Vec<Signal>,
    /// They take most of the time, and are of no use without a model.
    learnt: Option<(Features, Sketch)>,
}

#[derive(Clone, Copy)]
pub struct Thresholds {
    pub doubtful: f64,
    pub spam: f64,
}

impl Evidence {
    pub fn of(header: &Header, body: &[u8], has_model: bool, site: &Site) -> Self {
        let reading = Reading::of(header, body);
        Self {
            author: Author::of(&reading.header),
            sender: ProvenSender::default(),
            signals: content::of(&reading, site),
            learnt: has_model.then(|| (Features::of(&reading), Sketch::of(&reading))),
        }
    }

    /// `domain` is where the recipient is.
    pub async fn find_imitation(&mut self, domain: &str, site: &Site, store: &Store) -> Result<()> {
        let is_proven = !self.sender.address.is_empty();
        self.signals.extend(self.author.imitation(is_proven, domain, site, store).await?);
        Ok(())
    }

    /// For a recipient whose own model is `user`.
    pub fn signals_for(&self, site: Option<&Model>, user: Option<&Model>) -> Vec<Signal> {
        let Some((features, sketch)) = &self.learnt else { return self.signals.clone() };
        let [common, own] = [site, user].map(|model| model?.classifier.as_ref());
        let excess = own.and_then(|own| own.excess(features, common));
        let mut signals = self.with_classifier(excess.or_else(|| common?.excess(features, None)));
        let verdicts = user.map_or(&[][..], |user| &user.verdicts);
        signals.extend(self.known_address(verdicts));
        let ProvenSender { domain, network, .. } = &self.sender;
        let badness = |source: &String| {
            let tallies = [site, user].map(|model| model?.reputation.get(source).copied());
            let count =
                |kind: usize| tallies.iter().flatten().map(|Tally(it)| f64::from(it[kind])).sum();
            let (good, spam): (f64, f64) = (count(0), count(1));
            (spam - good) / (spam + good + NEUTRAL_VERDICTS)
        };
        signals.extend(likeness(sketch, verdicts, domain, badness(domain) < 0.0));
        for (source, most, bad, good) in [
            (
                domain,
                3.0,
                "mail from its domain has been spam",
                "mail from its domain has been good",
            ),
            (
                network,
                1.5,
                "mail from its network has been spam",
                "mail from its network has been good",
            ),
        ] {
            let points = most * badness(source);
            // Spammers use the large providers too, so a good name counts for less.
            let signal = if points > 0.0 {
                Signal::new(points, bad)
            } else {
                Signal::new(points / 2.0, good)
            };
            signals.extend((points != 0.0).then(|| signal.about(source)));
        }
        signals
    }

    /// For mail that one of our users sends.
    pub fn signals_of_content(&self, site: Option<&Model>) -> Vec<Signal> {
        let classifier = site.and_then(|site| site.classifier.as_ref());
        let both = classifier.zip(self.learnt.as_ref());
        self.with_classifier(both.map(|(it, (features, _))| it.excess_of_content(features)))
    }

    fn with_classifier(&self, excess: Option<f32>) -> Vec<Signal> {
        let mut signals = self.signals.clone();
        let Some(excess) = excess else { return signals };
        signals.iter_mut().filter(|it| it.is_weak).for_each(|it| it.points *= WEAK_SHARE);
        signals.push(match SPAM_SCORE + POINTS_OF_MARGIN * f64::from(excess) {
            points @ SPAM_SCORE.. => {
                Signal::new(points, "it reads like the spam that the filter has learnt")
            }
            points @ 0.0.. => Signal::new(points, "it reads somewhat like spam"),
            points => {
                let credit = MOST_CREDIT * points / (MOST_CREDIT - points);
                Signal::new(credit, "it reads like good mail")
            }
        });
        signals
    }

    /// The user's word on the very author.
    fn known_address(&self, verdicts: &[Verdict]) -> Option<Signal> {
        let address = Some(&self.sender.address).filter(|it| !it.is_empty())?;
        let theirs = Vec::from_iter(verdicts.iter().filter(|it| it.sender.address == *address));
        let latest = theirs.first().filter(|it| !it.occasion.is_implied())?;
        let is_settled = theirs.len() > 1 && theirs.iter().all(|it| it.is_spam);
        Some(match latest.is_spam {
            true => Signal::new(
                if is_settled { 6.0 } else { 2.0 },
                "you have called this sender's mail junk",
            ),
            false => Signal::new(-4.0, "you have said that this sender's mail is not junk"),
        })
    }
}

/// The user's word on the most similar message. Of equals, the first in `verdicts` counts.
///
/// Phishing copies good mail. So a good message speaks only for its own proven `domain`, and junk from
/// elsewhere does not speak against a domain that `has_good_name`.
fn likeness(
    sketch: &Sketch,
    verdicts: &[Verdict],
    domain: &str,
    has_good_name: bool,
) -> Option<Signal> {
    let counts = |it: &&Verdict| it.sender.domain == domain || (it.is_spam && !has_good_name);
    let like = verdicts
        .iter()
        .rev()
        .filter(counts)
        .filter_map(|it| Some((it.sketch.likeness(sketch)?, it)));
    let (_, nearest) = like.max_by(|a, b| a.0.total_cmp(&b.0))?;
    match nearest.is_spam {
        _ if nearest.occasion.is_implied() => None,
        true => Some(Signal::new(LIKE_JUNK, "it is like a message that you called junk")),
        false => Some(Signal::new(LIKE_WANTED, "it is like a message that you said is not junk")),
    }
}

impl Thresholds {
    /// Without `details`, the reasons reveal nothing of the message's text.
    pub fn judge(self, mut signals: Vec<Signal>, details: bool) -> SpamScore {
        let score = signals.iter().fold(0.0, |sum, signal| sum + signal.points);
        signals.sort_by(|a, b| b.points.abs().total_cmp(&a.points.abs()));
        let reason = |signal: Signal| match signal.detail.filter(|it| details && !it.is_empty()) {
            Some(detail) => pepsi_mail::clean(format!("{}: {detail}", signal.reason)),
            None => signal.reason.to_owned(),
        };
        let verdict = match score {
            _ if score >= self.spam => SpamVerdict::Spam,
            _ if score >= self.doubtful => SpamVerdict::Doubtful,
            _ => SpamVerdict::Good,
        };
        SpamScore { score, verdict, reasons: signals.into_iter().map(reason).collect() }
    }
}
