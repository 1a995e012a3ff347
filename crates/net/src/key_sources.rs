//! Where a person's public key is published, and how to fetch it: the DNS (RFC 7929, RFC 8162),
//! a Web Key Directory (draft-koch-openpgp-webkey-service §3.1), or a verifying key server.
//!
//! Each source gives the keys as bytes, none if it clearly has none, or why it could not tell.

use std::sync::LazyLock;

use aws_lc_rs::digest::{SHA1_FOR_LEGACY_USE_ONLY, SHA256, digest};
use data_encoding::{Encoding, HEXLOWER, Specification};
use pepsi_mail::Address;
use pepsi_mail::state::Trust;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use crate::dns::{self, Answer, Resolver};
use crate::http::{Client, Request};

const MAX_KEY_SIZE: usize = 256 << 10;
const MAX_REDIRECTS: usize = 3;

/// RFC 6189 §5.1.6.
static Z_BASE_32: LazyLock<Option<Encoding>> = LazyLock::new(|| {
    let mut specification = Specification::new();
    specification.symbols.push_str("ybndrfg8ejkmcpqxot1uwisza345h769");
    specification.encoding().ok()
});

pub type Found = Result<Vec<(Trust, Vec<u8>)>, String>;

/// The name of a local part's key in a Web Key Directory.
pub fn wkd_hash(local_part: &str) -> String {
    let hash = digest(&SHA1_FOR_LEGACY_USE_ONLY, local_part.to_ascii_lowercase().as_bytes());
    Z_BASE_32.as_ref().map(|encoding| encoding.encode(hash.as_ref())).unwrap_or_default()
}

/// The direct method is used only if the host of the advanced one does not exist.
pub async fn wkd(address: &Address, dns: &Resolver, http: &Client) -> Found {
    let (domain, local_part) = (address.domain(), address.local_part());
    let (trust, base) = match dns.addresses(&format!("openpgpkey.{domain}.")).await {
        Ok(_) => {
            (Trust::WkdAdvanced, format!("openpgpkey.{domain}/.well-known/openpgpkey/{domain}"))
        }
        Err(dns::Error::NoSuchName | dns::Error::NoRecords) => {
            match dns.addresses(&format!("{domain}.")).await {
                Err(dns::Error::NoSuchName | dns::Error::NoRecords) => return Ok(Vec::new()),
                _ => (Trust::WkdDirect, format!("{domain}/.well-known/openpgpkey")),
            }
        }
        Err(error) => return Err(format!("WKD: {error}")),
    };
    let name = utf8_percent_encode(&local_part, NON_ALPHANUMERIC);
    let url = format!("https://{base}/hu/{}?l={name}", wkd_hash(&local_part));
    fetch(Request::get(url), trust, http).await.map_err(|error| format!("WKD: {error}"))
}

pub async fn vks(address: &Address, server: &str, http: &Client) -> Found {
    let address = utf8_percent_encode(address.as_str(), NON_ALPHANUMERIC);
    let url = format!("{}/vks/v1/by-email/{address}", server.trim_end_matches('/'));
    let fetched = fetch(Request::get(url).chosen_by_operator(), Trust::Vks, http).await;
    fetched.map_err(|error| format!("VKS: {error}"))
}

pub async fn openpgpkey(address: &Address, dns: &Resolver) -> Found {
    secure(dns.validated_openpgpkey(&owner_name(address, "_openpgpkey")).await, "OPENPGPKEY")
}

pub async fn smimea(address: &Address, dns: &Resolver) -> Found {
    secure(dns.validated_smimea(&owner_name(address, "_smimecert")).await, "SMIMEA")
}

/// RFC 7929 §3, RFC 8162 §3.
fn owner_name(address: &Address, service: &str) -> String {
    let hash = digest(&SHA256, address.local_part().as_bytes());
    format!("{}.{service}.{}", HEXLOWER.encode(&hash.as_ref()[..28]), address.domain())
}

/// RFC 7929 §5: without DNSSEC, a record says nothing.
fn secure(answer: Result<Answer<Vec<u8>>, dns::Error>, kind: &str) -> Found {
    let Answer { records, is_secure, .. } = answer.map_err(|error| format!("{kind}: {error}"))?;
    Ok(records.into_iter().filter(|_| is_secure).map(|key| (Trust::Dane, key)).collect())
}

async fn fetch(request: Request, trust: Trust, http: &Client) -> Found {
    let request = request.max_size(MAX_KEY_SIZE).max_redirects(MAX_REDIRECTS);
    let response = http.send(request).await.map_err(|error| error.to_string())?;
    match response.status {
        200 => Ok(vec![(trust, response.body.to_vec())]),
        status @ (408 | 429 | 500..) => Err(format!("the server answered {status}")),
        _ => Ok(Vec::new()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_those_of_the_specifications_examples() {
        assert_eq!(wkd_hash("Joe.Doe"), "iy9q119eutrkn8s1mk4r39qejnbu3n5q");
        assert_eq!(
            owner_name(&"hugh@example.com".parse().unwrap(), "_openpgpkey"),
            "c93f1e400f26708f98cb19d936620da35eec8f72e57f9eec01c1afd6._openpgpkey.example.com"
        );
    }
}
