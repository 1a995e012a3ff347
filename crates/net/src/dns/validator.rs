//! Look-ups whose DNSSEC status matters. We check the signatures ourselves (RFC 4035 §5), so the
//! name servers need only pass them on.
//!
//! Aliases are followed here and not by the library, which forgets the proof of a CNAME that leads
//! to no data, and does not cache validated denials.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use hickory_resolver::config::{ResolverConfig, ResolverOpts};
use hickory_resolver::net::dnssec::DnssecDnsHandle;
use hickory_resolver::net::runtime::TokioRuntimeProvider;
use hickory_resolver::net::xfer::FirstAnswer;
use hickory_resolver::net::{DnsError, DnsHandle, NetError, RetryDnsHandle};
use hickory_resolver::proto::dnssec::{Proof, TrustAnchors};
use hickory_resolver::proto::op::{DnsRequestOptions, DnsResponse, Query, ResponseCode};
use hickory_resolver::proto::rr::{Name, RData, Record, RecordType};
use hickory_resolver::{NameServerPool, PoolContext, TlsConfig};
use moka::sync::Cache;
use pepsi_config::Invalid;

use super::{Answer, Dnssec, Error, Options};

const CACHE_SIZE: u64 = 16_384;
const MAX_TTL: u32 = 3600;
/// For a denial without an SOA record, which says nothing of its lifetime.
const DEFAULT_NEGATIVE_TTL: u32 = 5;
const MAX_ALIASES: usize = 8;
/// How long servers that were found to lack DNSSEC are not asked for it again.
const PROBE_INTERVAL: Duration = Duration::from_secs(300);

type Servers = RetryDnsHandle<NameServerPool<TokioRuntimeProvider>>;

pub(super) struct Validator {
    servers: Servers,
    validating: DnssecDnsHandle<Servers>,
    mode: Dnssec,
    /// Never unset: servers that lose their signatures are broken, or under attack.
    has_seen_dnssec: AtomicBool,
    lacks_dnssec_until: Mutex<Option<Instant>>,
    cache: Cache<(String, RecordType), Cached>,
}

/// An answer, and the time at which it expires.
type Cached = (Arc<Answer<RData>>, Instant);

/// One response, reduced to what counts.
struct Response {
    answers: Vec<Record>,
    name_exists: bool,
    is_denial_secure: bool,
    /// It names other servers and has no SOA record, so it denies nothing (RFC 2308 §2.2).
    is_referral: bool,
    negative_ttl: Option<u32>,
}

impl Validator {
    pub fn new(
        options: &Options,
        config: &ResolverConfig,
        settings: &ResolverOpts,
    ) -> Result<Self, Invalid> {
        let tls = TlsConfig::new().map_err(|error| Invalid::new("SERVERS", error))?;
        let context = Arc::new(PoolContext::new(settings.clone(), tls));
        let listed = config.name_servers().iter().cloned();
        let pool = NameServerPool::from_config(listed, context, TokioRuntimeProvider::default());
        let servers = RetryDnsHandle::new(pool, settings.attempts);
        let anchors = Arc::new(trust_anchors(options)?);
        Ok(Self {
            validating: DnssecDnsHandle::with_trust_anchor(servers.clone(), anchors),
            servers,
            mode: if options.trust_anchor_file.is_some() {
                Dnssec::Required
            } else {
                options.dnssec
            },
            has_seen_dnssec: AtomicBool::new(false),
            lacks_dnssec_until: Mutex::new(None),
            cache: Cache::new(CACHE_SIZE),
        })
    }

    pub async fn lookup(&self, name: &str, kind: RecordType) -> Result<Arc<Answer<RData>>, Error> {
        let key = (name.to_owned(), kind);
        if let Some((answer, _)) = self.cache.get(&key).filter(|(_, end)| Instant::now() < *end) {
            return Ok(answer);
        }
        // Boxed, so that callers' futures are as small as a hit in the cache needs.
        let (answer, ttl) = Box::pin(self.resolve(name, kind)).await?;
        let answer = Arc::new(answer);
        self.cache.insert(key, (answer.clone(), Instant::now() + Duration::from_secs(ttl.into())));
        Ok(answer)
    }

