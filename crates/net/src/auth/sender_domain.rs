//! Whether mail can be sent to a sender's domain at all.

use std::net::{Ipv4Addr, Ipv6Addr};

use pepsi_mail::Domain;

use super::{Lookups, Unanswered};

/// Without an MX record, the domain's own address serves (RFC 5321 §5.1). A null MX says that it
/// takes none (RFC 7505).
pub async fn takes_mail(lookups: &Lookups, domain: &Domain) -> Result<bool, Unanswered> {
    let exchanges = lookups.exchanges(domain).await?;
    if !exchanges.is_empty() {
        return Ok(exchanges.iter().any(|name| !name.is_empty()));
    }
    Ok(!lookups.addresses(domain, Ipv4Addr::UNSPECIFIED.into()).await?.is_empty()
        || !lookups.addresses(domain, Ipv6Addr::UNSPECIFIED.into()).await?.is_empty())
}
