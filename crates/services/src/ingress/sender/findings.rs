//! What the checks of a message found, and what follows from that.

use pepsi_mail::state::{Auth, Origin, Verdict};
use pepsi_mail::{Envelope, Status};
use pepsi_net::auth::dkim::Dkim;
use pepsi_net::auth::dmarc::{Action, Aligned, Author, Policy};
use pepsi_net::auth::iprev::Iprev;
use pepsi_net::auth::spf::Spf;
use pepsi_smtp::Reply;
use pepsi_store::Transaction;

use super::field;
use crate::ingress::config::Listener;
use crate::ingress::policy::is_our_postmaster;

const AMBIGUOUS: Reply =
    Reply::fixed(550, Status::REFUSED_BY_POLICY, "A message needs one From field, with one domain");

pub struct Findings {
    pub(super) iprev: Option<Iprev>,
    pub(super) spf: Spf,
    pub(super) dkim: Vec<Dkim>,
    pub(super) author: Author,
    pub(super) dmarc: Verdict,
    /// The author's policy, if there is one, and how the message fares under it.
    pub(super) governed: Option<(Policy, Aligned)>,
}

/// What the checks add to the commit of a message. The default is for one that was not checked.
#[derive(Default)]
pub struct Checked {
    pub auth: Auth,
    pub writes: Transaction,
}

impl Findings {
    /// Refuses the message, or completes its `origin`.
    pub fn judge(
        &self,
        listener: &Listener,
        envelope: &Envelope,
        origin: &mut Origin,
    ) -> Result<Checked, Reply> {
        match self.refusal(listener, envelope) {
            Some(reply) => Err(reply),
            None => {
                Ok(Checked { auth: self.record(origin, envelope), writes: Transaction::default() })
            }
        }
    }

    fn refusal(&self, listener: &Listener, envelope: &Envelope) -> Option<Reply> {
        if envelope.addresses().all(|address| is_our_postmaster(&listener.site, address)) {
            return None;
        }
        // RFC 7489 §6.6.1: otherwise a second author would get a forged one past DMARC.
        if self.author == Author::Ambiguous {
            return Some(AMBIGUOUS);
        }
        let (author, (policy, _)) = self.author.domain().zip(self.governed.as_ref())?;
        if !listener.ingress.sender.dmarc_reject || policy.enforced_action() != Action::Reject {
            return None;
        }
        match self.dmarc {
            Verdict::Fail => {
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
            Verdict::Temperror => {
                let text = format!("The DNS did not answer for DMARC of {author}, try later");
                Some(Reply::new(451, Status::new(4, 4, 3), text))
            }
            _ => None,
        }
    }

    /// Completes `origin`, and gives the value of the key `auth`.
    fn record(&self, origin: &mut Origin, envelope: &Envelope) -> Auth {
        if let Some(Iprev { verdict, name }) = &self.iprev {
            origin.iprev = Some(*verdict);
            origin.reverse_dns = name.as_ref().map(ToString::to_string);
        }
        origin.ar_results = Some(field::results(self, origin.remote_ip, envelope));

        let passed = self.dkim.iter().filter(|dkim| dkim.verdict == Verdict::Pass);
        let mut signers: Vec<_> =
            passed.flat_map(|dkim| &dkim.signer).map(|signer| signer.domain.to_string()).collect();
        signers.sort();
        signers.dedup();
        let spf_domain = self.spf.domain.as_ref().filter(|_| self.spf.verdict == Verdict::Pass);
        Auth {
            spf: self.spf.verdict,
            dkim: Verdict::best(self.dkim.iter().map(|dkim| dkim.verdict)).unwrap_or_default(),
            dmarc: self.dmarc,
            spf_domain: spf_domain.map(ToString::to_string),
            dkim_domains: Some(signers).filter(|signers| !signers.is_empty()),
            ..Auth::default()
        }
    }
}