    /// Whether `DNSSEC = auto` has found that it must do without.
    pub fn lacks_dnssec(&self) -> bool {
        !self.has_seen_dnssec.load(Ordering::Relaxed) && self.next_probe().is_some()
    }

    /// The answer, and for how many seconds it holds.
    async fn resolve(&self, name: &str, kind: RecordType) -> Result<(Answer<RData>, u32), Error> {
        let validates = self.validates().await?;
        let mut ttl = MAX_TTL;
        let mut answer = Answer {
            records: Vec::new(),
            name_exists: true,
            is_secure: validates,
            canonical_name: None,
            is_alias_secure: false,
        };
        // A prefix such as `_25._tcp.` can make a name too long to exist.
        let Ok(mut name) = Name::from_ascii(format!("{name}.")) else {
            return Ok((Answer { name_exists: false, is_secure: false, ..answer }, ttl));
        };
        let mut accept = |record: &Record| {
            ttl = ttl.min(record.ttl);
            match record.proof {
                Proof::Bogus | Proof::Indeterminate if validates => Err(Error::Bogus),
                proof => Ok(proof.is_secure()),
            }
        };
        let mut response = self.ask(&name, kind, validates).await?;
        for _ in 0..=MAX_ALIASES {
            if let Some((record, target)) = response.alias_of(&name) {
                answer.is_secure &= accept(record)?;
                answer.is_alias_secure |= answer.is_secure;
                answer.canonical_name = Some(text_of(target));
                name = target.clone();
                // What came with the alias is not proven for its target, so ask for that alone.
                response = self.ask(&name, kind, validates).await?;
                continue;
            }
            for record in response.answers {
                if record.name == name && record.record_type() == kind {
                    answer.is_secure &= accept(&record)?;
                    answer.records.push(record.data);
                }
            }
            if answer.records.is_empty() {
                if response.is_referral && response.name_exists {
                    return Err(Error::Temporary("the name server does not recurse".into()));
                }
                answer.name_exists = response.name_exists;
                answer.is_secure &= response.is_denial_secure;
                ttl = ttl.min(response.negative_ttl.unwrap_or(DEFAULT_NEGATIVE_TTL));
            }
            return Ok((answer, ttl));
        }
        Err(Error::Temporary("its CNAME records form a loop".into()))
    }

    async fn ask(&self, name: &Name, kind: RecordType, validates: bool) -> Result<Response, Error> {
        let query = |kind| Query::query(name.clone(), kind);
        if !validates {
            let asked = self.servers.lookup(query(kind), DnsRequestOptions::default());
            return Response::new(asked.first_answer().await);
        }
        let ask = |kind| self.validating.lookup(query(kind), with_signatures()).first_answer();
        match ask(kind).await {
            // The library holds a denial for an alias's target against the alias.
            Err(NetError::Dns(DnsError::Nsec { response, .. }))
                if response.answers.iter().any(|it| it.record_type() == RecordType::CNAME) =>
            {
                let alias = Response::new(ask(RecordType::CNAME).await)?;
                alias.alias_of(name).is_some().then_some(alias).ok_or(Error::Bogus)
            }
            result => Response::new(result),
        }
    }

    /// Whether answers are to be validated.
    async fn validates(&self) -> Result<bool, Error> {
        if self.mode == Dnssec::Off || self.has_seen_dnssec.load(Ordering::Relaxed) {
            return Ok(self.mode != Dnssec::Off);
        }
        if self.next_probe().is_some_and(|time| Instant::now() < time) {
            return Ok(false);
        }
        if self.has_signed_root().await? {
            self.has_seen_dnssec.store(true, Ordering::Relaxed);
            return Ok(true);
        }
        if self.mode == Dnssec::Required {
            return Err(Error::NoDnssec);
        }
        let mut until = self.lacks_dnssec_until.lock().unwrap_or_else(PoisonError::into_inner);
        let now = Instant::now();
        if until.replace(now + PROBE_INTERVAL).is_none_or(|time| time <= now) {
            tracing::warn!("DANE is off: {}", Error::NoDnssec);
        }
        Ok(self.has_seen_dnssec.load(Ordering::Relaxed))
    }

