use yanagi::State;
use yanagi::fleet::{Identity, Notice};

use crate::model::{Fleet, SATURATING, StoreMode, Workload, assert_within, fail, succeed};

const HUNDRED: &str = r#"{"rate": {"limit": 100}}"#;

#[test]
fn unavailable_store_fails_no_call_and_is_logged_once() {
    type InjectFault = fn(&mut Fleet);
    let faults: [(InjectFault, Notice); 4] = [
        (|fleet| fleet.store_mode = StoreMode::Refusing, Notice::Failed),
        (|fleet| fleet.store_mode = StoreMode::Hanging, Notice::Slow),
        (|fleet| fleet.store_latency_ms = 100..200, Notice::Slow),
        (|fleet| fleet.records.values_mut().for_each(|record| record[2] = 2), Notice::Newer),
    ];
    for (inject_fault, notice) in faults {
        let mut fleet = Fleet::new(1);
        fleet.add_processes(5, HUNDRED, &Workload { loop_count: 3, ..SATURATING });
        fleet.run_for(10_000);
        inject_fault(&mut fleet);
        let records = fleet.records.clone();
        fleet.run_for(20_000);
        assert_within(fleet.count_attempts(10_000..30_000), 1600..=2100);
        assert!(notice != Notice::Newer || fleet.records == records);
        (fleet.store_mode, fleet.store_latency_ms) = (StoreMode::Up, 0..3);
        fleet.records.clear();
        fleet.run_for(20_000);
        assert_within(fleet.count_attempts(40_000..50_000), 900..=1000);
        assert_eq!(fleet.count_failed_calls(), 0);
        assert!(fleet.store_waits.iter().all(|wait_ms| *wait_ms <= 50));
        for process in &fleet.processes {
            assert_eq!(process.notices, [notice, Notice::Rejoined]);
        }
    }
}

#[test]
fn single_error_does_not_make_a_new_process_exceed_the_limit() {
    let (mut fleet, json) = (Fleet::new(1), r#"{"rate": {"limit": 10, "per": "1h"}}"#);
    for _ in 0..3 {
        fleet.store_mode = StoreMode::FailingOnce;
        fleet.add_processes(1, json, &SATURATING);
        fleet.run_for(1000);
    }
    assert_eq!(fleet.attempts.len(), 10);
    assert!(fleet.processes.iter().all(|process| process.notices.is_empty()));
}

#[test]
fn share_follows_uneven_load() {
    let mut fleet = Fleet::new(1);
    fleet.add_processes(1, HUNDRED, &Workload { pause_ms: 9..12, ..SATURATING });
    fleet.add_processes(4, HUNDRED, &Workload { pause_ms: 900..1100, ..SATURATING });
    fleet.run_for(10_000);
    fleet.store_mode = StoreMode::Refusing;
    fleet.run_for(10_000);
    assert_within(fleet.count_attempts(10_000..20_000), 660..=730);
}

#[test]
fn shares_below_one_attempt_do_not_exceed_the_limit() {
    let mut fleet = Fleet::new(1);
    fleet.add_processes(20, r#"{"rate": {"limit": 10}}"#, &SATURATING);
    fleet.run_for(10_000);
    fleet.store_mode = StoreMode::Refusing;
    fleet.run_for(20_000);
    assert_within(fleet.count_attempts(10_000..30_000), 100..=260);
}

#[test]
fn own_breaker_takes_over_while_the_store_is_down() {
    let mut fleet = Fleet::new(1);
    fleet.respond = fail;
    fleet.add_processes(3, "{}", &Workload { loop_count: 3, ..SATURATING });
    fleet.run_for(5000);
    fleet.store_mode = StoreMode::Hanging;
    fleet.run_for(10_000);
    assert_within(fleet.count_attempts(5000..15_000), 10..=60);
    fleet.respond = succeed;
    fleet.run_for(3000);
    assert!((0..3).all(|index| fleet.get_state(index) == State::Closed));
    // The record still says that the breaker is open.
    fleet.store_mode = StoreMode::Up;
    fleet.endings.clear();
    fleet.run_for(10_000);
    assert_eq!(fleet.count_failed_calls(), 0);
    assert!((0..3).all(|index| fleet.get_state(index) == State::Closed));
}

#[test]
fn damaged_record_is_replaced() {
    let mut fleet = Fleet::new(1);
    fleet.records.insert(Identity::new("payments").compute_key(), b"YF\x01\xff".into());
    fleet.add_processes(3, HUNDRED, &SATURATING);
    fleet.run_for(10_000);
    assert_within(fleet.count_attempts(0..10_000), 900..=1000);
}

#[test]
fn step_of_the_store_clock_costs_at_most_a_period() {
    for step_ms in [-3_600_000, 3_600_000] {
        let mut fleet = Fleet::new(1);
        fleet.add_processes(3, HUNDRED, &SATURATING);
        fleet.run_for(5000);
        fleet.store_clock = fleet.store_clock.saturating_add_signed(step_ms);
        fleet.run_for(15_000);
        assert_within(fleet.count_attempts(0..20_000), 1750..=2100);
    }
}
