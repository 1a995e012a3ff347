//! Whose address stands in `From`, and where replies go.
//!
//! A copy fails DMARC for its author's domain, so where that has consequences the list's address
//! takes the author's place (RFC 7960 §4.1.3.1).

use pepsi_features::list::List;
use pepsi_features::list::settings::RewriteFrom;
use pepsi_mail::Header;
use pepsi_mail::state::{Verdict, key};
use pepsi_net::auth::Lookups;
use pepsi_net::auth::dmarc::{Action, Author, Policy};
use pepsi_pipeline::Message;

use super::fields::phrase;

const MAX_NAME_LENGTH: usize = 200;

/// In words for the history. In doubt there is one: a needless rewriting does less harm than
/// copies that every large provider refuses.
pub async fn reason_to_rewrite(post: &Message, list: &List, lookups: &Lookups) -> Option<String> {
    match list.settings.rewrite_from {
        RewriteFrom::Never => return None,
        RewriteFrom::Always => return Some("the list always does that".into()),
        RewriteFrom::Dmarc => {}
    }
    let Author::Domain(domain) = Author::of(&post.header) else {
        return Some("it does not name one domain".into());
    };
    if domain == *list.address.domain() {
        // The list's own signature makes such a copy pass, so it must not be lent to a forgery.
        let auth = post.state.get(key::AUTH).unwrap_or_default();
        let is_genuine = post.state.is(key::LOCAL_ORIGIN)
            || !post.state.has(key::ORIGIN)
            || auth.dmarc == Verdict::Pass
            || auth.has_dkim_aligned_with(&domain);
        return (!is_genuine).then(|| format!("nothing shows that it is from {domain}"));
    }
    match Policy::find(lookups, &domain).await {
        Ok(Some(policy)) if policy.action != Action::None => {
            Some(format!("the DMARC policy of {} would stop the copies", policy.domain))
        }
        Ok(_) => None,
        Err(error) => Some(format!("the DMARC policy for {domain} is unknown: {error}")),
    }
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
