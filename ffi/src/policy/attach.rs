//! Optional policy components in separate storage: counters, concurrency and rate limits, hedging and
//! endpoints.

use core::ffi::c_void;
use core::mem::MaybeUninit;

use yanagi::Policy;
use yanagi::components::{Attached, Endpoint, MAX_ENDPOINTS};
use yanagi::slots::Slots;

use super::call::advance_call;
use super::engine::{AttachedVtable, Attachments, Engine, dispatch_policy, run_locked, yanagi_policy_t};
use crate::pointer::{deref_options, read_bool, to_slice_pointer};
use crate::status::*;
use crate::storage::{SlotArray, cast_storage, check_abi};

/// The maximum number of endpoints in a policy.
pub const YANAGI_MAX_ENDPOINTS: usize = 32;
const _: () = assert!(YANAGI_MAX_ENDPOINTS == MAX_ENDPOINTS);

/// Storage for one policy's counters, concurrency limit, rate limit and hedging.
#[repr(C)]
pub struct yanagi_attachments_t {
    pub opaque: [u64; 104],
    pub opaque_pointers: [*mut c_void; 6],
}

/// Storage for one call that holds a permit or waits for one.
#[repr(C)]
pub struct yanagi_seat_t {
    pub opaque: [u64; 3],
}

/// Storage for one endpoint's health.
#[repr(C)]
pub struct yanagi_endpoint_slot_t {
    pub opaque: [u64; 7],
}

/// An endpoint's routing parameters. All zeros is a read-write endpoint with default weight and priority.
#[repr(C)]
pub struct yanagi_endpoint_t {
    /// Its relative share of traffic among endpoints of equal `priority`. Zero is treated as one.
    pub weight: u16,
    /// Endpoints with a higher value receive traffic only when none with a lower value is available.
    pub priority: u8,
    /// The failure domain. Endpoints that are likely to fail together have the same `zone`.
    pub zone: u8,
    /// A replica, which receives only calls that set `read_only`.
    pub read_only: MaybeUninit<bool>,
}

/// The arrays that attachments use. Initialize it with `YANAGI_ATTACH_OPTIONS_INIT`.
#[repr(C)]
pub struct yanagi_attach_options_t {
    pub size: usize,
    /// `concurrency.max` plus `concurrency.queue` elements. With fewer, calls are rejected once all are in
    /// use.
    pub seats: *mut yanagi_seat_t,
    pub seat_count: usize,
    /// The array is copied. A step's `endpoint` is an index into it.
    pub endpoints: *const yanagi_endpoint_t,
    /// `endpoint_count` elements.
    pub endpoint_slots: *mut yanagi_endpoint_slot_t,
    pub endpoint_count: usize,
}

static ATTACHED_VTABLE: AttachedVtable = AttachedVtable {
    advance_call: advance_call::<_, true>,
    take_event: Policy::take_event,
    reconfigure: Policy::reconfigure,
};

/// Enables the policy's counters and its `concurrency`, `rate`, `hedge` and `endpoints` settings. No call
/// may be in progress. `attachments`, the seats and the endpoint slots must outlive `policy`. `options` may
/// be null for no seats and no endpoints.
///
/// Sharing: exclusive.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn yanagi_policy_attach_abi(
    policy: *mut yanagi_policy_t,
    attachments: *mut yanagi_attachments_t,
    options: *const yanagi_attach_options_t,
    abi: u32,
) -> yanagi_status_t {
    run_locked(policy, |engine| {
        check_abi(attachments, abi)?;
        let default_options = core::mem::zeroed();
        let options = deref_options(options)?.unwrap_or(&default_options);
        let seats = SlotArray::new(options.seats, options.seat_count)?;
        let attached = Attached::new(seats, init_endpoints(options)?);
        let plain = dispatch_policy!(core::ptr::read(engine), |policy| policy.attach(()));
        let attachments = cast_storage::<_, MaybeUninit<Attachments>>(attachments);
        core::ptr::write(
            engine,
            Engine::Attached(plain.attach((*attachments).write(attached)), &ATTACHED_VTABLE),
        );
        Ok(())
    })
}

unsafe fn init_endpoints(options: &yanagi_attach_options_t) -> Result<SlotArray<Endpoint>> {
    let count =
        Some(options.endpoint_count).filter(|count| *count <= MAX_ENDPOINTS).ok_or(YANAGI_ERROR_RANGE)?;
    let descriptors = to_slice_pointer(options.endpoints.cast_mut(), count)?.as_ref();
    let mut slots = SlotArray::new(options.endpoint_slots, count)?;
    slots.ensure_len(count);
    for (slot, &yanagi_endpoint_t { weight, priority, zone, read_only }) in
        slots.as_mut().iter_mut().zip(descriptors)
    {
        *slot = Endpoint::new().weight(weight).priority(priority).zone(zone).read_only(read_bool(read_only));
    }
    Ok(slots)
}
