//! Policy control: manual breaker operation, reconfiguration, health probes and snapshots.

use core::ffi::c_void;

use yanagi::components::Permit;

use super::engine::{Engine, dispatch_policy, require_attached, run_locked, yanagi_policy_t};
use crate::config::{ConfigRef, yanagi_config_t};
use crate::pointer::{Output, borrow_bytes, borrow_bytes_mut};
use crate::status::*;
use crate::step::YANAGI_NO_ENDPOINT;

/// A buffer size that fits any policy snapshot.
pub const YANAGI_POLICY_SNAPSHOT_SIZE: usize = 192;
const _: () = assert!(YANAGI_POLICY_SNAPSHOT_SIZE >= yanagi::Policy::SNAPSHOT_LEN);

/// The next scheduled health probe.
#[repr(C)]
pub struct yanagi_probe_t {
    /// The endpoint to probe now, or `YANAGI_NO_ENDPOINT` if none is due.
    pub endpoint: u8,
    /// If no probe is due, the time until the next one.
    pub wait_ms: u32,
}

/// Forces the breaker open until `yanagi_policy_reset`, even if the `breaker` setting is `false`. A minimal
/// policy returns `YANAGI_ERROR_NO_BREAKER`.
///
/// Sharing: locked.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn yanagi_policy_open(policy: *mut yanagi_policy_t) -> yanagi_status_t {
    run_locked(policy, |engine| {
        engine.require_breaker()?;
        dispatch_policy!(engine, |policy| policy.open());
        Ok(())
    })
}

/// Closes the breaker and clears its failure statistics. The retry budget is unchanged.
///
/// Sharing: locked.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn yanagi_policy_reset(policy: *mut yanagi_policy_t) -> yanagi_status_t {
    run_locked(policy, |engine| {
        dispatch_policy!(engine, |policy| policy.reset());
        Ok(())
    })
}

/// Releases the `permit` in the end step of a call that was started with `keeps_permit`. Releasing it again
/// has no effect. Take the events afterwards.
///
/// Sharing: locked.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn yanagi_policy_release_permit(
    policy: *mut yanagi_policy_t,
    permit: u32,
) -> yanagi_status_t {
    run_locked(policy, |engine| {
        dispatch_policy!(engine, |policy| policy.release_permit(Permit(permit)));
        Ok(())
    })
}

/// Reseeds the random number generator. Call it in the child process after `fork`.
///
/// Sharing: locked.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn yanagi_policy_reseed(policy: *mut yanagi_policy_t, seed: u64) -> yanagi_status_t {
    run_locked(policy, |engine| {
        dispatch_policy!(engine, |policy| policy.reseed(seed));
        Ok(())
    })
}

/// Switches the policy to `config`. Breaker and budget state is preserved, and no token bucket is refilled.
/// Calls in progress keep their deadlines. The previous config must stay unchanged until this returns.
///
/// If `config` sets a limit that the policy has no attachments or seats for, it returns
/// `YANAGI_ERROR_NOT_ATTACHED`, and the policy keeps its previous config. A minimal policy likewise returns
/// `YANAGI_ERROR_NO_BREAKER` if `config` enables the breaker.
///
/// Sharing: locked.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn yanagi_policy_reconfigure(
    policy: *mut yanagi_policy_t,
    config: *const yanagi_config_t,
    now: u64,
) -> yanagi_status_t {
    run_locked(policy, |engine| {
        let config = ConfigRef::new(config)?;
        if config.as_config().breaker() {
            engine.require_breaker()?;
        }
        let previous_config = match engine {
            Engine::Plain(policy, _) => policy.reconfigure(config, now),
            Engine::Attached(policy, vtable) => (vtable.reconfigure)(policy, config, now),
        };
        previous_config.map(drop).or(Err(YANAGI_ERROR_NOT_ATTACHED))
    })
}

/// Writes the next due health probe to `probe`. Call it until none is due, and pass each probe's result to
/// `yanagi_policy_record_probe`.
///
/// Sharing: locked.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn yanagi_policy_next_probe(
    policy: *mut yanagi_policy_t,
    now: u64,
    probe: *mut yanagi_probe_t,
) -> yanagi_status_t {
    run_locked(policy, |engine| {
        Output::new(probe)?.set_value(match require_attached(engine)?.next_probe(now) {
            Ok(endpoint) => yanagi_probe_t { endpoint, wait_ms: 0 },
            Err(wait_ms) => yanagi_probe_t { endpoint: YANAGI_NO_ENDPOINT, wait_ms },
        })
    })
}

/// Records the result of a health probe of the endpoint at index `endpoint`.
///
/// Sharing: locked.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn yanagi_policy_record_probe(
    policy: *mut yanagi_policy_t,
    endpoint: usize,
    healthy: bool,
    now: u64,
) -> yanagi_status_t {
    run_locked(policy, |engine| {
        let policy = require_attached(engine)?;
        policy.attachments().endpoints.as_ref().get(endpoint).ok_or(YANAGI_ERROR_RANGE)?;
        policy.record_probe(endpoint as u8, healthy, now);
        Ok(())
    })
}

/// Serializes the breaker, budget and random number generator to `buffer`, and writes the byte count to
/// `len`.
///
/// Sharing: locked.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn yanagi_policy_snapshot(
    policy: *mut yanagi_policy_t,
    now: u64,
    buffer: *mut c_void,
    capacity: usize,
    len: *mut usize,
) -> yanagi_status_t {
    run_locked(policy, |engine| {
        let buffer = borrow_bytes_mut(buffer, capacity)?;
        Output::new(len)?.set_value(dispatch_policy!(engine, |policy| policy.snapshot(now, buffer))?)
    })
}

/// Restores a snapshot written `elapsed_ms` ago, using the current config. On error, `policy` is unchanged.
///
/// Pass zero if the elapsed time is unknown. The budget then gains nothing, and an open breaker admits a probe at
/// once, unless `yanagi_policy_open` opened it.
///
/// Sharing: locked.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn yanagi_policy_restore(
    policy: *mut yanagi_policy_t,
    snapshot: *const c_void,
    len: usize,
    elapsed_ms: u64,
    now: u64,
) -> yanagi_status_t {
    run_locked(policy, |engine| {
        let snapshot = borrow_bytes(snapshot, len)?;
        dispatch_policy!(&mut *engine, |policy| policy.restore(snapshot, elapsed_ms, now))?;
        if engine.require_breaker().is_err() {
            // The snapshot may hold a breaker that was opened manually.
            dispatch_policy!(engine, |policy| policy.reset());
        }
        Ok(())
    })
}
