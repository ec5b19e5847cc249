//! The server's side of one request: its deadline and id, and the response when the handler fails.

use super::deadline::{compute_forwarded_timeout, parse_incoming_timeout};
use super::header::{self, Header, Value};
use super::request::{Request, has_idempotency_key, method_uses_key, parse_request_id};
use crate::{Config, Ending, MAX_DURATION, NestedCalls, Reason, UNLIMITED};

/// The status that frameworks send when a handler raises an error.
const INTERNAL_SERVER_ERROR: u16 = 500;
const GATEWAY_TIMEOUT: u16 = 504;
/// How long a request with an `Idempotency-Key` may outlast its caller's deadline, so that a retry can replay it.
pub const KEYED_GRACE_MS: u32 = 5 * 60_000;

/// A request, or a serverless invocation, as the server received it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct IncomingRequest<'a> {
    /// `None` for an invocation that expects no HTTP response.
    pub method: Option<&'a str>,
    /// The value of each of [`HEADERS`](Self::HEADERS), in that order.
    pub header_values: [Option<&'a [u8]>; 5],
    /// The time until the serverless platform stops the invocation, or [`UNLIMITED`].
    pub invocation_remaining_ms: u32,
    /// The serverless platform's id for the invocation.
    pub invocation_id: Option<&'a [u8]>,
}

impl IncomingRequest<'_> {
    /// The request headers that the server reads.
    pub const HEADERS: [&'static str; 5] = [
        header::TIMEOUT,
        header::GRPC_TIMEOUT,
        header::ENVOY_TIMEOUT,
        header::IDEMPOTENCY_KEY,
        header::REQUEST_ID,
    ];
}

/// How the host starts to serve a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Admission<'a> {
    /// Run the handler in a scope with these parameters.
    Run {
        /// The scope's timeout, or [`UNLIMITED`].
        timeout_ms: u32,
        /// If `None`, the host inherits the id of the enclosing scope or generates one.
        request_id: Option<&'a str>,
    },
    /// The caller's deadline has expired. Send this reply without running the handler.
    Reject(Reply),
}

/// The type of the first timeout or rejection in an error's chain of causes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum FailureKind {
    /// The chain contains neither.
    #[default]
    Other,
    /// The timeout error of a call or a deadline.
    Timeout,
    /// The error of a call that was rejected for this reason.
    Rejection(Reason),
}

/// An error that the handler raised, or a failed upstream response that it returned.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Failure {
    /// Whether it is, or was caused by, a timeout or a rejection.
    pub kind: FailureKind,
    /// Whether that timeout or rejection is only a cause of the error that the handler raised.
    pub wrapped: bool,
    /// The ending that a call attached to it or to its causes.
    pub ending: Option<Ending>,
}

/// A response that the handler or its framework is about to send.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct HandlerResponse {
    /// The status code.
    pub status: u16,
    /// Whether the application set `Retry-After`.
    pub has_retry_after: bool,
    /// Whether the application set `x-should-retry`.
    pub has_should_retry: bool,
    /// The failure that it reports, if the host can see that. Most frameworks hide it from middleware.
    pub failure: Option<Failure>,
}

/// A complete response, or the status and additional headers for the handler's response.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reply {
    /// The status code.
    pub status: u16,
    /// The body of a complete response. It is empty for a HEAD request.
    pub body: &'static str,
    content_length: Option<u32>,
    retry_after_seconds: Option<u32>,
    spent: bool,
}

impl Reply {
    /// Returns the headers to set.
    pub fn headers(&self) -> impl Iterator<Item = Header<'static>> + use<> {
        let headers = [
            self.content_length.map(|_| ("content-type", Value::Text("text/plain"))),
            self.content_length.map(|length| ("content-length", Value::Integer(length))),
            self.retry_after_seconds.map(|seconds| (header::RETRY_AFTER, Value::Integer(seconds))),
            self.spent.then_some((header::SHOULD_RETRY, Value::Text("false"))),
        ];
        headers.into_iter().flatten()
    }

    fn differs_from(&self, status: u16) -> bool {
        self.status != status || self.retry_after_seconds.is_some() || self.spent
    }
}

/// What the host does with an error that the handler raised.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ErrorAction {
    /// The complete response to send. If `None` and `log` is set, the host raises the error again.
    pub reply: Option<Reply>,
    /// Whether the server must log the error. A timeout or rejection that the response reports is not logged.
    pub log: bool,
}

