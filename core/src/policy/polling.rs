//! Polling: when to make the next protected call, and when the time has run out.

use crate::time::{add_duration, compute_duration};
use crate::{Config, Ending, Reason};

/// The last poll has at least this long, or half the interval if that is less.
const MIN_LAST_POLL_MS: u32 = 100;

/// What follows a poll whose result is pending.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[must_use]
pub enum PollingStep {
    /// Wait for this many milliseconds, then start the next poll.
    Wait(u32),
    /// No other poll fits before the deadline.
    TimedOut,
}

/// Repeats a protected call until its result is final.
///
/// Each poll is a call of its own, so a pending result is a success for the breaker and the budget, and a wait
/// between polls holds no permit.
///
/// ```
/// use yanagi::{Polling, PollingStep, UNLIMITED};
///
/// let mut polling = Polling::new(10_000, 15_000, UNLIMITED, 0);
/// assert_eq!(polling.start_poll(0), Some(15_000));
/// assert_eq!(polling.handle_pending(0), PollingStep::Wait(10_000));
/// assert_eq!(polling.start_poll(10_000), Some(5_000));
/// assert_eq!(polling.handle_pending(10_000), PollingStep::Wait(4_900));
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Polling {
    deadline: u64,
    poll_started_at: u64,
    interval_ms: u32,
    poll_count: u32,
}

impl Polling {
    /// Starts polling at `now`. `interval_ms` is the wait after each pending result, and is raised to 1. Polling
    /// lasts for `timeout_ms` or `caller_remaining_ms`, whichever is less. Both may be
    /// [`UNLIMITED`](crate::UNLIMITED).
    pub fn new(interval_ms: u32, timeout_ms: u32, caller_remaining_ms: u32, now: u64) -> Self {
        let deadline = add_duration(now, timeout_ms.min(caller_remaining_ms));
        Self { deadline, poll_started_at: now, interval_ms: interval_ms.max(1), poll_count: 0 }
    }

    /// Starts a poll. Returns the [`deadline_ms`](super::CallOptions::deadline_ms) of its call, or `None` if the time
    /// has run out.
    pub fn start_poll(&mut self, now: u64) -> Option<u32> {
        let remaining_ms = Some(compute_duration(now, self.deadline)).filter(|ms| *ms > 0)?;
        (self.poll_started_at, self.poll_count) = (now, self.poll_count.saturating_add(1));
        Some(remaining_ms)
    }

    /// Handles a result that is not final. The last wait is shortened, so that a result that is ready shortly before
    /// the deadline is still seen.
    pub fn handle_pending(&self, now: u64) -> PollingStep {
        let remaining_ms = compute_duration(now, self.deadline);
        let latency_ms = compute_duration(self.poll_started_at, now);
        let last_poll_ms =
            latency_ms.saturating_mul(2).max(MIN_LAST_POLL_MS.min(self.interval_ms.div_ceil(2)));
        match remaining_ms.saturating_sub(last_poll_ms) {
            0 if remaining_ms <= self.interval_ms => PollingStep::TimedOut,
            0 => PollingStep::Wait(self.interval_ms),
            max_wait_ms => PollingStep::Wait(self.interval_ms.min(max_wait_ms)),
        }
    }

    /// Whether a poll that raised an error with this `ending` failed because polling ran out of time. If not, the
    /// caller gets that error. `config` belongs to the poll's policy.
    pub fn has_timed_out(&self, config: &Config, ending: &Ending, now: u64) -> bool {
        let has_shortened_call =
            compute_duration(self.poll_started_at, self.deadline) <= config.total_timeout();
        (now >= self.deadline && ending.allows_fallback())
            || (has_shortened_call && ending.reason == Reason::Deadline)
    }

    /// The ending of the timeout error. Its `attempts` is the number of polls. After the first poll it is spent, so
    /// that an outer call does not start polling again.
    pub const fn build_ending(&self) -> Ending {
        Ending {
            spent: self.poll_count > 0,
            timed_out: true,
            ..Ending::new(Reason::Deadline, self.poll_count)
        }
    }
}
