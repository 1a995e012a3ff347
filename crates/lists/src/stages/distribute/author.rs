//! Whose address stands in `From`, and where replies go.
//!
//! Large receivers want every copy to pass DMARC, whatever the policy of the domain in `From`. Where
//! it would not, the list's address takes the author's place (RFC 7960 §4.1.3.1).

use pepsi_mail::state::{Verdict, key};
use pepsi_mail::{Address, Domain, Header, is_within};
use pepsi_net::auth::Lookups;
use pepsi_net::auth::dkim::{Dkim, Verifier};
use pepsi_net::auth::dmarc::{Action, Author, Policy};
use pepsi_net::auth::spf::Spf;
use pepsi_pipeline::{Context, Defer, Message, Site, compute_if_large};

use super::fields::{self, phrase};
use crate::list::settings::RewriteFrom;
use crate::list::{List, sender};

const MAX_NAME_LENGTH: usize = 200;

/// Who wrote `post`, if that is proven.
pub fn proven(post: &Message, site: &Site) -> Option<Address> {
    match post.state.get(key::LIST_COPY) {
        Some(copy) => copy.author,
        None => post.header.author().filter(|_| sender::is_proven(post, site)),
    }
}

/// In words for the history. `post` has the list's fields, but not yet its footer. In doubt there
/// is a reason: a needless rewriting does less harm than copies that every large provider refuses.
pub async fn reason_to_rewrite(
    post: &Message,
    gets_footer: bool,
    list: &List,
    lookups: &Lookups,
    context: &Context<'_>,
) -> Result<Option<String>, Defer> {
    let author = Author::of(&post.header);
    let own = list.address.domain();
    // The list's own signature can make such a copy pass, so it must not be lent to a forgery.
    if let Some(domain) = author.domain().filter(|it| is_within(it, own) || is_within(own, it))
        && !sender::is_proven(post, context.site)
    {
        return Ok(Some(format!("nothing shows that it is from {domain}")));
    }
    let domain = match (list.settings.rewrite_from, author) {
        (RewriteFrom::Never, _) => return Ok(None),
        (RewriteFrom::Always, _) => return Ok(Some("the list always does that".into())),
        (RewriteFrom::Dmarc, Author::Domain(domain)) if domain == *own => return Ok(None),
        (RewriteFrom::Dmarc, Author::Domain(domain)) => domain,
        (RewriteFrom::Dmarc, _) => return Ok(Some("it does not name one domain".into())),
    };
    let policy = match Policy::find(lookups, &domain).await {
        Ok(Some(policy)) if policy.action != Action::None => {
            let owner = policy.domain;
            return Ok(Some(format!("the DMARC policy of {owner} would stop the copies")));
        }
        Ok(policy) => policy,
        Err(error) => {
            return Ok(Some(format!("the DMARC policy for {domain} is unknown: {error}")));
        }
    };
    let signatures = if gets_footer {
        Vec::new()
    } else {
        signatures_of_copy(post, &domain, list, lookups, context).await?
    };
    let passes = match policy {
        Some(policy) => {
            policy.align(lookups, &domain, &Spf::default(), &signatures).await.dkim == Verdict::Pass
        }
        None => signatures.iter().any(|dkim| {
            let signer = dkim.signer.as_ref().filter(|_| dkim.verdict == Verdict::Pass);
            signer.is_some_and(|signer| is_within(&domain, &signer.domain))
        }),
    };
    Ok((!passes).then(|| format!("no signature of {domain} would hold on the copies")))
}

/// What a member's server would find if `From` stayed. A signature can break by a field that is
/// added too, since signers may cover the absence of `List-Id` (RFC 6376 §5.4).
async fn signatures_of_copy(
    post: &Message,
    domain: &Domain,
    list: &List,
    lookups: &Lookups,
    context: &Context<'_>,
) -> Result<Vec<Dkim>, Defer> {
    let mut header = post.header.clone();
    address(&mut header, list, false);
    if let Some(url) = &context.site.public_url {
        fields::add_one_click(&mut header, list, &url.to_string());
    }
    let verifier = Verifier::new(&header, Some(domain), context.now);
    let Some(mut verifier) = verifier else {
        return Ok(Vec::new());
    };
    let keys = verifier.fetch_keys(lookups).await;
    let body = context.store.load_body(&post.body).await?;
    let verify = move || {
        verifier.hash(&body);
        verifier.finish(keys)
    };
    Ok(compute_if_large(post, verify).await)
}

/// Sets `From` and `Reply-To`. An author who leaves the first can still be answered.
pub fn address(header: &mut Header, list: &List, rewrites_from: bool) {
    let posted = header.clone();
    if list.settings.reply_to_list {
        header.set("Reply-To", list.address.as_str());
    }
    if !rewrites_from {
        return;
    }
    let name = format!("{} via {}", name_of(&posted).replace('@', " at "), list.name());
    header.set("From", &format!("{} <{}>", phrase(&name), list.address));
    header.remove("X-Original-From");
    let Some(from) = posted.first("From") else { return };
    // As bytes, since the name may be in any charset.
    header.append_raw(&[b"X-Original-From:", from.raw_value()].concat());
    if list.settings.reply_to_list {
        let mut copied = from.raw_value().trim_ascii_end().to_vec();
        for others in posted.all("Cc").filter(|cc| !cc.text().is_empty()) {
            copied.extend([b",\r\n ", others.raw_value().trim_ascii()].concat());
        }
        header.remove("Cc");
        header.append_raw(&[b"Cc:", &copied[..], b"\r\n"].concat());
    } else if posted.first("Reply-To").is_none() {
        header.append_raw(&[b"Reply-To:", from.raw_value()].concat());
    }
}

/// The author's name, or else their address.
pub fn name_of(header: &Header) -> String {
    let author = header.first("From").and_then(|from| from.address_entries().into_iter().next());
    let name = author.and_then(|it| it.name.or(it.address)).unwrap_or_else(|| "Someone".into());
    pepsi_mail::clean(&name[..name.floor_char_boundary(MAX_NAME_LENGTH)])
}
