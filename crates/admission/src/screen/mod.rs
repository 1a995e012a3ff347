//! Screens strangers by their address: rate limits, DNS lists and greylisting.
//!
//! All of it takes effect at `RCPT`, since only there is it known that the mail is not for the
//! postmaster, who must stay reachable (RFC 5321 §4.5.1). Clients that may relay are not screened.

mod dnsbl;
mod rate;

use std::net::IpAddr;

use ipnet::IpNet;
use pepsi_config::{Invalid, options};
use pepsi_mail::{Address, Status};
use pepsi_net::networks;
use pepsi_pipeline::Intake;
use pepsi_smtp::Reply;
use pepsi_store::Store;

use self::dnsbl::{Dnsbl, Listing};
pub use self::rate::RateLimiter;
use self::rate::{Counted, Rate};
use crate::greylist::Greylist;
use crate::trouble::trouble;

const LATER: Status = Status::new(4, 7, 1);
const GREYLISTED: Reply = Reply::fixed(450, LATER, "Greylisted, try again in a few minutes");
const TOO_FAST: Reply = Reply::fixed(450, LATER, "Too much mail from your address, try later");

options! {
    #[derive(Clone)]
    pub struct Options {
        /// Clients that no rate limit, DNS list or greylisting applies to. This lets nobody relay.
        screening_exempt: Vec<IpNet>,
        /// Messages from one IPv4 address or IPv6 /64, such as `100/1h`. Without it, no limit.
        max_message_rate: Option<Rate>,
        /// Recipients from one IPv4 address or IPv6 /64, unknown ones included.
        max_recipient_rate: Option<Rate>,
        dnsbl: Dnsbl,
        pub greylist: Greylist,
    }
}

/// What is known of one client.
pub struct Screen {
    rates: RateLimiter,
    /// Looked up at the first recipient.
    listing: Option<Listing>,
    is_message_counted: bool,
}

impl Options {
    pub(crate) fn check(&self) -> Result<(), Invalid> {
        self.dnsbl.check()?;
        self.greylist.check()
    }

    pub(crate) fn exempts(&self, client: IpAddr) -> bool {
        networks::contain(&self.screening_exempt, client)
    }

    pub(crate) async fn check_greylist(
        &self,
        store: &Store,
        client: IpAddr,
        sender: Option<&Address>,
        recipient: &Address,
    ) -> Result<(), Reply> {
        let passes = self.greylist.admits(store, client, sender, recipient).await;
        if passes.map_err(trouble)? { Ok(()) } else { Err(GREYLISTED) }
    }
}

impl Screen {
    pub fn new(rates: RateLimiter) -> Self {
        Self { rates, listing: None, is_message_counted: false }
    }

    pub fn begin_message(&mut self) {
        self.is_message_counted = false;
    }

    /// Counts a recipient against the rates, and asks the DNS lists.
    pub async fn check_client(
        &mut self,
        client: IpAddr,
        options: &Options,
        intake: &Intake,
    ) -> Result<(), Reply> {
        self.count(client, options, intake.store())?;
        if self.listing.is_none() {
            self.listing = Some(options.dnsbl.listing(client, &intake.pipeline().dns).await);
        }
        if let Some(Listing::Blocked(lists)) = &self.listing {
            let text = format!("Your address {client} is listed by {lists}");
            return Err(Reply::new(554, Status::REFUSED_BY_POLICY, text));
        }
        Ok(())
    }

    pub fn listed_by(&self) -> Option<Vec<String>> {
        match &self.listing {
            Some(Listing::Suspected(lists)) => Some(lists.clone()),
            _ => None,
        }
    }

    pub fn needs_greylisting(&self, options: &Options) -> bool {
        options.greylist.greylist && self.listing != Some(Listing::Allowed)
    }

    fn count(&mut self, client: IpAddr, options: &Options, store: &Store) -> Result<(), Reply> {
        let spend = |counted, rate: Option<Rate>| {
            let fits = rate.is_none_or(|rate| self.rates.spend(client, counted, rate, store.now()));
            fits.then_some(()).ok_or(TOO_FAST)
        };
        if !self.is_message_counted {
            spend(Counted::Messages, options.max_message_rate)?;
            self.is_message_counted = true;
        }
        spend(Counted::Recipients, options.max_recipient_rate)
    }
}
