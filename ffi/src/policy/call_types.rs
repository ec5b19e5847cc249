//! The storage, options and inputs of a call.

use core::ffi::c_void;
use core::mem::MaybeUninit;

use crate::step::yanagi_report_t;

/// The state of one call. It needs no initialization, and can be reused after the call ends.
#[repr(C)]
pub struct yanagi_call_t {
    pub opaque: [u64; 6],
    pub opaque_pointers: [*mut c_void; 2],
}

/// Storage for a call with several attempts in flight.
#[repr(C)]
pub struct yanagi_hedges_t {
    pub opaque: [u64; 18],
}

/// Options for `yanagi_call_start`. Initialize it with `YANAGI_CALL_OPTIONS_INIT`.
#[repr(C)]
pub struct yanagi_call_options_t {
    pub size: usize,
    /// The caller's remaining time, or `YANAGI_UNLIMITED`. It can only shorten `timeout.total`.
    pub deadline_ms: u32,
    /// The operation may be retried after an attempt that may have taken effect.
    pub idempotent: MaybeUninit<bool>,
    /// A read-only endpoint can serve the call.
    pub read_only: MaybeUninit<bool>,
    /// The caller guarantees to end the call, so its permit is not reclaimed after its deadline.
    pub guarded: MaybeUninit<bool>,
    /// Set it to allow hedging, if the caller can run attempts concurrently. It must outlive the call.
    pub hedges: *mut yanagi_hedges_t,
    /// The timeout that the user set on the client or the request, or zero. See `timeout.extend`.
    pub client_timeout_ms: u32,
    /// From `yanagi_http_route`, any other number that identifies the operation, or zero. With attachments, an
    /// open breaker admits a route that has not failed.
    pub route: u16,
    /// Its waits do not block a thread, so `breaker.max_waiters` applies instead of `max_blocking_waiters`.
    pub asynchronous: MaybeUninit<bool>,
    /// The caller has a fallback, which it prefers to waiting for an open breaker.
    pub has_fallback: MaybeUninit<bool>,
    /// An enclosing call holds a permit of the same policy, so this call takes none.
    pub reentrant: MaybeUninit<bool>,
    /// Unless the call is cancelled, its permit lasts until `yanagi_policy_release_permit`.
    pub keeps_permit: MaybeUninit<bool>,
}

/// Holds the raw C pointers, so that it is passed in registers and dereferenced only where it is used.
#[derive(Clone, Copy)]
pub(crate) enum CallInput {
    Start(*const yanagi_call_options_t),
    Report(*const yanagi_report_t),
    Resume,
    Cancel,
}