    fn next_probe(&self) -> Option<Instant> {
        *self.lacks_dnssec_until.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Only a clear answer counts as no. An outage must not switch validation off.
    async fn has_signed_root(&self) -> Result<bool, Error> {
        use ResponseCode::{FormErr, NotImp, Refused};
        let query = Query::query(Name::root(), RecordType::DNSKEY);
        match self.servers.lookup(query, with_signatures()).first_answer().await {
            Ok(response) => Ok(response.answers.iter().any(|it| it.record_type().is_rrsig())),
            Err(NetError::Dns(
                DnsError::NoRecordsFound(_) | DnsError::ResponseCode(Refused | NotImp | FormErr),
            )) => Ok(false),
            Err(error) => Err(Error::Temporary(format!(
                "no answer for the DNSSEC keys of the root, which [pepsi-dns] DNSSEC = off does \
                 without: {error}"
            ))),
        }
    }
}

impl Response {
    fn new(result: Result<DnsResponse, NetError>) -> Result<Self, Error> {
        match result {
            Ok(response) => Ok(Self::read(response)),
            // An opt-out range, or a hash too costly to check (RFC 5155 §9.2, RFC 9276 §3.2).
            Err(NetError::Dns(DnsError::Nsec { response, proof: Proof::Insecure, .. })) => {
                let mut response = Self::read(*response);
                let secure = response.answers.iter_mut().filter(|it| it.proof.is_secure());
                secure.for_each(|record| record.proof = Proof::Insecure);
                Ok(Self { is_denial_secure: false, ..response })
            }
            Err(NetError::Dns(DnsError::Nsec { .. } | DnsError::DnssecBogus)) => Err(Error::Bogus),
            Err(NetError::Dns(DnsError::NoRecordsFound(denial))) => Ok(Self {
                answers: Vec::new(),
                name_exists: denial.response_code != ResponseCode::NXDomain,
                is_denial_secure: false,
                is_referral: denial.soa.is_none() && denial.ns.is_some(),
                negative_ttl: denial.negative_ttl,
            }),
            Err(error) => Err(Error::Temporary(error.to_string())),
        }
    }

    fn read(response: DnsResponse) -> Self {
        let is_proof = |record: &Record| {
            matches!(record.record_type(), RecordType::NSEC | RecordType::NSEC3)
                && record.proof.is_secure()
        };
        Self {
            name_exists: response.response_code != ResponseCode::NXDomain,
            is_denial_secure: response.authorities.iter().any(is_proof),
            is_referral: response.soa().is_none()
                && response.authorities.iter().any(|it| it.record_type().is_ns()),
            negative_ttl: response.negative_ttl(),
            answers: response.into_message().answers,
        }
    }

    fn alias_of(&self, name: &Name) -> Option<(&Record, &Name)> {
        self.answers.iter().find_map(|record| match &record.data {
            RData::CNAME(target) if record.name == *name => Some((record, &target.0)),
            _ => None,
        })
    }
}

fn with_signatures() -> DnsRequestOptions {
    let mut options = DnsRequestOptions::default();
    options.edns_set_dnssec_ok = true;
    options
}

fn trust_anchors(options: &Options) -> Result<TrustAnchors, Invalid> {
    let Some(path) = &options.trust_anchor_file else { return Ok(TrustAnchors::default()) };
    let invalid = |reason: String| Invalid::new("TRUST_ANCHOR_FILE", reason);
    if options.dnssec == Dnssec::Off {
        return Err(invalid("it has no effect with DNSSEC = off".into()));
    }
    let text = pepsi_config::text::read(path).map_err(|problem| invalid(problem.to_string()))?;
    let expected = format!("{} must hold DNSKEY records of the root zone", path.display());
    match (text + "\n").parse::<TrustAnchors>() {
        Ok(anchors) if anchors.is_empty() => Err(invalid(expected)),
        Ok(anchors) => Ok(anchors),
        Err(error) => Err(invalid(format!("{expected}: {error}"))),
    }
}

/// In lower case and without the final dot, which leaves nothing of the root.
pub(super) fn text_of(name: &Name) -> String {
    name.to_lowercase().to_ascii().trim_end_matches('.').to_owned()
}
