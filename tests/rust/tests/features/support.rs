use std::fmt::{Debug, Write};
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll};

use axum::body::{Body, Bytes};
use axum::http::{Request, Response, request};
use http_body::Frame;
use http_body_util::BodyExt;
use hyper_util::rt::TokioExecutor;
use serde_json::Value;
use tokio::net::{TcpListener, TcpSocket};
use tokio::sync::mpsc;
use tower::util::BoxCloneSyncService;
use tower::{BoxError, Layer, ServiceExt};
use tracing::span;
use yanagi::driver::tokio::Policy;
use yanagi::{CallOptions, Ending};

/// A policy with a backoff of 1 ms and no timeout, since a paused clock would expire one during real I/O.
pub fn create_policy(overrides: Value) -> Policy {
    let mut document = serde_json::json!({"retry": {"base": "1ms", "backoff": "constant"}, "timeout": false});
    document.as_object_mut().unwrap().extend(overrides.as_object().cloned().unwrap_or_default());
    serde_json::from_value(document).unwrap()
}

pub fn get_list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// The headers in an object, or in a list of pairs.
pub fn get_headers(value: &Value) -> Vec<(&str, &str)> {
    let members = value.as_object().into_iter().flatten().map(|(name, value)| (name.as_str(), value));
    let pairs = get_list(value).iter().map(|pair| (pair[0].as_str().unwrap(), &pair[1]));
    members.chain(pairs).map(|(name, value)| (name, value.as_str().unwrap())).collect()
}

/// Builds a request from its `method` (GET by default) and `headers`.
pub fn build_request(url: &str, json: &Value) -> request::Builder {
    let builder = Request::builder().uri(url).method(json["method"].as_str().unwrap_or("GET"));
    get_headers(&json["headers"])
        .into_iter()
        .fold(builder, |builder, (name, value)| builder.header(name, value))
}

/// Builds a response from its `status` (200 by default) and `headers`.
pub fn build_response(json: &Value, body: impl Into<Body>) -> Response<Body> {
    let builder = Response::builder().status(json["status"].as_u64().unwrap_or(200) as u16);
    let headers = get_headers(&json["headers"]).into_iter();
    headers.fold(builder, |builder, (name, value)| builder.header(name, value)).body(body.into()).unwrap()
}

pub async fn read_text(response: Response<Body>) -> String {
    String::from_utf8(response.into_body().collect().await.unwrap().to_bytes().into()).unwrap()
}

/// A body of unknown length.
pub struct ChannelBody(mpsc::UnboundedReceiver<Bytes>);

pub fn create_stream() -> (mpsc::UnboundedSender<Bytes>, ChannelBody) {
    let (sender, receiver) = mpsc::unbounded_channel();
    (sender, ChannelBody(receiver))
}

pub fn stream_chunks(chunks: impl IntoIterator<Item = impl Into<Bytes>>) -> ChannelBody {
    let (sender, body) = create_stream();
    chunks.into_iter().for_each(|chunk| sender.send(chunk.into()).unwrap());
    body
}

impl http_body::Body for ChannelBody {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        self.0.poll_recv(context).map(|chunk| chunk.map(Frame::data).map(Ok))
    }
}

pub async fn serve_router(router: axum::Router) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, router).into_future());
    url
}

/// A URL that refuses connections for as long as the socket exists.
pub fn create_refusing_url() -> (TcpSocket, String) {
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let url = format!("http://{}", socket.local_addr().unwrap());
    (socket, url)
}

pub struct Server {
    pub url: String,
    requests: Arc<Mutex<Vec<Request<Bytes>>>>,
}

impl Server {
    /// Sends each of `responses` in turn, and repeats the last. `null` drops the connection, and `"hang"` never responds.
    pub async fn start(responses: Value) -> Self {
        let requests = Arc::new(Mutex::new(Vec::new()));
        let log = requests.clone();
        let handler = async move |request: Request<Body>| {
            let (parts, body) = request.into_parts();
            let request = Request::from_parts(parts, body.collect().await.unwrap().to_bytes());
            let index = {
                let mut log = log.lock().unwrap();
                log.push(request);
                log.len().min(get_list(&responses).len()) - 1
            };
            match &responses[index] {
                Value::Null => std::panic::resume_unwind(Box::new(())),
                Value::String(_) => std::future::pending().await,
                response => build_response(response, format!("response {index}")),
            }
        };
        Self { url: serve_router(axum::Router::new().fallback(handler)).await, requests }
    }

    pub fn get_requests(&self) -> Vec<Request<Bytes>> {
        self.requests.lock().unwrap().clone()
    }

