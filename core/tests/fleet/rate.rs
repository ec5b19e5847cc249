use crate::model::{Fleet, SATURATING, Workload, assert_within};

const TWENTY: &str = r#"{"rate": {"limit": 20}}"#;

#[test]
fn six_processes_use_the_limit_while_some_are_killed_and_added() {
    for (seed, loop_count) in [(1, 1), (2, 4), (3, 30)] {
        let (mut fleet, workload) = (Fleet::new(seed), Workload { loop_count, ..SATURATING });
        fleet.add_processes(6, TWENTY, &workload);
        for index in 0..30 {
            fleet.run_for(2000);
            fleet.kill_process(index);
            fleet.add_processes(1, TWENTY, &workload);
        }
        assert_within(fleet.count_attempts(0..60_000), 1110..=1200);
        assert_eq!((fleet.compute_peak(1000, |_| 1), fleet.count_failed_calls()), (20, 0));
    }
}

#[test]
fn light_process_is_not_starved_by_heavy_ones() {
    let mut fleet = Fleet::new(1);
    fleet.add_processes(5, TWENTY, &Workload { loop_count: 40, ..SATURATING });
    let light = fleet.add_process(TWENTY, None, SATURATING);
    fleet.run_for(60_000);
    assert_within(fleet.attempts.iter().filter(|attempt| attempt.process == light).count(), 50..=400);
    assert_eq!(fleet.count_failed_calls(), 0);
}

