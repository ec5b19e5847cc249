//! Maps an attempt's response or error to a report.

use core::error::Error;
use core::fmt;
use std::io;
use std::string::ToString;
use std::sync::{Arc, Mutex};

use http::{Extensions, HeaderMap, StatusCode};

use super::request_body::Source;
use super::transfer::Transfer;
use crate::adapters::support::{get_header, iterate_causes, lock, read_unix_ms};
use crate::driver::{Classifier, TIMED_OUT};
use crate::http::{Request, Response, classify_after_earlier_request};
use crate::{Config, FinishedAttempt, Outcome, Report};

/// A client library's response.
pub(in crate::adapters) trait ClientResponse {
    fn get_status(&self) -> StatusCode;
    fn get_headers(&self) -> &HeaderMap;
    fn get_headers_mut(&mut self) -> &mut HeaderMap;
    fn get_extensions_mut(&mut self) -> &mut Extensions;

    /// Whether it is the response to a later request than the one that the attempt sent.
    fn is_redirected(&self) -> bool {
        false
    }
}

/// A client library's error.
pub(in crate::adapters) trait ClientError {
    fn classify(&self) -> Report;
    fn as_error(&self) -> &(dyn Error + 'static);
}

pub(in crate::adapters) fn read_response(status: StatusCode, headers: &HeaderMap) -> Response<'_> {
    Response::new(status.as_u16(), Response::HEADERS.map(|name| get_header(headers, name)))
}

/// Classifies an error from hyper, or from a service that wraps it.
pub(in crate::adapters) fn classify_transport_error(error: &(dyn Error + 'static)) -> Outcome {
    let is_connect_error = iterate_causes(error).any(|cause| {
        cause.downcast_ref().is_some_and(hyper_util::client::legacy::Error::is_connect)
            || cause
                .downcast_ref()
                .is_some_and(|cause: &io::Error| cause.kind() == io::ErrorKind::ConnectionRefused)
    });
    // Each TLS library has its own error type, but all of them name the certificate. Outer errors may hold the URL.
    let names_certificate =
        || find_root_cause(error).to_string().to_ascii_lowercase().contains("certificate");
    match is_connect_error {
        true if names_certificate() => Outcome::Permanent,
        true => Outcome::Transient,
        false => Outcome::Ambiguous,
    }
}

fn find_root_cause<'a>(error: &'a (dyn Error + 'static)) -> &'a (dyn Error + 'static) {
    iterate_causes(error).last().unwrap_or(error)
}

pub(super) struct HttpClassifier<'a> {
    pub(super) config: &'a Config,
    pub(super) request: Request,
    pub(super) source: &'a Source,
    /// Only an idempotent request with a buffered body is hedged, so any attempt's transfer serves for those.
    pub(super) latest_attempt: &'a Mutex<Option<(u32, Arc<Transfer>)>>,
    /// The number of finished attempts that provably had no effect.
    pub(super) unprocessed_count: u32,
}

impl HttpClassifier<'_> {
    /// `was_processed` is whether the server processed a request before the one that failed.
    fn adjust_report(&mut self, report: Report, was_processed: impl FnOnce(&Transfer) -> bool) -> Report {
        let Some((_, transfer)) = lock(self.latest_attempt).clone() else { return report };
        let mut report = transfer.attribute_failure(report);
        if !self.request.idempotent && was_processed(&transfer) {
            report = classify_after_earlier_request(report).unknown(true);
        }
        self.unprocessed_count +=
            u32::from(matches!(report.outcome, Outcome::Transient | Outcome::Throttled));
        // Only a transient failure proves that the transport has finished with a stream.
        let is_last =
            self.source.is_stream() && (report.outcome != Outcome::Transient || self.source.is_consumed());
        report.last(report.last || is_last)
    }
}

impl<R: ClientResponse, E: ClientError> Classifier<R, E> for HttpClassifier<'_> {
    fn classify_value(&mut self, value: &R) -> Option<Report> {
        if !Request::needs_response_headers(value.get_status().as_u16()) {
            return None;
        }
        let started_count = lock(self.latest_attempt).as_ref().map_or(1, |(number, _)| *number);
        let classify = if started_count - 1 > self.unprocessed_count {
            Request::classify_duplicate
        } else {
            Request::classify
        };
        let response = read_response(value.get_status(), value.get_headers());
        let report = classify(&self.request, self.config, &response, read_unix_ms());
        (report.outcome != Outcome::Success).then(|| self.adjust_report(report, |_| value.is_redirected()))
    }

    fn classify_error(&mut self, error: &E, attempt: &mut FinishedAttempt) {
        let report = error.classify();
        let report = report.unknown(report.unknown && !self.request.idempotent);
        attempt.classifier_report = Some(self.adjust_report(report, Transfer::was_body_released));
    }

    fn classify_timeout(&mut self) -> Report {
        self.adjust_report(TIMED_OUT, |_| false)
    }

    fn write_failure(result: &Result<R, E>, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match result {
            Ok(response) => write!(out, "status {}", response.get_status().as_u16()),
            // The outer errors may hold the URL, whose query may hold a secret.
            Err(error) => write!(out, "{}", find_root_cause(error.as_error())),
        }
    }
}
