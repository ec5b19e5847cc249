//! Fuzzes sequences of calls to the C interface, with null pointers, uninitialized objects, out-of-range
//! values and calls passed to the wrong policy. None may panic, write out of bounds or leave a lock held.

#![no_main]
#![allow(unsafe_op_in_unsafe_fn, reason = "almost every statement calls the C interface")]

mod memory;

use std::mem::{MaybeUninit, transmute_copy};
use std::ptr::null_mut;

use libfuzzer_sys::arbitrary::{Result, Unstructured};
use memory::{CallerMemory, get_abi_tag};
use yanagi_ffi::lru::{claim::*, snapshot::*, store::*};
use yanagi_ffi::policy::{
    call::*, call_snapshot::*, call_types::*, control::*, engine::*, init::*, inspect::*,
};
use yanagi_ffi::status::yanagi_status_t::YANAGI_OK;
use yanagi_ffi::step::yanagi_step_kind_t::{YANAGI_STEP_ATTEMPT, YANAGI_STEP_END};
use yanagi_ffi::step::*;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let (mut input, mut memory) = (Unstructured::new(bytes), CallerMemory::new());
    while !input.is_empty() && unsafe { run_random_operation(&mut memory, &mut input) }.is_ok() {
        assert!(!memory.is_locked.get());
    }
});

/// A pointer to an uninitialized output parameter.
macro_rules! uninit_output {
    () => {
        MaybeUninit::uninit().as_mut_ptr()
    };
}

unsafe fn run_random_operation(memory: &mut CallerMemory, input: &mut Unstructured) -> Result<()> {
    memory.now = match input.arbitrary::<u8>()? {
        255 => input.arbitrary()?,
        ms => memory.now.saturating_add(u64::from(ms).pow(2)),
    };
    match input.int_in_range(0..=3)? {
        0 => run_policy_operation(memory, input),
        1 => run_lru_operation(memory, input),
        _ => run_call_operation(memory, input),
    }
}

/// Generates an arbitrary byte for a C `bool`.
unsafe fn generate_bool(input: &mut Unstructured) -> Result<MaybeUninit<bool>> {
    Ok(transmute_copy(&input.arbitrary::<u8>()?))
}

unsafe fn run_call_operation(memory: &mut CallerMemory, input: &mut Unstructured) -> Result<()> {
    let (policy, call, now) =
        (memory.policies.choose_pointer(input)?, memory.calls.choose_pointer(input)?, memory.now);
    let step = match input.int_in_range(0..=6)? {
        0 | 1 => {
            let options = yanagi_call_options_t {
                size: size_of::<yanagi_call_options_t>(),
                deadline_ms: !input.arbitrary()?,
                idempotent: generate_bool(input)?,
                read_only: generate_bool(input)?,
                guarded: generate_bool(input)?,
                hedges: memory.hedges.choose_pointer(input)?,
                client_timeout_ms: input.arbitrary()?,
                route: input.arbitrary()?,
                asynchronous: generate_bool(input)?,
                has_fallback: generate_bool(input)?,
                reentrant: generate_bool(input)?,
                keeps_permit: generate_bool(input)?,
            };
            yanagi_call_start(policy, call, &options, now)
        }
        2 | 3 => {
            let report = yanagi_report_t {
                attempt: input.int_in_range(0..=7)?,
                outcome: transmute_copy(&input.int_in_range(0..=6u32)?),
                hint_ms: input.arbitrary()?,
                spent: generate_bool(input)?,
                unknown: generate_bool(input)?,
                timed_out: generate_bool(input)?,
                last: generate_bool(input)?,
                client_side: generate_bool(input)?,
            };
            yanagi_call_report(policy, call, &report, now)
        }
        4 => yanagi_call_resume(policy, call, now),
        5 => {
            let (mut buffer, mut len) = ([0u8; YANAGI_CALL_SNAPSHOT_SIZE], 0);
            let restored = memory.calls.choose_pointer(input)?;
            yanagi_call_snapshot(policy, call, now, buffer.as_mut_ptr().cast(), buffer.len(), &mut len);
            yanagi_call_restore(policy, restored, buffer.as_ptr().cast(), len, input.arbitrary()?, now);
            yanagi_call_resume(policy, restored, now)
        }
        _ => {
            let end = yanagi_call_cancel(policy, call, now);
            assert!(matches!(end.kind, YANAGI_STEP_END));
            assert_eq!(yanagi_call_resume(policy, call, now).reason as u8, end.reason as u8);
            end
        }
    };
    assert!(step.status == YANAGI_OK || matches!(step.kind, YANAGI_STEP_END));
    if matches!(step.kind, YANAGI_STEP_END) && input.arbitrary()? {
        yanagi_policy_release_permit(policy, step.permit);
    }
    if let YANAGI_STEP_ATTEMPT = step.kind {
        assert!(step.ms > 0 && (step.endpoint == YANAGI_NO_ENDPOINT || step.endpoint < 3));
    }
    Ok(())
}

