//! Read-only accessors for a policy's state and counters.

use core::mem::MaybeUninit;

use yanagi::Reason;
use yanagi::components::Counters;

use super::engine::{Engine, dispatch_policy, require_attached, run_locked, yanagi_policy_t};
use crate::event::{yanagi_event_t, yanagi_state_t};
use crate::pointer::{Output, read_discriminant};
use crate::status::*;
use crate::step::yanagi_reason_t;

/// A policy's counters since `yanagi_policy_attach`.
#[repr(C)]
pub struct yanagi_stats_t {
    /// Calls started.
    pub calls: u64,
    /// Attempts started: first attempts, retries and hedges.
    pub attempts: u64,
    pub retries: u64,
    pub hedges: u64,
    pub successes: u64,
    /// Calls that ran and did not succeed.
    pub failures: u64,
    /// Calls that ended without any attempt.
    pub rejections: u64,
    pub breaker_openings: u64,
    /// Calls that hold a permit now.
    pub in_progress: u32,
    /// Calls that are waiting for a permit.
    pub queued: u32,
    /// The current concurrency limit: `concurrency.max`, a lower adaptive limit, or `YANAGI_UNLIMITED`.
    pub limit: u32,
}

/// An endpoint's health and load.
#[repr(C)]
pub struct yanagi_endpoint_health_t {
    /// The endpoint is neither marked down by probes nor ejected.
    pub up: bool,
    /// The number of attempts in flight to the endpoint.
    pub load: u32,
}

/// Writes the breaker's state at time `now` to `state`.
///
/// Sharing: locked.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn yanagi_policy_state(
    policy: *mut yanagi_policy_t,
    now: u64,
    state: *mut yanagi_state_t,
) -> yanagi_status_t {
    run_locked(policy, |engine| {
        Output::new(state)?.set_value(dispatch_policy!(engine, |policy| policy.state(now)).into())
    })
}

/// Writes the retry budget's balance, in millionths of a token, to `millionths`.
///
/// Sharing: locked.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn yanagi_policy_budget(
    policy: *mut yanagi_policy_t,
    now: u64,
    millionths: *mut u64,
) -> yanagi_status_t {
    run_locked(policy, |engine| {
        Output::new(millionths)?
            .set_value(dispatch_policy!(engine, |policy| policy.compute_budget_millionths(now)))
    })
}

/// Writes the policy's counters to `stats`. Requires attachments.
///
/// Sharing: locked.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn yanagi_policy_stats(
    policy: *mut yanagi_policy_t,
    stats: *mut yanagi_stats_t,
) -> yanagi_status_t {
    run_locked(policy, |engine| {
        let policy = require_attached(engine)?;
        let Counters {
            calls,
            attempts,
            retries,
            hedges,
            successes,
            failures,
            rejections,
            breaker_openings,
            ..
        } = policy.attachments().counters;
        let concurrency = &policy.attachments().concurrency;
        Output::new(stats)?.set_value(yanagi_stats_t {
            calls,
            attempts,
            retries,
            hedges,
            successes,
            failures,
            rejections,
            breaker_openings,
            in_progress: concurrency.in_progress(),
            queued: concurrency.queued(),
            limit: concurrency.limit(policy.config()),
        })
    })
}

/// Writes the number of calls that ended with `reason` to `count`. Requires attachments.
///
/// Sharing: locked.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn yanagi_policy_ended(
    policy: *mut yanagi_policy_t,
    reason: MaybeUninit<yanagi_reason_t>,
    count: *mut u64,
) -> yanagi_status_t {
    run_locked(policy, |engine| {
        let reason = Reason::from_number(read_discriminant(reason)).ok_or(YANAGI_ERROR_RANGE)?;
        Output::new(count)?.set_value(require_attached(engine)?.attachments().counters.ending_count(reason))
    })
}

/// Writes the health of the endpoint at index `endpoint` to `health`.
///
/// Sharing: locked.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn yanagi_policy_endpoint_health(
    policy: *mut yanagi_policy_t,
    endpoint: usize,
    now: u64,
    health: *mut yanagi_endpoint_health_t,
) -> yanagi_status_t {
    run_locked(policy, |engine| {
        let endpoint_state = require_attached(engine)?
            .attachments()
            .endpoints
            .as_ref()
            .get(endpoint)
            .ok_or(YANAGI_ERROR_RANGE)?;
        Output::new(health)?.set_value(yanagi_endpoint_health_t {
            up: endpoint_state.is_up(now),
            load: endpoint_state.load(now),
        })
    })
}

/// Writes the next event to `event`, or returns `YANAGI_NO_EVENT`. With a `concurrency` limit, drain the
/// events after each step, because only an event wakes a queued call. Otherwise they can be ignored.
///
/// Sharing: locked.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn yanagi_policy_take_event(
    policy: *mut yanagi_policy_t,
    event: *mut yanagi_event_t,
) -> yanagi_status_t {
    run_locked(policy, |engine| {
        Output::new(event)?.set_value(yanagi_event_t::from_event(match engine {
            Engine::Plain(policy, _) => policy.take_event(),
            Engine::Attached(policy, vtable) => (vtable.take_event)(policy),
        })?)
    })
}
