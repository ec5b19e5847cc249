//! The input and output types of a call: reports and steps.

use core::mem::MaybeUninit;

use yanagi::components::Permit;
use yanagi::{Cause, Ending, Outcome, Reason, Report, Step, UNLIMITED};

use crate::pointer::{Output, deref_input, read_bool, read_discriminant};
use crate::status::*;

/// Converts a core enum to the C enum with the same discriminants. Compilation fails if their lengths
/// differ.
macro_rules! impl_enum_conversion {
    ($core:ty, $c:ident :: $last:ident) => {
        impl From<$core> for $c {
            #[inline(always)]
            fn from(value: $core) -> Self {
                const { assert!(<$core>::ALL.len() == $c::$last as usize + 1, "the C enum is missing a variant") };
                unsafe { core::mem::transmute::<u8, Self>(value as u8) }
            }
        }
    };
}
pub(crate) use impl_enum_conversion;

/// The `endpoint` of an attempt when the policy has no endpoints.
pub const YANAGI_NO_ENDPOINT: u8 = 255;

/// The outcome of an attempt.
#[repr(u32)]
#[derive(Clone, Copy)]
pub enum yanagi_outcome_t {
    /// The attempt succeeded, or the dependency returned a valid response.
    YANAGI_OUTCOME_SUCCESS = 0,
    /// The attempt failed and is safe to retry.
    YANAGI_OUTCOME_TRANSIENT = 1,
    /// The attempt failed but may have taken effect, so only an idempotent call retries it.
    YANAGI_OUTCOME_AMBIGUOUS = 2,
    /// The dependency throttled the attempt. It is retried, whether or not the call is idempotent.
    YANAGI_OUTCOME_THROTTLED = 3,
    /// The attempt failed, and a retry would fail too.
    YANAGI_OUTCOME_PERMANENT = 4,
    /// The caller cancelled the attempt.
    YANAGI_OUTCOME_CANCELLED = 5,
}

pub(crate) unsafe fn read_outcome(outcome: MaybeUninit<yanagi_outcome_t>) -> Result<Outcome> {
    Outcome::from_number(read_discriminant(outcome)).ok_or(YANAGI_ERROR_RANGE)
}

/// An attempt's outcome and metadata. Set members that do not apply to zero.
#[repr(C)]
pub struct yanagi_report_t {
    /// The attempt number, copied from the step that started the attempt.
    pub attempt: u32,
    pub outcome: MaybeUninit<yanagi_outcome_t>,
    /// The minimum retry delay that the dependency requested, as with `Retry-After`.
    pub hint_ms: u32,
    /// An inner layer has already retried this failure, or decided not to retry it.
    pub spent: MaybeUninit<bool>,
    /// An inner call that is not idempotent may have taken effect.
    pub unknown: MaybeUninit<bool>,
    /// The caller stopped the attempt because its timeout expired. An `outcome` of zero, or success, then counts
    /// as ambiguous.
    pub timed_out: MaybeUninit<bool>,
    /// The operation cannot be repeated, for example because its request body was a stream.
    pub last: MaybeUninit<bool>,
    /// The client caused the failure, as by a stalled request body, so it does not count against the dependency.
    pub client_side: MaybeUninit<bool>,
}

impl yanagi_report_t {
    pub(crate) fn from_report(attempt: u32, report: Report) -> Self {
        let [spent, unknown, timed_out, last, client_side] =
            [report.spent, report.unknown, report.timed_out, report.last, report.client_side]
                .map(MaybeUninit::new);
        let outcome =
            unsafe { core::mem::transmute::<u32, MaybeUninit<yanagi_outcome_t>>(report.outcome as u32) };
        Self { attempt, outcome, hint_ms: report.hint_ms, spent, unknown, timed_out, last, client_side }
    }

    /// Converts the members other than `attempt`, given the validated `outcome`.
    #[inline(always)]
    pub(crate) unsafe fn to_report(&self, outcome: Outcome) -> Report {
        // Zero is also the value of an omitted member, as in `{.timed_out = true}`.
        let is_omitted = outcome == Outcome::Success && read_bool(self.timed_out);
        let outcome = if is_omitted { Outcome::Ambiguous } else { outcome };
        let report = Report::new(outcome).hint(self.hint_ms).spent(read_bool(self.spent));
        report
            .unknown(read_bool(self.unknown))
            .timed_out(read_bool(self.timed_out))
            .last(read_bool(self.last))
            .client_side(read_bool(self.client_side))
    }
}

