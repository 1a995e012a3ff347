//! Whether a domain lets a client send in its name: SPF (RFC 7208).
//!
//! mail-auth's evaluator is not used. It takes the first of several records, counts no void
//! look-ups, and ends the whole check at a match within a nested `include`.

use std::net::IpAddr;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, join_all};
use ipnet::IpNet;
use pepsi_mail::spf::{Mechanism, Pattern, Prefixes, Record, dotted};
use pepsi_mail::state::Verdict;
use pepsi_mail::{Domain, is_within};

use super::{Lookups, Unanswered, iprev};

/// The limits of §4.6.4.
const MAX_LOOKUP_TERMS: usize = 10;
const MAX_VOID_LOOKUPS: usize = 2;
const MAX_EXCHANGES: usize = 10;

const MAX_NAME_LENGTH: usize = 253;
const MAX_EXPLANATION_LENGTH: usize = 300;

/// What is asked about.
#[derive(Debug, Clone)]
pub struct Query {
    pub client: IpAddr,
    pub helo: String,
    /// Empty for the null sender, in whose place the `helo` name is checked (§2.4).
    pub mail_from: String,
    /// Our own name.
    pub receiver: Domain,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Spf {
    pub verdict: Verdict,
    /// The domain that was checked, unless the client named none.
    pub domain: Option<Domain>,
    /// What that domain has to say about a `fail`, in printable ASCII (§6.2).
    pub explanation: Option<String>,
}

impl Query {
    /// The domain to check, if it is one that can have a record (§4.3).
    pub fn domain(&self) -> Option<Domain> {
        let name = self.mail_from.rsplit_once('@').map_or(&*self.helo, |(_, domain)| domain);
        name.parse().ok().filter(|name: &Domain| name.contains('.') && name.literal().is_none())
    }
}

pub async fn check(lookups: &Lookups, query: &Query) -> Spf {
    let Some(domain) = query.domain() else { return Spf::default() };
    let local_part = query.mail_from.rsplit_once('@').map(|(local_part, _)| local_part);
    let mut check = Check {
        lookups,
        query,
        client: query.client.to_canonical(),
        local_part: local_part.filter(|part| !part.is_empty()).unwrap_or("postmaster"),
        sender_domain: &domain,
        confirmed_names: None,
        lookup_terms: 0,
        void_lookups: 0,
    };
    let (verdict, explanation) = match check.evaluate(domain.to_string()).await {
        Ok(Decision { verdict: Verdict::Fail, exp: Some((pattern, domain)) }) => {
            (Verdict::Fail, check.explain(&pattern, &domain).await)
        }
        Ok(Decision { verdict, .. }) => (verdict, None),
        Err(Error::Temporary) => (Verdict::Temperror, None),
        Err(Error::Permanent) => (Verdict::Permerror, None),
    };
    Spf { verdict, domain: Some(domain), explanation }
}

/// One check, through all the records that it includes.
struct Check<'a> {
    lookups: &'a Lookups,
    query: &'a Query,
    client: IpAddr,
    local_part: &'a str,
    sender_domain: &'a str,
    /// The client's names that lead back to it, once they were needed.
    confirmed_names: Option<Vec<String>>,
    lookup_terms: usize,
    void_lookups: usize,
}

struct Decision {
    verdict: Verdict,
    /// The `exp` modifier of the record that decided, and that record's domain.
    exp: Option<(Pattern, String)>,
}

/// Ends the whole check.
enum Error {
    Temporary,
    Permanent,
}

impl From<Unanswered> for Error {
    fn from(_: Unanswered) -> Self {
        Self::Temporary
    }
}

