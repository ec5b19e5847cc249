//! `yanagi._core.grpc`: conversions for gRPC statuses. Codes are passed by name.

use pyo3::prelude::*;
use yanagi::components::Route;
use yanagi::grpc::{self, Code, Status};
use yanagi::http::header;

use crate::report::Report;

/// gRPC clients treat a code that they do not know as `UNKNOWN`.
fn parse_code(name: &str) -> Code {
    Code::from_name(name).unwrap_or(Code::Unknown)
}

/// `last` means that the RPC cannot be repeated.
#[pyfunction]
fn classify_status(code: &str, details: &str, pushback: Option<&str>, last: bool) -> Report {
    let report = Status { code: parse_code(code), details, pushback }.classify();
    Report(report.last(report.last || last))
}

#[pyfunction]
fn is_retryable_code(code: &str) -> bool {
    parse_code(code).is_retryable()
}

/// Returns the code and the pushback for the `status` and `headers` of a server's `Reply`.
#[pyfunction]
fn convert_reply(status: u16, headers: Vec<(String, String)>) -> (&'static str, Option<i32>) {
    let find_header = |name: &str| headers.iter().find(|header| header.0 == name);
    let retry_after_seconds = find_header(header::RETRY_AFTER).and_then(|(_, value)| value.parse().ok());
    let spent = find_header(header::SHOULD_RETRY).is_some();
    (Code::from_reply_status(status).name(), grpc::compute_pushback_ms(retry_after_seconds, spent))
}

/// The whole name is hashed, because the package in a path such as `/shop.v1.Stock/Get` contains a digit.
#[pyfunction]
fn compute_route(method: &str) -> u16 {
    Route::from_request(method, "").0
}

pub fn add_members(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add("PUSHBACK", grpc::PUSHBACK)?;
    module.add_function(wrap_pyfunction!(classify_status, module)?)?;
    module.add_function(wrap_pyfunction!(compute_route, module)?)?;
    module.add_function(wrap_pyfunction!(convert_reply, module)?)?;
    module.add_function(wrap_pyfunction!(is_retryable_code, module)?)
}
