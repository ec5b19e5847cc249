//! Conversions for HTTP clients.

use std::sync::Arc;

use pyo3::prelude::*;
use pyo3::types::PyList;
use yanagi::components::Route;
use yanagi::http::{self, Request, Response, header};
use yanagi::{Config, UNLIMITED};

use super::headers::{HeaderList, collect_headers, extract_bytes};
use crate::config::Settings;
use crate::ending::Ending;
use crate::report::Report;

/// The value of each of `RESPONSE_HEADERS`.
type HeaderValues<'py> = [Bound<'py, PyAny>; Response::HEADERS.len()];

/// The data that all attempts of one request share.
#[pyclass(frozen, module = "yanagi._core.http")]
pub struct OutgoingRequest {
    settings: Arc<yanagi::Settings>,
    request: Request,
    /// Whether the request has its own `x-request-timeout-ms`.
    has_timeout: bool,
    #[pyo3(get)]
    route: u16,
    /// The value of the request's own `x-request-id`, if it is valid.
    #[pyo3(get)]
    request_id: Option<String>,
    /// The remainder of the URL after an endpoint's base URL, if it is under one.
    #[pyo3(get)]
    endpoint_path: Option<String>,
    /// Whether an SDK sends this request as a retry, or `None` if the request is not from such an SDK.
    #[pyo3(get)]
    is_sdk_retry: Option<bool>,
}

#[pymethods]
impl OutgoingRequest {
    /// `headers` holds (name, value) tuples of `str` or `bytes`.
    #[new]
    fn new(
        settings: &Settings,
        method: &str,
        url: &str,
        headers: &Bound<'_, PyList>,
        base_urls: Vec<String>,
    ) -> PyResult<Self> {
        let (mut has_key, mut has_timeout, mut request_id, mut is_sdk_retry) = (false, false, None, None);
        for pair in headers {
            let (name, value): (Bound<PyAny>, Bound<PyAny>) = pair.extract()?;
            let name = extract_bytes(&name).unwrap_or_default();
            if name.eq_ignore_ascii_case(header::IDEMPOTENCY_KEY.as_bytes()) {
                has_key = http::has_idempotency_key(extract_bytes(&value).as_deref());
            } else if name.eq_ignore_ascii_case(header::TIMEOUT.as_bytes()) {
                has_timeout = true;
            } else if name.eq_ignore_ascii_case(header::REQUEST_ID.as_bytes()) {
                request_id =
                    extract_bytes(&value).as_deref().and_then(http::parse_request_id).map(String::from);
            } else if name.eq_ignore_ascii_case(header::SDK_RETRY_COUNT.as_bytes()) {
                is_sdk_retry = extract_bytes(&value).as_deref().map(http::is_sdk_retry);
            }
        }
        let request = Request::new(settings.0.config(), method, has_key);
        let endpoint_path = http::strip_base_url(url, &base_urls).map(String::from);
        let Route(route) = Route::from_request(method, url);
        Ok(Self {
            settings: settings.0.clone(),
            request,
            has_timeout,
            route,
            request_id,
            endpoint_path,
            is_sdk_retry,
        })
    }

    #[getter]
    fn idempotent(&self) -> bool {
        self.request.idempotent
    }

    #[getter]
    fn read_only(&self) -> bool {
        self.request.read_only
    }

    #[getter]
    fn needs_key(&self) -> bool {
        self.request.needs_key
    }

    /// Whether `http.propagate_to` lists any origin.
    #[getter]
    fn may_propagate(&self) -> bool {
        self.settings.origins().next().is_some()
    }

    #[getter]
    fn connect_timeout_ms(&self) -> u32 {
        self.settings.config().connect_timeout()
    }

    #[getter]
    fn limits_concurrency(&self) -> bool {
        self.settings.config().concurrency()
    }

    #[getter]
    fn idle_timeout_ms(&self) -> Option<u32> {
        Some(self.settings.config().idle_timeout()).filter(|ms| *ms != UNLIMITED)
    }

