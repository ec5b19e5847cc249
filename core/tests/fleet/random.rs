//! Invariants under seeded random workloads and faults.

use yanagi::Outcome;

use crate::model::{Fleet, SATURATING, StoreMode, Workload};

fn add_random_process(fleet: &mut Fleet, json: &str) {
    let rng = &mut fleet.rng;
    let workload = Workload {
        loop_count: rng.draw_between(1, 8) as usize,
        pause_ms: 0..1 << rng.draw_between(2, 12),
        call_count: 1 << rng.draw_between(0, 12),
        cost: 1..1 << rng.draw_between(1, 9),
        actual_percent: rng.draw_between(30, 100),
        ..SATURATING
    };
    fleet.add_process(json, None, workload);
}

/// Returns the fleet after its run, its limit, its cost limit and its period.
fn run_random_fleet(seed: u64, store_mode: StoreMode) -> (Fleet, u64, u64, u64) {
    let mut fleet = Fleet::new(seed);
    let (limit, cost_limit) = (1 << fleet.rng.draw_between(0, 8), 512 << fleet.rng.draw_between(0, 4));
    let per_ms = [100, 1000, 1000, 7000][fleet.rng.draw_between(0, 3) as usize];
    let json =
        format!(r#"{{"rate": {{"limit": {limit}, "cost_limit": {cost_limit}, "per": "{per_ms}ms"}}}}"#);
    (fleet.store_mode, fleet.store_latency_ms) = (store_mode, 0..2);
    fleet.respond =
        |_, rng| if rng.draw_between(0, 19) == 0 { Outcome::Transient } else { Outcome::Success }.into();
    for _ in 0..12 {
        add_random_process(&mut fleet, &json);
        let duration_ms = fleet.rng.draw_between(0, 2000);
        fleet.run_for(duration_ms.into());
        let victim = fleet.rng.draw_between(0, 20) as usize;
        if victim < fleet.processes.len() {
            fleet.kill_process(victim);
        }
    }
    (fleet, limit, cost_limit, per_ms)
}

#[test]
fn no_interval_exceeds_a_limit_while_the_store_is_available() {
    for seed in 0..60 {
        let (fleet, limit, cost_limit, per_ms) = run_random_fleet(seed, StoreMode::Up);
        assert!(fleet.processes.iter().all(|process| process.notices.is_empty()), "seed {seed}");
        assert!(fleet.compute_peak(per_ms, |_| 1) <= limit, "seed {seed}");
        assert!(fleet.compute_peak(per_ms, |attempt| attempt.cost) <= cost_limit, "seed {seed}");
        assert!(!fleet.attempts.is_empty(), "seed {seed}");
    }
}

#[test]
fn lost_requests_and_replies_keep_the_rate_near_the_limit() {
    for seed in 0..30 {
        let (fleet, limit, _, per_ms) = run_random_fleet(seed, StoreMode::Lossy);
        // A process whose first request fails has the whole limit as its share.
        let max_count = (fleet.now / per_ms + 1) * limit * 5 / 4 + 12 * limit;
        assert!(fleet.attempts.len() as u64 <= max_count, "seed {seed}");
        // Only a process that has fallen back to its share can exceed the limit.
        assert!(fleet.compute_peak(per_ms, |it| (!it.has_store_fault).into()) <= limit, "seed {seed}");
        assert!(fleet.store_waits.iter().all(|wait_ms| *wait_ms <= 50), "seed {seed}");
    }
}