    pub fn count_requests(&self) -> usize {
        self.requests.lock().unwrap().len()
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Adapter {
    Reqwest,
    Tower,
}

pub const ADAPTERS: [Adapter; 2] = [Adapter::Reqwest, Adapter::Tower];

/// Either adapter, over a real client.
#[derive(Clone)]
pub struct Client(BoxCloneSyncService<Request<reqwest::Body>, Response<Body>, BoxError>);

impl Client {
    pub fn new(adapter: Adapter, policy: &Policy) -> Self {
        Self::with_base_urls(adapter, policy, &[])
    }

    pub fn with_base_urls(adapter: Adapter, policy: &Policy, urls: &[&str]) -> Self {
        if adapter == Adapter::Tower {
            let client = hyper_util::client::legacy::Client::builder(TokioExecutor::new()).build_http();
            let service =
                yanagi::tower::PolicyLayer::new(policy.clone()).base_urls(urls).unwrap().layer(client);
            return Self(BoxCloneSyncService::new(tower::service_fn(
                move |request: Request<reqwest::Body>| {
                    let response = service.clone().oneshot(request);
                    async { Ok(response.await?.map(Body::new)) }
                },
            )));
        }
        let client =
            create_reqwest(yanagi::reqwest::Middleware::new(policy.clone()).base_urls(urls).unwrap());
        Self(BoxCloneSyncService::new(tower::service_fn(move |request: Request<reqwest::Body>| {
            let client = client.clone();
            async move {
                let mut extensions = request.extensions().clone();
                let response = client.execute_with_extensions(request.try_into()?, &mut extensions).await?;
                Ok(Response::from(response).map(Body::new))
            }
        })))
    }

    pub async fn send(
        &self,
        request: request::Builder,
        body: impl Into<reqwest::Body>,
    ) -> Result<Response<Body>, BoxError> {
        self.0.clone().oneshot(request.body(body.into()).unwrap()).await
    }

    pub async fn get(&self, url: &str) -> Result<Response<Body>, BoxError> {
        self.send(Request::get(url), "").await
    }

    pub async fn post(&self, url: &str) -> Result<Response<Body>, BoxError> {
        self.send(Request::post(url), "payload").await
    }
}

pub fn create_reqwest(middleware: yanagi::reqwest::Middleware) -> reqwest_middleware::ClientWithMiddleware {
    // An idle timer would advance a paused clock.
    let builder = reqwest::Client::builder().no_proxy().pool_idle_timeout(None);
    reqwest_middleware::ClientBuilder::new(builder.build().unwrap()).with(middleware).build()
}

pub fn get_ending<B>(response: &Response<B>) -> Ending {
    *response.extensions().get().unwrap()
}

pub const IDEMPOTENT: CallOptions = CallOptions::new().idempotent(true);

/// Collects the events that yanagi emits on this thread, each as `LEVEL name=value...`.
#[derive(Clone, Default)]
pub struct EventLog(Arc<Mutex<Vec<String>>>);

thread_local! {
    static EVENT_LOG: EventLog = EventLog::default();
}

impl EventLog {
    /// The subscriber is global, because `tracing` caches each call site's interest for all threads.
    pub fn start() -> Self {
        static INSTALL: std::sync::Once = std::sync::Once::new();
        INSTALL.call_once(|| tracing::subscriber::set_global_default(Subscriber).unwrap());
        let log = EVENT_LOG.with(Self::clone);
        log.take();
        log
    }

    pub fn take(&self) -> Vec<String> {
        std::mem::take(&mut self.0.lock().unwrap())
    }
}

struct Subscriber;

impl tracing::Subscriber for Subscriber {
    fn enabled(&self, metadata: &tracing::Metadata<'_>) -> bool {
        metadata.target() == "yanagi"
    }

    fn event(&self, event: &tracing::Event<'_>) {
        let mut line = event.metadata().level().to_string();
        event.record(&mut |field: &tracing::field::Field, value: &dyn Debug| {
            write!(line, " {field}={value:?}").unwrap()
        });
        let _ = EVENT_LOG.try_with(|log| log.0.lock().unwrap().push(line));
    }

    fn new_span(&self, _: &span::Attributes<'_>) -> span::Id {
        span::Id::from_u64(1)
    }

    fn record(&self, _: &span::Id, _: &span::Record<'_>) {}
    fn record_follows_from(&self, _: &span::Id, _: &span::Id) {}
    fn enter(&self, _: &span::Id) {}
    fn exit(&self, _: &span::Id) {}
}
