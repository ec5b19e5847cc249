//! Standalone circuit breaker.

use core::ffi::c_void;
use core::mem::MaybeUninit;

use yanagi::{Breaker, Rng, Ticket};

use crate::config::{ConfigRef, yanagi_config_t};
use crate::event::{yanagi_event_t, yanagi_state_t};
use crate::pointer::{Output, deref_input};
use crate::status::*;
use crate::step::{self, yanagi_outcome_t};
use crate::storage::{Storage, get_value, get_value_mut, init_storage};

/// A circuit breaker, configured by the `breaker` section of a config.
#[repr(C)]
pub struct yanagi_breaker_t {
    pub opaque: [u64; 22],
    pub opaque_pointers: [*mut c_void; 2],
}

/// The result of `yanagi_breaker_admit`. It needs no cleanup if its outcome is never recorded.
#[repr(C)]
pub struct yanagi_admission_t {
    /// Whether the attempt may run.
    pub admitted: MaybeUninit<bool>,
    /// If `admitted` is false, the time to wait before the next `yanagi_breaker_admit`.
    pub retry_after_ms: u32,
    /// The breaker's generation at admission. An outcome from before the last state change is ignored.
    pub generation: u32,
    pub admitted_at: u64,
}

pub(crate) struct StandaloneBreaker {
    breaker: Breaker,
    rng: Rng,
    config: ConfigRef,
}

impl Storage for yanagi_breaker_t {
    type Value = StandaloneBreaker;
    const TYPE_TAG: u32 = 0xD3D3_D3D3;
}

/// Initializes a closed breaker. `config` must outlive it. `seed` seeds the jitter of the open duration.
///
/// Sharing: exclusive.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn yanagi_breaker_init_abi(
    breaker: *mut yanagi_breaker_t,
    config: *const yanagi_config_t,
    seed: u64,
    abi: u32,
) -> yanagi_status_t {
    to_status(|| {
        let config = ConfigRef::new(config)?;
        init_storage(breaker, abi, || StandaloneBreaker {
            breaker: Breaker::new(),
            rng: Rng::new(seed),
            config,
        })
    })
}

/// Decides whether an attempt may run, and writes the decision to `admission`.
///
/// Sharing: exclusive.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn yanagi_breaker_admit(
    breaker: *mut yanagi_breaker_t,
    now: u64,
    admission: *mut yanagi_admission_t,
) -> yanagi_status_t {
    to_status(|| {
        let (StandaloneBreaker { breaker, config, .. }, admission) =
            (get_value_mut(breaker)?, Output::new(admission)?);
        let result = breaker.admit(config.as_config(), now);
        admission.set_value(yanagi_admission_t {
            admitted: MaybeUninit::new(result.is_ok()),
            retry_after_ms: result.err().unwrap_or(0),
            generation: result.map_or(0, |ticket| ticket.generation),
            admitted_at: result.map_or(0, |ticket| ticket.admitted),
        })
    })
}

/// Records the outcome of an attempt. Returns `YANAGI_ERROR_RANGE` if `admission->admitted` is false.
///
/// Sharing: exclusive.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn yanagi_breaker_record(
    breaker: *mut yanagi_breaker_t,
    admission: *const yanagi_admission_t,
    outcome: MaybeUninit<yanagi_outcome_t>,
    now: u64,
) -> yanagi_status_t {
    to_status(|| {
        let (StandaloneBreaker { breaker, rng, config }, admission) =
            (get_value_mut(breaker)?, deref_input(admission)?);
        if !crate::pointer::read_bool(admission.admitted) {
            return Err(YANAGI_ERROR_RANGE);
        }
        let ticket = Ticket { generation: admission.generation, admitted: admission.admitted_at };
        breaker.record(config.as_config(), ticket, step::read_outcome(outcome)?, rng, now);
        Ok(())
    })
}

/// Writes the breaker's state at time `now` to `state`.
///
/// Sharing: exclusive.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn yanagi_breaker_state(
    breaker: *const yanagi_breaker_t,
    now: u64,
    state: *mut yanagi_state_t,
) -> yanagi_status_t {
    to_status(|| Output::new(state)?.set_value(get_value(breaker)?.breaker.state(now).into()))
}

/// Forces the breaker open until `yanagi_breaker_reset`.
///
/// Sharing: exclusive.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn yanagi_breaker_open(breaker: *mut yanagi_breaker_t) -> yanagi_status_t {
    to_status(|| get_value_mut(breaker).map(|standalone| standalone.breaker.open()))
}

/// Closes the breaker and clears its failure statistics.
///
/// Sharing: exclusive.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn yanagi_breaker_reset(breaker: *mut yanagi_breaker_t) -> yanagi_status_t {
    to_status(|| get_value_mut(breaker).map(|standalone| standalone.breaker.reset()))
}

/// Writes the state change since the previous call to `event`, or returns `YANAGI_NO_EVENT`.
///
/// Sharing: exclusive.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn yanagi_breaker_take_event(
    breaker: *mut yanagi_breaker_t,
    event: *mut yanagi_event_t,
) -> yanagi_status_t {
    to_status(|| {
        Output::new(event)?
            .set_value(yanagi_event_t::from_event(get_value_mut(breaker)?.breaker.take_event())?)
    })
}
