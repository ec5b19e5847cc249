//! Compares simulation results with analytically derived values.

use yanagi::Settings;
use yanagi_simulator::metric::Metric::{self, *};
use yanagi_simulator::{Contender, Error, Results, Scenario, simulate_scenario};

const NO_RETRY: &str = r#"{"retry": false, "breaker": false}"#;

fn create_contender(document: &str) -> Contender {
    Contender::Policies(vec![*Settings::from_json(document).unwrap().config()])
}

fn create_scenario(members: &str) -> Scenario {
    Scenario::from_json(&format!(r#"{{"version": 1, {members}}}"#), "test").unwrap()
}

fn run_scenario(members: &str, contender: &Contender) -> Results {
    simulate_scenario(&create_scenario(members), contender, 0..3, &mut |_| Ok(())).unwrap()
}

fn run_burst(calls: u32, members: &str, contender: &Contender) -> Results {
    let clients =
        format!(r#""clients": {{"calls_per_second": 0, "bursts": [{{"at": "0s", "calls": {calls}}}]}}"#);
    run_scenario(&format!(r#""duration": "1min", {clients}, {members}"#), contender)
}

fn get_mean(results: &Results, metric: Metric) -> f64 {
    results.get_statistics(metric).unwrap().mean
}

#[track_caller]
fn assert_near(value: f64, expected: f64, tolerance: f64) {
    assert!((value - expected).abs() <= tolerance, "{value} is not within {tolerance} of {expected}");
}

#[test]
fn retries_of_random_failures_follow_the_geometric_series() {
    let members = r#""duration": "200s", "faults": [{"kind": "fail", "share": 0.5}]"#;
    let results = run_scenario(members, &Contender::from_peer_name("plain-retry").unwrap());
    assert_near(get_mean(&results, Success), 1.0 - 0.5f64.powi(4), 0.005);
    assert_near(get_mean(&results, AttemptsPerCall), 1.875, 0.02);
    assert_near(get_mean(&results, Lost), 20_000.0 / 16.0, 100.0);
}

#[test]
fn same_seed_produces_same_results() {
    let flaky = Scenario::get_built_in("flaky").unwrap();
    let json = |seeds| {
        simulate_scenario(&flaky, &create_contender("{}"), seeds, &mut |_| Ok(())).unwrap().to_json(&flaky)
    };
    assert_eq!(json(4..5), json(4..5));
    assert_ne!(json(4..5), json(5..6));
}

#[test]
fn full_service_queue_rejects_requests() {
    let results = run_burst(
        100,
        r#""service": {"capacity": {"per_second": 10, "queue": "2s"}}"#,
        &create_contender(NO_RETRY),
    );
    assert_eq!(get_mean(&results, Lost), 79.0);
    assert_near(get_mean(&results, P99), 2020.0, 10.0);
}

#[test]
fn rejections_consume_service_capacity() {
    // Of 2,000 requests a second, `served + 0.3 * (2000 - served)` is the capacity.
    let members = r#""duration": "60s", "clients": {"calls_per_second": 2000}, "measure": {"from": "5s", "to": "55s"},
        "service": {"capacity": {"per_second": 1000, "rejection_cost": 0.3}}"#;
    assert_near(
        get_mean(&run_scenario(members, &create_contender(NO_RETRY)), Success),
        400.0 / 0.7 / 2000.0,
        0.01,
    );
}

#[test]
fn stall_delays_requests_until_fault_ends() {
    let results = run_burst(5, r#""faults": [{"kind": "stall", "for": "3s"}]"#, &create_contender(NO_RETRY));
    assert_near(get_mean(&results, P50), 3020.0, 15.0);
}

#[test]
fn concurrency_queue_wakes_calls_in_fifo_order() {
    let results = run_burst(
        6,
        r#""service": {"latency": "10ms"}"#,
        &create_contender(r#"{"concurrency": {"max": 2}}"#),
    );
    assert_eq!([Success, P50, P99].map(|metric| get_mean(&results, metric)), [1.0, 20.0, 30.0]);
}

#[test]
fn hedges_reduce_tail_latency() {
    let members = r#""duration": "60s", "faults": [{"kind": "slow", "share": "2%", "latency": "1s"}]"#;
    let results = run_scenario(members, &create_contender(r#"{"hedge": {"after": "50ms"}}"#));
    assert_eq!(get_mean(&results, P99), 70.0);
    assert_near(get_mean(&results, AttemptsPerCall), 1.02, 0.005);
}

#[test]
fn post_is_retried_only_if_never_sent() {
    let attempts = |kind| {
        let members = format!(
            r#""duration": "1s", "faults": [{{"kind": "{kind}"}}],
            "clients": {{"idempotent": false, "calls_per_second": 0, "bursts": [{{"at": "0s", "calls": 1}}]}}"#
        );
        get_mean(&run_scenario(&members, &create_contender("{}")), AttemptsPerCall)
    };
    assert_eq!(["fail", "hang", "refuse"].map(attempts), [1.0, 1.0, 4.0]);
}

#[test]
fn every_contender_honors_retry_after() {
    for name in ["default", "dotnet-model", "aws-model", "grpc-model"] {
        let faults = r#""faults": [{"kind": "throttle", "for": "1s", "retry_after": "3s"}]"#;
        let results = run_burst(1, faults, &Contender::from_peer_name(name).unwrap());
        assert_eq!(get_mean(&results, AttemptsPerCall), 2.0, "{name}");
        assert_near(get_mean(&results, P50), 3400.0, 400.0);
    }
}

#[test]
fn spent_mark_prevents_retry_amplification() {
    let attempts = |uses_spent_mark| {
        let members = format!(
            r#""chain": {{"layers": 3, "spent_mark": {uses_spent_mark}}}, "faults": [{{"kind": "fail"}}]"#
        );
        get_mean(&run_burst(1, &members, &create_contender(r#"{"breaker": false}"#)), AttemptsPerCall)
    };
    assert_eq!([true, false].map(attempts), [4.0, 64.0]);
}

#[test]
fn peer_retry_quotas_match_documented_limits() {
    let retries = |name| {
        let results =
            run_burst(100, r#""faults": [{"kind": "fail"}]"#, &Contender::from_peer_name(name).unwrap());
        (get_mean(&results, AttemptsPerCall) * 100.0).round() - 100.0
    };
    assert_eq!(["aws-model", "grpc-model"].map(retries), [35.0, 4.0]);
}

#[test]
fn dotnet_preset_matches_dotnet_model_within_tolerance() {
    for name in ["flaky", "half-failing", "blip", "cold-burst", "outage", "long-outage", "flapping"] {
        let scenario = Scenario::get_built_in(name).unwrap();
        let [preset, model] = ["dotnet-standard", "dotnet-model"].map(|peer| {
            simulate_scenario(&scenario, &Contender::from_peer_name(peer).unwrap(), 0..10, &mut |_| Ok(()))
                .unwrap()
        });
        assert_near(get_mean(&preset, Success), get_mean(&model, Success), 0.02);
        assert_near(get_mean(&preset, AttemptsPerCall), get_mean(&model, AttemptsPerCall), 0.03);
    }
}

#[test]
fn recovery_is_timed_from_the_end_of_the_fault() {
    let recovery = |open| {
        let document = format!(r#"{{"retry": false, "breaker": {{"open": "{open}", "jitter": false}}}}"#);
        let results = run_scenario(
            r#""duration": "30s", "faults": [{"kind": "fail", "for": "2s"}]"#,
            &create_contender(&document),
        );
        (get_mean(&results, Recovery), get_mean(&results, LastRefusal))
    };
    // The breaker opens after one second of failures.
    let (goodput, last_rejection) = recovery("10s");
    assert_near(goodput, 9050.0, 100.0);
    assert_near(last_rejection, 9050.0, 100.0);
    assert_eq!(recovery("1min").0, f64::INFINITY);
}

#[test]
fn queueing_jitter_does_not_delay_recovery() {
    let members = r#""duration": "5min", "clients": {"calls_per_second": 10},
        "service": {"capacity": {"per_second": 20, "queue": "5s"}}, "faults": [{"kind": "fail", "for": "2s"}]"#;
    assert!(get_mean(&run_scenario(members, &create_contender(NO_RETRY)), Recovery) <= 100.0);
}

#[test]
fn unfinished_calls_count_as_lost() {
    let unlimited_retries = create_contender(r#"{"retry": {"max_attempts": "unlimited"}}"#);
    assert_eq!(get_mean(&run_burst(3, r#""faults": [{"kind": "fail"}]"#, &unlimited_retries), Lost), 3.0);
    assert_eq!(
        get_mean(
            &run_burst(3, r#""faults": [{"kind": "stall"}]"#, &create_contender(r#"{"timeout": false}"#)),
            Lost
        ),
        3.0
    );
}

#[test]
fn progress_callback_reaches_one_and_can_abort_run() {
    let (busy, mut fractions) = (create_scenario(r#""duration": "10min""#), Vec::new());
    let mut record = |fraction| {
        fractions.push(fraction);
        Ok(())
    };
    simulate_scenario(&busy, &create_contender("{}"), 0..2, &mut record).unwrap();
    assert!(fractions.len() > 4 && fractions.is_sorted() && fractions.last() == Some(&1.0));
    let stopped = simulate_scenario(&busy, &create_contender("{}"), 0..2, &mut |_| Err(Error("stop".into())));
    assert_eq!(stopped.err(), Some(Error("stop".into())));
}
