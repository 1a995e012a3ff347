//! Verdicts that a rehearsal states, in place of the look-ups.

use pepsi_mail::state::Verdict;
use pepsi_mail::{Envelope, Header};
use pepsi_net::auth::dkim::{Dkim, SignedBy};
use pepsi_net::auth::dmarc::{Action, Author};
use pepsi_net::auth::spf::Spf;

use super::findings::Findings;

#[derive(Debug, Clone, Copy)]
pub struct StatedResults {
    /// For the domain of the envelope sender.
    pub spf: Verdict,
    /// For the domain of the author.
    pub dkim: Verdict,
    /// Under a policy of `quarantine`.
    pub dmarc: Verdict,
}

impl StatedResults {
    pub(crate) fn findings(self, envelope: &Envelope, header: &Header) -> Findings {
        let author = Author::of(header);
        let domain = envelope.sender.as_ref().map(|sender| sender.domain().clone());
        let spf = Spf { verdict: self.spf, domain, explanation: None };
        let signer = author.domain().zip("stated".parse().ok());
        let signer = signer.map(|(domain, selector)| SignedBy { domain: domain.clone(), selector });
        let signature = Dkim { verdict: self.dkim, reason: None, signer };
        let dkim = Vec::from_iter((self.dkim != Verdict::None).then_some(signature));
        Findings {
            iprev: None,
            sender_takes_mail: None,
            spf,
            dkim,
            author,
            dmarc: self.dmarc,
            governed: None,
            action: Action::Quarantine,
            sealer: Ok(None),
        }
    }
}
