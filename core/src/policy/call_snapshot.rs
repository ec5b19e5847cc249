//! Saving a call across a wait, so that a device can spend the wait in deep sleep.

use core::borrow::Borrow;

use super::call::{Flag, NO_ENDPOINT, Phase};
use super::{Call, Hedges, Overlap, Policy};
use crate::components::{Admission, Attachments, Permit, Route};
use crate::snapshot::{self, Kind, Reader, SnapshotError};
use crate::time::compute_duration;
use crate::{Config, Reason};

/// The saved flags, by their bit in the format. The others describe positions in queues, which are not saved.
const SAVED_FLAGS: [Flag; 13] = [
    Flag::Idempotent,
    Flag::ReadOnly,
    Flag::Guarded,
    Flag::DeadlineInherited,
    Flag::Asynchronous,
    Flag::HasFallback,
    Flag::Reentrant,
    Flag::KeepsPermit,
    Flag::TokenAcquired,
    Flag::TokenPending,
    Flag::Spent,
    Flag::Unknown,
    Flag::TimedOut,
];

impl Call {
    /// The size of a [call's snapshot](Policy::snapshot_call).
    pub const SNAPSHOT_LEN: usize = snapshot::OVERHEAD + 33;
}

impl<C: Borrow<Config>, A: Attachments> Policy<C, A> {
    /// Writes a waiting `call` into `out`, and returns the length. Save the policy too: it holds the budget.
    ///
    /// # Errors
    /// [`SnapshotError::NotWaiting`] unless the call's last step was a wait with no attempt in progress, outside
    /// the concurrency queue. [`SnapshotError::TooSmall`] if `out` is shorter than [`Call::SNAPSHOT_LEN`].
    pub fn snapshot_call<H>(&self, call: &Call<H>, now: u64, out: &mut [u8]) -> Result<usize, SnapshotError> {
        if call.phase != Phase::Waiting {
            return Err(SnapshotError::NotWaiting);
        }
        let flags = SAVED_FLAGS.iter().rfold(0, |bits, flag| bits << 1 | u16::from(call.has_flag(*flag)));
        snapshot::write(Kind::Call, now.max(self.health.clock.0), out, |writer| {
            writer.write_instant(call.phase_time);
            writer.write_instant(call.deadline);
            writer.write_u32(call.attempts);
            writer.write_u32(call.previous_delay);
            writer.write_u32(call.client_timeout_ms);
            writer.write_bytes(&flags.to_le_bytes());
            writer.write_bytes(&call.route.0.to_le_bytes());
            writer.write_bytes(&[call.retry_token_count]);
        })
    }

    /// Overwrites `call` with a snapshot that was written `elapsed_ms` ago. [`resume`](Self::resume) then gives its
    /// next step. Zero means that the elapsed time is unknown, and is taken as the rest of the wait.
    ///
    /// Discard the snapshot before the next attempt: restoring it twice could repeat an attempt that took effect.
    ///
    /// # Errors
    /// [`SnapshotError`] if `bytes` is not a valid snapshot of a call. `call` is then unchanged.
    pub fn restore_call<H: Overlap>(
        &mut self,
        call: &mut Call<H>,
        bytes: &[u8],
        elapsed_ms: u64,
        now: u64,
    ) -> Result<(), SnapshotError> {
        let now = now.max(self.health.clock.0);
        let mut reader = Reader::open(Kind::Call, bytes, elapsed_ms, now)?;
        reader.default_elapsed_to_next_instant();
        let (phase_time, deadline) = (reader.read_instant(), reader.read_instant());
        let counts = (reader.read_u32(), reader.read_u32(), reader.read_u32());
        let [flags, route] = [reader.read_array(), reader.read_array()].map(u16::from_le_bytes);
        let [retry_token_count] = reader.read_array();
        reader.finish()?;

        (call.phase, call.phase_time, call.deadline) = (Phase::Waiting, phase_time, deadline);
        (call.attempts, call.previous_delay, call.client_timeout_ms) = counts;
        (call.route, call.retry_token_count, call.flags) = (Route(route), retry_token_count, 0);
        (call.permit, call.endpoint, call.used_endpoints) = (Permit::NONE, NO_ENDPOINT, 0);
        for (bit, flag) in SAVED_FLAGS.into_iter().enumerate() {
            call.set_flag(flag, flags >> bit & 1 == 1);
        }
        if let Some(hedges) = call.overlap.hedges() {
            *hedges = Hedges { call_started: now, ..Hedges::new() };
        }
        if let Some(reason) = self.create_engine(call, now).check_attachments() {
            call.phase = Phase::Ended(reason);
        } else if !self.try_reacquire_permit(call, now) {
            call.phase = Phase::Ended(Reason::Overloaded);
        }
        Ok(())
    }

    /// A waiting call holds a permit, so a restored one cannot queue for it.
    fn try_reacquire_permit<H>(&mut self, call: &mut Call<H>, now: u64) -> bool {
        let config = self.config.borrow();
        let needs_permit = config.concurrency() && !call.has_flag(Flag::Reentrant);
        let Some(concurrency) = self.attachments.concurrency().filter(|_| needs_permit) else { return true };
        let is_guarded = call.has_flag(Flag::Guarded);
        if let Admission::Granted = concurrency.admit(config, &mut call.permit, is_guarded, now) {
            concurrency.renew_lease(call.permit, compute_duration(now, call.phase_time), false, now);
            return true;
        }
        concurrency.release(core::mem::replace(&mut call.permit, Permit::NONE));
        false
    }
}
