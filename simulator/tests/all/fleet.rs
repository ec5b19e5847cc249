//! Scenarios in which the clients share a policy through a store.

use yanagi::Settings;
use yanagi_simulator::metric::Metric::{self, *};
use yanagi_simulator::{Contender, Results, Scenario, simulate_scenario};

fn run_scenario(policy: &str, members: &str) -> Results {
    let scenario = Scenario::from_json(&format!(r#"{{"version": 1, {members}}}"#), "test").unwrap();
    let contender = Contender::Policies(vec![*Settings::from_json(policy).unwrap().config()]);
    simulate_scenario(&scenario, &contender, 0..1, &mut |_| Ok(())).unwrap()
}

#[track_caller]
fn assert_mean(results: &Results, metric: Metric, range: std::ops::RangeInclusive<f64>) {
    let mean = results.get_mean(metric).unwrap();
    assert!(range.contains(&mean), "{metric:?} is {mean}, outside {range:?}");
}

#[test]
fn store_protects_a_dead_dependency_from_one_call_processes() {
    let members = r#""duration": "10s", "clients": {"calls_per_second": 100, "one_call": true},
        "faults": [{"kind": "fail"}], "measure": {"from": "3s"}"#;
    let policy = r#"{"breaker": {"max_wait": "0s"}}"#;
    let separate = run_scenario(policy, members);
    assert_mean(&separate, AttemptsPerCall, 4.0..=4.0);
    assert_eq!(separate.get_mean(StoreReads), None);
    let shared = run_scenario(policy, &format!(r#"{members}, "store": {{}}"#));
    assert_mean(&shared, AttemptsPerCall, 0.005..=0.025);
    assert_mean(&shared, StoreReads, 90.0..=110.0);
}

#[test]
fn healthy_client_reads_the_store_a_few_times_a_second() {
    let results = run_scenario("{}", r#""duration": "10s", "clients": {"count": 10}, "store": {}"#);
    assert_mean(&results, StoreReads, 20.0..=30.0);
    assert_mean(&results, StoreWrites, 0.0..=0.0);
    assert_mean(&results, Success, 1.0..=1.0);
}

#[test]
fn rate_limit_is_shared() {
    let members = r#""duration": "20s", "clients": {"count": 10, "calls_per_second": 10}, "store": {}"#;
    let results = run_scenario(r#"{"rate": {"limit": 50}, "timeout": {"total": "2s"}}"#, members);
    assert_mean(&results, Success, 0.45..=0.56);
}

#[test]
fn slow_store_delays_a_call_by_its_timeout() {
    let members =
        r#""duration": "5s", "clients": {"one_call": true}, "store": {"latency": "1s", "timeout": "30ms"}"#;
    assert_mean(&run_scenario("{}", members), P99, 49.0..=51.0);
}

#[test]
fn client_count_is_limited_with_a_store() {
    let text = r#"{"version": 1, "duration": "1s", "clients": {"count": 50001}, "store": {}}"#;
    let error = Scenario::from_json(text, "test").unwrap_err();
    assert_eq!(error.0, "clients.count: 50001 exceeds the maximum of 50000 with a store");
}
