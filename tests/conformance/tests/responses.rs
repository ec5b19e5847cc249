//! Replays `server/responses.json` on the client's classification.

use serde_json::{Value, json};
use yanagi::http::{self, Request, Response, header};
use yanagi::{Call, CallOptions, Outcome, Policy, Report, Settings, Step};

const POLICY: &str = r#"{"retry": {"base": "1ms", "cap": "1ms"}, "timeout": false}"#;

/// Returns the result in the format of `expected`.
fn replay_scenario(scenario: &Value) -> Value {
    let config = *Settings::from_json(POLICY).unwrap().config();
    let method = scenario["request"]["method"].as_str().unwrap_or("GET");
    let request =
        Request::new(&config, method, scenario["request"]["headers"][header::IDEMPOTENCY_KEY].is_string());
    let responses = scenario["responses"].as_array().unwrap();
    let (mut policy, mut call): (Policy, _) = (Policy::new(config, 1), Call::new());
    let (mut now, mut hint_ms, mut may_have_taken_effect, mut response) = (0, 0, false, &Value::Null);
    let mut step = policy.start(&mut call, CallOptions::new().idempotent(request.idempotent), now);
    let ending = loop {
        step = match step {
            Step::Attempt(attempt) => {
                response = &responses[responses.len().min(attempt.number as usize) - 1];
                let report = response["status"].as_u64().map_or(Report::new(Outcome::Ambiguous), |status| {
                    let values =
                        Response::HEADERS.map(|name| response["headers"][name].as_str().map(str::as_bytes));
                    let classify =
                        if may_have_taken_effect { Request::classify_duplicate } else { Request::classify };
                    classify(&request, &config, &Response::new(status as u16, values), 0)
                });
                may_have_taken_effect |= report.outcome == Outcome::Ambiguous;
                hint_ms += report.hint_ms;
                policy.report(&mut call, attempt.number, report, now)
            }
            Step::Wait(wait) => {
                now += u64::from(wait.ms);
                policy.resume(&mut call, now)
            }
            Step::End(ending) => break ending,
        };
    };
    json!({
        "status": response["status"],
        "reason": ending.reason.name(),
        "attempts": ending.attempts,
        "unknown": ending.unknown,
        "hint_ms": hint_ms,
        "should_retry": http::forbids_client_retry(&ending).then_some("false"),
    })
}

#[test]
fn responses_are_classified_as_specified() {
    let scenarios: Vec<Value> = serde_json::from_str(include_str!("../server/responses.json")).unwrap();
    for scenario in &scenarios {
        let mut expected = json!({"unknown": false, "hint_ms": 0, "should_retry": null});
        expected.as_object_mut().unwrap().extend(scenario["expected"].as_object().unwrap().clone());
        assert_eq!(replay_scenario(scenario), expected, "{}", scenario["name"]);
    }
}
