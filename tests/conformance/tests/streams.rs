//! The stream scenarios, replayed on the core by a minimal host.

use serde::Deserialize;
use serde_json::{Value, json};
use yanagi::components::HeapAttachments;
use yanagi::{
    Call, CallOptions, FinishedAttempt, Outcome, Policy, Reason, Report, ResultKind, Step, Stream, UNLIMITED,
};
use yanagi_conformance::replay::parse_config;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Scenario {
    name: String,
    policy: serde_json::Map<String, Value>,
    idempotent: bool,
    deadline: Option<u64>,
    consumer: u64,
    attempts: Vec<Vec<Value>>,
    expected: Expected,
}

#[derive(Debug, Default, Deserialize, PartialEq)]
#[serde(default, deny_unknown_fields)]
struct Expected {
    items: u32,
    attempts: u32,
    reason: Option<String>,
    spent: bool,
    unknown: bool,
    opens_breaker: bool,
}

/// Runs `steps` to the next item. Returns whether there is one, or the report of the failure.
fn read_item(steps: &mut std::slice::Iter<Value>, timeout_ms: u32, now: &mut u64) -> Result<bool, Report> {
    let deadline = *now + u64::from(timeout_ms);
    let mut finished = FinishedAttempt::new(ResultKind::Error);
    for step in steps {
        if step == "item" {
            return Ok(true);
        }
        *now = deadline.min(*now + step.as_u64().unwrap_or(0));
        finished.expired = *now == deadline;
        finished.classifier_report = step.as_str().map(|name| Outcome::from_name(name).unwrap().into());
        if finished.expired || step.is_string() {
            return Err(finished.classify());
        }
    }
    Ok(false)
}

fn replay_scenario(scenario: &Scenario) -> Expected {
    let config = parse_config(&json!(scenario.policy).to_string());
    let mut policy = Policy::new(config, 1).attach(HeapAttachments::default());
    let get_remaining_ms = |now| scenario.deadline.map_or(UNLIMITED, |at| at.saturating_sub(now) as u32);
    let options = CallOptions::new().idempotent(scenario.idempotent).deadline(get_remaining_ms(0));
    let (mut call, mut now, mut steps, mut read) = (Call::new(), 0, [].iter(), Ok(false));
    let mut step = policy.start(&mut call, options, now);
    let mut ending = loop {
        step = match step {
            Step::Attempt(attempt) => {
                steps = scenario.attempts[scenario.attempts.len().min(attempt.number as usize) - 1].iter();
                read = read_item(&mut steps, attempt.timeout_ms, &mut now);
                policy.report(&mut call, attempt.number, read.err().unwrap_or(Outcome::Success.into()), now)
            }
            Step::Wait(wait) => {
                now += u64::from(wait.ms);
                policy.resume(&mut call, now)
            }
            Step::End(ending) => break ending,
        };
    };
    let (stream, mut items) = (Stream::new(ending.attempts, scenario.idempotent), 0);
    while read == Ok(true) {
        (items, now) = (items + 1, now + scenario.consumer);
        read = read_item(&mut steps, Stream::compute_item_timeout(&config, get_remaining_ms(now)), &mut now);
        if let Err(report) = read {
            ending = policy.fail_stream(stream, report, get_remaining_ms(now), now);
        }
    }
    Expected {
        items,
        attempts: ending.attempts,
        reason: (ending.reason != Reason::Success).then(|| ending.reason.name().into()),
        spent: ending.spent,
        unknown: ending.unknown,
        opens_breaker: policy.attachments().counters.breaker_openings > 0,
    }
}

#[test]
fn every_scenario_has_its_expected_items_and_ending() {
    let scenarios: Vec<Scenario> = serde_json::from_str(include_str!("../streams/scenarios.json")).unwrap();
    assert!(scenarios.len() > 10);
    for scenario in scenarios {
        assert_eq!(replay_scenario(&scenario), scenario.expected, "{}", scenario.name);
    }
}
