//! Replays `server/scenarios.json` on the server's state machine.

use serde_json::{Value, json};
use yanagi::http::server::{
    Admission, Exchange, Failure, FailureKind, HandlerResponse, IncomingRequest, Reply,
};
use yanagi::http::{build_propagation_headers, build_timeout_header, header};
use yanagi::{Config, Ending, NestedCalls, Reason, ScopeKind, UNLIMITED};

fn parse_ending(json: &Value) -> Ending {
    let reason = Reason::from_name(json["reason"].as_str().unwrap()).unwrap();
    let mut ending = Ending::new(reason, json["attempts"].as_u64().unwrap() as u32);
    ending.retry_after_ms = json["retry_after_ms"].as_u64().map(|ms| ms as u32);
    [ending.spent, ending.unknown, ending.timed_out] =
        ["spent", "unknown", "timed_out"].map(|key| json[key] == true);
    ending
}

fn parse_failure(call: &Value) -> Failure {
    let ending = parse_ending(&call["ending"]);
    let kind = match call["error"].as_str().unwrap() {
        "timeout" => FailureKind::Timeout,
        "rejection" => FailureKind::Rejection(ending.reason),
        _ => FailureKind::Other,
    };
    Failure { kind, wrapped: false, ending: Some(ending) }
}

/// Copies the status and headers of `reply` to `result`, which has the format of `expected`.
fn apply_reply(result: &mut Value, reply: &Reply) {
    result["status"] = reply.status.into();
    for (name, value) in reply.headers() {
        match name {
            "retry-after" => result["retry_after"] = value.to_string().into(),
            "x-should-retry" => result["should_retry"] = value.to_string().into(),
            "content-type" | "content-length" => result["body"] = reply.body.into(),
            _ => panic!("unexpected header {name}"),
        }
    }
}

fn load_suite() -> Value {
    serde_json::from_str(include_str!("../server/scenarios.json")).unwrap()
}

fn start_exchange(request: &Value) -> (Exchange, Admission<'_>) {
    Exchange::handle_request(&IncomingRequest {
        method: request["method"].as_str().or(Some("GET")),
        header_values: IncomingRequest::HEADERS
            .map(|name| request["headers"][name].as_str().map(str::as_bytes)),
        invocation_remaining_ms: UNLIMITED,
        invocation_id: None,
    })
}

fn replay_scenario(scenario: &Value, calls: &Value) -> Value {
    let (exchange, admission) = start_exchange(&scenario["request"]);
    let mut result = json!({"status": null, "scope": null});
    match admission {
        Admission::Run { timeout_ms, request_id } => {
            let timeout_ms = (timeout_ms != UNLIMITED).then_some(timeout_ms);
            result["scope"] = json!({"timeout_ms": timeout_ms, "request_id": request_id});
        }
        Admission::Reject(reply) => {
            apply_reply(&mut result, &reply);
            return result;
        }
    }
    let (mut nested_calls, mut last_failure) = (NestedCalls::new(), Failure::default());
    for name in scenario["calls"].as_array().into_iter().flatten() {
        last_failure = parse_failure(&calls[name.as_str().unwrap()]);
        nested_calls.handle_call_end(last_failure.ending.unwrap(), ScopeKind::Block);
    }
    let reply = if let Some(raised) = scenario["raise"].as_str() {
        let failure = Failure { wrapped: raised == "wrapped", ..last_failure };
        let action = exchange
            .handle_error(&if raised == "unrelated" { Failure::default() } else { failure }, nested_calls);
        if action.log {
            result["logged"] = true.into();
        }
        action.reply
    } else {
        let (status, headers) = (&scenario["respond"]["status"], &scenario["respond"]["headers"]);
        result["status"] = status.clone();
        let [has_retry_after, has_should_retry] =
            [("retry_after", "Retry-After"), ("should_retry", "X-Should-Retry")]
                .map(|(key, name)| headers.get(name).inspect(|&value| result[key] = value.clone()).is_some());
        let status = status.as_u64().unwrap() as u16;
        exchange.handle_response(
            &HandlerResponse { status, has_retry_after, has_should_retry, failure: None },
            nested_calls,
        )
    };
    if let Some(reply) = reply {
        apply_reply(&mut result, &reply);
    }
    result
}

#[test]
fn server_scenarios_match_expected_responses() {
    let suite = load_suite();
    for scenario in suite["scenarios"].as_array().unwrap() {
        let mut result = replay_scenario(scenario, &suite["calls"]);
        if scenario["expected"].get("scope").is_none() {
            result.as_object_mut().unwrap().remove("scope");
        }
        assert_eq!(result, scenario["expected"], "{}", scenario["name"]);
    }
}

#[test]
fn disconnect_stops_retries_unless_request_is_keyed() {
    for scenario in load_suite()["disconnects"].as_array().unwrap() {
        let stops_retries = start_exchange(&scenario["request"]).0.stops_retries_on_disconnect();
        assert_eq!(stops_retries, scenario["expected"]["stops_retries"], "{}", scenario["name"]);
    }
}

#[test]
fn propagation_scenarios_match_expected_headers() {
    for scenario in load_suite()["propagation"].as_array().unwrap() {
        let has_no_timeout = scenario["policy"]["timeout"] == false;
        let remaining_ms = if has_no_timeout { UNLIMITED } else { Config::DEFAULT.attempt_timeout() };
        let own_headers = scenario.get("headers").cloned().unwrap_or(json!({}));
        let added_headers: Vec<_> = if scenario["listed"] == true {
            build_propagation_headers(1, remaining_ms, own_headers[header::REQUEST_ID].as_str().unwrap())
                .collect()
        } else {
            let timeout = build_timeout_header(remaining_ms, own_headers.get(header::TIMEOUT).is_some());
            timeout.filter(|_| scenario["marked"] == true).into_iter().collect()
        };
        let mut headers = own_headers.clone();
        for (name, value) in added_headers {
            headers[name] = value.to_string().into();
        }
        assert_eq!(headers, scenario["expected"], "{}", scenario["name"]);
    }
}

#[test]
fn rejection_is_not_advertised_as_retryable_once_key_is_kept() {
    let mut kept_key = Ending::new(Reason::OutcomeUnknown, 0);
    (kept_key.unknown, kept_key.spent) = (true, true);
    let rejection = parse_failure(&load_suite()["calls"]["circuit_open"]);
    let action = start_exchange(&json!({})).0.handle_error(&rejection, Some(kept_key).into());
    let mut result = json!({});
    apply_reply(&mut result, &action.reply.unwrap());
    assert_eq!(result, json!({"status": 500, "should_retry": "false", "body": "Internal Server Error"}));
}
