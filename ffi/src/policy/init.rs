//! Initializing a policy, which selects its call loop.

use yanagi::Policy;
use yanagi::components::WithoutBreaker;

use super::call::advance_call;
use super::call_types::{CallInput, yanagi_call_t};
use super::engine::{Engine, PlainVtable, yanagi_policy_t};
use crate::config::{ConfigRef, yanagi_config_t};
use crate::lock::Locked;
use crate::status::*;
use crate::step::yanagi_step_t;
use crate::storage::init_storage;

static FULL_VTABLE: PlainVtable = PlainVtable { advance_call: advance_call::<_, false>, has_breaker: true };
static MINIMAL_VTABLE: PlainVtable = PlainVtable { advance_call: advance_minimal_call, has_breaker: false };

unsafe fn advance_minimal_call(
    policy: &mut Policy<ConfigRef>,
    call: *mut yanagi_call_t,
    input: CallInput,
    now: u64,
) -> yanagi_step_t {
    // `Policy` is `repr(C)`, and the two types differ only in a zero-sized field.
    let policy = core::ptr::from_mut(policy).cast::<Policy<ConfigRef, WithoutBreaker>>();
    advance_call::<_, false>(&mut *policy, call, input, now)
}

/// Initializes a policy with a closed breaker, a full budget, no attachments and no lock. `config` must
/// outlive it. Use a different `seed` for each device or process, such as its serial number.
///
/// Sharing: exclusive.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn yanagi_policy_init_abi(
    policy: *mut yanagi_policy_t,
    config: *const yanagi_config_t,
    seed: u64,
    abi: u32,
) -> yanagi_status_t {
    to_status(|| {
        let config = ConfigRef::new(config)?;
        init_storage(policy, abi, || Locked::new(Engine::Plain(Policy::new(config, seed), &FULL_VTABLE)))
    })
}

/// Like `yanagi_policy_init`, for a policy with retries, deadlines and the budget only. Firmware that initializes
/// every policy this way links no breaker. Returns `YANAGI_ERROR_NO_BREAKER` unless `config` sets `"breaker": false`,
/// and `YANAGI_ERROR_NOT_ATTACHED` if it sets a limit that needs attachments.
///
/// Sharing: exclusive.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn yanagi_policy_init_minimal_abi(
    policy: *mut yanagi_policy_t,
    config: *const yanagi_config_t,
    seed: u64,
    abi: u32,
) -> yanagi_status_t {
    to_status(|| match ConfigRef::new(config)? {
        config if config.as_config().breaker() => Err(YANAGI_ERROR_NO_BREAKER),
        config if config.as_config().needs_attachments() => Err(YANAGI_ERROR_NOT_ATTACHED),
        config => init_storage(policy, abi, || {
            Locked::new(Engine::Plain(Policy::new(config, seed), &MINIMAL_VTABLE))
        }),
    })
}