/// The state machine for one request to a server. The host adds [`header::ACCEPTS_TIMEOUT`] to every response.
///
/// ```
/// use yanagi::http::server::{Exchange, HandlerResponse, IncomingRequest};
/// use yanagi::{Ending, NestedCalls, Reason, ScopeKind, UNLIMITED};
///
/// let (exchange, _admission) = Exchange::handle_request(&IncomingRequest {
///     method: Some("GET"),
///     header_values: [None; 5],
///     invocation_remaining_ms: UNLIMITED,
///     invocation_id: None,
/// });
/// // A call in the handler is rejected, and the framework turns the error into a 500.
/// let mut nested_calls = NestedCalls::new();
/// nested_calls.handle_call_end(Ending::new(Reason::RateLimited, 0), ScopeKind::Block);
/// let response = HandlerResponse { status: 500, ..HandlerResponse::default() };
/// assert_eq!(exchange.handle_response(&response, nested_calls).map(|reply| reply.status), Some(429));
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Exchange {
    request: Request,
    is_head: bool,
    state: State,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum State {
    NotHttp,
    AwaitingResponse,
    HeadersSent { status: u16 },
}

impl Exchange {
    /// Starts the exchange for `incoming`.
    pub fn handle_request<'a>(incoming: &IncomingRequest<'a>) -> (Self, Admission<'a>) {
        let [timeout, grpc_timeout, envoy_timeout, key, request_id] = incoming.header_values;
        let method = incoming.method.unwrap_or_default();
        let exchange = Self {
            request: Request::new(&Config::DEFAULT, method, has_idempotency_key(key)),
            is_head: method.eq_ignore_ascii_case("HEAD"),
            state: if incoming.method.is_some() { State::AwaitingResponse } else { State::NotHttp },
        };
        let is_replayable = exchange.request.keyed && method_uses_key(method);
        let caller_ms = match parse_incoming_timeout(timeout, grpc_timeout, envoy_timeout) {
            Some(ms @ 1..) if is_replayable => ms.saturating_add(KEYED_GRACE_MS).min(MAX_DURATION),
            ms => ms.unwrap_or(UNLIMITED),
        };
        // An invocation needs time to return its result, so it keeps the same margin as an HTTP client.
        let timeout_ms =
            caller_ms.min(compute_forwarded_timeout(incoming.invocation_remaining_ms).unwrap_or(UNLIMITED));
        if timeout_ms == 0 && exchange.state != State::NotHttp {
            let expired = Failure { kind: FailureKind::Rejection(Reason::Deadline), ..Failure::default() };
            let reply = exchange.build_reply(INTERNAL_SERVER_ERROR, &expired, NestedCalls::new());
            return (exchange, Admission::Reject(exchange.add_body(reply)));
        }
        let request_id =
            [request_id, incoming.invocation_id].into_iter().flatten().find_map(parse_request_id);
        (exchange, Admission::Run { timeout_ms, request_id })
    }

    /// Whether the handler's calls must start no further retry once the caller has disconnected. A request with an
    /// `Idempotency-Key` continues, because the caller's own retry can replay its response.
    pub fn stops_retries_on_disconnect(&self) -> bool {
        self.state == State::AwaitingResponse && !self.request.keyed
    }

    /// Returns the status and additional headers for `response`, or `None` to send it unchanged.
    pub fn handle_response(&self, response: &HandlerResponse, nested_calls: NestedCalls) -> Option<Reply> {
        if self.state != State::AwaitingResponse || !is_retryable_status(response.status) {
            return None;
        }
        // If the framework hid the error, attribute the response to the latest call that failed.
        let failure =
            response.failure.unwrap_or(Failure { ending: nested_calls.ending(), ..Failure::default() });
        let mut reply = self.build_reply(response.status, &failure, nested_calls);
        // Never override a header that the application set.
        reply.retry_after_seconds = reply.retry_after_seconds.filter(|_| !response.has_retry_after);
        reply.spent &= !response.has_should_retry;
        reply.differs_from(response.status).then_some(reply)
    }

    /// Records that a response with `status` was sent, and can no longer be replaced.
    pub fn handle_headers_sent(&mut self, status: u16) {
        if self.state == State::AwaitingResponse {
            self.state = State::HeadersSent { status };
        }
    }

    /// Returns the action for an error that the handler raised.
    pub fn handle_error(&self, error: &Failure, nested_calls: NestedCalls) -> ErrorAction {
        let reply = self.build_reply(INTERNAL_SERVER_ERROR, error, nested_calls);
        // An error that wraps a timeout or a rejection may be a bug in the handler's own error handling.
        let expected = error.kind != FailureKind::Other && !error.wrapped;
        match self.state {
            State::AwaitingResponse if reply.differs_from(INTERNAL_SERVER_ERROR) => {
                ErrorAction { reply: Some(self.add_body(reply)), log: !expected }
            }
            State::HeadersSent { status } => {
                ErrorAction { reply: None, log: !expected || status != reply.status }
            }
            State::AwaitingResponse | State::NotHttp => ErrorAction { reply: None, log: true },
        }
    }

    /// Returns the status and headers for a response with `status` that reports `failure`.
    fn build_reply(&self, status: u16, failure: &Failure, nested_calls: NestedCalls) -> Reply {
        let nested = nested_calls.ending();
        let ending = failure.ending.map(|ending| nested.map_or(ending, |nested| ending.merge(&nested)));
        let kind = match (failure.kind, ending) {
            // Any other status is the application's choice.
            _ if status != INTERNAL_SERVER_ERROR => FailureKind::Other,
            (FailureKind::Other, Some(ending)) if is_rejection(&ending) => {
                FailureKind::Rejection(ending.reason)
            }
            (FailureKind::Other, Some(ending)) if ending.timed_out => FailureKind::Timeout,
            (kind, _) => kind,
        };
        let hint_ms = ending.and_then(|ending| ending.retry_after_ms);
        let is_final = nested.is_some_and(|ending| is_final_unknown(&ending));
        let (status, hint_ms) = match kind {
            FailureKind::Other | FailureKind::Rejection(_) if is_final => (status, None),
            FailureKind::Other => (status, hint_ms),
            FailureKind::Timeout => (GATEWAY_TIMEOUT, hint_ms),
            FailureKind::Rejection(reason) => {
                (select_rejection_status(&Ending::new(reason, 0), &self.request), hint_ms.or(Some(0)))
            }
        };
        let spent = ending.or(nested).is_some_and(|ending| ending.spent);
        Reply {
            status,
            body: "",
            content_length: None,
            retry_after_seconds: hint_ms.map(round_up_to_seconds),
            spent,
        }
    }

    fn add_body(&self, reply: Reply) -> Reply {
        let body = match reply.status {
            429 => "Too Many Requests",
            503 => "Service Unavailable",
            GATEWAY_TIMEOUT => "Gateway Timeout",
            _ => "Internal Server Error",
        };
        Reply { body: if self.is_head { "" } else { body }, content_length: Some(body.len() as u32), ..reply }
    }
}

