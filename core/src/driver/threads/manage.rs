//! The operations that cover a policy and the policies of its HTTP origins.

use std::sync::Arc;

use super::Threads;
use crate::components::{Counters, HeapAttachments};
use crate::driver::{Clock, Lock, Shared};
use crate::http::Origin;
use crate::{Config, Policy, Settings, State, host};

impl<K: Clock> Shared<Threads, K> {
    /// The policy's `name`, truncated to 39 bytes.
    pub fn name(&self) -> &str {
        self.lock.get_name().as_str()
    }

    /// The counters of the policy and its origins. A call may not be counted until its first attempt has finished.
    pub fn counters(&self) -> Counters {
        let http_state = self.lock.lock_http_state();
        let mut total = http_state.evicted_counters;
        for lock in http_state.origins.iter().chain([&self.lock]) {
            lock.lock(|policy, _| total.merge(&policy.attachments().counters));
        }
        total
    }
}

impl<K: Clock + Clone> Shared<Threads, K> {
    /// Opens the breaker, for every origin, and holds it open until [`reset`](Self::reset).
    pub fn open(&self) {
        self.update_all(|policy, _| policy.open());
    }

    /// Closes the breaker of every origin, and clears its statistics.
    pub fn reset(&self) {
        self.update_all(|policy, _| policy.reset());
    }

    /// Applies `settings`, except for their name, to every origin. Breakers and budgets keep their state.
    pub fn reconfigure(&self, settings: Settings) {
        let config = *settings.config();
        self.lock.lock_http_state().settings = Some(Arc::new(settings));
        // It cannot fail, because this policy has every attachment.
        self.update_all(|policy, now| _ = policy.reconfigure(config, now));
    }

    /// The policy that HTTP clients use for the origin of `url`, or this one if `url` is not an HTTP URL.
    pub fn for_origin(&self, url: &str) -> Self {
        let Some(origin) = Origin::from_url(url) else { return self.clone() };
        let (mut http_state, now) = (self.lock.lock_http_state(), self.clock.now());
        let (config, state) = self.lock.lock(|policy, _| (*policy.config(), policy.state(u64::MAX - 1)));
        let lock = http_state.origins.get_or_insert(origin.as_str(), || {
            let lock = Threads::new(config, host::generate_seed(), self.lock.inner.name);
            // Only a breaker that is held open never becomes half-open.
            if state == State::Open {
                lock.lock(|policy, _| policy.open());
            }
            lock
        });
        let is_idle = |lock: &Threads| !lock.lock(|policy, _| policy.has_active_limits(now));
        while let Some(evicted) = http_state.origins.evict(config.max_origins() as usize, is_idle) {
            evicted.lock(|policy, _| http_state.evicted_counters.merge(&policy.attachments().counters));
        }
        self.share_origin(lock)
    }

    fn share_origin(&self, origin: Threads) -> Self {
        Self::from_parts(Threads { listener: self.lock.listener.clone(), ..origin }, self.clock.clone())
    }

    /// Updates this policy first, because a new origin copies its state.
    fn update_all(&self, update: impl Fn(&mut Policy<Config, HeapAttachments>, u64)) {
        self.with(&update);
        for origin in self.lock.collect_origins() {
            self.share_origin(origin).with(&update);
        }
    }
}

#[cfg(feature = "tower")]
impl<K: Clock> Shared<Threads, K> {
    pub(crate) fn get_settings(&self) -> Option<Arc<Settings>> {
        self.lock.lock_http_state().settings.clone()
    }

    pub(crate) fn get_endpoint_count(&self) -> usize {
        self.lock.lock_http_state().endpoint_count
    }

    pub(crate) fn is_timeout_aware(&self, endpoint: Option<u8>) -> bool {
        self.lock.lock_http_state().timeout_aware_endpoints & 1 << endpoint.unwrap_or(0) != 0
    }

    pub(crate) fn mark_timeout_aware(&self, endpoint: Option<u8>) {
        self.lock.lock_http_state().timeout_aware_endpoints |= 1 << endpoint.unwrap_or(0);
    }
}