#[test]
fn healthy_calls_rarely_reach_the_store() {
    for (json, max_request_count) in
        [("{}", 110), (r#"{"rate": {"limit": 5000}}"#, 220), (r#"{"rate": {"limit": 1100}}"#, 1000)]
    {
        let mut fleet = Fleet::new(1);
        fleet.add_processes(4, json, &Workload { loop_count: 5, pause_ms: 10..21, ..SATURATING });
        fleet.run_for(1000);
        (fleet.request_count, fleet.store_waits) = (0, Vec::new());
        fleet.run_for(10_000);
        assert_within(fleet.count_attempts(1000..11_000), 9800..=10_200);
        assert_within(fleet.request_count, 80..=max_request_count);
        assert_within(fleet.store_waits.len(), 0..=if max_request_count < 1000 { 0 } else { 600 });
    }
}

#[test]
fn infrequent_calls_do_not_wait_for_the_store() {
    let mut fleet = Fleet::new(1);
    fleet.add_processes(3, TWENTY, &Workload { pause_ms: 2000..2500, ..SATURATING });
    fleet.run_for(10_000);
    fleet.store_waits.clear();
    fleet.run_for(60_000);
    assert_eq!(fleet.store_waits, []);
}

#[test]
fn one_call_processes_take_one_token_each() {
    let mut fleet = Fleet::new(1);
    for _ in 0..900 {
        fleet.add_processes(1, TWENTY, &Workload { call_count: 1, ..SATURATING });
        fleet.run_for(33);
    }
    assert_within(fleet.count_attempts(0..29_700), 500..=600);
    assert_eq!(fleet.compute_peak(1000, |_| 1), 20);
}

#[test]
fn idle_process_returns_its_tokens_by_expiry() {
    let (mut fleet, json) = (Fleet::new(1), r#"{"rate": {"limit": 1000}}"#);
    fleet.add_processes(1, json, &Workload { loop_count: 2, ..SATURATING });
    fleet.run_for(3000);
    fleet.kill_process(0);
    fleet.add_processes(1, json, &Workload { loop_count: 50, ..SATURATING });
    fleet.run_for(13_000);
    assert_within(fleet.count_attempts(6000..16_000), 9300..=10_000);
}

#[test]
fn token_bucket_is_shared() {
    let mut fleet = Fleet::new(1);
    fleet.add_processes(
        6,
        r#"{"rate": {"limit": 50, "burst": 5}}"#,
        &Workload { loop_count: 3, ..SATURATING },
    );
    fleet.run_for(20_000);
    assert_within(fleet.count_attempts(0..20_000), 950..=1005);
    assert_within(fleet.compute_peak(1000, |_| 1) as usize, 50..=58);
}

#[test]
fn tighter_of_two_quotas_is_used() {
    let json = r#"{"rate": {"limit": 500, "cost_limit": 100000, "per": "1m"}, "timeout": {"total": "10m"}}"#;
    for (cost, actual_percent) in [(10..100, 100), (100..2000, 100), (500..3000, 40)] {
        let mut fleet = Fleet::new(1);
        fleet.latency_ms = 1000;
        fleet.add_processes(4, json, &Workload { loop_count: 20, cost, actual_percent, ..SATURATING });
        fleet.run_for(600_000);
        let cost: u64 = fleet.attempts.iter().map(|attempt| attempt.cost).sum();
        assert_within((fleet.attempts.len() / 50).max(cost as usize / 10_000), 90..=100);
        assert!(fleet.compute_peak(60_000, |_| 1) <= 500);
        assert!(fleet.compute_peak(60_000, |attempt| attempt.cost) <= 100_000);
        assert_eq!(fleet.count_failed_calls(), 0);
    }
}

#[test]
fn overestimated_jobs_use_a_quota_with_a_short_period() {
    let (mut fleet, json) = (Fleet::new(1), r#"{"rate": {"limit": 100, "cost_limit": 20000}}"#);
    let workload = Workload { loop_count: 8, cost: 58..640, actual_percent: 86, ..SATURATING };
    fleet.add_processes(4, json, &workload);
    fleet.run_for(20_000);
    let cost: u64 = fleet.attempts.iter().map(|attempt| attempt.cost).sum();
    assert_within(cost as usize / (20 * 200), 93..=100);
    assert!(fleet.compute_peak(1000, |attempt| attempt.cost) <= 20_000);
}

#[test]
fn one_call_process_writes_its_correction() {
    let json = r#"{"rate": {"cost_limit": 1000, "per": "1h"}}"#;
    for (estimate, actual_percent, expected_attempt_count) in [(10, 10_000, 1), (1000, 1, 2)] {
        let mut fleet = Fleet::new(1);
        let one_call = Workload { call_count: 1, ..SATURATING };
        fleet.add_processes(
            1,
            json,
            &Workload { cost: estimate..estimate + 1, actual_percent, ..one_call.clone() },
        );
        fleet.run_for(100);
        fleet.add_processes(1, json, &Workload { cost: 500..501, ..one_call });
        fleet.run_for(100);
        assert_eq!(fleet.attempts.len(), expected_attempt_count);
    }
}

#[test]
fn call_that_costs_the_whole_limit_gets_its_turn() {
    let (mut fleet, json) = (Fleet::new(1), r#"{"rate": {"cost_limit": 1000}}"#);
    fleet.add_processes(3, json, &Workload { loop_count: 4, cost: 10..30, ..SATURATING });
    let large = fleet.add_process(json, None, Workload { cost: 1000..1001, ..SATURATING });
    fleet.run_for(60_000);
    assert!(fleet.attempts.iter().filter(|attempt| attempt.process == large).count() >= 5);
    assert_eq!((fleet.compute_peak(1000, |attempt| attempt.cost), fleet.count_failed_calls()), (1000, 0));
}

#[test]
fn lower_limit_applies_until_its_last_process_has_gone() {
    let mut fleet = Fleet::new(1);
    fleet.add_processes(2, TWENTY, &SATURATING);
    fleet.add_processes(2, r#"{"rate": {"limit": 100}}"#, &SATURATING);
    fleet.run_for(30_000);
    (0..2).for_each(|index| fleet.kill_process(index));
    fleet.run_for(23_000);
    assert_within(fleet.count_attempts(3000..40_000), 680..=740);
    assert_within(fleet.count_attempts(43_000..53_000), 900..=1000);
}