impl Check<'_> {
    /// The function `check_host()` of §4.
    fn evaluate(&mut self, domain: String) -> BoxFuture<'_, Result<Decision, Error>> {
        async move {
            let mut texts = self.lookups.texts(&domain).await?;
            texts.retain(|text| Record::is_announced_by(text));
            let record = match &texts[..] {
                [] => return Ok(Decision { verdict: Verdict::None, exp: None }),
                [text] => Record::parse(text).ok_or(Error::Permanent)?,
                _ => return Err(Error::Permanent),
            };
            for (verdict, mechanism) in record.directives {
                if self.matches(&mechanism, &domain).await? {
                    return Ok(Decision { verdict, exp: record.exp.map(|exp| (exp, domain)) });
                }
            }
            match &record.redirect {
                Some(target) => self.follow(target, &domain).await,
                None => Ok(Decision { verdict: Verdict::Neutral, exp: None }),
            }
        }
        .boxed()
    }

    /// Evaluates the record that an `include` or a `redirect` names, which must exist.
    async fn follow(&mut self, target: &Pattern, domain: &str) -> Result<Decision, Error> {
        let target = self.target(Some(target), domain).await?;
        match self.evaluate(target).await? {
            Decision { verdict: Verdict::None, .. } => Err(Error::Permanent),
            decision => Ok(decision),
        }
    }

    /// §5.
    async fn matches(&mut self, mechanism: &Mechanism, domain: &str) -> Result<bool, Error> {
        let (lookups, client) = (self.lookups, self.client);
        Ok(match mechanism {
            Mechanism::All => true,
            Mechanism::Network(network) => network.contains(&client),
            Mechanism::Include(target) => {
                self.follow(target, domain).await?.verdict == Verdict::Pass
            }
            Mechanism::A(target, prefixes) => {
                let name = self.target(target.as_ref(), domain).await?;
                let addresses = self.count_void(lookups.addresses(&name, client).await?)?;
                self.is_near(&addresses, *prefixes)
            }
            Mechanism::Mx(target, prefixes) => {
                let name = self.target(target.as_ref(), domain).await?;
                let hosts = self.count_void(lookups.exchanges(&name).await?)?;
                self.is_near_a_host(&hosts, *prefixes).await?
            }
            Mechanism::Ptr(target) => {
                let parent = self.target(target.as_ref(), domain).await?;
                self.confirmed_names().await.iter().any(|name| is_within(name, &parent))
            }
            Mechanism::Exists(target) => {
                let name = self.target(Some(target), domain).await?;
                // §5.7: always an A look-up, even for an IPv6 client.
                let addresses = lookups.addresses(&name, [0; 4].into()).await?;
                !self.count_void(addresses)?.is_empty()
            }
        })
    }

    async fn is_near_a_host(&self, hosts: &[String], prefixes: Prefixes) -> Result<bool, Error> {
        if hosts.len() > MAX_EXCHANGES {
            return Err(Error::Permanent);
        }
        let found = join_all(hosts.iter().map(|host| self.lookups.addresses(host, self.client)));
        let found = found.await;
        if found.iter().flatten().any(|addresses| self.is_near(addresses, prefixes)) {
            return Ok(true);
        }
        if found.iter().any(Result::is_err) { Err(Error::Temporary) } else { Ok(false) }
    }

    fn is_near(&self, addresses: &[IpAddr], prefixes: Prefixes) -> bool {
        let prefix = if self.client.is_ipv4() { prefixes.v4 } else { prefixes.v6 };
        IpNet::new(self.client, prefix)
            .is_ok_and(|network| addresses.iter().any(|address| network.contains(address)))
    }

    /// §5.5: a name that cannot be confirmed, for whatever reason, is skipped.
    async fn confirmed_names(&mut self) -> &[String] {
        if self.confirmed_names.is_none() {
            let names = iprev::confirm_names(self.lookups, self.client).await.unwrap_or_default();
            let confirmed = names.into_iter().filter(|(_, leads_back)| *leads_back == Ok(true));
            self.confirmed_names = Some(confirmed.map(|(name, _)| name).collect());
        }
        self.confirmed_names.as_deref().unwrap_or_default()
    }

    /// The name that a term looks up. Asking for it counts against the limit.
    async fn target(&mut self, pattern: Option<&Pattern>, domain: &str) -> Result<String, Error> {
        self.lookup_terms += 1;
        if self.lookup_terms > MAX_LOOKUP_TERMS {
            return Err(Error::Permanent);
        }
        Ok(match pattern {
            Some(pattern) => self.expand_name(pattern, domain).await,
            None => domain.to_owned(),
        })
    }

    fn count_void<T>(&mut self, records: Vec<T>) -> Result<Vec<T>, Error> {
        self.void_lookups += usize::from(records.is_empty());
        if self.void_lookups > MAX_VOID_LOOKUPS { Err(Error::Permanent) } else { Ok(records) }
    }

    /// §6.2: whatever goes wrong here only costs the explanation.
    async fn explain(&mut self, exp: &Pattern, domain: &str) -> Option<String> {
        let name = self.expand_name(exp, domain).await;
        let [text] = &self.lookups.texts(&name).await.ok()?[..] else { return None };
        let pattern = Pattern::explanation(str::from_utf8(text).ok()?)?;
        let explanation = self.expand(&pattern, domain).await;
        let printable = explanation.chars().filter(|c| matches!(c, ' '..='~'));
        Some(printable.take(MAX_EXPLANATION_LENGTH).collect())
    }

    /// §7.3: a name that is too long loses labels from the left.
    async fn expand_name(&mut self, pattern: &Pattern, domain: &str) -> String {
        let name = self.expand(pattern, domain).await.to_ascii_lowercase();
        let mut name = name.strip_suffix('.').unwrap_or(&name);
        while name.len() > MAX_NAME_LENGTH {
            name = name.split_once('.').map_or("", |(_, rest)| rest);
        }
        name.to_owned()
    }

    async fn expand(&mut self, pattern: &Pattern, domain: &str) -> String {
        let names = if pattern.uses('p') { self.confirmed_names().await } else { &[] };
        let closest = names.iter().max_by_key(|name| (*name == domain, is_within(name, domain)));
        let client_name = closest.map_or("unknown", String::as_str).to_owned();
        pattern.expand(|letter| match letter {
            's' => format!("{}@{}", self.local_part, self.sender_domain),
            'l' => self.local_part.to_owned(),
            'o' => self.sender_domain.to_owned(),
            'd' => domain.to_owned(),
            'i' => dotted(self.client),
            'p' => client_name.clone(),
            'v' => if self.client.is_ipv4() { "in-addr" } else { "ip6" }.to_owned(),
            'h' => self.query.helo.clone(),
            'c' => self.client.to_string(),
            'r' => self.query.receiver.to_string(),
            _ => jiff::Timestamp::now().as_second().to_string(),
        })
    }
}
