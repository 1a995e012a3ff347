//! Slows down the guessing of passwords, by this process's counts and those that the others share.
//!
//! A client may fail `MAX_LOGIN_FAILURES` times. Once an account has seen as many failures from all
//! clients together, each may try it only if it has no failure itself. So a crowd of guessers gets
//! one guess each, and the owner is never refused for what others did. A client that has logged in
//! to an account is counted apart for it, lest a neighbour behind the same address lock it out.

use std::collections::HashMap;
use std::net::IpAddr;
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

use ipnet::IpNet;
use jiff::Timestamp;
use moka::policy::EvictionPolicy;
use moka::sync::Cache;
use parking_lot::Mutex;
use pepsi_config::options;
use pepsi_store::hash::hex_digest;
use pepsi_store::{Store, later};
use tokio::time::{Instant, sleep_until};

use super::Login;
use super::shared_failures::{Failures, SharedFailures};

const CAPACITY: u64 = 50_000;

/// Every failure takes this long, so that the cost of a hash does not tell who has an account.
const FAILURE_TIME: Duration = Duration::from_secs(1);

/// For so long the other processes know that a client has logged in to an account.
const PROOF_MEMORY: Duration = Duration::from_hours(30 * 24);

options! {
    #[derive(Debug, Clone, Copy)]
    pub struct ThrottleOptions {
        /// Wrong passwords after which a client (an IPv4 address or IPv6 /64) has to wait.
        pub max_login_failures: NonZeroUsize = "10",
        /// How long after the latest wrong password they are all forgotten.
        pub login_failure_memory: Duration = "15m",
    }
}

pub struct Throttle {
    failures: Mutex<Cache<String, Failures>>,
    /// When each proof was last shared. Apart from `failures`, so that strangers cannot crowd these out.
    proven: Cache<String, Timestamp>,
    shared: Arc<SharedFailures>,
}

pub enum Attempt<T> {
    Passed(T),
    Failed,
    Throttled,
}

/// Under which names an attempt is counted. They are digests, as people type passwords for logins.
struct Slots {
    client: String,
    account: String,
    pair: String,
    proof: String,
    /// What the other processes have counted under them.
    elsewhere: HashMap<String, usize>,
}

impl Slots {
    fn new(client: Option<IpAddr>, login: &Login) -> Self {
        let network = client.map(|ip| IpNet::new_assert(ip, if ip.is_ipv4() { 32 } else { 64 }));
        let network = network.map(|network| network.trunc().to_string()).unwrap_or_default();
        Self {
            client: hex_digest(&format!("client {network}")),
            account: hex_digest(&format!("account {login}")),
            pair: hex_digest(&format!("pair {network} {login}")),
            proof: hex_digest(&format!("proof {network} {login}")),
            elsewhere: HashMap::new(),
        }
    }
}

impl Throttle {
    /// Runs `check`, which gives `None` for a wrong password, unless the client has to wait.
    pub async fn attempt<T, E>(
        &self,
        options: ThrottleOptions,
        client: Option<IpAddr>,
        login: &Login,
        store: &Store,
        check: impl Future<Output = Result<Option<T>, E>>,
    ) -> Result<Attempt<T>, E> {
        let deadline = Instant::now() + FAILURE_TIME;
        let now = store.now();
        let mut slots = Slots::new(client, login);
        let Slots { client, account, pair, proof, .. } = &slots;
        slots.elsewhere = self.shared.read(store, [client, account, pair, proof]).await;
        let share = |slot, failures| self.shared.save(store, slot, failures);
        let judge = |is_right| self.judge(options, &slots, now, is_right, share);
        let attempt = if judge(None) {
            // Judged again, since parallel connections have all got this far.
            match check.await? {
                result if !judge(Some(result.is_some())) => Attempt::Throttled,
                Some(proof) => return Ok(Attempt::Passed(proof)),
                None => Attempt::Failed,
            }
        } else {
            Attempt::Throttled
        };
        sleep_until(deadline).await;
        Ok(attempt)
    }

    /// Whether the client may try. If so, notes and shares the result, once there is one.
    fn judge(
        &self,
        options: ThrottleOptions,
        slots: &Slots,
        now: Timestamp,
        is_right: Option<bool>,
        share: impl Fn(String, Failures),
    ) -> bool {
        let Slots { client, account, pair, proof, elsewhere } = slots;
        let failures = self.failures.lock();
        let here =
            |slot: &String| failures.get(slot).filter(|f| now < f.until).map_or(0, |f| f.count);
        let count = |slot: &String| here(slot) + elsewhere.get(slot).unwrap_or(&0);
        let limit = options.max_login_failures.get();
        let shared_at = self.proven.get(proof);
        let (own, limit) = if shared_at.is_some() || elsewhere.contains_key(proof) {
            (pair, limit)
        } else {
            (client, if count(account) < limit { limit } else { 1 })
        };
        if count(own) >= limit {
            return false;
        }
        match is_right {
            Some(true) if shared_at.is_none_or(|at| later(at, PROOF_MEMORY / 30) < now) => {
                self.proven.insert(proof.clone(), now);
                share(proof.clone(), Failures { count: 0, until: later(now, PROOF_MEMORY) });
            }
            Some(false) => {
                let until = later(now, options.login_failure_memory);
                for slot in [own, account] {
                    let counted = Failures { count: here(slot) + 1, until };
                    failures.insert(slot.clone(), counted);
                    share(slot.clone(), counted);
                }
            }
            Some(true) | None => {}
        }
        true
    }
}

impl Default for Throttle {
    fn default() -> Self {
        Self { failures: Mutex::new(bounded()), proven: bounded(), shared: SharedFailures::new() }
    }
}

fn bounded<V: Clone + Send + Sync + 'static>() -> Cache<String, V> {
    Cache::builder().max_capacity(CAPACITY).eviction_policy(EvictionPolicy::lru()).build()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn guessers_are_stopped_and_the_owner_is_not() {
        let options = ThrottleOptions {
            max_login_failures: NonZeroUsize::new(2).unwrap(),
            login_failure_memory: Duration::from_secs(60),
        };
        let (throttle, ada) = (Throttle::default(), Login("ada".into()));
        let may_try = |host: u8, second, is_right| {
            let slots = Slots::new(Some(IpAddr::from([192, 0, 2, host])), &ada);
            let now = Timestamp::from_second(second).unwrap();
            throttle.judge(options, &slots, now, Some(is_right), |_, _| ())
        };
        assert_eq!([false, false, true].map(|right| may_try(1, 0, right)), [true, true, false]);
        assert_eq!([false, true].map(|right| may_try(2, 0, right)), [true, false]);
        assert_eq!([true, false, true].map(|right| may_try(3, 0, right)), [true; 3]);
        assert!(may_try(1, 60, true));
    }
}
