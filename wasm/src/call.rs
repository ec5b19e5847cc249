//! The step loop. Each input returns the kind of the next step, combined with [`STEP_HAS_EVENT`], and writes the
//! step's fields to the registers. A call's handle may be reused once the call has ended.

use wasm_bindgen::prelude::wasm_bindgen;
use yanagi::components::{Permit, Route};
use yanagi::{CallLimits, CallOptions, Ending, Event, Outcome, Reason, Report, Step, UNLIMITED};
use yanagi_wasm_support::export_constants;

use crate::ending::write_ending;
use crate::limits::decode_limit_key;
use crate::policy::{POLICIES, PolicyEntry};
use crate::registers;

export_constants! {
    const STEP_ATTEMPT: u32 = 0;
    const STEP_WAIT: u32 = 1;
    const STEP_END: u32 = 2;
    const STEP_HAS_EVENT: u32 = 4;

    const CALL_IDEMPOTENT: u32 = 1;
    const CALL_READ_ONLY: u32 = 2;
    const CALL_GUARDED: u32 = 4;
    const CALL_OVERLAP: u32 = 8;
    const CALL_BLOCKING: u32 = 16;
    const CALL_HAS_FALLBACK: u32 = 32;
    const CALL_REENTRANT: u32 = 64;
    const CALL_KEEPS_PERMIT: u32 = 128;
    /// The flags of a call or a report hold the route from this bit up.
    const CALL_ROUTE_SHIFT: u32 = 8;
    const MAX_ROUTE: u16 = u16::MAX;

    const REPORT_OUTCOME_MASK: u32 = 7;
    const REPORT_SUCCESS: u32 = Outcome::Success as u32;
    const REPORT_SPENT: u32 = 8;
    const REPORT_UNKNOWN: u32 = 16;
    const REPORT_TIMED_OUT: u32 = 32;
    const REPORT_LAST: u32 = 64;
    const REPORT_CLIENT_SIDE: u32 = 128;

    const EVENT_NONE: u32 = 0;
    const EVENT_BREAKER: u32 = 1;
    const EVENT_WAKE: u32 = 2;
}

#[inline(always)]
const fn decode_route(flags: u32) -> Route {
    Route((flags >> CALL_ROUTE_SHIFT) as u16)
}

#[inline(always)]
fn decode_options(flags: u32, deadline_ms: u32, client_timeout_ms: u32) -> CallOptions {
    CallOptions::new()
        .idempotent(flags & CALL_IDEMPOTENT != 0)
        .read_only(flags & CALL_READ_ONLY != 0)
        .guarded(flags & CALL_GUARDED != 0)
        .asynchronous(flags & CALL_BLOCKING == 0)
        .has_fallback(flags & CALL_HAS_FALLBACK != 0)
        .reentrant(flags & CALL_REENTRANT != 0)
        .keeps_permit(flags & CALL_KEEPS_PERMIT != 0)
        .route(decode_route(flags))
        .client_timeout(client_timeout_ms)
        .deadline(deadline_ms)
}

#[wasm_bindgen]
pub fn compute_route(method: &str, target: &str) -> u16 {
    Route::from_request(method, target).0
}

/// Starts a call whose first step is an attempt, if the fast path admits it. Returns whether it did.
#[wasm_bindgen]
pub fn try_start_on_fast_path(
    id: usize,
    flags: u32,
    deadline_ms: u32,
    client_timeout_ms: u32,
    now: f64,
) -> bool {
    let options = decode_options(flags, deadline_ms, client_timeout_ms);
    let admitted =
        POLICIES.with(id, |entry| entry.policy.admit_call(options, flags & CALL_OVERLAP != 0, now as u64));
    let Some((handle, attempt)) = admitted else { return false };
    registers::set_word(registers::HANDLE_REGISTER, handle as u32);
    registers::set_first_four_words([attempt.number, attempt.timeout_ms, UNLIMITED, UNLIMITED]);
    true
}

/// Ends a call whose first attempt succeeded, if the fast path can count it. Returns whether it did. It is faster
/// than [`report_attempt`], because it writes no step.
#[wasm_bindgen]
pub fn try_end_on_fast_path(id: usize, handle: usize, now: f64) -> bool {
    POLICIES.with(id, |entry| entry.policy.try_defer_success(handle, now as u64))
}

/// Starts a call, and writes its handle to [`registers::HANDLE_REGISTER`].
#[wasm_bindgen]
pub fn start_call(
    id: usize,
    flags: u32,
    deadline_ms: u32,
    client_timeout_ms: u32,
    cost: u32,
    key: u64,
    now: f64,
) -> u32 {
    POLICIES.with(id, |entry| {
        let handle =
            entry.policy.insert_call(flags & CALL_OVERLAP != 0, CallLimits::new(cost, decode_limit_key(key)));
        registers::set_word(registers::HANDLE_REGISTER, handle as u32);
        let (options, now) = (decode_options(flags, deadline_ms, client_timeout_ms), now as u64);
        let step = entry.policy.advance_call(handle, now, |policy, call| policy.start(call, options, now));
        entry.encode_step(handle, &step)
    })
}

