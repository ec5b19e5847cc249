//! The random scenarios, and what the default policy must achieve on them.

use serde_json::Value;
use yanagi_simulator::metric::Metric;
use yanagi_simulator::random::{RandomSet, Summary, draw_sets};
use yanagi_simulator::{Contender, Scenario, simulate_scenario};

fn simulate_peer(set: &mut RandomSet, name: &str) -> Summary {
    set.simulate_contender(&Contender::from_peer_name(name).unwrap(), &mut |_| Ok(())).unwrap()
}

fn draw_json(count: u32, seed: u32) -> Vec<Value> {
    draw_sets(count, seed).unwrap().iter().map(RandomSet::to_json).collect()
}

#[test]
fn scenarios_depend_only_on_the_seed_and_stay_within_their_ranges() {
    let sets = draw_json(600, 7);
    assert!(sets == draw_json(600, 7) && sets != draw_json(600, 8));
    let scenarios: Vec<_> = sets.iter().map(|set| set["scenarios"].as_array().unwrap()).collect();
    assert_eq!(scenarios.iter().map(|list| list.len()).collect::<Vec<_>>(), [600, 240, 240]);
    for (set_index, drawn) in
        (0..).zip(scenarios).flat_map(|(index, list)| list.iter().map(move |it| (index, it)))
    {
        let scenario = Scenario::from_json(&drawn["document"].to_string(), "drawn").unwrap();
        let rate = scenario.clients.calls_per_second * f64::from(scenario.clients.count);
        assert!((9.9..300.1).contains(&rate) && scenario.clients.count <= 200, "{drawn}");
        assert!((2..=500).contains(&scenario.service.latency), "{drawn}");
        let load = scenario.service.capacity.map_or(0.0, |capacity| rate / capacity.per_second);
        let expected = match set_index {
            1 => 0.49..=0.91,
            _ if drawn["family"] == "overload" => 1.09..=3.02,
            _ => 0.0..=0.0,
        };
        assert!(expected.contains(&load), "{drawn}");
    }
    assert!(draw_sets(0, 0).is_err());
}

#[test]
fn default_policy_loses_fewer_calls_than_plain_retry_and_rarely_more_than_no_retry() {
    let mut sets = draw_sets(60, 0).unwrap();
    let [default, plain] = ["default", "plain-retry"].map(|name| simulate_peer(&mut sets[0], name));
    assert!(default.compute_loss(None) <= 0.85 * plain.compute_loss(None));
    assert!(default.get_statistics(Metric::AttemptsPerCall).unwrap().mean <= 1.25);
    assert!(default.compute_max_deficit() <= 0.2 && plain.compute_max_deficit() > 0.2);
    assert!(default.count_regressions().0 <= 1 && default.count_regressions().1 == 50);
    assert!(simulate_peer(&mut sets[1], "default").count_regressions().0 <= 1);
}

#[test]
fn overloaded_service_recovers_within_seven_seconds() {
    let default = Contender::from_peer_name("default").unwrap();
    for (kind, client_count, seconds) in
        [("stall", 10, 3), ("stall", 500, 13), ("stall", 500, 20), ("fail", 10, 10), ("fail", 500, 12)]
    {
        let text = format!(
            r#"{{"version": 1, "duration": "40s", "clients": {{"count": {client_count}, "calls_per_second": {}}},
                "service": {{"capacity": {{"per_second": 1250, "rejection_cost": 0.3}}}},
                "faults": [{{"kind": "{kind}", "at": "5s", "for": "{seconds}s"}}]}}"#,
            1000 / client_count
        );
        let results =
            simulate_scenario(&Scenario::from_json(&text, kind).unwrap(), &default, 0..1, &mut |_| Ok(()));
        assert!(results.unwrap().get_mean(Metric::Recovery).unwrap() <= 7000.0, "{text}");
    }
}

#[test]
fn failed_latency_and_peak_count_calls_that_time_out() {
    let text = r#"{"version": 1, "duration": "60s", "faults": [{"kind": "hang"}], "clients": {"calls_per_second": 0,
        "bursts": [{"at": "0s", "calls": 3}, {"at": "5s", "calls": 4}, {"at": "30s", "calls": 5}]}}"#;
    let (scenario, no_retry) =
        (Scenario::from_json(text, "hang").unwrap(), Contender::from_peer_name("no-retry").unwrap());
    let results = simulate_scenario(&scenario, &no_retry, 0..1, &mut |_| Ok(())).unwrap();
    assert_eq!((results.get_mean(Metric::PeakInProgress), results.get_mean(Metric::P50)), (Some(7.0), None));
    assert!((9900.0..10_100.0).contains(&results.get_mean(Metric::FailedP50).unwrap()));
}
