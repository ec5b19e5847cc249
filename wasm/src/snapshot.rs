//! Snapshots. A restore function writes its error message, which is empty on success, to the return buffer.

use wasm_bindgen::prelude::wasm_bindgen;
use yanagi::snapshot::SnapshotError;
use yanagi::{Policy, Reconnect};

use crate::components::COMPONENTS;
use crate::policy::POLICIES;
use crate::registers;

#[wasm_bindgen]
pub fn write_policy_snapshot(id: usize, now: f64) -> usize {
    let mut bytes = [0; Policy::SNAPSHOT_LEN];
    let _ = POLICIES.with(id, |entry| entry.policy.flush_successes().snapshot(now as u64, &mut bytes));
    registers::set_return_buffer(bytes)
}

#[wasm_bindgen]
pub fn restore_policy(id: usize, bytes: &[u8], elapsed_ms: f64, now: f64) -> usize {
    write_snapshot_error(
        POLICIES.with(id, |entry| {
            entry.policy.flush_successes().restore_exact(bytes, elapsed_ms as u64, now as u64)
        }),
    )
}

#[wasm_bindgen]
pub fn write_reconnect_snapshot(id: usize, now: f64) -> usize {
    let mut bytes = [0; Reconnect::SNAPSHOT_LEN];
    let _ = COMPONENTS.with(id, |components| components.reconnect.snapshot(now as u64, &mut bytes));
    registers::set_return_buffer(bytes)
}

#[wasm_bindgen]
pub fn restore_reconnect(id: usize, bytes: &[u8]) -> usize {
    write_snapshot_error(COMPONENTS.with(id, |components| components.reconnect.restore(bytes)))
}

fn write_snapshot_error(result: Result<(), SnapshotError>) -> usize {
    registers::set_return_buffer(result.err().map_or("", SnapshotError::message))
}