/// The action that a step requires.
#[repr(u8)]
#[derive(Clone, Copy)]
pub enum yanagi_step_kind_t {
    /// The call has ended. Cancel any attempts still in flight.
    YANAGI_STEP_END = 0,
    /// Run the operation, then `yanagi_call_report`.
    YANAGI_STEP_ATTEMPT = 1,
    /// Wait, then `yanagi_call_resume`. Resuming early is harmless.
    YANAGI_STEP_WAIT = 2,
}

/// The cause of a wait.
#[repr(u8)]
#[derive(Clone, Copy)]
pub enum yanagi_cause_t {
    /// The backoff delay before a retry, or the dependency's retry hint.
    YANAGI_CAUSE_BACKOFF = 0,
    /// A retry budget token.
    YANAGI_CAUSE_BUDGET = 1,
    /// The breaker's open period.
    YANAGI_CAUSE_BREAKER = 2,
    /// A concurrency permit. Resume immediately on a wake event with the step's `permit`.
    YANAGI_CAUSE_QUEUE = 3,
    /// The rate limit, or the end of a pause caused by `retry.share_hint`.
    YANAGI_CAUSE_RATE = 4,
    /// Attempts still in flight. Report each one as it completes.
    YANAGI_CAUSE_ATTEMPTS = 5,
    /// The store of a shared policy. The C interface has no shared policies, so it never returns this.
    YANAGI_CAUSE_STORE = 6,
}
impl_enum_conversion!(Cause, yanagi_cause_t::YANAGI_CAUSE_STORE);

/// Why a call ended.
#[repr(u8)]
#[derive(Clone, Copy)]
pub enum yanagi_reason_t {
    /// An attempt succeeded.
    YANAGI_REASON_SUCCESS = 0,
    /// An attempt failed with a non-retryable error.
    YANAGI_REASON_PERMANENT = 1,
    /// The caller cancelled the call.
    YANAGI_REASON_CANCELLED = 2,
    /// No attempts remain.
    YANAGI_REASON_ATTEMPTS = 3,
    /// The deadline has passed, or is too close for another attempt.
    YANAGI_REASON_DEADLINE = 4,
    /// The retry budget is empty.
    YANAGI_REASON_BUDGET = 5,
    /// The breaker is open.
    YANAGI_REASON_CIRCUIT_OPEN = 6,
    /// All concurrency permits are in use and the queue is full.
    YANAGI_REASON_OVERLOADED = 7,
    /// The rate limit allows no attempt before the deadline.
    YANAGI_REASON_RATE_LIMITED = 8,
    /// An attempt may have taken effect, and the call is not idempotent.
    YANAGI_REASON_OUTCOME_UNKNOWN = 9,
    /// An inner layer has already handled retries of this failure.
    YANAGI_REASON_SPENT = 10,
    /// An argument was invalid (see the step's `status`), the reported attempt is not in flight, or no
    /// endpoint accepts writes.
    YANAGI_REASON_MISUSE = 11,
    /// The config sets a limit that needs `yanagi_policy_attach`.
    YANAGI_REASON_NOT_ATTACHED = 12,
}
impl_enum_conversion!(Reason, yanagi_reason_t::YANAGI_REASON_NOT_ATTACHED);

