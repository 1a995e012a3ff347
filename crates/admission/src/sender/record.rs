//! Records the findings: in the message's state, and for DMARC reports.

use std::net::IpAddr;
use std::time::Duration;

use jiff::Timestamp;
use pepsi_mail::Envelope;
use pepsi_mail::state::{Auth, Junk, Origin, Verdict};
use pepsi_net::auth::dkim::{Dkim, SignedBy};
use pepsi_net::auth::iprev::Iprev;
use pepsi_smtp::Reply;
use pepsi_store::{Store, Transaction};
use tokio::time::timeout;
use tracing::debug;

use super::Options;
use super::field;
use super::findings::Findings;
use crate::dmarc_result::{Evaluation, Signature};

/// How long a refusal may delay its reply for the sake of a report.
const COUNT_TIMEOUT: Duration = Duration::from_secs(1);

/// What the checks add to the commit of a message. The default is for one that was not checked.
#[derive(Default)]
pub struct Checked {
    pub auth: Auth,
    pub junk: Option<Junk>,
    pub writes: Transaction,
}

impl Findings {
    /// Refuses the message unless it `is_exempt`, or completes its `origin`.
    pub async fn judge(
        &self,
        options: &Options,
        is_exempt: bool,
        store: &Store,
        envelope: &Envelope,
        origin: &mut Origin,
    ) -> Result<Checked, Reply> {
        let refusal = self.refusal(options.dmarc_reject).filter(|_| !is_exempt);
        // A deferred message is counted when it comes again.
        let is_final = refusal.as_ref().is_none_or(Reply::is_permanent);
        let client = origin.remote_ip.filter(|_| options.dmarc_reports && is_final);
        let count =
            client.and_then(|client| self.count(client, envelope, refusal.is_some(), store.now()));
        let Some(reply) = refusal else {
            let writes = count.unwrap_or_default();
            return Ok(Checked { auth: self.record(origin, envelope), junk: self.junk(), writes });
        };
        if let Some(count) = count
            && !matches!(timeout(COUNT_TIMEOUT, store.commit(count)).await, Ok(Ok(_)))
        {
            debug!("a refusal may be missing from a DMARC report");
        }
        Err(reply)
    }

    /// Completes `origin`, and gives the value of the key `auth`.
    fn record(&self, origin: &mut Origin, envelope: &Envelope) -> Auth {
        if let Some(Iprev { verdict, name }) = &self.iprev {
            origin.iprev = Some(*verdict);
            origin.reverse_dns = name.as_ref().map(ToString::to_string);
        }
        origin.sender_takes_mail = self.sender_takes_mail;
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
            vouched_by: self.vouched_by().map(ToString::to_string),
            ..Auth::default()
        }
    }

    /// The write that counts the message for a report, if its domain asks for reports.
    fn count(
        &self,
        client: IpAddr,
        envelope: &Envelope,
        is_refused: bool,
        now: Timestamp,
    ) -> Option<Transaction> {
        let (policy, aligned) = self.governed.as_ref().filter(|it| !it.0.record.rua.is_empty())?;
        let signatures = self.dkim.iter().filter_map(|Dkim { verdict, signer, .. }| {
            let SignedBy { domain, selector } = signer.as_ref()?;
            let domain = domain.to_string();
            Some(Signature { domain, selector: selector.to_string(), result: *verdict })
        });
        let evaluation = Evaluation {
            source_ip: client,
            header_from: self.author.domain()?.to_string(),
            is_spf_aligned: aligned.spf == Verdict::Pass,
            is_dkim_aligned: aligned.dkim == Verdict::Pass,
            treatment: self.treatment(policy, is_refused),
            spf_domain: self.spf.domain.as_deref().unwrap_or_default().to_owned(),
            has_envelope_sender: envelope.sender.is_some(),
            spf: self.spf.verdict,
            signatures: signatures.collect(),
        };
        Some(evaluation.record(&policy.domain, now))
    }
}
