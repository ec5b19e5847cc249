//! The backoff with which a final write or a rollback outlasts a restart or a failover of the store.

const MIN_DELAY_MS: u64 = 50;
/// How long after its first failure a write is retried.
pub const WRITE_RETRY_TIMEOUT_MS: u64 = 5 * 60 * 1000;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct WriteRetry {
    first_failed_at: Option<u64>,
    /// When the next attempt starts, while none is in progress.
    pub(super) due_at: Option<u64>,
}

impl WriteRetry {
    /// Schedules the next attempt, and returns whether there is one. The delay is half the duration of the
    /// outage so far. It needs no jitter, because each execution's outage starts at a different time.
    pub(super) fn schedule_attempt(&mut self, now: u64) -> bool {
        let elapsed_ms = now.saturating_sub(*self.first_failed_at.get_or_insert(now));
        let delay_ms = (elapsed_ms / 2).max(MIN_DELAY_MS);
        self.due_at = (elapsed_ms < WRITE_RETRY_TIMEOUT_MS).then_some(now.saturating_add(delay_ms));
        self.due_at.is_some()
    }
}
