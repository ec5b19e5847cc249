//! `Idempotency-Key`, through an axum router, on both kinds of store.

use std::collections::{HashMap, VecDeque};
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::body::Body;
use axum::http::Request;
use axum::response::{IntoResponse, Response};
use axum::{Extension, Router};
use http_body_util::BodyExt;
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};
use tower::{BoxError, Layer, ServiceExt};
use yanagi::axum::{HandlerError, IdempotencyLayer, MemoryStore, Run, ServerLayer, Store, Swap, Swapped};
use yanagi::idempotency::durable::compute_record_key;
use yanagi::{CallOptions, Outcome};

use crate::support::*;

/// A map whose swaps have the `faults` of the execution scenarios, in order.
#[derive(Default)]
struct MapStore {
    values: Mutex<HashMap<String, Vec<u8>>>,
    faults: Mutex<VecDeque<String>>,
    swap_count: AtomicU32,
}

impl MapStore {
    fn apply_swap(&self, swap: Swap<'_>) -> Swapped {
        let mut values = self.values.lock().unwrap();
        let actual = values.get(swap.key).cloned();
        match swap.value {
            _ if actual.as_deref() != swap.expected => return Swapped::Conflict(actual),
            Some(value) => values.insert(swap.key.into(), value.into()),
            None => values.remove(swap.key),
        };
        Swapped::Applied
    }

    fn edit_record(&self, edit: impl Fn(&mut Vec<u8>)) {
        self.values.lock().unwrap().values_mut().for_each(edit);
    }
}

impl Store for MapStore {
    async fn swap(&self, swap: Swap<'_>) -> Result<Swapped, BoxError> {
        self.swap_count.fetch_add(1, SeqCst);
        let fault = self.faults.lock().unwrap().pop_front().unwrap_or_default();
        match fault.as_str() {
            "fail" => return Err("unavailable".into()),
            "dropped" => return Ok(Swapped::Applied),
            "late" => sleep(Duration::from_secs(10)).await,
            "twice" | "lost_reply" => drop(self.apply_swap(swap)),
            _ => {}
        }
        if fault == "lost_reply" { Err("no reply".into()) } else { Ok(self.apply_swap(swap)) }
    }
}

/// Makes the protected call of this `name`, and discards its error.
async fn make_call(name: &str) {
    let policy = create_policy(json!({"retry": false}));
    if name == "write_rejected" {
        policy.open();
    }
    let outcome = match name {
        "write_refused" => Outcome::Transient,
        "nested_unknown" => Outcome::Ambiguous,
        _ => Outcome::Permanent,
    };
    let operation = |_| async { if name.ends_with("succeeded") { Ok(()) } else { Err(()) } };
    let _ =
        policy.run(CallOptions::new().idempotent(name.starts_with("read")), operation, |()| outcome).await;
}

#[track_caller]
fn assert_fields(actual: &Value, expected: &Value, context: &str) {
    match expected.as_object() {
        Some(fields) => fields
            .iter()
            .for_each(|(name, field)| assert_fields(&actual[name], field, &format!("{context}: {name}"))),
        None => assert_eq!(actual, expected, "{context}"),
    }
}

