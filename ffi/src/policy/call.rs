//! The step loop.

use yanagi::components::{Attachments, Route};
use yanagi::{Call, CallOptions, Hedges, Outcome, Overlap, Policy, Report};

use super::call_types::{CallInput, yanagi_call_options_t, yanagi_call_t};
use super::engine::{Engine, yanagi_policy_t};
use crate::config::ConfigRef;
use crate::pointer::{deref_input, deref_options, read_bool};
use crate::status::*;
use crate::step::{read_outcome, yanagi_report_t, yanagi_step_t};
use crate::storage::{cast_storage, get_value};

/// Extra call state for C. It is stored in the core's `overlap` field to avoid padding.
#[repr(C)]
pub(super) struct CallExtension<const ATTACHED: bool> {
    /// Derived from the policy's address, to detect a call that is uninitialized or belongs to another
    /// policy.
    pub(super) owner: u32,
    pub(super) hedges: *mut Hedges,
}

impl<const ATTACHED: bool> Overlap for CallExtension<ATTACHED> {
    #[inline(always)]
    fn hedges(&mut self) -> Option<&mut Hedges> {
        if ATTACHED { unsafe { self.hedges.as_mut() } } else { None }
    }
}

#[inline(always)]
pub(super) fn compute_owner<A>(policy: &Policy<ConfigRef, A>) -> u32 {
    // Attaching changes it too, since calls that were started before have no permit.
    !(core::ptr::from_ref(policy).addr() as u32 ^ u32::from(size_of::<A>() > 0))
}

#[inline(always)]
pub(super) unsafe fn advance_call<A: Attachments, const ATTACHED: bool>(
    policy: &mut Policy<ConfigRef, A>,
    call: *mut yanagi_call_t,
    input: CallInput,
    now: u64,
) -> yanagi_step_t {
    let owner = compute_owner(policy);
    let call = cast_storage::<_, Call<CallExtension<ATTACHED>>>(call);
    if !matches!(input, CallInput::Start(_)) && (*call).overlap.owner != owner {
        return yanagi_step_t::from_error(YANAGI_ERROR_NOT_STARTED);
    }
    let mut status = YANAGI_OK;
    let step = match input {
        CallInput::Start(options) => {
            let (options, hedges) = match read_options::<A, ATTACHED>(options) {
                Ok(read) => read,
                Err(status) => return yanagi_step_t::from_error(status),
            };
            if ATTACHED && !hedges.is_null() {
                hedges.write(Hedges::new());
            }
            call.write(Call::with(CallExtension { owner, hedges }));
            policy.start(&mut *call, options, now)
        }
        CallInput::Report(report) => {
            let outcome = deref_input(report).and_then(|report| read_outcome(report.outcome));
            // Attempt 0 is invalid, so the core ends the call and releases its resources.
            let (mut attempt, mut converted) = (0, Report::new(Outcome::Success));
            match outcome {
                Ok(outcome) => (attempt, converted) = ((*report).attempt, (*report).to_report(outcome)),
                Err(error) => status = error,
            }
            policy.report(&mut *call, attempt, converted, now)
        }
        CallInput::Resume => policy.resume(&mut *call, now),
        CallInput::Cancel => policy.cancel(&mut *call, now),
    };
    yanagi_step_t::from_step(step, (*call).permit(), status)
}

/// Reads only the options that this variant of the call loop uses.
#[inline(always)]
unsafe fn read_options<A: Attachments, const ATTACHED: bool>(
    raw: *const yanagi_call_options_t,
) -> Result<(CallOptions, *mut Hedges)> {
    let (mut options, mut hedges) = (CallOptions::new(), core::ptr::null_mut());
    if let Some(raw) = deref_options(raw)? {
        options = options
            .deadline(raw.deadline_ms)
            .client_timeout(raw.client_timeout_ms)
            .idempotent(read_bool(raw.idempotent));
        if A::HAS_BREAKER {
            options =
                options.asynchronous(read_bool(raw.asynchronous)).has_fallback(read_bool(raw.has_fallback));
        }
        if ATTACHED {
            hedges = cast_storage(raw.hedges);
            options = options
                .route(Route(raw.route))
                .read_only(read_bool(raw.read_only))
                .guarded(read_bool(raw.guarded))
                .reentrant(read_bool(raw.reentrant))
                .keeps_permit(read_bool(raw.keeps_permit));
        }
    }
    Ok((options, hedges))
}

/// Not inlined in firmware, to save flash. On hosts it is inlined into all four callers, for speed.
#[cfg_attr(target_os = "none", inline(never))]
#[cfg_attr(not(target_os = "none"), inline(always))]
unsafe fn dispatch_input(
    policy: *mut yanagi_policy_t,
    call: *mut yanagi_call_t,
    input: CallInput,
    now: u64,
) -> yanagi_step_t {
    match get_value(policy) {
        Err(status) => yanagi_step_t::from_error(status),
        Ok(_) if call.is_null() => yanagi_step_t::from_error(YANAGI_ERROR_NULL),
        Ok(policy) => policy.run_locked(
            #[inline(always)]
            |engine| match engine {
                #[cfg(not(target_os = "none"))]
                Engine::Plain(policy, vtable) if vtable.has_breaker => {
                    advance_call::<_, false>(policy, call, input, now)
                }
                Engine::Plain(policy, vtable) => (vtable.advance_call)(policy, call, input, now),
                Engine::Attached(policy, vtable) => (vtable.advance_call)(policy, call, input, now),
            },
        ),
    }
}

/// Starts a call and returns its first step. `options` may be null for a non-idempotent call with no caller
/// deadline.
///
/// Sharing: locked. One call belongs to one task at a time.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn yanagi_call_start(
    policy: *mut yanagi_policy_t,
    call: *mut yanagi_call_t,
    options: *const yanagi_call_options_t,
    now: u64,
) -> yanagi_step_t {
    dispatch_input(policy, call, CallInput::Start(options), now)
}

/// Reports an attempt's outcome and returns the next step. An invalid `report` ends the call with
/// `YANAGI_REASON_MISUSE`. After the call has ended, it returns the same end step again.
///
/// Sharing: locked.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn yanagi_call_report(
    policy: *mut yanagi_policy_t,
    call: *mut yanagi_call_t,
    report: *const yanagi_report_t,
    now: u64,
) -> yanagi_step_t {
    dispatch_input(policy, call, CallInput::Report(report), now)
}

/// Resumes a call after a wait, or when a hedge is due. If called early, it returns the remaining wait.
///
/// Sharing: locked.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn yanagi_call_resume(
    policy: *mut yanagi_policy_t,
    call: *mut yanagi_call_t,
    now: u64,
) -> yanagi_step_t {
    dispatch_input(policy, call, CallInput::Resume, now)
}

/// Cancels a call. It always returns an end step.
///
/// Sharing: locked.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn yanagi_call_cancel(
    policy: *mut yanagi_policy_t,
    call: *mut yanagi_call_t,
    now: u64,
) -> yanagi_step_t {
    dispatch_input(policy, call, CallInput::Cancel, now)
}
