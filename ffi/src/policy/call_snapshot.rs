//! Saving a call across a wait.

use core::ffi::c_void;

use yanagi::Call;

use super::call::{CallExtension, compute_owner};
use super::call_types::yanagi_call_t;
use super::engine::{Engine, dispatch_policy, run_locked, yanagi_policy_t};
use crate::pointer::{Output, borrow_bytes, borrow_bytes_mut, deref_input};
use crate::status::*;
use crate::storage::cast_storage;

/// A buffer size that fits any snapshot of a call.
pub const YANAGI_CALL_SNAPSHOT_SIZE: usize = 64;
const _: () = assert!(YANAGI_CALL_SNAPSHOT_SIZE >= Call::SNAPSHOT_LEN);

/// Both kinds of extension have the same layout, and a saved call has no hedges.
type SavedCall = Call<CallExtension<false>>;

/// Serializes a call whose last step was a wait to `buffer`, and writes the byte count to `len`, so that the
/// device can spend the wait in deep sleep. Save the policy too. Returns `YANAGI_ERROR_NOT_WAITING` if the call
/// has an attempt in flight, is in the concurrency queue or has ended.
///
/// Sharing: locked.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn yanagi_call_snapshot(
    policy: *mut yanagi_policy_t,
    call: *const yanagi_call_t,
    now: u64,
    buffer: *mut c_void,
    capacity: usize,
    len: *mut usize,
) -> yanagi_status_t {
    run_locked(policy, |engine| {
        deref_input(call.cast::<u8>())?;
        let call = cast_storage::<_, SavedCall>(call.cast_mut());
        if (*call).overlap.owner != dispatch_policy!(&*engine, |policy| compute_owner(policy)) {
            return Err(YANAGI_ERROR_NOT_STARTED);
        }
        let buffer = borrow_bytes_mut(buffer, capacity)?;
        Output::new(len)?
            .set_value(dispatch_policy!(engine, |policy| policy.snapshot_call(&*call, now, buffer))?)
    })
}

/// Overwrites `call` with a snapshot written `elapsed_ms` ago. Restore the policy first, and get the next step
/// from `yanagi_call_resume`. Pass zero if the elapsed time is unknown: it is then taken as the rest of the wait.
/// On error, `call` is unchanged.
///
/// Discard the snapshot before the next attempt: restoring it twice could repeat an attempt that took effect.
///
/// Sharing: locked.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn yanagi_call_restore(
    policy: *mut yanagi_policy_t,
    call: *mut yanagi_call_t,
    snapshot: *const c_void,
    len: usize,
    elapsed_ms: u64,
    now: u64,
) -> yanagi_status_t {
    run_locked(policy, |engine| {
        let (output, snapshot) = (Output::new(cast_storage(call))?, borrow_bytes(snapshot, len)?);
        let owner = dispatch_policy!(&*engine, |policy| compute_owner(policy));
        let mut restored = SavedCall::with(CallExtension { owner, hedges: core::ptr::null_mut() });
        dispatch_policy!(engine, |policy| policy.restore_call(&mut restored, snapshot, elapsed_ms, now))?;
        output.set_value(restored)
    })
}
