//! The server scenarios, through an axum router.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::http::{Request, StatusCode};
use axum::response::{IntoResponse, Response};
use serde_json::{Value, json};
use tokio::io::AsyncWriteExt;
use tokio::sync::mpsc;
use tokio::time::sleep;
use tower::ServiceExt;
use yanagi::axum::{HandlerError, ServerLayer};
use yanagi::driver::tokio::Policy;
use yanagi::driver::{Error, Notice};
use yanagi::{CallOptions, Outcome, Reason, Report, Step, scope};

use crate::support::*;

fn load_suite() -> Value {
    serde_json::from_str(include_str!("../../../conformance/server/scenarios.json")).unwrap()
}

async fn make_call(policy: &Policy, call: &Value) -> Result<(), Error<&'static str>> {
    let operation = |_| async {
        match call["operation"].as_str().unwrap() {
            "succeed" => Ok(()),
            "hang" => std::future::pending().await,
            "throttle" => Err("throttled"),
            _ => Err("failed"),
        }
    };
    let classify = |error: &&str| match *error {
        "throttled" => Report::new(Outcome::Throttled).retry_after(Duration::from_millis(2500)),
        _ => Outcome::Transient.into(),
    };
    policy.run(CallOptions::new(), operation, classify).await
}

/// With `is_boxed`, the handler returns a call's error as a `HandlerError`.
async fn replay_scenario(scenario: Value, definitions: &Value, is_boxed: bool) -> Value {
    let mut calls = Vec::new();
    for call in get_list(&scenario["calls"]).iter().map(|name| &definitions[name.as_str().unwrap()]) {
        let policy: Policy = serde_json::from_value(call["policy"].clone()).unwrap();
        if call["warm_up"] == true {
            let _ = make_call(&policy, call).await;
        }
        calls.push((policy, call.clone()));
    }
    let (log, seen_scope) = (EventLog::start(), Arc::new(Mutex::new(Value::Null)));
    let (request, shared_scope) =
        (build_request("/", &scenario["request"]).body(Body::empty()).unwrap(), seen_scope.clone());
    let handler = move || async move {
        let request_id = scope::request_id().unwrap();
        *shared_scope.lock().unwrap() = json!({
            "timeout_ms": scope::remaining().map(|remaining| remaining.as_millis() as u64),
            "request_id": (request_id.len() != 36).then_some(request_id),
        });
        let mut last_error = None;
        for (policy, call) in &calls {
            last_error = make_call(policy, call).await.err();
        }
        match scenario["raise"].as_str() {
            None => build_response(&scenario["respond"], "handler"),
            Some("call") if is_boxed => HandlerError::from(last_error.unwrap()).into_response(),
            Some("call") => last_error.unwrap().into_response(),
            Some("wrapped") => {
                HandlerError::from(anyhow::Error::from(last_error.unwrap()).context("no stock"))
                    .into_response()
            }
            Some(_) => HandlerError::from("unrelated").into_response(),
        }
    };
    let response = Router::new().fallback(handler).layer(ServerLayer::new()).oneshot(request).await.unwrap();
    assert_eq!(response.headers()["x-accepts-request-timeout"], "1");
    let get_header = |name| response.headers().get(name).map(|value| value.to_str().unwrap());
    let mut result = json!({
        "status": response.status().as_u16(),
        "retry_after": get_header("retry-after"),
        "should_retry": get_header("x-should-retry"),
        "logged": log.take().iter().any(|event| event.starts_with("ERROR")),
        "scope": *seen_scope.lock().unwrap(),
    });
    result["body"] = read_text(response).await.into();
    result
}

#[tokio::test(start_paused = true)]
async fn server_scenarios_match() {
    let suite = load_suite();
    for (scenario, is_boxed) in
        get_list(&suite["scenarios"]).iter().flat_map(|scenario| [(scenario, false), (scenario, true)])
    {
        let actual = replay_scenario(scenario.clone(), &suite["calls"], is_boxed).await;
        let body = if scenario["request"]["method"] == "HEAD" { "" } else { "handler" };
        let mut expected = json!({"retry_after": null, "should_retry": null, "logged": false, "body": body, "scope": actual["scope"]});
        expected.as_object_mut().unwrap().extend(scenario["expected"].as_object().unwrap().clone());
        // An axum handler cannot raise an error to the server, so such an error is a plain 500.
        if expected["status"].is_null() {
            (expected["status"], expected["body"]) = (500.into(), "Internal Server Error".into());
        }
        assert_eq!(actual, expected, "{}", scenario["name"]);
    }
}

#[tokio::test]
async fn disconnect_scenarios_match() {
    for scenario in get_list(&load_suite()["disconnects"]) {
        let (sender, mut steps) = mpsc::unbounded_channel();
        let stops_retries = scenario["expected"]["stops_retries"] == true;
        let policy =
            create_policy(json!({"retry": {"max_attempts": 2, "base": "1ms"}})).listen(move |notice| {
                let _ = sender.send(notice);
            });
        let handler = move || async move {
            let operation = |_| async {
                sleep(Duration::from_millis(if stops_retries { 60_000 } else { 100 })).await;
                Err::<(), _>("failed")
            };
            policy.run(CallOptions::new(), operation, |_| Outcome::Transient).await
        };
        let url = serve_router(Router::new().fallback(handler).layer(ServerLayer::new())).await;
        let mut socket = tokio::net::TcpStream::connect(url.trim_start_matches("http://")).await.unwrap();
        let headers = String::from_iter(
            get_headers(&scenario["request"]["headers"])
                .iter()
                .map(|(name, value)| format!("{name}: {value}\r\n")),
        );
        let method = scenario["request"]["method"].as_str().unwrap_or("GET");
        socket
            .write_all(format!("{method} / HTTP/1.1\r\nhost: test\r\n{headers}\r\n").as_bytes())
            .await
            .unwrap();
        steps.recv().await.unwrap();
        drop(socket);
        let ending = loop {
            if let Notice::Step(Step::End(ending)) = steps.recv().await.unwrap() {
                break ending;
            }
        };
        let expected = if stops_retries { (Reason::Cancelled, 1) } else { (Reason::Attempts, 2) };
        assert_eq!((ending.reason, ending.attempts), expected, "{}", scenario["name"]);
    }
}

#[tokio::test(start_paused = true)]
async fn status_that_the_application_chose_for_an_error_is_kept() {
    let handler = async || -> Response {
        let policy = Policy::default();
        policy.open();
        (StatusCode::BAD_GATEWAY, make_call(&policy, &json!({"operation": "succeed"})).await.unwrap_err())
            .into_response()
    };
    let response = Router::new()
        .fallback(handler)
        .layer(ServerLayer::new())
        .oneshot(Request::new(Body::empty()))
        .await
        .unwrap();
    assert_eq!(
        (response.status().as_u16(), response.headers()["x-should-retry"].to_str().unwrap()),
        (502, "false")
    );
}
