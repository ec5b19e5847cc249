//! The rate limit. It counts attempts when they start, so a late or cancelled waiter cannot distort it.

mod bucket;
mod window;

use crate::time::{add_duration, compute_duration};
use crate::{Config, UNLIMITED};
use bucket::TokenBucket;
use window::SlidingWindow;

/// How long after the last waiter was due the queue is reset, since any waiter still counted was killed or stalled.
const QUEUE_GRACE_MS: u32 = 1000;

/// Where a call is in the rate limit's queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Position {
    /// It has not waited, so it is behind every waiter.
    New,
    /// It has waited its estimated time, so it is behind the overdue calls only.
    Scheduled,
    /// It has waited again after that, so it is first.
    Overdue,
}

/// The state of a policy's rate limit, and of the pause that `retry.share_hint` sets.
///
/// It is a sliding window, or a token bucket if `rate.burst` is set. Calls wait in order of arrival.
#[derive(Clone, Debug, Default)]
pub struct Rate {
    /// Both count every attempt, so that a new config gains nothing by switching between them.
    window: SlidingWindow,
    bucket: TokenBucket,
    paused_until: u64,
    queue_expires_at: u64,
    /// The number of waiters at each [`Position`].
    scheduled_count: u32,
    overdue_count: u32,
}

impl Rate {
    /// No attempt has started.
    pub const fn new() -> Self {
        Self {
            window: SlidingWindow::new(),
            bucket: TokenBucket::new(),
            paused_until: 0,
            queue_expires_at: 0,
            scheduled_count: 0,
            overdue_count: 0,
        }
    }

    /// The milliseconds until a call at `position` may start an attempt.
    pub(crate) fn compute_wait(&mut self, config: &Config, position: Position, now: u64) -> u32 {
        if !config.rate() {
            return 0;
        }
        if now >= self.queue_expires_at {
            (self.scheduled_count, self.overdue_count) = (0, 0);
        }
        let ahead_count = match position {
            Position::New => self.scheduled_count.saturating_add(self.overdue_count),
            Position::Scheduled => self.overdue_count,
            Position::Overdue => 0,
        };
        match config.rate_burst() {
            UNLIMITED => self.window.compute_wait(config, ahead_count, now),
            _ => self.bucket.compute_wait(config, ahead_count, now),
        }
    }

    #[inline]
    pub(crate) fn record_attempt(&mut self, config: &Config, now: u64) {
        if config.rate() {
            self.window.record_attempt(config, now);
            self.bucket.record_attempt(config, now);
        }
    }

    pub(crate) fn add_waiter(&mut self, is_overdue: bool, wait_ms: u32, now: u64) {
        let count = self.get_waiter_count(is_overdue);
        *count = count.saturating_add(1);
        self.queue_expires_at =
            self.queue_expires_at.max(add_duration(add_duration(now, wait_ms), QUEUE_GRACE_MS));
    }

    pub(crate) fn remove_waiter(&mut self, is_overdue: bool) {
        let count = self.get_waiter_count(is_overdue);
        *count = count.saturating_sub(1);
    }

    const fn get_waiter_count(&mut self, is_overdue: bool) -> &mut u32 {
        if is_overdue { &mut self.overdue_count } else { &mut self.scheduled_count }
    }

    pub(crate) fn pause(&mut self, duration: u32, now: u64) {
        self.paused_until = self.paused_until.max(add_duration(now, duration));
    }

    pub(crate) fn get_remaining_pause_ms(&self, now: u64) -> u32 {
        compute_duration(now, self.paused_until)
    }

    /// Whether a new `Rate` would allow an attempt sooner than this one, now or later.
    pub(crate) fn is_active(&mut self, config: &Config, now: u64) -> bool {
        let is_counting =
            config.rate() && !(self.window.is_empty(config, now) && self.bucket.is_full(config, now));
        is_counting || now < self.paused_until
    }

    pub(crate) fn reconfigure(&mut self, old: &Config, new: &Config, now: u64) {
        if old.rate() {
            self.bucket.reconfigure(old, new, now);
        }
    }
}
