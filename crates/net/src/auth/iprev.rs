//! Whether a client's address has a name that leads back to it (RFC 8601 §3).

use std::net::IpAddr;

use futures_util::future::join_all;
use pepsi_mail::Domain;
use pepsi_mail::state::Verdict;

use super::{Lookups, Unanswered};

/// The client's owner chooses how many names there are (RFC 7208 §4.6.4).
const MAX_NAMES: usize = 10;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Iprev {
    pub verdict: Verdict,
    /// Confirmed if the verdict is `pass`, and otherwise a mere claim.
    pub name: Option<Domain>,
}

pub async fn check(lookups: &Lookups, client: IpAddr) -> Iprev {
    let Ok(names) = confirm_names(lookups, client).await else {
        return Iprev { verdict: Verdict::Temperror, name: None };
    };
    let results = names.into_iter().map(|(name, leads_back)| {
        let name = name.parse().ok().filter(|name: &Domain| name.literal().is_none());
        let verdict = match leads_back {
            Ok(true) if name.is_some() => Verdict::Pass,
            Ok(_) => Verdict::Fail,
            Err(_) => Verdict::Temperror,
        };
        Iprev { verdict, name }
    });
    let best = results.min_by_key(|result| result.verdict.weakness());
    // RFC 8601 §2.7.3: having no PTR record at all is a permanent error.
    best.unwrap_or(Iprev { verdict: Verdict::Permerror, name: None })
}

/// The names of `client`, each with whether it leads back.
pub(super) async fn confirm_names(
    lookups: &Lookups,
    client: IpAddr,
) -> Result<Vec<(String, Result<bool, Unanswered>)>, Unanswered> {
    let mut names = lookups.reverse_names(client).await?;
    names.truncate(MAX_NAMES);
    let forward = join_all(names.iter().map(|name| lookups.addresses(name, client))).await;
    let leads_back = forward.into_iter().map(|found| Ok(found?.contains(&client)));
    Ok(names.into_iter().zip(leads_back).collect())
}
