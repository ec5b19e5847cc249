//! Standalone backoff, breaker, budget and reconnect components.

use wasm_bindgen::prelude::wasm_bindgen;
use yanagi::{Breaker, Budget, Config, Delays, Reconnect, Rng, Ticket};

use crate::policy::POLICIES;
use crate::table::Table;
use crate::{call, registers};

pub static COMPONENTS: Table<Components> = Table::new();

/// Each JavaScript object uses only one of these fields. They are too small to justify separate tables.
pub struct Components {
    config: Config,
    rng: Rng,
    delays: Delays,
    breaker: Breaker,
    budget: Budget,
    pub reconnect: Reconnect,
}

/// Creates components with the settings of the policy whose id is `policy_id`.
#[wasm_bindgen]
pub fn new_components(policy_id: usize, seed: u64) -> usize {
    let config = POLICIES.with(policy_id, |entry| *entry.policy.config());
    COMPONENTS.insert(Components {
        rng: Rng::new(seed),
        delays: Delays::new(config.backoff(), seed),
        breaker: Breaker::new(),
        budget: Budget::new(&config),
        reconnect: Reconnect::new(&config, seed),
        config,
    })
}

#[wasm_bindgen]
pub fn free_components(id: usize) {
    COMPONENTS.remove(id);
}

/// Returns the delay before retry number `retry`, or before the next retry if `retry` is zero.
#[wasm_bindgen]
pub fn draw_backoff_delay(id: usize, retry: u32) -> u32 {
    COMPONENTS.with(
        id,
        |components| if retry == 0 { components.delays.next_ms() } else { components.delays.delay(retry) },
    )
}

#[wasm_bindgen]
pub fn reset_backoff(id: usize) {
    COMPONENTS.with(id, |components| components.delays.reset());
}

/// Returns whether an attempt is admitted. Register 0 holds the ticket's generation, or else the retry delay.
#[wasm_bindgen]
pub fn admit_breaker_attempt(id: usize, now: f64) -> bool {
    let ticket = COMPONENTS.with(id, |components| components.breaker.admit(&components.config, now as u64));
    registers::set_word(0, ticket.map_or_else(|wait| wait, |ticket| ticket.generation));
    ticket.is_ok()
}

#[wasm_bindgen]
pub fn record_breaker_outcome(id: usize, generation: u32, admitted: f64, outcome: u32, now: f64) {
    let ticket = Ticket { generation, admitted: admitted as u64 };
    COMPONENTS.with(id, |Components { breaker, config, rng, .. }| {
        breaker.record(config, ticket, call::decode_outcome(outcome), rng, now as u64);
    });
}

#[wasm_bindgen]
pub fn get_breaker_state(id: usize, now: f64) -> u8 {
    COMPONENTS.with(id, |components| components.breaker.state(now as u64) as u8)
}

#[wasm_bindgen]
pub fn set_breaker_held_open(id: usize, open: bool) {
    COMPONENTS
        .with(id, |components| if open { components.breaker.open() } else { components.breaker.reset() });
}

#[wasm_bindgen]
pub fn withdraw_budget_token(id: usize, now: f64) -> bool {
    COMPONENTS.with(id, |components| components.budget.withdraw(&components.config, now as u64).is_ok())
}

/// Refunds one token if `refund` is true, and otherwise deposits `budget.ratio` for a success.
#[wasm_bindgen]
pub fn add_budget_tokens(id: usize, refund: bool) {
    COMPONENTS.with(
        id,
        |Components { budget, config, .. }| {
            if refund { budget.refund(config) } else { budget.deposit(config) }
        },
    );
}

#[wasm_bindgen]
pub fn get_budget_tokens(id: usize, now: f64) -> f64 {
    COMPONENTS.with(id, |components| {
        components.budget.compute_millionths(&components.config, now as u64) as f64 / 1e6
    })
}

#[wasm_bindgen]
pub fn handle_connect(id: usize, now: f64) {
    COMPONENTS.with(id, |components| components.reconnect.connected(now as u64));
}

#[wasm_bindgen]
pub fn handle_disconnect(id: usize, now: f64) -> u32 {
    COMPONENTS.with(id, |components| components.reconnect.disconnected(now as u64))
}
