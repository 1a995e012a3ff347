//! The look-ups and the hashing.
//!
//! Each look-up starts as soon as its question is known, and the body is hashed as it arrives, so
//! little is left to do after the final dot. That rest takes at most `SENDER_CHECK_TIMEOUT`, and as
//! long again if the author's own DNS is slow to show what is aligned, or a trusted sealer's to
//! give its key.

use std::net::IpAddr;
use std::time::Duration;

use jiff::Timestamp;
use pepsi_mail::state::Verdict;
use pepsi_mail::{Domain, Envelope, Header};
use pepsi_net::arc::Vouching;
use pepsi_net::auth::dkim::{Keys, Verifier};
use pepsi_net::auth::dmarc::{Action, Author, Policy};
use pepsi_net::auth::iprev::{self, Iprev};
use pepsi_net::auth::spf::{self, Spf};
use pepsi_net::auth::{Lookups, Unanswered, sender_domain};
use pepsi_net::dns::Resolver;
use pepsi_pipeline::compute;
use pepsi_smtp::Reply;
use tokio_util::task::AbortOnDropHandle as Task;

use super::Options;
use super::findings::Findings;
use crate::trouble::trouble;

/// Hashing this much costs less than handing it to another thread.
const SMALL_PIECE: usize = 16 << 10;

/// The checks of one message, from `MAIL` on. Dropping them ends their look-ups.
pub struct SenderChecks {
    dns: Resolver,
    time_limit: Duration,
    /// `None` for a client without an IP address.
    client: Option<(Task<Iprev>, Task<Spf>)>,
    sender_takes_mail: Option<Task<Option<bool>>>,
    author: Author,
    policy: Option<Task<Result<Option<Policy>, Unanswered>>>,
    signatures: Option<(Verifier, Task<Keys>)>,
    trusted_sealers: Vec<Domain>,
    vouching: Option<Box<Vouching>>,
}

impl SenderChecks {
    pub fn begin(
        options: &Options,
        hostname: &Domain,
        dns: Resolver,
        client: Option<IpAddr>,
        helo: &str,
        envelope: &Envelope,
    ) -> Box<Self> {
        let time_limit = options.sender_check_timeout;
        let client = client.map(|client| {
            let for_iprev = Lookups::new(&dns, time_limit);
            let for_spf = Lookups::new(&dns, time_limit);
            let query = spf::Query {
                client,
                helo: helo.to_owned(),
                mail_from: envelope.mail_from().to_owned(),
                receiver: hostname.clone(),
            };
            let iprev = start(async move { iprev::check(&for_iprev, client).await });
            (iprev, start(async move { spf::check(&for_spf, &query).await }))
        });
        Box::new(Self {
            dns,
            time_limit,
            client,
            sender_takes_mail: None,
            author: Author::Missing,
            policy: None,
            signatures: None,
            trusted_sealers: options.trusted_sealers.clone(),
            vouching: None,
        })
    }

    /// Also asks whether the sender's `domain` can get mail.
    pub fn look_up_sender(&mut self, domain: Domain) {
        if self.client.is_some() && domain.literal().is_none() {
            let lookups = Lookups::new(&self.dns, self.time_limit);
            let look_up = async move { sender_domain::takes_mail(&lookups, &domain).await.ok() };
            self.sender_takes_mail = Some(start(look_up));
        }
    }

    pub fn read_header(&mut self, header: &Header, now: Timestamp) {
        let lookups = Lookups::new(&self.dns, self.time_limit);
        self.author = Author::of(header);
        self.signatures = Verifier::new(header, self.author.domain(), now).map(|verifier| {
            let keys = start(verifier.fetch_keys(&lookups));
            (verifier, keys)
        });
        let find = |author| start(async move { Policy::find(&lookups, &author).await });
        self.policy = self.author.domain().cloned().map(find);
        if let Some(author) = self.author.domain().filter(|_| !self.trusted_sealers.is_empty()) {
            let claim = Vouching::claimed(header, author, &self.trusted_sealers, now);
            self.vouching = claim.map(Box::new);
        }
    }

    pub async fn read_body(&mut self, piece: &[u8]) {
        if let Some((verifier, keys)) = self.signatures.take() {
            self.signatures = Some((hashed(verifier, piece, Verifier::hash).await, keys));
        }
        if let Some(vouching) = self.vouching.take() {
            self.vouching = Some(hashed(vouching, piece, |it, piece| it.hash(piece)).await);
        }
    }

    pub async fn finish(self: Box<Self>) -> Result<Findings, Reply> {
        let dkim = match self.signatures {
            Some((verifier, keys)) => {
                let keys = result_of(keys).await?;
                compute(move || verifier.finish(keys)).await
            }
            None => Vec::new(),
        };
        let (iprev, spf) = match self.client {
            Some((iprev, spf)) => (Some(result_of(iprev).await?), result_of(spf).await?),
            None => (None, Spf::default()),
        };
        let sender_takes_mail = match self.sender_takes_mail {
            Some(task) => result_of(task).await?,
            None => None,
        };
        let policy = match self.policy {
            Some(policy) => result_of(policy).await?,
            None => Ok(None),
        };
        let (dmarc, governed) = match (&self.author, policy) {
            (Author::Domain(author), Ok(Some(policy))) => {
                // With time of its own: a forger whose DNS stalls the other checks must not turn
                // `fail` into `temperror`.
                let lookups = Lookups::new(&self.dns, self.time_limit);
                let aligned = policy.align(&lookups, author, &spf, &dkim).await;
                (aligned.verdict(), Some((policy, aligned)))
            }
            (_, Err(_)) => (Verdict::Temperror, None),
            (Author::Domain(_) | Author::Missing, _) => (Verdict::None, None),
            (Author::Malformed | Author::Ambiguous, _) => (Verdict::Permerror, None),
        };
        let action = governed.as_ref().map_or(Action::None, |it| it.0.enforced_action());
        let mut sealer = Ok(None);
        if let Some(vouching) = self.vouching.filter(|_| dmarc == Verdict::Fail) {
            sealer =
                match Box::pin(vouching.verify(&Lookups::new(&self.dns, self.time_limit))).await {
                    Ok(sealer) => Ok(Some(sealer)),
                    Err(flaw) if flaw.verdict == Verdict::Temperror => Err(flaw),
                    Err(_) => Ok(None),
                };
        }
        Ok(Findings {
            iprev,
            sender_takes_mail,
            spf,
            dkim,
            author: self.author,
            dmarc,
            governed,
            action,
            sealer,
        })
    }
}

/// Runs `hash` on a piece of the body, on another thread if that is large.
async fn hashed<T: Send + 'static>(mut hasher: T, piece: &[u8], hash: fn(&mut T, &[u8])) -> T {
    if piece.len() <= SMALL_PIECE {
        hash(&mut hasher, piece);
        return hasher;
    }
    let piece = piece.to_vec();
    compute(move || {
        hash(&mut hasher, &piece);
        hasher
    })
    .await
}

fn start<T: Send + 'static>(check: impl Future<Output = T> + Send + 'static) -> Task<T> {
    Task::new(tokio::spawn(check))
}

async fn result_of<T>(task: Task<T>) -> Result<T, Reply> {
    task.await.map_err(|error| trouble(format!("a sender check broke off: {error}")))
}
