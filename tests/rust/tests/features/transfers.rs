//! The clients' rules that depend on time, over a mock transport and a paused clock.

use std::io;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::body::Body;
use axum::http::{HeaderMap, Request, Response};
use http_body_util::BodyExt;
use reqwest::ResponseBuilderExt;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};
use tower::{BoxError, Layer, ServiceExt, service_fn};
use yanagi::driver::Error;
use yanagi::driver::tokio::Policy;
use yanagi::scope::Scope;
use yanagi::tower::{PolicyLayer, RequestBody};
use yanagi::{Reason, State};

use crate::support::*;

const URL: &str = "http://stock.example.com/items";

/// A reqwest middleware that responds by itself, after `delay`, and records the request's headers.
#[derive(Clone, Default)]
struct MockTransport {
    delay: Duration,
    response: Value,
    headers: Arc<Mutex<HeaderMap>>,
}

impl MockTransport {
    async fn respond(self, headers: HeaderMap) -> Response<String> {
        *self.headers.lock().unwrap() = headers;
        sleep(self.delay).await;
        let builder = Response::builder().url(URL.parse().unwrap());
        let headers = get_headers(&self.response["headers"]).into_iter();
        headers
            .fold(builder, |builder, (name, value)| builder.header(name, value))
            .body(String::new())
            .unwrap()
    }

    fn create_client(&self, policy: Policy) -> reqwest_middleware::ClientWithMiddleware {
        fn coerce<F>(middleware: F) -> F
        where
            F: for<'a> Fn(
                reqwest::Request,
                &'a mut axum::http::Extensions,
                reqwest_middleware::Next<'a>,
            ) -> std::pin::Pin<
                Box<dyn Future<Output = reqwest_middleware::Result<reqwest::Response>> + Send + 'a>,
            >,
        {
            middleware
        }
        let transport = self.clone();
        let client = create_reqwest(yanagi::reqwest::Middleware::new(policy));
        let respond = coerce(move |request, _, _| {
            let response = transport.clone().respond(request.headers().clone());
            Box::pin(async { Ok(response.await.into()) })
        });
        reqwest_middleware::ClientBuilder::from_client(client).with(respond).build()
    }
}

#[tokio::test(start_paused = true)]
async fn propagation_scenarios_match() {
    let suite: Value =
        serde_json::from_str(include_str!("../../../conformance/server/scenarios.json")).unwrap();
    for (scenario, adapter) in get_list(&suite["propagation"])
        .iter()
        .flat_map(|scenario| ADAPTERS.map(|adapter| (scenario, adapter)))
    {
        let mut document = scenario.get("policy").cloned().unwrap_or(json!({}));
        if scenario["listed"] == true {
            document["http"] = json!({"propagate_to": ["http://stock.example.com"]});
        }
        let policy: Policy = serde_json::from_value(document).unwrap();
        let response = if scenario["marked"] == true {
            json!({"headers": {"x-accepts-request-timeout": "1"}})
        } else {
            json!({})
        };
        let transport = MockTransport { response, ..MockTransport::default() };
        for _ in 0..2 {
            let request = build_request(URL, scenario).body(String::new()).unwrap();
            if adapter == Adapter::Reqwest {
                transport.create_client(policy.clone()).execute(request.try_into().unwrap()).await.unwrap();
            } else {
                let transport = transport.clone();
                let inner = service_fn(move |request: Request<RequestBody>| {
                    let response = transport.clone().respond(request.headers().clone());
                    async { Ok::<_, BoxError>(response.await) }
                });
                PolicyLayer::new(policy.clone()).layer(inner).oneshot(request).await.unwrap();
            }
        }
        let headers = transport.headers.lock().unwrap();
        let sent =
            Value::from_iter(headers.iter().map(|(name, value)| (name.as_str(), value.to_str().unwrap())));
        assert_eq!(sent, scenario["expected"], "{} with {adapter:?}", scenario["name"]);
    }
}

