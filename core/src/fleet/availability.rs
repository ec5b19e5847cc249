//! Whether calls may wait for the store, when to retry it, and what to log about it.

use super::codec::LONG_AGO;
use crate::{Rng, named_enum};

const RETRY_MS: u32 = 500;
/// A store that keeps failing and recovering is logged at most this often.
const MIN_NOTICE_INTERVAL_MS: i64 = 60_000;

named_enum! {
    /// A change that the host logs.
    Notice {
        /// The store answers in time again.
        Rejoined = 0 "rejoined",
        /// A call waited for the whole store timeout.
        Slow = 1 "slow",
        /// A request failed, and so did its retries.
        Failed = 2 "failed",
        /// The record has a newer format version.
        Newer = 3 "newer",
        /// Too many consecutive writes conflicted.
        Contended = 4 "contended",
    }
}

impl Notice {
    /// The log message, which is the same in every language.
    pub const fn message(self) -> &'static str {
        match self {
            Self::Rejoined => "the store is available again",
            Self::Slow => "the store did not reply within the store timeout; continuing with the last share",
            Self::Failed => "a request to the store failed; continuing with the last share",
            Self::Newer => {
                "the record was written by a newer version of yanagi; continuing with the last share"
            }
            Self::Contended => "too many writes to the record conflicted; continuing with the last share",
        }
    }
}

#[derive(Clone, Debug)]
pub(super) struct Availability {
    /// Why no call waits for the store.
    pub(super) fault: Option<Notice>,
    /// No exchange starts before this.
    pub(super) retry_at: i64,
    is_fault_logged: bool,
    fault_logged_at: i64,
}

impl Availability {
    pub(super) const fn new() -> Self {
        Self { fault: None, retry_at: LONG_AGO, is_fault_logged: false, fault_logged_at: LONG_AGO }
    }

    pub(super) fn record_failure(&mut self, fault: Notice, rng: &mut Rng, now: i64) {
        (self.fault, self.retry_at) =
            (Some(fault), now + i64::from(rng.draw_between(RETRY_MS / 2, RETRY_MS)));
    }

    pub(super) fn poll_notice(&mut self, now: i64) -> Option<Notice> {
        let is_due = now >= self.fault_logged_at + MIN_NOTICE_INTERVAL_MS;
        match (self.fault, self.is_fault_logged) {
            (Some(_), false) if is_due => (self.is_fault_logged, self.fault_logged_at) = (true, now),
            (None, true) => self.is_fault_logged = false,
            _ => return None,
        }
        Some(self.fault.unwrap_or(Notice::Rejoined))
    }
}
