//! A fast-path state that threads read, and count successes in, without a lock.

use super::{AtomicU64, FastPathState, Ordering};

const COUNT: u64 = u32::MAX as u64;
const OPEN: u64 = 1 << 32;

/// Only the holder of the policy's lock may [`close`](Self::close) or [`open`](Self::open) it.
#[derive(Debug, Default)]
pub(super) struct SharedFastPath {
    /// The high half is an epoch, odd while the fast path is open; the low half counts successes. The other
    /// fields change only in an even epoch, so a read is consistent if the epoch did not change.
    state: AtomicU64,
    generation_and_timeout: AtomicU64,
    expires_at: AtomicU64,
    max_latency_ms: AtomicU64,
}

impl SharedFastPath {
    /// Closes the fast path, and returns the successes counted since it opened.
    #[inline]
    pub(super) fn close(&self) -> u32 {
        let state = self.state.load(Ordering::Relaxed);
        if state & OPEN == 0 {
            return 0;
        }
        self.state.swap((state & !COUNT).wrapping_add(OPEN), Ordering::AcqRel) as u32
    }

    #[inline]
    pub(super) fn open(&self, cached: FastPathState) {
        let admission = u64::from(cached.generation) << 32 | u64::from(cached.timeout_ms);
        self.generation_and_timeout.store(admission, Ordering::Release);
        self.expires_at.store(cached.expires_at, Ordering::Release);
        self.max_latency_ms.store(cached.max_latency_ms.into(), Ordering::Release);
        self.state.store(self.state.load(Ordering::Relaxed) | OPEN, Ordering::Release);
    }

    /// The current state, for admitting a call. Only its generation and timeout are guaranteed to be
    /// consistent.
    #[inline]
    pub(super) fn fast_path_state(&self) -> Option<FastPathState> {
        self.load_state(self.state.load(Ordering::Acquire))
    }

    /// Counts a success if the fast path is open and `can_defer` accepts it, and returns whether it did.
    #[inline]
    pub(super) fn count(&self, can_defer: impl Fn(&FastPathState) -> bool) -> bool {
        let counted = self.state.fetch_update(Ordering::AcqRel, Ordering::Acquire, |state| {
            self.load_state(state)
                .filter(|cached| can_defer(cached) && state & COUNT != COUNT)
                .map(|_| state + 1)
        });
        counted.is_ok()
    }

    #[inline]
    fn load_state(&self, state: u64) -> Option<FastPathState> {
        (state & OPEN != 0).then(|| {
            let admission = self.generation_and_timeout.load(Ordering::Acquire);
            FastPathState {
                generation: (admission >> 32) as u32,
                timeout_ms: admission as u32,
                expires_at: self.expires_at.load(Ordering::Acquire),
                max_latency_ms: self.max_latency_ms.load(Ordering::Acquire) as u32,
            }
        })
    }
}
