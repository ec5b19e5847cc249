//! Converts a handler's error to a response.

use core::fmt;

use axum::body::Body;
use axum::response::{IntoResponse, Response};
use http::StatusCode;
use http::header::{CONTENT_ENCODING, CONTENT_LENGTH};

use crate::adapters::support::{BoxError, iterate_causes, set_header};
use crate::driver::{CallSummary, Error};
use crate::http::server::{Exchange, Failure, FailureKind, IncomingRequest, Reply};
use crate::scope::Scope;
use crate::{Ending, NestedCalls, UNLIMITED};

/// Any error, as the result of a handler: `?` converts to it.
///
/// If a call's timeout or rejection is among its causes, the response is 504, 503 or 429, and otherwise 500. An
/// unexpected error is logged with `tracing`, and never sent to the client.
#[derive(Debug)]
pub struct HandlerError(pub BoxError);

impl<E: Into<BoxError>> From<E> for HandlerError {
    fn from(error: E) -> Self {
        Self(error.into())
    }
}

impl IntoResponse for HandlerError {
    fn into_response(self) -> Response {
        let find_summary = |(depth, cause): (usize, &(dyn core::error::Error + 'static))| {
            // The summary is the source of the call's own error.
            cause
                .downcast_ref::<CallSummary>()
                .map(|summary| describe_timeout_or_rejection(summary, depth > 1))
        };
        let failure = iterate_causes(&*self.0).enumerate().find_map(find_summary).unwrap_or_else(|| {
            // The client's own error has no ending, so attribute it to the latest call that failed with one.
            let ending = Scope::current().get_nested_calls().ending();
            Failure {
                ending: ending.filter(|ending| ending.attempts > 0 && !ending.timed_out),
                ..Failure::default()
            }
        });
        create_response(failure, &Chain(&self.0))
    }
}

/// The response is the same as for a [`HandlerError`].
impl<E: fmt::Display> IntoResponse for Error<E> {
    fn into_response(self) -> Response {
        let failure = match &self {
            Self::Failed(..) => Failure { ending: Some(*self.ending()), ..Failure::default() },
            _ => describe_timeout_or_rejection(self.ending(), false),
        };
        create_response(failure, &self)
    }
}

struct Chain<'a>(&'a BoxError);

impl fmt::Display for Chain<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.0)?;
        iterate_causes(&**self.0).skip(1).try_for_each(|cause| write!(f, "; caused by: {cause}"))
    }
}

fn describe_timeout_or_rejection(ending: &Ending, wrapped: bool) -> Failure {
    let kind =
        if ending.attempts == 0 { FailureKind::Rejection(ending.reason) } else { FailureKind::Timeout };
    Failure { kind, wrapped, ending: Some(*ending) }
}

/// The extension by which the layers recognize a response that was made from an error.
#[derive(Clone, Copy, Debug)]
pub(super) struct RaisedError {
    pub(super) failure: Failure,
    /// What was applied to the response, without knowledge of the request.
    pub(super) reply: Option<Reply>,
}

impl RaisedError {
    /// Returns `None` if the application has chosen another status for the error.
    pub(super) fn find(response: &Response) -> Option<Self> {
        let is_unchanged = |error: &&Self| response.status() == error.reply.map_or(500, |reply| reply.status);
        response.extensions().get::<Self>().filter(is_unchanged).copied()
    }
}

fn create_response(failure: Failure, error: &dyn fmt::Display) -> Response {
    // The request is unknown here, so assume one that is not idempotent.
    let incoming = IncomingRequest {
        method: Some("POST"),
        header_values: [None; 5],
        invocation_remaining_ms: UNLIMITED,
        invocation_id: None,
    };
    let action = Exchange::handle_request(&incoming).0.handle_error(&failure, NestedCalls::new());
    if action.log {
        tracing::error!(target: "yanagi", request_id = crate::scope::request_id(), %error, "handler failed");
    }
    let mut response = (StatusCode::INTERNAL_SERVER_ERROR, "Internal Server Error").into_response();
    if let Some(reply) = &action.reply {
        replace_response(&mut response, reply);
    }
    response.extensions_mut().insert(RaisedError { failure, reply: action.reply });
    response
}

/// Applies a complete `reply`. The headers that other layers added remain.
pub(super) fn replace_response(response: &mut Response, reply: &Reply) {
    *response.body_mut() = Body::from(reply.body);
    for name in [CONTENT_ENCODING, CONTENT_LENGTH] {
        response.headers_mut().remove(name);
    }
    amend_response(response, reply);
}

/// Applies the status of `reply`, and those of its headers that are not yet set.
pub(super) fn amend_response(response: &mut Response, reply: &Reply) {
    *response.status_mut() = StatusCode::from_u16(reply.status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
    for (name, value) in reply.headers() {
        if !response.headers().contains_key(name) {
            set_header(response.headers_mut(), name, value);
        }
    }
}
