//! Standalone retry budget.

use core::ffi::c_void;

use yanagi::Budget;

use crate::config::{ConfigRef, yanagi_config_t};
use crate::pointer::Output;
use crate::status::*;
use crate::storage::{Storage, get_value, get_value_mut, init_storage};

/// A token bucket for retries, configured by the `budget` section of a config.
#[repr(C)]
pub struct yanagi_budget_t {
    pub opaque: [u64; 6],
    pub opaque_pointers: [*mut c_void; 2],
}

impl Storage for yanagi_budget_t {
    type Value = (Budget, ConfigRef);
    const TYPE_TAG: u32 = 0xD4D4_D4D4;
}

/// Initializes a full budget. `config` must outlive it.
///
/// Sharing: exclusive.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn yanagi_budget_init_abi(
    budget: *mut yanagi_budget_t,
    config: *const yanagi_config_t,
    abi: u32,
) -> yanagi_status_t {
    to_status(|| {
        let config = ConfigRef::new(config)?;
        init_storage(budget, abi, || (Budget::new(config.as_config()), config))
    })
}

/// Withdraws one token for a retry. `wait_ms` is zero on success. Otherwise it is the time until
/// `budget.per_second` refills one token, or `YANAGI_UNLIMITED`.
///
/// Sharing: exclusive.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn yanagi_budget_withdraw(
    budget: *mut yanagi_budget_t,
    now: u64,
    wait_ms: *mut u32,
) -> yanagi_status_t {
    to_status(|| {
        let (budget, config) = get_value_mut(budget)?;
        Output::new(wait_ms)?.set_value(budget.withdraw(config.as_config(), now).err().unwrap_or(0))
    })
}

/// Deposits `budget.ratio` tokens for a successful call.
///
/// Sharing: exclusive.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn yanagi_budget_deposit(budget: *mut yanagi_budget_t) -> yanagi_status_t {
    to_status(|| get_value_mut(budget).map(|(budget, config)| budget.deposit(config.as_config())))
}

/// Refunds the token of a retry that succeeded or never ran.
///
/// Sharing: exclusive.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn yanagi_budget_refund(budget: *mut yanagi_budget_t) -> yanagi_status_t {
    to_status(|| get_value_mut(budget).map(|(budget, config)| budget.refund(config.as_config())))
}

/// Writes the token balance, in millionths of a token, to `millionths`.
///
/// Sharing: exclusive.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn yanagi_budget_tokens(
    budget: *const yanagi_budget_t,
    now: u64,
    millionths: *mut u64,
) -> yanagi_status_t {
    to_status(|| {
        let (budget, config) = get_value(budget)?;
        Output::new(millionths)?.set_value(budget.compute_millionths(config.as_config(), now))
    })
}