unsafe fn run_policy_operation(memory: &mut CallerMemory, input: &mut Unstructured) -> Result<()> {
    let (policy, now) = (memory.policies.choose_pointer(input)?, memory.now);
    match input.int_in_range(0..=11)? {
        0 => input.choose(&[yanagi_policy_init_abi, yanagi_policy_init_minimal_abi])?(
            policy,
            memory.configs.choose_pointer(input)?,
            input.arbitrary()?,
            get_abi_tag(policy),
        ),
        1 => memory.attach_components(policy, input)?,
        2 => yanagi_policy_reconfigure(policy, memory.configs.choose_pointer(input)?, now),
        3 => yanagi_policy_set_lock(policy, &memory.create_lock()),
        4 => yanagi_policy_take_event(policy, uninit_output!()),
        5 => yanagi_policy_open(policy),
        6 => yanagi_policy_reset(policy),
        7 => yanagi_policy_next_probe(policy, now, uninit_output!()),
        8 => yanagi_policy_record_probe(policy, input.int_in_range(0..=4)?, input.arbitrary()?, now),
        9 => yanagi_policy_stats(policy, uninit_output!()),
        10 => {
            memory.snapshot = vec![0; input.arbitrary::<u8>()?.into()];
            let (buffer, mut len) = (&mut memory.snapshot, 0);
            let status =
                yanagi_policy_snapshot(policy, now, buffer.as_mut_ptr().cast(), buffer.len(), &mut len);
            buffer.truncate(len);
            status
        }
        _ => yanagi_policy_restore(
            policy,
            memory.snapshot.as_ptr().cast(),
            memory.snapshot.len(),
            input.arbitrary()?,
            now,
        ),
    };
    Ok(())
}

unsafe fn run_lru_operation(memory: &mut CallerMemory, input: &mut Unstructured) -> Result<()> {
    let (lru, claim, now) =
        (memory.lrus.choose_pointer(input)?, memory.claims.choose_pointer(input)?, memory.now);
    let key = input.arbitrary::<[u8; 2]>()?;
    let (key_len, payload_len) = (input.int_in_range(0..=2)?, input.int_in_range(0..=2)?);
    let (key, scope) = (key.as_ptr().cast(), c"scope".as_ptr());
    let request = yanagi_request_t { scope, key, key_len, payload: key, payload_len };
    match input.int_in_range(0..=10)? {
        0 => {
            let slots = memory.slots[input.choose_index(memory.slots.len())?].as_slice_pointer();
            yanagi_lru_init_abi(
                lru,
                slots.cast(),
                slots.len(),
                [7; 16].as_ptr(),
                null_mut(),
                get_abi_tag(lru),
            )
        }
        1 => yanagi_lru_set_lock(lru, &memory.create_lock()),
        2 => yanagi_lru_claim(lru, &request, now, claim),
        3 => yanagi_lru_take_over(lru, &request, now, claim),
        4 => yanagi_lru_complete(lru, claim, now),
        5 => yanagi_lru_release(lru, claim, now),
        6 => yanagi_lru_abandon(lru, claim, now),
        7 => yanagi_lru_renew(lru, claim, now),
        8 => yanagi_lru_usage(lru, now, uninit_output!()),
        9 => {
            memory.snapshot = vec![0; input.int_in_range(0..=400)?];
            let (buffer, mut len) = (&mut memory.snapshot, 0);
            let status = yanagi_lru_snapshot(
                lru,
                key,
                key_len,
                now,
                buffer.as_mut_ptr().cast(),
                buffer.len(),
                &mut len,
            );
            buffer.truncate(len);
            status
        }
        _ => {
            let snapshot = &memory.snapshot;
            yanagi_lru_restore(
                lru,
                snapshot.as_ptr().cast(),
                snapshot.len(),
                input.arbitrary()?,
                now,
                uninit_output!(),
                uninit_output!(),
            )
        }
    };
    Ok(())
}