#[tokio::test(start_paused = true)]
async fn request_timeout_extends_only_an_unwritten_timeout() {
    let transport = MockTransport { delay: Duration::from_secs(20), ..MockTransport::default() };
    for (document, timeout_s, expected) in
        [("{}", 25, true), ("{}", 5, false), (r#"{"timeout": {"attempt": "10s"}}"#, 25, false)]
    {
        let request = transport
            .create_client(document.parse().unwrap())
            .get(URL)
            .timeout(Duration::from_secs(timeout_s));
        assert_eq!(request.send().await.is_ok(), expected, "{document} with {timeout_s} s");
    }
}

/// Uploads `chunk_count` chunks, one every `interval_s`, to a server that reads them all.
async fn upload(policy: &Policy, chunk_count: u32, interval_s: u64) -> Result<(), Error<BoxError>> {
    let (sender, body) = create_stream();
    tokio::spawn(async move {
        for _ in 0..chunk_count {
            sleep(Duration::from_secs(interval_s)).await;
            let _ = sender.send("chunk".into());
        }
    });
    let inner = service_fn(async |request: Request<RequestBody>| {
        request.collect().await.map(|_| Response::new(Body::empty()))
    });
    PolicyLayer::new(policy.clone())
        .layer(inner)
        .oneshot(Request::put(URL).body(body).unwrap())
        .await
        .map(drop)
}

#[tokio::test(start_paused = true)]
async fn steady_upload_ends_only_at_a_written_timeout_or_the_callers_deadline() {
    upload(&Policy::default(), 20, 4).await.unwrap();
    let start = Instant::now();
    Scope::with_timeout(Duration::from_secs(25)).attach(upload(&Policy::default(), 20, 4)).await.unwrap_err();
    assert_eq!(start.elapsed().as_secs(), 25);
    upload(&r#"{"timeout": {"attempt": "10s"}}"#.parse().unwrap(), 20, 4).await.unwrap_err();
    assert_eq!(start.elapsed().as_secs(), 35);
}

#[tokio::test(start_paused = true)]
async fn only_a_stalled_server_opens_the_breaker() {
    let policy: Policy = r#"{"breaker": {"consecutive_failures": 1, "open": "1h"}}"#.parse().unwrap();
    upload(&policy, 1, 60).await.unwrap_err();
    assert_eq!(policy.state(), State::Closed);
    let transport = MockTransport { delay: Duration::from_secs(60), ..MockTransport::default() };
    transport.create_client(policy.clone()).get(URL).send().await.unwrap_err();
    assert_eq!(policy.state(), State::Open);
}

#[tokio::test(start_paused = true)]
async fn wait_for_inner_service_sends_nothing_and_spares_the_breaker() {
    #[derive(Clone)]
    struct NeverReady;
    impl tower::Service<Request<RequestBody>> for NeverReady {
        type Response = Response<Body>;
        type Error = BoxError;
        type Future = std::future::Pending<Result<Response<Body>, BoxError>>;

        fn poll_ready(&mut self, _: &mut std::task::Context<'_>) -> std::task::Poll<Result<(), BoxError>> {
            std::task::Poll::Pending
        }

        fn call(&mut self, _: Request<RequestBody>) -> Self::Future {
            unreachable!()
        }
    }
    let policy: Policy =
        r#"{"timeout": {"attempt": "1s"}, "breaker": {"consecutive_failures": 1}}"#.parse().unwrap();
    let request = Request::post(URL).body(Body::from("payload")).unwrap();
    let ending =
        *PolicyLayer::new(policy.clone()).layer(NeverReady).oneshot(request).await.unwrap_err().ending();
    assert_eq!((ending.attempts, ending.unknown, policy.state()), (4, false, State::Closed));
}

#[tokio::test(start_paused = true)]
async fn certificate_error_is_not_retried() {
    for (message, expected) in [
        ("invalid peer certificate: UnknownIssuer", Reason::Permanent),
        ("tls handshake eof", Reason::Attempts),
    ] {
        let connector = service_fn(move |_| {
            std::future::ready(Err::<hyper_util::rt::TokioIo<tokio::net::TcpStream>, _>(io::Error::other(
                message,
            )))
        });
        let client = hyper_util::client::legacy::Client::builder(hyper_util::rt::TokioExecutor::new())
            .build(connector);
        let service = PolicyLayer::new(create_policy(json!({}))).layer(client);
        let error = service.oneshot(Request::post(URL).body(Body::empty()).unwrap()).await.unwrap_err();
        assert_eq!(error.ending().reason, expected);
    }
}
