//! Replays `stores/scenarios.json`.

use serde_json::Value;
use yanagi::stores::{check_redis_eviction, compute_clock_offset, is_clock_reading_stale};

fn load_cases(member: &str) -> Vec<Value> {
    let scenarios: Value = serde_json::from_str(include_str!("../stores/scenarios.json")).unwrap();
    scenarios[member].as_array().unwrap().clone()
}

#[test]
fn clock_offset_matches_scenarios() {
    for case in load_cases("clock_offset") {
        let [server, resolution, sent, received] =
            ["server_ms", "resolution_ms", "sent_ms", "received_ms"].map(|name| case[name].as_i64().unwrap());
        let offset = compute_clock_offset(server, resolution.try_into().unwrap(), sent, received);
        assert_eq!(case["expected"], offset, "{}", case["name"]);
    }
}

#[test]
fn clock_reading_staleness_matches_scenarios() {
    for case in load_cases("clock_reading") {
        let [wall, monotonic] =
            ["wall_elapsed_ms", "monotonic_elapsed_ms"].map(|name| case[name].as_i64().unwrap());
        assert_eq!(case["is_stale"], is_clock_reading_stale(wall, monotonic), "{}", case["name"]);
    }
}

#[test]
fn redis_eviction_matches_scenarios() {
    for case in load_cases("redis_eviction") {
        let error = check_redis_eviction(case["info"].as_str().unwrap()).err();
        assert_eq!(case["rejected_policy"].as_str(), error.map(|error| error.policy), "{}", case["name"]);
    }
}