#[wasm_bindgen]
pub fn report_attempt(id: usize, handle: usize, attempt: u32, flags: u32, hint_ms: u32, now: f64) -> u32 {
    POLICIES.with(id, |entry| {
        if (attempt, flags) == (1, REPORT_SUCCESS) && entry.policy.try_defer_success(handle, now as u64) {
            write_ending(0, Some(Ending::new(Reason::Success, 1)));
            return STEP_END;
        }
        entry.policy.set_deferred_route(handle, decode_route(flags));
        let (report, now) = (decode_report(flags, hint_ms), now as u64);
        let step =
            entry.policy.advance_call(handle, now, |policy, call| policy.report(call, attempt, report, now));
        entry.encode_step(handle, &step)
    })
}

#[wasm_bindgen]
pub fn resume_call(id: usize, handle: usize, now: f64) -> u32 {
    POLICIES.with(id, |entry| {
        let step =
            entry.policy.advance_call(handle, now as u64, |policy, call| policy.resume(call, now as u64));
        entry.encode_step(handle, &step)
    })
}

#[wasm_bindgen]
pub fn cancel_call(id: usize, handle: usize, now: f64) -> u32 {
    POLICIES.with(id, |entry| {
        let step =
            entry.policy.advance_call(handle, now as u64, |policy, call| policy.cancel(call, now as u64));
        entry.encode_step(handle, &step)
    })
}

/// Ends a call that was garbage-collected before its last step. The time of a collection is unrelated to the
/// attempt's latency, so the attempt does not count as a timeout.
#[wasm_bindgen]
pub fn abandon_call(id: usize, handle: usize) {
    let (attempt_count, permit, key) = POLICIES.with(id, |entry| {
        let state = entry.policy.get_call(handle).1;
        (state.call.attempts(), state.call.permit(), state.limits.key())
    });
    report_attempt(id, handle, attempt_count, Outcome::Permanent as u32, 0, 0.0);
    release_permit(id, permit.0, key.map_or(0, |key| key.0));
}

/// Releases the permit of an ended call that was started with [`CALL_KEEPS_PERMIT`].
#[wasm_bindgen]
pub fn release_permit(id: usize, permit: u32, key: u64) {
    POLICIES.with(id, |entry| {
        let policy = entry.policy.flush_successes();
        policy.with_limit_key(decode_limit_key(key), 0, |policy| policy.release_permit(Permit(permit)))
    });
}

/// Returns the kind of the next event. The registers hold both states of a breaker event, or the permit to wake.
#[wasm_bindgen]
pub fn take_event(id: usize) -> u32 {
    match POLICIES
        .with(id, |entry| entry.event.take().or_else(|| entry.policy.flush_successes().take_event()))
    {
        Some(Event::Breaker { from, to }) => {
            registers::set_first_four_words([from as u32, to as u32, 0, 0]);
            EVENT_BREAKER
        }
        Some(Event::Wake(permit)) => {
            registers::set_word(0, permit.0);
            EVENT_WAKE
        }
        _ => EVENT_NONE,
    }
}

pub fn decode_outcome(flags: u32) -> Outcome {
    Outcome::from_number(flags & REPORT_OUTCOME_MASK).unwrap_or(Outcome::Permanent)
}

pub fn decode_report(flags: u32, hint_ms: u32) -> Report {
    Report::new(decode_outcome(flags))
        .hint(hint_ms)
        .spent(flags & REPORT_SPENT != 0)
        .unknown(flags & REPORT_UNKNOWN != 0)
        .timed_out(flags & REPORT_TIMED_OUT != 0)
        .last(flags & REPORT_LAST != 0)
        .client_side(flags & REPORT_CLIENT_SIDE != 0)
}

/// Returns the flags of `report`, and writes its `hint_ms` to register 0.
pub fn encode_report(report: Report) -> u32 {
    registers::set_word(0, report.hint_ms);
    report.outcome as u32
        | (u32::from(report.spent) * REPORT_SPENT)
        | (u32::from(report.unknown) * REPORT_UNKNOWN)
        | (u32::from(report.timed_out) * REPORT_TIMED_OUT)
        | (u32::from(report.last) * REPORT_LAST)
        | (u32::from(report.client_side) * REPORT_CLIENT_SIDE)
}

impl PolicyEntry {
    fn encode_step(&mut self, handle: usize, step: &Step) -> u32 {
        let kind = match step {
            Step::Attempt(attempt) => {
                let endpoint = attempt.endpoint.map_or(UNLIMITED, u32::from);
                let hedge = attempt.hedge_after_ms.unwrap_or(UNLIMITED);
                registers::set_first_four_words([attempt.number, attempt.timeout_ms, endpoint, hedge]);
                STEP_ATTEMPT
            }
            Step::Wait(wait) => {
                registers::set_first_four_words([
                    wait.cause as u32,
                    wait.ms,
                    self.policy.get_call(handle).1.call.permit().0,
                    0,
                ]);
                STEP_WAIT
            }
            Step::End(ending) => {
                write_ending(0, Some(*ending));
                registers::set_word(3, self.policy.get_call(handle).1.call.permit().0);
                self.policy.remove_call(handle);
                STEP_END
            }
        };
        if self.event.is_none() {
            self.event = self.policy.flush_successes().take_event();
        }
        kind | (u32::from(self.event.is_some()) * STEP_HAS_EVENT)
    }
}