async fn serve_request(layer: IdempotencyLayer, request: &Value) -> Value {
    let (seen, response) = (Arc::new(Mutex::new(json!({"handler_ran": false}))), request["response"].clone());
    let shared = seen.clone();
    let handler = move |run: Option<Extension<Run>>, body: String| async move {
        *shared.lock().unwrap() =
            json!({"handler_ran": true, "key": run.as_ref().map(|run| run.key()), "request_body": body});
        if response["begin_effect"] == true {
            run.unwrap().begin_effect().unwrap();
        }
        for name in get_list(&response["calls"]) {
            make_call(name.as_str().unwrap()).await;
        }
        if response["raise"] == true {
            return HandlerError::from("failed").into_response();
        }
        let expand = |chunk: &Value| {
            chunk.as_str().map_or_else(|| "x".repeat(chunk.as_u64().unwrap() as usize), Into::into)
        };
        match get_list(&response["chunks"]) {
            [chunk] if response.get("headers").is_none() => build_response(&response, expand(chunk)),
            chunks => build_response(&response, Body::new(stream_chunks(chunks.iter().map(expand)))),
        }
    };
    let body = request["body"].as_str().unwrap_or_default();
    let builder = build_request(request["target"].as_str().unwrap_or("/"), request)
        .method(request["method"].as_str().unwrap_or("POST"));
    let request = builder.header("content-length", body.len()).body(Body::from(body.to_owned())).unwrap();
    // The layer is outside the router, which would add a `Content-Length` that hyper omits from a 204.
    let response = layer.layer(Router::new().fallback(handler)).oneshot(request).await.unwrap();
    let mut result = seen.lock().unwrap().clone();
    assert!(result["handler_ran"] == false || result["request_body"] == body);
    result["status"] = response.status().as_u16().into();
    result["headers"] = response
        .headers()
        .iter()
        .map(|(name, value)| (name.as_str(), String::from_utf8_lossy(value.as_bytes())))
        .collect();
    let body = read_text(response).await;
    result["title"] =
        serde_json::from_str::<Value>(&body).map_or(Value::Null, |problem| problem["title"].clone());
    result["body"] = body.into();
    result
}

#[tokio::test(start_paused = true)]
async fn middleware_scenarios_match() {
    let scenarios: Value =
        serde_json::from_str(include_str!("../../../conformance/idempotency/middleware.json")).unwrap();
    for scenario in get_list(&scenarios) {
        let (store, options, requests) =
            (Arc::new(MapStore::default()), &scenario["options"], get_list(&scenario["requests"]));
        let mut layers = vec![IdempotencyLayer::new("conformance", store.clone())];
        if requests.iter().all(|request| request["store_fails"] != true) {
            layers.push(IdempotencyLayer::new("conformance", MemoryStore::default()));
        }
        for layer in layers {
            let mut layer = layer
                .unwrap()
                .required(options["required"] == true)
                .marks_effect(options["marks_effect"] == true);
            if let Some(limit) = options["body_limit"].as_u64() {
                layer = layer.body_limit(limit);
            }
            if let Some(name) = options["caller_header"].as_str().map(String::from) {
                layer = layer.caller(move |parts| {
                    parts.headers.get(&name).map_or("", |value| value.to_str().unwrap()).into()
                });
            }
            for (index, request) in requests.iter().enumerate() {
                *store.faults.lock().unwrap() =
                    vec!["fail".into(); if request["store_fails"] == true { 10 } else { 0 }].into();
                let context = format!("{}, request {index}", scenario["name"]);
                assert_fields(&serve_request(layer.clone(), request).await, &request["expect"], &context);
            }
        }
    }
}

/// Whether a request can express `call`. The layer has no lookup function, `release_on`, `resolve` or function names.
fn is_expressible(call: &Value) -> bool {
    ["lookup", "protected", "function", "resolve"].iter().all(|key| call.get(key).is_none())
        && !get_list(&call["handler"]).contains(&json!("raise_listed"))
}

