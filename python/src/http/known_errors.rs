//! Conversions for the core's table of known errors.

use pyo3::prelude::*;
use yanagi::database::Dialect;
use yanagi::http::{self, Redirect};
use yanagi::known_errors::{self, ErrorKind};

use crate::enums::parse_enum;
use crate::report::Report;

pub fn add_members(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(classify_after_earlier_request, module)?)?;
    module.add_function(wrap_pyfunction!(classify_error_kind, module)?)?;
    module.add_function(wrap_pyfunction!(classify_sql_error, module)?)?;
    module.add_function(wrap_pyfunction!(find_error_kind, module)?)?;
    module.add_function(wrap_pyfunction!(is_redirect_after_write, module)?)?;
    module.add_function(wrap_pyfunction!(is_sdk_retry, module)?)?;
    module.add_function(wrap_pyfunction!(resolve_aws_status, module)?)?;
    module.add_function(wrap_pyfunction!(select_cause, module)?)
}

#[pyfunction]
fn find_error_kind(package: &str, name: &str) -> Option<&'static str> {
    known_errors::python::find_kind(package, name).map(ErrorKind::name)
}

#[pyfunction]
fn select_cause(kinds: Vec<Option<String>>) -> Option<usize> {
    let kinds: Vec<_> = kinds.iter().map(|name| name.as_deref().and_then(ErrorKind::from_name)).collect();
    known_errors::select_cause(&kinds)
}

#[pyfunction]
fn classify_error_kind(kind: &str) -> PyResult<Option<Report>> {
    Ok(parse_enum!(ErrorKind, "kind", kind)?.to_report().map(Report))
}

#[pyfunction]
fn classify_sql_error(dialect: &str, code: &str, closed: bool, connecting: bool) -> PyResult<Option<Report>> {
    let dialect = parse_enum!(Dialect, "dialect", dialect)?;
    Ok(known_errors::classify_sql_error(dialect, code, closed, connecting)
        .map(|outcome| Report(outcome.into())))
}

#[pyfunction]
fn resolve_aws_status(code: &str, status: u16) -> u16 {
    known_errors::resolve_aws_status(code, status)
}

/// `was_retried` is whether the client has retried by itself, and not only followed a redirect.
#[pyfunction]
fn classify_after_earlier_request(report: &Report, was_retried: bool) -> Report {
    Report(http::classify_after_earlier_request(report.0).spent(report.0.spent || was_retried))
}

#[pyfunction]
fn is_redirect_after_write(status: u16, method: &str) -> bool {
    Redirect::follows_write(status, method)
}

#[pyfunction]
fn is_sdk_retry(header_value: &str) -> bool {
    http::is_sdk_retry(header_value.as_bytes())
}
