//! The polling scenarios, replayed on the core by a minimal host.

use serde::Deserialize;
use serde_json::{Value, json};
use yanagi::{Call, CallOptions, Outcome, Policy, Polling, PollingStep, Reason, Report, Step, UNLIMITED};
use yanagi_conformance::replay::parse_config;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Scenario {
    name: String,
    policy: serde_json::Map<String, Value>,
    interval: u32,
    timeout: u32,
    deadline: Option<u32>,
    latency: u32,
    attempts: Vec<String>,
    expected: Expected,
}

#[derive(Debug, Default, Deserialize, PartialEq)]
#[serde(deny_unknown_fields)]
struct Expected {
    starts: Vec<u64>,
    result: String,
}

/// Returns the scenario's result, and adds the start of each attempt to `starts`.
fn replay_scenario(scenario: &Scenario, starts: &mut Vec<u64>) -> &'static str {
    let config = parse_config(&json!(scenario.policy).to_string());
    let (mut policy, mut call, mut now, mut result) = (Policy::new(config, 1), Call::new(), 0, "");
    let mut polling =
        Polling::new(scenario.interval, scenario.timeout, scenario.deadline.unwrap_or(UNLIMITED), now);
    while let Some(deadline_ms) = polling.start_poll(now) {
        let mut step =
            policy.start(&mut call, CallOptions::new().idempotent(true).deadline(deadline_ms), now);
        let ending = loop {
            step = match step {
                Step::Attempt(attempt) => {
                    starts.push(now);
                    result = &scenario.attempts[scenario.attempts.len().min(starts.len()) - 1];
                    now += u64::from(scenario.latency.min(attempt.timeout_ms));
                    let report = if scenario.latency >= attempt.timeout_ms {
                        Report::new(Outcome::Ambiguous).timed_out(true)
                    } else {
                        Outcome::from_name(result).unwrap_or(Outcome::Success).into()
                    };
                    policy.report(&mut call, attempt.number, report, now)
                }
                Step::Wait(wait) => {
                    now += u64::from(wait.ms);
                    policy.resume(&mut call, now)
                }
                Step::End(ending) => break ending,
            };
        };
        match (ending.reason, polling.handle_pending(now)) {
            (Reason::Success, _) if result == "done" => return "done",
            (Reason::Success, PollingStep::Wait(ms)) => now += u64::from(ms),
            (Reason::Success, PollingStep::TimedOut) => break,
            _ if polling.has_timed_out(&config, &ending, now) => break,
            (reason, _) => return reason.name(),
        }
    }
    "timeout"
}

#[test]
fn every_scenario_has_its_expected_polls_and_result() {
    let scenarios: Vec<Scenario> = serde_json::from_str(include_str!("../polling/scenarios.json")).unwrap();
    assert!(scenarios.len() > 10);
    for scenario in scenarios {
        let mut starts = Vec::new();
        let result = replay_scenario(&scenario, &mut starts).into();
        assert_eq!(Expected { starts, result }, scenario.expected, "{}", scenario.name);
    }
}
