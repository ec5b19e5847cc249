//! Conversions for the core's HTTP decisions.

mod client;
mod headers;
mod known_errors;
mod server;

use pyo3::prelude::*;
use yanagi::http::server::IncomingRequest;
use yanagi::http::{POOL_TIMEOUT, Response, header};

use crate::report::Report;

pub fn add_members(module: &Bound<'_, PyModule>) -> PyResult<()> {
    known_errors::add_members(module)?;
    module.add_class::<client::OutgoingRequest>()?;
    module.add_class::<server::Exchange>()?;
    module.add_class::<server::Reply>()?;
    module.add_function(wrap_pyfunction!(client::attribute_failure, module)?)?;
    module.add_function(wrap_pyfunction!(client::classify_by_default_policy, module)?)?;
    module.add_function(wrap_pyfunction!(client::forbids_client_retry, module)?)?;
    module.add_function(wrap_pyfunction!(client::is_base_url, module)?)?;
    module.add_function(wrap_pyfunction!(client::limit_connect_timeout, module)?)?;
    module.add_function(wrap_pyfunction!(client::needs_response_headers, module)?)?;
    module.add("ACCEPTS_TIMEOUT", header::ACCEPTS_TIMEOUT)?;
    module.add("ACCEPTS_TIMEOUT_VALUE", header::ACCEPTS_TIMEOUT_VALUE)?;
    module.add("POOL_TIMEOUT", Report(POOL_TIMEOUT))?;
    module.add("IDEMPOTENCY_KEY", header::IDEMPOTENCY_KEY)?;
    module.add("SDK_RETRY_COUNT", header::SDK_RETRY_COUNT)?;
    module.add("SHOULD_RETRY", header::SHOULD_RETRY)?;
    module.add("REQUEST_HEADERS", IncomingRequest::HEADERS)?;
    module.add("RESPONSE_HEADERS", Response::HEADERS)
}
