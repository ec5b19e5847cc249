//! The policy object, which combines retries, timeouts, the budget and the breaker.

use core::ffi::c_void;

use yanagi::components::{Attached, Endpoint, Seat};
use yanagi::{Event, Policy, Unsupported};

use super::call_types::{CallInput, yanagi_call_t};
use crate::config::ConfigRef;
use crate::lock::{Locked, yanagi_lock_t};
use crate::status::*;
use crate::step::yanagi_step_t;
use crate::storage::{SlotArray, Storage, get_value, get_value_mut};

/// The health state and settings for one dependency. Do not move it while calls are in progress.
#[repr(C)]
pub struct yanagi_policy_t {
    pub opaque: [u64; 27],
    pub opaque_pointers: [*mut c_void; 6],
}

pub(super) type Attachments = Attached<SlotArray<Seat>, SlotArray<Endpoint>>;
pub(crate) type AttachedPolicy = Policy<ConfigRef, &'static mut Attachments>;

/// The large functions of a policy with attachments. The indirection lets the linker drop them if unused.
pub(crate) struct AttachedVtable {
    pub(super) advance_call:
        unsafe fn(&mut AttachedPolicy, *mut yanagi_call_t, CallInput, u64) -> yanagi_step_t,
    pub(super) take_event: fn(&mut AttachedPolicy) -> Option<Event>,
    pub(super) reconfigure:
        fn(&mut AttachedPolicy, ConfigRef, u64) -> core::result::Result<ConfigRef, Unsupported>,
}

/// The call loop of a policy without attachments.
pub(crate) struct PlainVtable {
    pub(super) advance_call:
        unsafe fn(&mut Policy<ConfigRef>, *mut yanagi_call_t, CallInput, u64) -> yanagi_step_t,
    pub(super) has_breaker: bool,
}

/// The call loop is monomorphized without the breaker, with it, and with attachments. Only the function that selects
/// a variant references it, so the linker drops the others from firmware.
#[repr(u8)]
pub(crate) enum Engine {
    Plain(Policy<ConfigRef>, &'static PlainVtable),
    Attached(AttachedPolicy, &'static AttachedVtable),
}

/// Evaluates `$body` for either `Engine` variant. Use it only for small code, since firmware links both
/// arms.
macro_rules! dispatch_policy {
    ($engine:expr, |$policy:ident| $body:expr) => {
        match $engine {
            Engine::Plain($policy, _) => $body,
            Engine::Attached($policy, _) => $body,
        }
    };
}
pub(crate) use dispatch_policy;

impl Storage for yanagi_policy_t {
    type Value = Locked<Engine>;
    const TYPE_TAG: u32 = 0xD1D1_D1D1;
}

/// Validates `policy` and runs `body` under its lock.
#[inline(always)]
pub(super) unsafe fn run_locked(
    policy: *mut yanagi_policy_t,
    body: impl FnOnce(&mut Engine) -> Result,
) -> yanagi_status_t {
    to_status(|| get_value(policy)?.run_locked(body))
}

impl Engine {
    pub(super) fn require_breaker(&self) -> Result {
        match self {
            Self::Plain(_, PlainVtable { has_breaker: false, .. }) => Err(YANAGI_ERROR_NO_BREAKER),
            _ => Ok(()),
        }
    }
}

pub(super) fn require_attached(engine: &mut Engine) -> Result<&mut AttachedPolicy> {
    if let Engine::Attached(policy, _) = engine { Ok(policy) } else { Err(YANAGI_ERROR_NOT_ATTACHED) }
}

/// Sets the lock hooks that let tasks share `policy`. `lock` is copied, and each "locked" function then
/// runs between its hooks. The lock is never held during an attempt or a wait. A null `lock` removes the
/// hooks.
///
/// Sharing: exclusive.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn yanagi_policy_set_lock(
    policy: *mut yanagi_policy_t,
    lock: *const yanagi_lock_t,
) -> yanagi_status_t {
    to_status(|| get_value_mut(policy)?.set_lock(lock))
}
