//! What the checks of a message found, and what follows from that.

use pepsi_mail::state::{Junk, Verdict};
use pepsi_mail::{Domain, Status};
use pepsi_net::arc::ArcFlaw;
use pepsi_net::auth::dkim::Dkim;
use pepsi_net::auth::dmarc::{Action, Aligned, Author, Policy};
use pepsi_net::auth::iprev::Iprev;
use pepsi_net::auth::spf::Spf;
use pepsi_smtp::Reply;

use crate::dmarc_result::Treatment;

const AMBIGUOUS: Reply =
    Reply::fixed(550, Status::REFUSED_BY_POLICY, "A message needs one From field, with one domain");

pub struct Findings {
    pub(super) iprev: Option<Iprev>,
    pub(super) sender_takes_mail: Option<bool>,
    pub(super) spf: Spf,
    pub(super) dkim: Vec<Dkim>,
    pub(super) author: Author,
    pub(super) dmarc: Verdict,
    /// The author's policy, if there is one, and how the message fares under it.
    pub(super) governed: Option<(Policy, Aligned)>,
    /// What the policy asks for mail that fails.
    pub(super) action: Action,
    /// The trusted sealer who vouches for mail that fails, or why the DNS could not tell.
    pub(super) sealer: Result<Option<Domain>, ArcFlaw>,
}

impl Findings {
    /// For mail that a delivery agent passes on. Its author's policy was applied when it first came,
    /// and what SPF showed then cannot be asked again.
    pub fn of_forward(self) -> Self {
        let dmarc = if self.dmarc == Verdict::Pass { Verdict::Pass } else { Verdict::None };
        Self { dmarc, governed: None, action: Action::None, ..self }
    }

    pub(super) fn refusal(&self, dmarc_reject: bool) -> Option<Reply> {
        // RFC 7489 §6.6.1: otherwise a second author would get a forged one past DMARC.
        if self.author == Author::Ambiguous {
            return Some(AMBIGUOUS);
        }
        let (author, (policy, _)) = self.author.domain().zip(self.governed.as_ref())?;
        if !dmarc_reject || self.action == Action::None {
            return None;
        }
        match (self.dmarc, &self.sealer) {
            (Verdict::Fail, Ok(None)) if self.action == Action::Reject => {
                let mut text = format!(
                    "Refused by the DMARC policy of {}: neither SPF nor DKIM passed for {author}",
                    policy.domain
                );
                // RFC 7208 §6.2: it must be clear whose words these are.
                if let (Some(domain), Some(explanation)) = (&self.spf.domain, &self.spf.explanation)
                {
                    text += &format!("\n{domain} explains: {explanation}");
                }
                Some(Reply::new(550, Status::REFUSED_BY_POLICY, text))
            }
            (Verdict::Temperror, _) | (_, Err(_)) => {
                let text = format!("The DNS did not answer for DMARC of {author}, try later");
                Some(Reply::new(451, Status::new(4, 4, 3), text))
            }
            _ => None,
        }
    }

    /// The verdict on a message that is not refused.
    pub(super) fn junk(&self) -> Option<Junk> {
        let reason = match &self.author {
            Author::Malformed | Author::Ambiguous => {
                "its From field does not name one domain, so DMARC cannot check it".into()
            }
            Author::Domain(author) if self.is_failure_enforced() => {
                format!("its From may be forged: it fails the DMARC policy of {author}")
            }
            Author::Domain(_) | Author::Missing => return None,
        };
        Some(Junk::new(Junk::DMARC, reason))
    }

    fn is_failure_enforced(&self) -> bool {
        self.dmarc == Verdict::Fail && self.action != Action::None && self.vouched_by().is_none()
    }

    pub(super) fn vouched_by(&self) -> Option<&Domain> {
        self.sealer.as_ref().ok()?.as_ref()
    }

    pub(super) fn treatment(&self, policy: &Policy, is_refused: bool) -> Treatment {
        if is_refused {
            Treatment::Refused
        } else if self.dmarc == Verdict::Pass || policy.action == Action::None {
            Treatment::Accepted
        } else if self.vouched_by().is_some() {
            Treatment::Vouched
        } else if !self.is_failure_enforced() {
            Treatment::Spared
        } else if policy.action == Action::Reject {
            Treatment::QuarantinedInstead
        } else {
            Treatment::Quarantined
        }
    }
}

#[cfg(test)]
mod tests {
    use mail_auth::common::parse::TxtRecordParser;
    use pepsi_net::auth::dmarc::Record;

    use super::*;

    fn under(action: Action, dmarc: Verdict) -> Findings {
        let domain: Domain = "far.test".parse().unwrap();
        let record = Record::parse(b"v=DMARC1; p=none").unwrap();
        let policy = Policy { domain: domain.clone(), record, action, is_on_trial: false };
        Findings {
            iprev: None,
            sender_takes_mail: None,
            spf: Spf::default(),
            dkim: Vec::new(),
            author: Author::Domain(domain),
            dmarc,
            governed: Some((policy, Aligned { spf: dmarc, dkim: dmarc })),
            action,
            sealer: Ok(None),
        }
    }

    fn outcome(findings: &Findings, dmarc_reject: bool) -> String {
        match findings.refusal(dmarc_reject) {
            Some(reply) => reply.code.to_string(),
            None if findings.junk().is_some() => "junk".into(),
            None => "taken".into(),
        }
    }

    #[test]
    fn the_policy_and_dmarc_reject_decide() {
        for (action, dmarc, with_reject, without) in [
            (Action::Reject, Verdict::Pass, "taken", "taken"),
            (Action::Reject, Verdict::Fail, "550", "junk"),
            (Action::Reject, Verdict::Temperror, "451", "taken"),
            (Action::Quarantine, Verdict::Fail, "junk", "junk"),
            (Action::Quarantine, Verdict::Temperror, "451", "taken"),
            (Action::None, Verdict::Fail, "taken", "taken"),
            (Action::None, Verdict::Temperror, "taken", "taken"),
        ] {
            let findings = under(action, dmarc);
            assert_eq!(outcome(&findings, true), with_reject, "{action:?} {dmarc}");
            assert_eq!(outcome(&findings, false), without, "{action:?} {dmarc}");
        }
    }

    #[test]
    fn a_trusted_sealer_or_a_forward_makes_up_for_a_failure() {
        let failing = || under(Action::Reject, Verdict::Fail);
        let vouched = Findings { sealer: Ok("list.test".parse().ok()), ..failing() };
        assert_eq!(outcome(&vouched, true), "taken");
        let flaw = ArcFlaw { verdict: Verdict::Temperror, reason: "no answer".into() };
        assert_eq!(outcome(&Findings { sealer: Err(flaw), ..failing() }, true), "451");
        assert_eq!(outcome(&failing().of_forward(), true), "taken");
    }

    #[test]
    fn an_unclear_author_does_not_get_past_dmarc() {
        for (author, expected) in
            [(Author::Ambiguous, "550"), (Author::Malformed, "junk"), (Author::Missing, "taken")]
        {
            let findings =
                Findings { author, governed: None, ..under(Action::None, Verdict::None) };
            assert_eq!(outcome(&findings, false), expected);
        }
    }
}