fn is_rejection(ending: &Ending) -> bool {
    use Reason::{CircuitOpen, Deadline, Overloaded, RateLimited};
    ending.attempts == 0 && matches!(ending.reason, CircuitOpen | Overloaded | RateLimited | Deadline)
}

/// Whether a retry of the request cannot succeed, as when the idempotency middleware has kept its key.
fn is_final_unknown(ending: &Ending) -> bool {
    ending.reason == Reason::OutcomeUnknown && ending.unknown && ending.spent
}

fn round_up_to_seconds(ms: u32) -> u32 {
    ms.div_ceil(1000).max(1)
}

/// Returns the status for `request` when its handler fails because a call was rejected with `ending`.
///
/// Clients retry any request after a 429, and the handler may have had side effects before the rejection,
/// so only an idempotent request gets a 429.
pub const fn select_rejection_status(ending: &Ending, request: &Request) -> u16 {
    match ending.reason {
        Reason::Overloaded | Reason::RateLimited if request.idempotent => 429,
        Reason::Deadline => GATEWAY_TIMEOUT,
        _ => 503,
    }
}

/// Returns the `Retry-After` for a rejection: the hint of `ending`, rounded up to at least one second.
pub fn compute_retry_after_seconds(ending: &Ending) -> u32 {
    round_up_to_seconds(ending.retry_after_ms.unwrap_or(0))
}

/// Whether clients retry a response with `status`, so that it needs `x-should-retry: false` after a spent call.
pub const fn is_retryable_status(status: u16) -> bool {
    matches!(status, 408 | 429 | 500..)
}