async fn run_execution(store: Arc<MapStore>, call: Value, index: usize) -> Value {
    let options = &call["options"];
    let layer = IdempotencyLayer::new("conformance", store.clone()).unwrap().caller(|_| String::new());
    let layer =
        layer.marks_effect(options["marks_effect"] == true).rerun_unknown(options["on_unknown"] == "rerun");
    let layer = layer.lease(Duration::from_millis(options["lease_ms"].as_u64().unwrap_or(60_000))).unwrap();
    if call["expire_lease"] == true {
        store.edit_record(|value| value[3..11].fill(0));
    }
    *store.faults.lock().unwrap() =
        get_list(&call["faults"]).iter().map(|fault| fault.as_str().unwrap().into()).collect();
    store.swap_count.store(0, SeqCst);
    let (run_count, log) = (Arc::new(AtomicU32::new(0)), EventLog::start());
    let (shared_store, shared_count, actions) = (store.clone(), run_count.clone(), call["handler"].clone());
    let handler = move |Extension(run): Extension<Run>| async move {
        shared_count.fetch_add(1, SeqCst);
        for action in get_list(&actions) {
            match action.as_str().unwrap() {
                "begin_effect" => run.begin_effect()?,
                "take_over" => shared_store.edit_record(|value| value[11] = !value[11]),
                "wait_for_lease_loss" => {
                    while run.begin_effect().is_ok() {
                        sleep(Duration::from_millis(1)).await;
                    }
                }
                "raise" => return Err(HandlerError::from("failed")),
                name => make_call(name).await,
            }
        }
        Ok(index.to_string())
    };
    let request = Request::post("/")
        .header("idempotency-key", "k")
        .body(Body::from(call["payload"].as_str().unwrap_or_default().to_owned()));
    let deadline = call["deadline_ms"].as_u64().map_or(Duration::MAX, Duration::from_millis);
    let response = Router::new().fallback(handler).layer(layer).oneshot(request.unwrap());
    let response = yanagi::scope::Scope::with_timeout(deadline).attach(response).await.unwrap();
    let (status, is_replay) =
        (response.status().as_u16(), response.headers().contains_key("idempotent-replayed"));
    let body = read_text(response).await;
    sleep(Duration::from_secs(3600)).await;
    let events = log.take().concat();
    let outcome = match status {
        200 if is_replay => "replay",
        200 => "succeeded",
        409 => "in_flight",
        422 => "mismatch",
        500 if body.contains("unknown") => "unknown",
        500 => "failed",
        _ if events.contains("timed_out") => "timed_out",
        _ => "store_failed",
    };
    let key = String::from_iter(
        compute_record_key(b"conformance", b"\nk").unwrap().map(|byte| format!("{byte:02x}")),
    );
    let record = store.values.lock().unwrap().get(&key).cloned();
    json!({
        "outcome": outcome,
        "result": body.parse::<u32>().ok(),
        "handler_ran": run_count.load(SeqCst) == 1,
        "swap_count": store.swap_count.load(SeqCst),
        "record": record.as_ref().map_or("absent", |value| yanagi::idempotency::Status::from_number(value[1].into()).unwrap().name()),
        "effect": record.map(|value| ["unrecorded", "not_observed", "observed"][usize::from(value[67])]),
        "warns": events.contains("marks_effect"),
    })
}

#[tokio::test(start_paused = true)]
async fn execution_scenarios_match() {
    let scenarios: Value =
        serde_json::from_str(include_str!("../../../conformance/idempotency/execution.json")).unwrap();
    let mut call_count = 0;
    for scenario in get_list(&scenarios) {
        let store = Arc::new(MapStore::default());
        for (index, call) in
            get_list(&scenario["calls"]).iter().take_while(|call| is_expressible(call)).enumerate()
        {
            let context = format!("{}, call {index}", scenario["name"]);
            assert_fields(
                &run_execution(store.clone(), call.clone(), index).await,
                &call["expect"],
                &context,
            );
            call_count += 1;
        }
    }
    assert!(call_count >= 40, "{call_count}");
}

/// An application whose handler counts its runs, and then calls `respond`.
struct App {
    router: Router,
    run_count: Arc<AtomicU32>,
}

impl App {
    fn new<F: Future<Output = Response> + Send>(
        store: MemoryStore,
        respond: impl Fn() -> F + Clone + Send + Sync + 'static,
    ) -> Self {
        let run_count = Arc::new(AtomicU32::new(0));
        let shared_count = run_count.clone();
        let handler = move || async move {
            shared_count.fetch_add(1, SeqCst);
            respond().await
        };
        Self {
            router: Router::new().fallback(handler).layer(IdempotencyLayer::new("test", store).unwrap()),
            run_count,
        }
    }

    fn post(&self, key: &str) -> impl Future<Output = Response> + use<> {
        let response = self
            .router
            .clone()
            .oneshot(Request::post("/").header("idempotency-key", key).body(Body::empty()).unwrap());
        async { response.await.unwrap() }
    }
}