    fn compute_timeout_after_progress(
        &self,
        attempt_timeout_ms: Option<u32>,
        caller_remaining_ms: Option<u32>,
    ) -> Option<u32> {
        let caller_remaining_ms = caller_remaining_ms.unwrap_or(UNLIMITED);
        http::compute_timeout_after_progress(self.settings.config(), attempt_timeout_ms?, caller_remaining_ms)
    }

    /// Returns the header, if any, for an origin that has responded with `ACCEPTS_TIMEOUT`.
    fn build_timeout_header(&self, remaining_ms: Option<u32>) -> HeaderList {
        collect_headers(
            http::build_timeout_header(remaining_ms.unwrap_or(UNLIMITED), self.has_timeout).into_iter(),
        )
    }

    /// Returns no headers unless the origin of `url` is in `http.propagate_to`.
    fn build_propagation_headers(
        &self,
        url: &str,
        attempt_number: u32,
        remaining_ms: Option<u32>,
        request_id: &str,
    ) -> HeaderList {
        let headers =
            http::build_propagation_headers(attempt_number, remaining_ms.unwrap_or(UNLIMITED), request_id);
        if self.settings.propagates_to(url) { collect_headers(headers) } else { Vec::new() }
    }

    fn classify_response(&self, status: u16, header_values: HeaderValues<'_>, unix_ms: u64) -> Report {
        classify_response(status, &header_values, |response| {
            self.request.classify(self.settings.config(), response, unix_ms)
        })
    }

    /// Replaces `classify_response` if an earlier attempt may have taken effect.
    fn classify_duplicate(&self, status: u16, header_values: HeaderValues<'_>, unix_ms: u64) -> Report {
        classify_response(status, &header_values, |response| {
            self.request.classify_duplicate(self.settings.config(), response, unix_ms)
        })
    }
}

/// Classifies the response to a GET request under the default policy.
#[pyfunction]
pub fn classify_by_default_policy(status: u16, header_values: HeaderValues<'_>, unix_ms: u64) -> Report {
    let request = Request::new(&Config::DEFAULT, "GET", false);
    classify_response(status, &header_values, |response| {
        request.classify(&Config::DEFAULT, response, unix_ms)
    })
}

fn classify_response(
    status: u16,
    header_values: &HeaderValues<'_>,
    classify: impl FnOnce(&Response) -> yanagi::Report,
) -> Report {
    let header_values = header_values.each_ref().map(extract_bytes);
    let response = Response::new(status, header_values.each_ref().map(Option::as_deref));
    Report(classify(&response))
}

/// Returns `report`, marked as the client's failure if the attempt mostly waited on the client's side.
#[pyfunction]
pub fn attribute_failure(report: &Report, client_wait_ms: u32, attempt_timeout_ms: Option<u32>) -> Report {
    let mut report = report.0;
    report.client_side |=
        http::is_client_side_failure(client_wait_ms, attempt_timeout_ms.unwrap_or(UNLIMITED));
    Report(report)
}

/// `ending` is `None` if the call was interrupted before it ended.
#[pyfunction]
pub fn forbids_client_retry(ending: Option<&Ending>) -> bool {
    ending.is_some_and(|ending| http::forbids_client_retry(&ending.ending))
}

/// If false, a response with `status` is a success whatever its headers.
#[pyfunction]
pub fn needs_response_headers(status: u16) -> bool {
    Request::needs_response_headers(status)
}

#[pyfunction]
pub fn is_base_url(url: &str) -> bool {
    http::is_base_url(url)
}

/// Returns `None` if neither argument is finite.
#[pyfunction]
pub fn limit_connect_timeout(configured_ms: u32, remaining_ms: Option<u32>) -> Option<u32> {
    Some(http::limit_connect_timeout(configured_ms, remaining_ms.unwrap_or(UNLIMITED)))
        .filter(|ms| *ms != UNLIMITED)
}
