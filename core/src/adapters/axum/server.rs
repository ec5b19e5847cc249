use core::task::{Context, Poll};
use std::boxed::Box;

use axum::response::{IntoResponse, Response};
use http::Request;
use tower_layer::Layer;
use tower_service::Service;

use super::detach::Detachable;
use super::error::{RaisedError, amend_response, replace_response};
use crate::adapters::support::{BoxFuture, generate_id, get_header, set_header};
use crate::http::header;
use crate::http::server::{Admission, Exchange, HandlerResponse, IncomingRequest};
use crate::scope::{self, Scope};
use crate::{NestedCalls, UNLIMITED};

/// Runs each request in a [scope](crate::scope) with the caller's deadline and request id.
///
/// If a call in the handler failed, it adds `x-should-retry: false` and `Retry-After` to a failed response as they
/// apply, and changes a 500 to 504, 503 or 429 after a timeout or a rejection. A request with an `Idempotency-Key`
/// continues for up to 5 minutes after its client disconnects.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct ServerLayer;

impl ServerLayer {
    /// The layer. Add it last, so that it is outside an [`IdempotencyLayer`](super::IdempotencyLayer).
    pub const fn new() -> Self {
        Self
    }
}

impl<S> Layer<S> for ServerLayer {
    type Service = ServerService<S>;

    fn layer(&self, inner: S) -> ServerService<S> {
        ServerService { inner }
    }
}

/// The service of a [`ServerLayer`].
#[derive(Clone, Debug)]
pub struct ServerService<S> {
    inner: S,
}

impl<S, B> Service<Request<B>> for ServerService<S>
where
    S: Service<Request<B>, Response: IntoResponse, Error: Send + 'static, Future: Send + 'static>,
{
    type Response = Response;
    type Error = S::Error;
    type Future = BoxFuture<'static, Result<Response, S::Error>>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(context)
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        let (exchange, admission) = Exchange::handle_request(&IncomingRequest {
            method: Some(request.method().as_str()),
            header_values: IncomingRequest::HEADERS.map(|name| get_header(request.headers(), name)),
            invocation_remaining_ms: UNLIMITED,
            invocation_id: None,
        });
        let scope = match admission {
            Admission::Run { timeout_ms, request_id } => {
                let request_id =
                    request_id.map(Into::into).or_else(scope::request_id).unwrap_or_else(generate_id);
                Scope::open_block(timeout_ms, Some(request_id))
            }
            Admission::Reject(reply) => {
                let mut response = Response::default();
                replace_response(&mut response, &reply);
                return Box::pin(core::future::ready(Ok(mark_response(response))));
            }
        };
        let response = scope.run(|| self.inner.call(request));
        let response = Box::pin(scope.clone().attach(async move {
            let mut response = response.await?.into_response();
            report_failure(&exchange, &mut response, scope.get_nested_calls());
            Ok(mark_response(response))
        }));
        // Dropping the future on a disconnect is what stops its retries.
        if exchange.stops_retries_on_disconnect() { response } else { Box::pin(Detachable(Some(response))) }
    }
}

fn mark_response(mut response: Response) -> Response {
    set_header(response.headers_mut(), header::ACCEPTS_TIMEOUT, header::ACCEPTS_TIMEOUT_VALUE);
    response
}

fn report_failure(exchange: &Exchange, response: &mut Response, nested_calls: NestedCalls) {
    if let Some(RaisedError { failure, reply: earlier_reply }) = RaisedError::find(response) {
        let reply = exchange.handle_error(&failure, nested_calls).reply;
        if let Some(reply) = reply.filter(|reply| Some(*reply) != earlier_reply) {
            for (name, _) in earlier_reply.iter().flat_map(|reply| reply.headers()) {
                response.headers_mut().remove(name);
            }
            replace_response(response, &reply);
        }
        return;
    }
    let handler_response = HandlerResponse {
        status: response.status().as_u16(),
        has_retry_after: response.headers().contains_key(header::RETRY_AFTER),
        has_should_retry: response.headers().contains_key(header::SHOULD_RETRY),
        failure: response.extensions().get::<RaisedError>().map(|error| error.failure),
    };
    if let Some(reply) = exchange.handle_response(&handler_response, nested_calls) {
        amend_response(response, &reply);
    }
}