#[tokio::test(start_paused = true)]
async fn handler_outlasts_its_lease_and_its_client() {
    let app = App::new(MemoryStore::default(), async || {
        sleep(Duration::from_secs(200)).await;
        "charged".into_response()
    });
    assert!(timeout(Duration::from_secs(1), app.post("k")).await.is_err());
    sleep(Duration::from_secs(150)).await;
    assert_eq!(app.post("k").await.status(), 409);
    sleep(Duration::from_secs(50)).await;
    assert_eq!((read_text(app.post("k").await).await, app.run_count.load(SeqCst)), ("charged".into(), 1));
}

#[tokio::test(start_paused = true)]
async fn handler_that_hangs_after_a_disconnect_leaves_the_outcome_unknown() {
    let app = App::new(MemoryStore::default(), std::future::pending);
    assert!(timeout(Duration::from_secs(1), app.post("k")).await.is_err());
    sleep(Duration::from_secs(301)).await;
    assert!(read_text(app.post("k").await).await.contains("The outcome is unknown"));
}

#[tokio::test(start_paused = true)]
async fn panic_leaves_the_outcome_unknown() {
    let app = App::new(MemoryStore::default(), async || std::panic::resume_unwind(Box::new(())));
    assert!(tokio::spawn(app.post("k")).await.unwrap_err().is_panic());
    assert!(read_text(app.post("k").await).await.contains("The outcome is unknown"));
    assert_eq!(app.run_count.load(SeqCst), 1);
}

#[tokio::test(start_paused = true)]
async fn stream_is_sent_as_it_comes_and_finished_after_a_disconnect() {
    for (content_type, expected) in
        [("text/plain", "ab"), ("text/event-stream", "The response was not stored")]
    {
        let app = App::new(MemoryStore::default(), move || async move {
            let (sender, body) = create_stream();
            tokio::spawn(async move {
                let _ = sender.send("a".into());
                sleep(Duration::from_secs(10)).await;
                let _ = sender.send("b".into());
            });
            ([("content-type", content_type)], Body::new(body)).into_response()
        });
        let mut response = timeout(Duration::from_secs(1), app.post("k")).await.unwrap();
        assert_eq!(response.frame().await.unwrap().unwrap().into_data().unwrap(), "a");
        assert!(timeout(Duration::from_secs(1), response.frame()).await.is_err());
        drop(response);
        sleep(Duration::from_secs(20)).await;
        assert!(read_text(app.post("k").await).await.contains(expected));
    }
}

#[tokio::test(start_paused = true)]
async fn full_memory_store_rejects_a_new_key_until_it_may_evict() {
    for store in [MemoryStore::new(2, u64::MAX), MemoryStore::new(100, 1)] {
        let app = App::new(store, async || "charged".into_response());
        assert_eq!(
            [app.post("a").await.status(), app.post("b").await.status(), app.post("a").await.status()],
            [200, 503, 200]
        );
        sleep(Duration::from_secs(301)).await;
        assert_eq!((app.post("b").await.status().as_u16(), app.run_count.load(SeqCst)), (200, 2));
    }
}

#[tokio::test(start_paused = true)]
async fn failure_that_keeps_its_key_does_not_invite_a_retry() {
    let mut app = App::new(MemoryStore::default(), async || HandlerError::from("failed").into_response());
    app.router = app.router.layer(ServerLayer::new());
    let response = app.post("k").await;
    assert_eq!(
        (response.status().as_u16(), response.headers()["x-should-retry"].to_str().unwrap()),
        (500, "false")
    );
}

#[tokio::test]
async fn client_that_times_out_gets_the_replay() {
    let app = App::new(MemoryStore::default(), async || {
        sleep(Duration::from_millis(400)).await;
        "charged".into_response()
    });
    let url = serve_router(app.router.clone().layer(ServerLayer::new())).await;
    let retry = json!({"max_attempts": 50, "base": "200ms", "backoff": "constant"});
    let policy = create_policy(
        json!({"retry": retry, "breaker": false, "timeout": {"attempt": "200ms", "total": "60s"}, "http": {"generate_key": true}}),
    );
    let response = Client::new(Adapter::Reqwest, &policy).post(&url).await.unwrap();
    assert_eq!((read_text(response).await, app.run_count.load(SeqCst)), ("charged".into(), 1));
}
