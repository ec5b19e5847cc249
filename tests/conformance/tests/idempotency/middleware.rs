use serde_json::{Map, Value, json};
use yanagi::NestedCalls;
use yanagi::idempotency::Retention;
use yanagi::idempotency::codec::{Replay, allows_content_length, encode_credentials, encode_response};
use yanagi::idempotency::durable::Body;
use yanagi::idempotency::execution::{Execution, Options, Step};
use yanagi::idempotency::middleware::{
    Admission, AdmissionStep, DEFAULT_BODY_LIMIT, Problem, Recorder, join_payload,
};

use crate::host::{Host, Store, assert_fields, get_list, parse_scenarios, record_call};

#[test]
fn middleware_scenarios_match() {
    for scenario in parse_scenarios(include_str!("../../idempotency/middleware.json")) {
        let mut store = Store::default();
        for (index, request) in get_list(&scenario["requests"]).iter().enumerate() {
            let context = format!("{}, request {index}", scenario["name"]);
            assert_fields(
                &serve_request(&mut store, &scenario["options"], request),
                &request["expect"],
                &context,
            );
        }
    }
}

fn serve_request(store: &mut Store, options: &Value, request: &Value) -> Value {
    let [method, target, body] = [("method", "POST"), ("target", "/"), ("body", "")]
        .map(|(name, default)| request[name].as_str().unwrap_or(default));
    let body_limit = options["body_limit"].as_u64().unwrap_or(DEFAULT_BODY_LIMIT);
    let mut admission = Admission::new(method, iterate_header_bytes(request), body_limit, true);
    loop {
        match admission.poll_step() {
            AdmissionStep::PassThrough => return describe_own_response(&request["response"], None),
            AdmissionStep::CheckRequired => admission.handle_required(options["required"] == true),
            AdmissionStep::ReadBody { max_len } => admission.handle_body(max_len.min(body.len() as u64)),
            AdmissionStep::Reject(problem) => return describe_problem(problem),
            AdmissionStep::Claim => break,
        }
    }
    if let Some((_, name)) = iterate_headers(request).find(|(name, _)| options["caller_header"] == *name) {
        admission.handle_caller(name.as_bytes());
    }
    store.faults = vec!["fail".into(); if request["store_fails"] == true { 10 } else { 0 }].into();
    let options = Options { marks_effect: options["marks_effect"] == true, ..Options::DEFAULT };
    let (key, payload) =
        (admission.record_key().to_string(), join_payload(method, target.as_bytes(), body.as_bytes()));
    let mut host =
        Host::new(store, Execution::new(options, None, 0), &key, &payload.concat(), Retention::DEFAULT);
    host.owner = host.owner.clone().with_credentials(admission.credentials());
    match host.wait_for_step() {
        Step::RunHandler => {
            run_application(&mut host, &request["response"], admission.credentials());
            host.run_operations();
            describe_own_response(&request["response"], Some(&key))
        }
        Step::Replay => {
            admission.decode_replay(&host.result.1).map_or_else(describe_problem, describe_replay)
        }
        step => describe_problem(Problem::from_step(step).unwrap()),
    }
}

fn run_application(host: &mut Host, response: &Value, credentials: Option<[u8; 32]>) {
    if response["begin_effect"] == true {
        host.execution.begin_effect().unwrap();
    }
    let mut nested = NestedCalls::new();
    for name in get_list(&response["calls"]) {
        record_call(&mut nested, name.as_str().unwrap());
    }
    if response["raise"] == true {
        return host.execution.handle_failure(false, None, nested, 0);
    }
    let (mut recorder, mut body) = (Recorder::new(), Vec::new());
    recorder.handle_head(get_status(response), iterate_header_bytes(response));
    for chunk in iterate_chunks(response) {
        body.extend(&chunk.as_bytes()[..recorder.handle_chunk(chunk.len())]);
    }
    recorder.handle_end();
    let mut stored = Vec::new();
    encode_credentials(credentials, |chunk| stored.extend(chunk));
    encode_response(recorder.status(), iterate_headers(response), &body, |chunk| stored.extend(chunk));
    host.result = recorder
        .check_body()
        .map_or_else(|error| (Body::Lost, error.message().into()), |()| (Body::Bytes, stored));
    host.execution.handle_response(recorder.status(), nested, 0);
}

fn describe_own_response(response: &Value, key: Option<&str>) -> Value {
    let body = String::from_iter(iterate_chunks(response));
    json!({"handler_ran": true, "key": key, "status": get_status(response), "body": body})
}

fn describe_replay(replay: Replay) -> Value {
    let mut headers =
        Map::from_iter(replay.headers().map(|(name, value)| (name.to_string(), value.to_string().into())));
    if allows_content_length(replay.status) {
        headers.insert("content-length".into(), replay.body.len().to_string().into());
    }
    json!({"handler_ran": false, "status": replay.status, "headers": headers, "body": str::from_utf8(replay.body).unwrap()})
}

fn describe_problem(problem: Problem) -> Value {
    let body: Value = serde_json::from_str(&problem.to_json(None).to_string()).unwrap();
    let headers = Map::from_iter(problem.headers().map(|(name, value)| (name.into(), value.into())));
    json!({"handler_ran": false, "status": problem.status, "headers": headers, "title": body["title"]})
}

fn get_status(response: &Value) -> u16 {
    response["status"].as_u64().unwrap_or(200) as u16
}

fn iterate_chunks(response: &Value) -> impl Iterator<Item = String> {
    get_list(&response["chunks"]).iter().map(|chunk| match chunk.as_str() {
        Some(text) => text.into(),
        None => "x".repeat(chunk.as_u64().unwrap() as usize),
    })
}

fn iterate_headers(message: &Value) -> impl Iterator<Item = (&str, &str)> + Clone {
    get_list(&message["headers"]).iter().map(|pair| (pair[0].as_str().unwrap(), pair[1].as_str().unwrap()))
}

fn iterate_header_bytes(message: &Value) -> impl Iterator<Item = (&[u8], &[u8])> + Clone {
    iterate_headers(message).map(|(name, value)| (name.as_bytes(), value.as_bytes()))
}
