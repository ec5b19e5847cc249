//! Policy construction, state queries and manual controls.

use alloc::vec::Vec;

use wasm_bindgen::prelude::wasm_bindgen;
use yanagi::components::{Endpoint, HeapAttachments};
use yanagi::{Event, Policy, Settings, State};
use yanagi_wasm_support::export_constants;
use yanagi_wasm_support::gate::GateProxy;

use crate::fast_path::{CorePolicy, FastPathPolicy};
use crate::gate::{JavaScriptTransport, PolicyGate};
use crate::registers;
use crate::table::Table;

export_constants! {
    const MAX_ENDPOINTS: usize = yanagi::components::MAX_ENDPOINTS;
    const MAX_WEIGHT: u16 = u16::MAX;
    const MAX_PRIORITY: u8 = u8::MAX;
    const MAX_METRIC_LABELS: usize = yanagi::http::Origin::MAX_METRIC_LABELS;
}

pub static POLICIES: Table<PolicyEntry> = Table::new();

pub struct PolicyEntry {
    pub settings: Settings,
    pub policy: FastPathPolicy,
    /// The next event, prefetched so that a step can set `STEP_HAS_EVENT`.
    pub event: Option<Event>,
    endpoints: Vec<Endpoint>,
}

fn new_core_policy(settings: &Settings, endpoints: Vec<Endpoint>, gate: Option<PolicyGate>) -> CorePolicy {
    Policy::new(*settings.config(), 0).attach(HeapAttachments::with_gate(endpoints, gate))
}

/// Creates a policy with the settings of `parent`, or with the defaults if `parent` is negative.
#[wasm_bindgen]
pub fn new_policy(parent: isize) -> usize {
    let settings = match usize::try_from(parent) {
        Ok(parent) => POLICIES.with(parent, |parent| parent.settings.clone()),
        Err(_) => Settings::default(),
    };
    let policy = FastPathPolicy::new(new_core_policy(&settings, Vec::new(), None));
    POLICIES.insert(PolicyEntry { settings, policy, event: None, endpoints: Vec::new() })
}

#[wasm_bindgen]
pub fn free_policy(id: usize) {
    POLICIES.remove(id);
}

#[wasm_bindgen]
pub fn get_max_origins(id: usize) -> u32 {
    POLICIES.with(id, |entry| entry.policy.config().max_origins())
}

#[wasm_bindgen]
pub fn has_concurrency_limit(id: usize) -> bool {
    POLICIES.with(id, |entry| entry.policy.config().concurrency())
}

#[wasm_bindgen]
pub fn has_active_limits(id: usize, now: f64) -> bool {
    POLICIES.with(id, |entry| entry.policy.flush_successes().has_active_limits(now as u64))
}

/// Adds an endpoint, which takes effect at the next [`reset_policy_state`].
#[wasm_bindgen]
pub fn add_endpoint(id: usize, weight: u16, priority: u8, zone: u8, read_only: bool) {
    let endpoint = Endpoint::new().weight(weight).priority(priority).zone(zone).read_only(read_only);
    POLICIES.with(id, |entry| entry.endpoints.push(endpoint));
}

/// Resets the policy's health state, counters and clock.
#[wasm_bindgen]
pub fn reset_policy_state(id: usize, is_shared: bool) {
    let gate = is_shared.then_some(GateProxy(JavaScriptTransport(id)));
    POLICIES.with(id, |entry| {
        *entry.policy.adopt_deferred_calls() = new_core_policy(&entry.settings, entry.endpoints.clone(), gate)
    });
}

#[wasm_bindgen]
pub fn seed_policy(id: usize, seed: u64) {
    POLICIES.with(id, |entry| entry.policy.flush_successes().reseed(seed));
}

/// Returns the breaker's state or `other`, whichever is more severe.
#[wasm_bindgen]
pub fn get_worst_state(id: usize, now: f64, other: u32) -> u8 {
    let other = State::from_number(other).unwrap_or(State::Closed);
    POLICIES.with(id, |entry| entry.policy.flush_successes().state(now as u64).max_by_severity(other) as u8)
}

/// Holds the breaker open if `open` is true, and otherwise resets it.
#[wasm_bindgen]
pub fn set_policy_held_open(id: usize, open: bool) {
    POLICIES.with(id, |entry| {
        if open { entry.policy.flush_successes().open() } else { entry.policy.flush_successes().reset() }
    });
}

/// Returns whether an endpoint is up, and writes its load to register 0.
#[wasm_bindgen]
pub fn is_endpoint_up(id: usize, index: usize, now: f64) -> bool {
    POLICIES.with(id, |entry| {
        let endpoint = &entry.policy.flush_successes().attachments().endpoints.as_ref()[index];
        registers::set_word(0, endpoint.load(now as u64));
        endpoint.is_up(now as u64)
    })
}

/// Returns the index of an endpoint whose probe is due, with the probe's timeout in register 0. Otherwise
/// returns -1, with the delay until the next probe in register 0.
#[wasm_bindgen]
pub fn poll_probe(id: usize, now: f64) -> i32 {
    POLICIES.with(id, |entry| {
        let next = entry.policy.flush_successes().next_probe(now as u64);
        registers::set_word(0, next.err().unwrap_or(entry.policy.config().probe_every()));
        next.map_or(-1, i32::from)
    })
}

#[wasm_bindgen]
pub fn record_probe(id: usize, endpoint: u8, healthy: bool, now: f64) {
    POLICIES.with(id, |entry| entry.policy.flush_successes().record_probe(endpoint, healthy, now as u64));
}