/// The next action for a call. Only the members for its `kind` are valid.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct yanagi_step_t {
    pub kind: yanagi_step_kind_t,
    /// End: the reason why the call ended.
    pub reason: yanagi_reason_t,
    /// End: the error code of an invalid argument, or `YANAGI_OK`.
    pub status: yanagi_status_t,
    /// Wait: the cause of the wait.
    pub cause: yanagi_cause_t,
    /// Attempt: the attempt number, from 1. End: the attempt count, which is zero if the call was rejected.
    pub attempt: u32,
    /// Attempt: its timeout. Wait: its duration. Either may be `YANAGI_UNLIMITED`. End: the suggested delay
    /// before a new call, or zero if unknown.
    pub ms: u32,
    /// Attempt: the delay after which to resume and start a hedge if it is still in flight, or
    /// `YANAGI_UNLIMITED`.
    pub hedge_after_ms: u32,
    /// Wait in the queue: the `permit` of the event that will wake this call. End: the argument for
    /// `yanagi_policy_release_permit`.
    pub permit: u32,
    /// Attempt: the index of its target endpoint, or `YANAGI_NO_ENDPOINT`.
    pub endpoint: u8,
    /// End: outer layers must propagate this failure without retrying.
    pub spent: bool,
    /// End: a non-idempotent operation may have taken effect.
    pub unknown: bool,
}

impl yanagi_step_t {
    #[cfg_attr(target_os = "none", inline(never))]
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub(crate) fn from_error(status: yanagi_status_t) -> Self {
        Self {
            kind: yanagi_step_kind_t::YANAGI_STEP_END,
            reason: yanagi_reason_t::YANAGI_REASON_MISUSE,
            status,
            cause: yanagi_cause_t::YANAGI_CAUSE_BACKOFF,
            attempt: 0,
            ms: 0,
            hedge_after_ms: UNLIMITED,
            permit: 0,
            endpoint: YANAGI_NO_ENDPOINT,
            spent: false,
            unknown: false,
        }
    }

    #[inline(always)]
    pub(crate) fn from_step(step: Step, permit: Permit, status: yanagi_status_t) -> Self {
        let mut converted = Self::from_error(status);
        match step {
            Step::Attempt(attempt) => {
                converted.kind = yanagi_step_kind_t::YANAGI_STEP_ATTEMPT;
                (converted.attempt, converted.ms) = (attempt.number, attempt.timeout_ms);
                converted.hedge_after_ms = attempt.hedge_after_ms.unwrap_or(UNLIMITED);
                converted.endpoint = attempt.endpoint.unwrap_or(YANAGI_NO_ENDPOINT);
            }
            Step::Wait(wait) => {
                converted.kind = yanagi_step_kind_t::YANAGI_STEP_WAIT;
                (converted.ms, converted.cause, converted.permit) = (wait.ms, wait.cause.into(), permit.0);
            }
            Step::End(Ending { reason, attempts, retry_after_ms, spent, unknown, .. }) => {
                (converted.reason, converted.attempt) = (reason.into(), attempts);
                (converted.ms, converted.permit) = (retry_after_ms.unwrap_or(0), permit.0);
                (converted.spent, converted.unknown) = (spent, unknown);
            }
        }
        converted
    }

    /// Validates and converts an end step that the C caller may have modified.
    pub(crate) unsafe fn read_ending(step: *const Self) -> Result<Ending> {
        let read_byte = |member: *const u8| member.read();
        let is_end = *deref_input(step.cast::<u8>())? == yanagi_step_kind_t::YANAGI_STEP_END as u8;
        let reason =
            Reason::from_number(read_byte((&raw const (*step).reason).cast()).into()).filter(|_| is_end);
        let mut ending = Ending::new(reason.ok_or(YANAGI_ERROR_RANGE)?, (*step).attempt);
        ending.retry_after_ms = Some((*step).ms).filter(|ms| *ms != 0);
        ending.spent = read_byte((&raw const (*step).spent).cast()) != 0;
        ending.unknown = read_byte((&raw const (*step).unknown).cast()) != 0;
        Ok(ending)
    }
}

/// Copies the `spent` and `unknown` flags and the retry hint of the failed inner call `inner_end` to
/// `report`, so that the outer policy neither multiplies retries nor repeats an operation that may have
/// taken effect.
///
/// Sharing: exclusive.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn yanagi_report_caused_by(
    report: *mut yanagi_report_t,
    inner_end: *const yanagi_step_t,
) -> yanagi_status_t {
    to_status(|| {
        let outer = deref_input(report)?;
        let merged =
            outer.to_report(read_outcome(outer.outcome)?).caused_by(&yanagi_step_t::read_ending(inner_end)?);
        Output::new(report)?.set_value(yanagi_report_t::from_report((*report).attempt, merged))
    })
}
