//! Conversions for the server's state machine.

use pyo3::prelude::*;
use pyo3::types::PyList;
use yanagi::http::header;
use yanagi::http::server::{self, Admission, Failure, FailureKind, HandlerResponse, IncomingRequest};
use yanagi::{NestedCalls, Reason, UNLIMITED};

use super::headers::{HeaderList, collect_headers, extract_bytes};
use crate::ending::Ending;

/// The kind ("timeout", a rejection's reason, or None), whether it is wrapped, and the attached ending.
type FailureTuple<'py> = (Option<String>, bool, Option<Bound<'py, Ending>>);

/// A complete response, or the status and additional headers for the application's response.
#[pyclass(frozen, module = "yanagi._core.http")]
pub struct Reply(server::Reply);

#[pymethods]
impl Reply {
    #[getter]
    fn status(&self) -> u16 {
        self.0.status
    }

    #[getter]
    fn headers(&self) -> HeaderList {
        collect_headers(self.0.headers())
    }

    #[getter]
    fn body(&self) -> &'static str {
        self.0.body
    }
}

/// The state machine for one request to a server.
#[pyclass(module = "yanagi._core.http")]
pub struct Exchange {
    exchange: server::Exchange,
    rejection: Option<server::Reply>,
    #[pyo3(get)]
    timeout_ms: Option<u32>,
    #[pyo3(get)]
    request_id: Option<String>,
}

#[pymethods]
impl Exchange {
    /// `header_values` holds the value of each of `REQUEST_HEADERS`.
    #[new]
    fn new(
        method: Option<&str>,
        header_values: [Bound<'_, PyAny>; 5],
        invocation_remaining_ms: Option<i64>,
        invocation_id: &Bound<'_, PyAny>,
    ) -> Self {
        let header_values = header_values.each_ref().map(extract_bytes);
        let invocation_id = extract_bytes(invocation_id);
        let (exchange, admission) = server::Exchange::handle_request(&IncomingRequest {
            method,
            header_values: header_values.each_ref().map(Option::as_deref),
            invocation_remaining_ms: invocation_remaining_ms
                .map_or(UNLIMITED, |ms| ms.clamp(0, UNLIMITED.into()) as u32),
            invocation_id: invocation_id.as_deref(),
        });
        match admission {
            Admission::Run { timeout_ms, request_id } => Self {
                exchange,
                rejection: None,
                timeout_ms: (timeout_ms != UNLIMITED).then_some(timeout_ms),
                request_id: request_id.map(String::from),
            },
            Admission::Reject(reply) => {
                Self { exchange, rejection: Some(reply), timeout_ms: None, request_id: None }
            }
        }
    }

    /// The reply to send without running the handler, if any.
    #[getter]
    fn rejection(&self) -> Option<Reply> {
        self.rejection.map(Reply)
    }

    #[getter]
    fn stops_retries_on_disconnect(&self) -> bool {
        self.exchange.stops_retries_on_disconnect()
    }

    fn handle_response(
        &self,
        status: u16,
        header_names: &Bound<'_, PyList>,
        failure: Option<FailureTuple<'_>>,
        nested_ending: Option<&Ending>,
    ) -> Option<Reply> {
        let has_header = |expected: &str| {
            let is_expected = |name: &[u8]| name.eq_ignore_ascii_case(expected.as_bytes());
            header_names.iter().any(|name| extract_bytes(&name).as_deref().is_some_and(is_expected))
        };
        let response = HandlerResponse {
            status,
            has_retry_after: has_header(header::RETRY_AFTER),
            has_should_retry: has_header(header::SHOULD_RETRY),
            failure: failure.map(to_failure),
        };
        self.exchange.handle_response(&response, to_nested_calls(nested_ending)).map(Reply)
    }

    fn handle_headers_sent(&mut self, status: u16) {
        self.exchange.handle_headers_sent(status);
    }

    /// Returns the reply to send, if any, and whether the server must log the error.
    fn handle_error(&self, error: FailureTuple<'_>, nested_ending: Option<&Ending>) -> (Option<Reply>, bool) {
        let action = self.exchange.handle_error(&to_failure(error), to_nested_calls(nested_ending));
        (action.reply.map(Reply), action.log)
    }
}

fn to_failure((kind, wrapped, ending): FailureTuple<'_>) -> Failure {
    let kind = match kind.as_deref() {
        Some("timeout") => FailureKind::Timeout,
        reason => reason.and_then(Reason::from_name).map_or(FailureKind::Other, FailureKind::Rejection),
    };
    Failure { kind, wrapped, ending: ending.map(|ending| ending.get().ending) }
}

fn to_nested_calls(ending: Option<&Ending>) -> NestedCalls {
    ending.map(|ending| ending.ending).into()
}
