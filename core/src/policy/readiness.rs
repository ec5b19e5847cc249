//! Whether a policy's dependency is healthy, for a readiness endpoint.

use core::borrow::Borrow;

use super::Policy;
use crate::Config;
use crate::components::Attachments;

/// Spans the gaps between a breaker's short open periods, so that health does not alternate during an outage.
const UNHEALTHY_HOLD_MS: u64 = 10_000;

impl<C: Borrow<Config>, A: Attachments> Policy<C, A> {
    /// Whether the breaker is closed, or has been ready to admit a probe for 10 seconds.
    ///
    /// Only a call can close a breaker, and a service that is not ready receives none. So an idle policy becomes
    /// healthy by itself, unless its breaker was opened manually.
    pub fn is_healthy(&self, now: u64) -> bool {
        let hold_start = now.saturating_sub(UNHEALTHY_HOLD_MS);
        self.health.breaker.clone().admit(self.config(), hold_start).is_ok()
    }
}
