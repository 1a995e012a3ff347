//! What the checks on arrival have found of a stranger's server and address.

use pepsi_mail::Domain;
use pepsi_mail::state::{Auth, Origin, Verdict, key};
use pepsi_pipeline::{Message, Site, provenance};

use super::Signal;
use crate::sender::is_nearby;

pub fn of(message: &Message, origin: &Origin, site: &Site) -> Vec<Signal> {
    // Mail that a delivery agent passes on was judged when it first came.
    if origin.forwarded_by.is_some() {
        return Vec::new();
    }
    let auth = message.state.get(key::AUTH).unwrap_or_default();
    let mut signals = Vec::from_iter(authentication(&auth));
    if auth.dmarc == Verdict::Fail && auth.vouched_by.is_none() {
        signals.push(Signal::new(1.5, "its From address fails its domain's DMARC check"));
    }
    let has_no_answer = auth.dmarc == Verdict::Temperror;
    let claimed = provenance::unproven_own_address(message, site, false);
    if let Some(address) = claimed.filter(|_| !has_no_answer) {
        let signal = Signal::new(2.5, "it came from outside in our name, without proof");
        signals.push(signal.about(address.as_str()));
    }
    if origin.sender_takes_mail == Some(false) {
        let points = if auth.spf == Verdict::Pass { 1.0 } else { 3.0 };
        let signal = Signal::new(points, "its sender's domain does not exist or takes no mail");
        signals.push(signal.about(origin.checked_domain().unwrap_or_default()));
    }
    if let Some(lists) = &origin.listed_by {
        let points = if lists.len() > 1 { 4.0 } else { 2.5 };
        signals.push(Signal::new(points, "its server is on a block list").about(lists.join(", ")));
    }
    signals.extend(reverse_name(origin));
    signals.extend(greeting(origin, site));
    signals
}

fn authentication(auth: &Auth) -> Option<Signal> {
    // Our own DNS may be at fault for a `temperror`.
    let may_pass = |verdict| matches!(verdict, Verdict::Pass | Verdict::Temperror);
    if may_pass(auth.spf) || may_pass(auth.dkim) || auth.vouched_by.is_some() {
        return None;
    }
    Some(match auth.spf {
        Verdict::Fail => {
            Signal::new(2.5, "its sender's domain disowns the server that sent it (SPF)")
        }
        Verdict::Softfail => {
            Signal::new(1.5, "its sender's domain doubts the server that sent it (SPF)")
        }
        _ => Signal::new(1.0, "nothing proves who sent it (no SPF or DKIM)"),
    })
}

fn reverse_name(origin: &Origin) -> Option<Signal> {
    let client = origin.remote_ip.filter(|&client| !is_nearby(client))?;
    let signal = match origin.iprev? {
        Verdict::Permerror => Signal::new(1.5, "its server has no name in the DNS"),
        Verdict::Fail => Signal::new(1.0, "its server has a false name in the DNS"),
        _ => return None,
    };
    Some(signal.about(client.to_string()))
}

/// RFC 5321 §4.1.1.1.
fn greeting(origin: &Origin, site: &Site) -> Option<Signal> {
    let (client, helo) = (origin.remote_ip?, origin.helo.as_deref()?.trim_end_matches('.'));
    let is_own = is_nearby(client) || site.public_addresses.contains(&client);
    let name = helo.parse::<Domain>().ok();
    let address = helo.parse().ok().or(name.as_ref().and_then(Domain::literal));
    let is_ours = name.as_ref().is_some_and(|name| *name == site.hostname || site.is_local(name))
        || address.is_some_and(|it| it != client && site.public_addresses.contains(&it));
    let signal = if is_ours {
        // A program on this host may rightly do so.
        Signal::new(if is_own { 1.5 } else { 3.0 }, "its server gave our own name as its")
    } else if !is_own && address.map_or(name.is_none() || !helo.contains('.'), |it| it != client) {
        Signal::new(1.0, "its server gave a name that cannot be its own")
    } else {
        return None;
    };
    Some(signal.about(helo))
}
