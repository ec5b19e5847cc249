//! Both client adapters, over real connections.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::time::Duration;

use axum::http::Request;
use serde_json::{Value, json};
use yanagi::driver::Notice;
use yanagi::reqwest::Middleware;
use yanagi::{CallOptions, Outcome, Reason, Retryable, State, Step};

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn response_scenarios_match() {
    let scenarios: Value =
        serde_json::from_str(include_str!("../../../conformance/server/responses.json")).unwrap();
    for (scenario, adapter) in
        get_list(&scenarios).iter().flat_map(|scenario| ADAPTERS.map(|adapter| (scenario, adapter)))
    {
        let waited_ms = Arc::new(AtomicU32::new(0));
        let total = waited_ms.clone();
        let policy = create_policy(json!({})).listen(move |notice| {
            if let Notice::Step(Step::Wait(wait)) = notice {
                total.fetch_add(wait.ms, SeqCst);
            }
        });
        let server = Server::start(scenario["responses"].clone()).await;
        let request = build_request(&server.url, &scenario["request"]);
        let response = Client::new(adapter, &policy).send(request, "").await.unwrap();
        let (ending, expected, name) = (get_ending(&response), &scenario["expected"], &scenario["name"]);
        let should_retry = response.headers().get("x-should-retry").map(|value| value.to_str().unwrap());
        assert_eq!(
            json!([
                response.status().as_u16(),
                ending.reason.name(),
                ending.attempts,
                ending.unknown,
                should_retry
            ]),
            json!([
                expected["status"],
                expected["reason"],
                expected["attempts"],
                expected["unknown"] == true,
                expected["should_retry"]
            ]),
            "{name} with {adapter:?}"
        );
        let hint_ms = expected["hint_ms"].as_u64().unwrap_or(0) as u32;
        assert!(
            (hint_ms..=hint_ms + hint_ms / 4 + 4).contains(&waited_ms.load(SeqCst)),
            "{name} with {adapter:?}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn requests_are_repeated_only_if_that_is_safe() {
    let keyed = json!({"method": "POST", "headers": {"idempotency-key": "k"}});
    let cases = [
        (json!({}), json!({"status": 503}), 4),
        (json!({}), json!(null), 4),
        (json!({}), json!({"status": 404}), 1),
        (json!({}), json!({"status": 501}), 1),
        (json!({}), json!({"status": 503, "headers": {"x-should-retry": "false"}}), 1),
        (json!({"method": "PUT"}), json!({"status": 503}), 4),
        (json!({"method": "POST"}), json!({"status": 503}), 1),
        (json!({"method": "PATCH"}), json!(null), 1),
        (json!({"method": "POST"}), json!({"status": 429}), 4),
        (keyed.clone(), json!({"status": 503}), 4),
        (keyed, json!(null), 4),
    ];
    for (adapter, (request, response, expected_count)) in
        ADAPTERS.iter().flat_map(|adapter| cases.iter().map(move |case| (*adapter, case)))
    {
        let server = Server::start(json!([response])).await;
        let result = Client::new(adapter, &create_policy(json!({})))
            .send(build_request(&server.url, request), "payload")
            .await;
        assert_eq!(
            server.count_requests(),
            *expected_count,
            "{adapter:?}: {request} answered with {response}"
        );
        assert!(server.get_requests().iter().all(|request| request.body() == "payload"));
        match result {
            Ok(response) => assert_eq!(read_text(response).await, "response 0"),
            Err(_) => assert!(response.is_null()),
        }
    }
}

#[tokio::test(start_paused = true)]
async fn post_is_retried_if_nothing_was_sent() {
    let (_socket, url) = create_refusing_url();
    for adapter in ADAPTERS {
        let policy = create_policy(json!({"breaker": false}));
        let client = Client::new(adapter, &policy);
        client.post(&url).await.unwrap_err();
        client.send(Request::post(&url), reqwest::Body::wrap(stream_chunks(["a"]))).await.unwrap_err();
        assert_eq!(policy.counters().attempts, 8, "{adapter:?}");
    }
    let error =
        create_reqwest(Middleware::new(create_policy(json!({})))).post(&url).send().await.unwrap_err();
    assert!(error.is_connect(), "the error is reqwest's own");
}

#[tokio::test(start_paused = true)]
async fn redirected_post_is_not_repeated_when_the_next_request_fails() {
    let ((_socket, refusing_url), throttling) =
        (create_refusing_url(), Server::start(json!([{"status": 429}])).await);
    for (location, body) in [
        (&*refusing_url, Some("payload")),
        (&refusing_url, None),
        (&throttling.url, Some("payload")),
        ("/", None),
    ] {
        let server =
            Server::start(json!([{"status": 303, "headers": {"location": location}}, {"status": 429}])).await;
        let policy = create_policy(json!({}));
        let request = create_reqwest(Middleware::new(policy.clone())).post(&server.url);
        let _ = body.into_iter().fold(request, |request, body| request.body(body)).send().await;
        let post_count = server.get_requests().iter().filter(|request| request.method() == "POST").count();
        assert_eq!(
            (post_count, policy.counters().ending_count(Reason::OutcomeUnknown)),
            (1, 1),
            "{location}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn buffered_body_of_any_length_follows_a_307() {
    for len in [10, 3 << 20] {
        let target = Server::start(json!([{"status": 200}])).await;
        let server = Server::start(json!([{"status": 307, "headers": {"location": target.url}}])).await;
        let response = Client::new(Adapter::Reqwest, &create_policy(json!({})))
            .send(Request::post(&server.url), vec![0; len])
            .await;
        assert_eq!(response.unwrap().status(), 200);
        assert_eq!(Vec::from_iter(target.get_requests().iter().map(|request| request.body().len())), [len]);
    }
}

#[tokio::test(start_paused = true)]
async fn streamed_body_is_not_sent_again() {
    for (adapter, status) in
        ADAPTERS.into_iter().flat_map(|adapter| [(adapter, 503), (adapter, 429), (adapter, 421)])
    {
        let server = Server::start(json!([{"status": status}])).await;
        let body = reqwest::Body::wrap(stream_chunks(["a", "b"]));
        let response = Client::new(adapter, &create_policy(json!({})))
            .send(Request::put(&server.url), body)
            .await
            .unwrap();
        assert_eq!((response.status().as_u16(), get_ending(&response).attempts), (status, 1));
        assert_eq!(server.get_requests()[0].body(), "ab");
    }
}

#[tokio::test(start_paused = true)]
async fn generated_key_is_scoped_to_one_call() {
    for adapter in ADAPTERS {
        let server = Server::start(json!([{"status": 503}, {"status": 200}])).await;
        let client = Client::new(adapter, &create_policy(json!({"http": {"generate_key": true}})));
        for _ in 0..2 {
            assert_eq!(client.post(&server.url).await.unwrap().status(), 200);
        }
        let keys = Vec::from_iter(
            server.get_requests().iter().map(|request| request.headers()["idempotency-key"].clone()),
        );
        assert!(keys.len() == 3 && keys[0] == keys[1] && keys[1] != keys[2] && keys[0].len() == 36);
    }
}

#[tokio::test(start_paused = true)]
async fn policy_and_extension_override_the_defaults() {
    for adapter in ADAPTERS {
        let server = Server::start(json!([{"status": 404}])).await;
        let client =
            Client::new(adapter, &create_policy(json!({"http": {"statuses": [404], "methods": ["POST"]}})));
        assert_eq!(get_ending(&client.post(&server.url).await.unwrap()).attempts, 4);
        assert_eq!(get_ending(&client.get(&server.url).await.unwrap()).attempts, 1);
        let response = client.send(Request::get(&server.url).extension(IDEMPOTENT), "").await.unwrap();
        assert_eq!(get_ending(&response).attempts, 4);
    }
}

#[tokio::test(start_paused = true)]
async fn outer_policy_does_not_multiply_attempts() {
    for adapter in ADAPTERS {
        let server = Server::start(json!([{"status": 503}])).await;
        let (client, outer) = (Client::new(adapter, &create_policy(json!({}))), create_policy(json!({})));
        let get = || client.get(&server.url);
        let response =
            get.retry(&outer).idempotent().when_value(|response| response.status() == 503).await.unwrap();
        assert_eq!((response.status().as_u16(), server.count_requests()), (503, 4));
    }
}

#[tokio::test(start_paused = true)]
async fn health_is_tracked_for_each_origin() {
    for adapter in ADAPTERS {
        let (failing, healthy) =
            (Server::start(json!([{"status": 503}])).await, Server::start(json!([{}])).await);
        let policy =
            create_policy(json!({"name": "stock", "breaker": {"consecutive_failures": 2, "open": "1h"}}));
        let client = Client::new(adapter, &policy);
        assert_eq!(get_ending(&client.get(&failing.url).await.unwrap()).reason, Reason::CircuitOpen);
        assert_eq!(
            client.get(&failing.url).await.unwrap_err().to_string(),
            "stock: the call was rejected: circuit_open"
        );
        assert_eq!(client.get(&healthy.url).await.unwrap().status(), 200);
        assert_eq!([policy.state(), policy.for_origin(&healthy.url).state()], [State::Open, State::Closed]);
        assert_eq!((policy.counters().calls, policy.counters().rejections), (3, 1));

        policy.reset();
        assert_eq!(policy.state(), State::Closed);
        policy.open();
        assert!(client.get(&healthy.url).await.is_err());
        assert_eq!(policy.for_origin("http://new.example").state(), State::Open);
        policy.reset();
        policy.reconfigure(r#"{"retry": false, "timeout": false}"#.parse().unwrap());
        assert_eq!(get_ending(&client.get(&failing.url).await.unwrap()).reason, Reason::Attempts);
    }
}

#[tokio::test(start_paused = true)]
async fn origin_table_evicts_the_least_recently_used_idle_origin() {
    let policy = create_policy(json!({"http": {"max_origins": 2}, "concurrency": {"max": 1}}));
    let count_calls = |host: &str| policy.for_origin(&format!("http://{host}")).counters().calls;
    let busy = policy.for_origin("http://busy");
    let hang = || std::future::pending::<Result<(), ()>>();
    let mut call = Box::pin(hang.retry(&busy).idempotent().into_future());
    assert!(tokio::time::timeout(Duration::from_millis(1), &mut call).await.is_err());
    let idle = policy.for_origin("http://idle");
    (|| async { Ok::<_, ()>(()) }).retry(&idle).idempotent().await.unwrap();
    assert_eq!(["new", "busy", "idle"].map(count_calls), [0, 1, 0]);
    assert_eq!(policy.counters().calls, 2, "an evicted origin is still counted");
}

#[tokio::test(start_paused = true)]
async fn failing_route_does_not_reject_healthy_route() {
    for adapter in ADAPTERS {
        let server = Server::start(json!([{"status": 503}, {"status": 200}])).await;
        let breaker = json!({"consecutive_failures": 1, "open": "1h", "per_route": true});
        let client = Client::new(adapter, &create_policy(json!({"breaker": breaker})));
        assert_eq!(client.get(&format!("{}/reports/1", server.url)).await.unwrap().status(), 503);
        assert!(client.get(&format!("{}/reports/2", server.url)).await.is_err());
        assert_eq!(client.get(&format!("{}/orders", server.url)).await.unwrap().status(), 200);
    }
}

#[tokio::test(start_paused = true)]
async fn request_under_base_url_fails_over() {
    let (_socket, refusing_url) = create_refusing_url();
    for adapter in ADAPTERS {
        let backup = Server::start(json!([{}])).await;
        let endpoints = [0, 1].map(|priority| yanagi::components::Endpoint::new().priority(priority));
        let policy = create_policy(json!({})).endpoints(endpoints.into()).unwrap();
        let client =
            Client::with_base_urls(adapter, &policy, &[&refusing_url, &format!("{}/v2/", backup.url)]);
        assert_eq!(
            get_ending(&client.post(&format!("{refusing_url}/items?id=1")).await.unwrap()).attempts,
            2
        );
        assert_eq!(backup.get_requests()[0].uri(), "/v2/items?id=1");
        let error = Middleware::new(policy).base_urls([&backup.url]).unwrap_err();
        assert_eq!(error.to_string(), "base_urls has 1 entries, but the policy has 2 endpoints");
    }
    let error = Middleware::default().base_urls(["http://user:secret@stock"]).unwrap_err();
    assert!(error.to_string().starts_with("base_urls[0] must be") && !error.to_string().contains("secret"));
}

#[tokio::test(start_paused = true)]
async fn response_holds_its_permit_until_its_body_ends_or_is_dropped() {
    for adapter in ADAPTERS {
        let (server, (_socket, refusing_url)) = (Server::start(json!([{}])).await, create_refusing_url());
        let client = Client::new(adapter, &create_policy(json!({"concurrency": {"max": 1, "queue": 0}})));
        let response = client.get(&server.url).await.unwrap();
        assert_eq!(
            client.get(&server.url).await.unwrap_err().to_string(),
            "default: the call was rejected: overloaded"
        );
        assert_eq!(read_text(response).await, "response 0");
        drop(client.get(&server.url).await.unwrap());
        client.get(&server.url).await.unwrap();
        for _ in 0..2 {
            assert!(!client.get(&refusing_url).await.unwrap_err().to_string().contains("overloaded"));
        }
    }
    let server = Server::start(json!([{}])).await;
    let client = create_reqwest(Middleware::new(create_policy(json!({"concurrency": true}))));
    let response = client.get(format!("{}/items", server.url)).send().await.unwrap();
    assert_eq!((response.url().path(), response.content_length()), ("/items", Some(10)));
    assert!(response.remote_addr().is_some());
}

#[tokio::test]
async fn deadline_ends_call_without_response() {
    for adapter in ADAPTERS {
        let server = Server::start(json!(["hang"])).await;
        let client = Client::new(adapter, &create_policy(json!({"timeout": {"total": "50ms"}})));
        let message = client.get(&server.url).await.unwrap_err().to_string();
        assert_eq!(message, "default: attempt 1 timed out, and the call ended: deadline");
    }
}

#[tokio::test]
async fn hedged_response_is_readable() {
    for adapter in ADAPTERS {
        let server = Server::start(json!(["hang", {}])).await;
        let response = Client::new(adapter, &create_policy(json!({"hedge": {"after": "1ms"}})))
            .get(&server.url)
            .await
            .unwrap();
        assert_eq!((get_ending(&response).attempts, read_text(response).await), (2, "response 1".into()));
    }
}

#[tokio::test(start_paused = true)]
async fn classifier_retries_a_failed_response_from_plain_reqwest() {
    let client = reqwest::Client::builder().no_proxy().pool_idle_timeout(None).build().unwrap();
    let (policy, server) =
        (create_policy(json!({})), Server::start(json!([{"status": 503}, null, {}])).await);
    let response =
        policy.run(IDEMPOTENT, |_| client.get(&server.url).send(), yanagi::reqwest::classify).await;
    assert_eq!((response.unwrap().status().as_u16(), server.count_requests()), (200, 3));

    let server = Server::start(json!([{"status": 503}])).await;
    let response =
        policy.run(CallOptions::new(), |_| client.post(&server.url).send(), yanagi::reqwest::classify).await;
    assert_eq!((response.unwrap().status().as_u16(), server.count_requests()), (503, 1));
    let error = client.get(&server.url).send().await.unwrap().error_for_status().unwrap_err();
    assert_eq!(yanagi::reqwest::classify(&error).0.outcome, Outcome::Ambiguous);
}

#[tokio::test(start_paused = true)]
async fn classifier_does_not_repeat_a_redirected_post() {
    let client = reqwest::Client::builder().no_proxy().pool_idle_timeout(None).build().unwrap();
    let ((_socket, refusing_url), throttling) =
        (create_refusing_url(), Server::start(json!([{"status": 429}])).await);
    for location in [&refusing_url, &throttling.url] {
        let server = Server::start(json!([{"status": 303, "headers": {"location": location}}])).await;
        let send = |_| client.post(&server.url).send();
        let _ = create_policy(json!({})).run(CallOptions::new(), send, yanagi::reqwest::classify).await;
        assert_eq!(server.count_requests(), 1, "{location}");
    }
}

#[tokio::test(start_paused = true)]
async fn events_omit_the_url() {
    let (log, (_socket, url)) = (EventLog::start(), create_refusing_url());
    for adapter in ADAPTERS {
        Client::new(adapter, &create_policy(json!({})))
            .get(&format!("{url}/?token=secret"))
            .await
            .unwrap_err();
        let events = log.take();
        assert!(events[0].contains("refused") && !events.concat().contains("secret"), "{events:?}");
    }
}
