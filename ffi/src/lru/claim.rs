//! Claiming an idempotency record, and the owner's updates to it.

use core::ffi::{c_char, c_void};

use yanagi::idempotency::{Answer, Claim, Request, Ticket};

use super::store::{run_locked, yanagi_lru_t};
use crate::pointer::{Output, borrow_bytes, borrow_c_string, deref_input};
use crate::status::*;

/// The result of a claim.
#[repr(u8)]
#[derive(Clone, Copy)]
pub enum yanagi_answer_t {
    /// The caller owns the key: run the operation, then complete, release or abandon the record.
    YANAGI_ANSWER_FRESH = 0,
    /// Another owner is running the operation.
    YANAGI_ANSWER_IN_FLIGHT = 1,
    /// The operation has completed: return the result stored for `slot`.
    YANAGI_ANSWER_REPLAY = 2,
    /// The key was used with another payload.
    YANAGI_ANSWER_MISMATCH = 3,
    /// The owner's lease expired or the owner abandoned the record, so the operation may have taken effect.
    YANAGI_ANSWER_UNKNOWN = 4,
    /// The LRU is full, and no record can be evicted yet.
    YANAGI_ANSWER_FULL = 5,
}

/// Identifies an operation that must run at most once.
#[repr(C)]
pub struct yanagi_request_t {
    /// The operation's NUL-terminated name. Equal keys in different scopes are different records.
    pub scope: *const c_char,
    /// `key_len` must not be zero.
    pub key: *const c_void,
    pub key_len: usize,
    /// Reusing a key with a different payload is a mismatch. `payload_len` may be zero.
    pub payload: *const c_void,
    pub payload_len: usize,
}

/// The result of a claim. If `answer` is "fresh", it is also the ticket that proves ownership of the
/// record.
#[repr(C)]
pub struct yanagi_claim_t {
    pub answer: yanagi_answer_t,
    /// The index at which to store the record's result, in a caller-owned array with one element per LRU
    /// slot. `YANAGI_UNLIMITED` for "mismatch" and "full".
    pub slot: u32,
    /// The fencing token, unique to each owner.
    pub fence: u32,
}

unsafe fn claim_record(
    lru: *mut yanagi_lru_t,
    request: *const yanagi_request_t,
    take_over: bool,
    now: u64,
    claim: *mut yanagi_claim_t,
) -> yanagi_status_t {
    use yanagi_answer_t::*;
    run_locked(lru, |store| {
        let (&yanagi_request_t { scope, key, key_len, payload, payload_len }, claim) =
            (deref_input(request)?, Output::new(claim)?);
        let key = store.digest().hash_key(borrow_c_string(scope)?, borrow_bytes(key, key_len)?)?;
        let fingerprint = store.digest().hash_payload(borrow_bytes(payload, payload_len)?);
        let (answer, slot, fence) = match store.claim_digested(key, fingerprint, take_over, now) {
            Claim::Fresh(Ticket { slot, fence }) => (YANAGI_ANSWER_FRESH, slot, fence),
            Claim::InFlight(slot) => (YANAGI_ANSWER_IN_FLIGHT, slot, 0),
            Claim::Replay(slot) => (YANAGI_ANSWER_REPLAY, slot, 0),
            Claim::Mismatch => (YANAGI_ANSWER_MISMATCH, u32::MAX, 0),
            Claim::Unknown(slot) => (YANAGI_ANSWER_UNKNOWN, slot, 0),
            Claim::Full => (YANAGI_ANSWER_FULL, u32::MAX, 0),
        };
        claim.set_value(yanagi_claim_t { answer, slot, fence })
    })
}

unsafe fn update_record(
    lru: *mut yanagi_lru_t,
    claim: *const yanagi_claim_t,
    request: Request<u64>,
    now: u64,
) -> yanagi_status_t {
    run_locked(lru, |store| {
        if *deref_input(claim.cast::<u8>())? != Answer::Fresh as u8 {
            return Err(YANAGI_ERROR_STALE);
        }
        Ok(store.update(Ticket { slot: (*claim).slot, fence: (*claim).fence }, request, now)?)
    })
}

/// Claims the key of `request`, and writes the result to `claim`.
///
/// Sharing: locked.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn yanagi_lru_claim(
    lru: *mut yanagi_lru_t,
    request: *const yanagi_request_t,
    now: u64,
    claim: *mut yanagi_claim_t,
) -> yanagi_status_t {
    claim_record(lru, request, false, now, claim)
}

/// Like `yanagi_lru_claim`, but takes ownership of an unknown record, to rerun or resolve it.
///
/// Sharing: locked.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn yanagi_lru_take_over(
    lru: *mut yanagi_lru_t,
    request: *const yanagi_request_t,
    now: u64,
    claim: *mut yanagi_claim_t,
) -> yanagi_status_t {
    claim_record(lru, request, true, now, claim)
}

/// Marks the record as completed. Store the operation's result only if this returns `YANAGI_OK`.
///
/// Sharing: locked.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn yanagi_lru_complete(
    lru: *mut yanagi_lru_t,
    claim: *const yanagi_claim_t,
    now: u64,
) -> yanagi_status_t {
    update_record(lru, claim, Request::Complete, now)
}

/// Releases the key. Call it only if the operation provably had no effect.
///
/// Sharing: locked.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn yanagi_lru_release(
    lru: *mut yanagi_lru_t,
    claim: *const yanagi_claim_t,
    now: u64,
) -> yanagi_status_t {
    update_record(lru, claim, Request::Release, now)
}

/// Marks the record as unknown: the operation stopped and may have taken effect.
///
/// Sharing: locked.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn yanagi_lru_abandon(
    lru: *mut yanagi_lru_t,
    claim: *const yanagi_claim_t,
    now: u64,
) -> yanagi_status_t {
    update_record(lru, claim, Request::Abandon, now)
}

/// Extends the owner's lease.
///
/// Sharing: locked.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn yanagi_lru_renew(
    lru: *mut yanagi_lru_t,
    claim: *const yanagi_claim_t,
    now: u64,
) -> yanagi_status_t {
    update_record(lru, claim, Request::Renew, now)
}
