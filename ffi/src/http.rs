//! Classification of HTTP requests and responses, and deadline headers.

use core::ffi::c_char;
use core::mem::MaybeUninit;

use yanagi::components::Route;
use yanagi::http::{self, Request, Response};
use yanagi::{Outcome, UNLIMITED};

use crate::config::{ConfigRef, yanagi_config_t};
use crate::pointer::{Output, borrow_bytes, borrow_c_string, deref_input, read_bool};
use crate::status::*;
use crate::step::{yanagi_report_t, yanagi_step_t};

/// A header value, which need not be NUL-terminated. All zeros if the header is absent.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct yanagi_text_t {
    pub data: *const c_char,
    pub len: usize,
}

impl yanagi_text_t {
    unsafe fn to_bytes<'a>(self) -> Result<Option<&'a [u8]>> {
        Ok(Some(borrow_bytes(self.data.cast(), self.len)?).filter(|value| !value.is_empty()))
    }
}

/// The properties of a request that determine how it is retried.
#[repr(C)]
pub struct yanagi_http_request_t {
    /// Copy to the call options: the request may be resent after an attempt that may have taken effect.
    pub idempotent: MaybeUninit<bool>,
    /// Copy to the call options: a read-only endpoint can serve the request.
    pub read_only: MaybeUninit<bool>,
    /// The request has an `Idempotency-Key`, either supplied or generated.
    pub keyed: MaybeUninit<bool>,
    /// The caller must generate the `Idempotency-Key`, once for all attempts.
    pub needs_key: MaybeUninit<bool>,
}

unsafe fn read_request(request: *const yanagi_http_request_t) -> Result<Request> {
    let &yanagi_http_request_t { idempotent, read_only, keyed, needs_key } = deref_input(request)?;
    let (keyed, needs_key) = (read_bool(keyed), read_bool(needs_key));
    Ok(Request { idempotent: read_bool(idempotent), read_only: read_bool(read_only), keyed, needs_key })
}

/// A response's status code and the headers that affect retries.
#[repr(C)]
pub struct yanagi_http_response_t {
    /// From 100 to 999.
    pub status: u32,
    /// `Retry-After`
    pub retry_after: yanagi_text_t,
    /// `retry-after-ms`
    pub retry_after_ms: yanagi_text_t,
    /// `Date`
    pub date: yanagi_text_t,
    /// `x-should-retry`
    pub should_retry: yanagi_text_t,
}

/// The request headers that carry the client's timeout.
#[repr(C)]
pub struct yanagi_http_timeouts_t {
    /// `x-request-timeout-ms`
    pub request_timeout_ms: yanagi_text_t,
    /// `grpc-timeout`
    pub grpc_timeout: yanagi_text_t,
    /// `x-envoy-expected-rq-timeout-ms`
    pub envoy_timeout_ms: yanagi_text_t,
}

/// The response to send when a policy rejected a call made by the request handler.
#[repr(C)]
pub struct yanagi_http_rejection_t {
    pub status: u32,
    /// For `Retry-After`.
    pub retry_after_seconds: u32,
}

/// Computes a call's `route` from its `method` and its `target`, which is a URL or a path in UTF-8.
///
/// Sharing: free.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn yanagi_http_route(
    method: *const c_char,
    target: *const c_char,
    route: *mut u16,
) -> yanagi_status_t {
    let read_text = |text| str::from_utf8(borrow_c_string(text)?).map_err(|_| YANAGI_ERROR_RANGE);
    to_status(|| Output::new(route)?.set_value(Route::from_request(read_text(method)?, read_text(target)?).0))
}

/// Classifies a request by its `method`. `has_key` is whether it has a non-empty `Idempotency-Key`.
///
/// Sharing: free.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn yanagi_http_request(
    config: *const yanagi_config_t,
    method: *const c_char,
    has_key: bool,
    request: *mut yanagi_http_request_t,
) -> yanagi_status_t {
    to_status(|| {
        let method = str::from_utf8(borrow_c_string(method)?).unwrap_or_default();
        let Request { idempotent, read_only, keyed, needs_key } =
            Request::new(ConfigRef::new(config)?.as_config(), method, has_key);
        let [idempotent, read_only, keyed, needs_key] =
            [idempotent, read_only, keyed, needs_key].map(MaybeUninit::new);
        Output::new(request)?.set_value(yanagi_http_request_t { idempotent, read_only, keyed, needs_key })
    })
}

/// Classifies `response` and writes the report for attempt number `attempt`. `unix_ms` is the wall clock,
/// or zero on a device without one. Returns `YANAGI_ERROR_RANGE` for status 0, which many HTTP clients
/// report when no response arrived. After an error the report is an ambiguous failure, never a success.
///
/// Sharing: free.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn yanagi_http_classify(
    config: *const yanagi_config_t,
    request: *const yanagi_http_request_t,
    response: *const yanagi_http_response_t,
    attempt: u32,
    unix_ms: u64,
    report: *mut yanagi_report_t,
) -> yanagi_status_t {
    to_status(|| {
        Output::new(report)?.set_value(yanagi_report_t::from_report(attempt, Outcome::Ambiguous.into()))?;
        let &yanagi_http_response_t { status, retry_after, retry_after_ms, date, should_retry } =
            deref_input(response)?;
        let status @ 100..=999 = status else { return Err(YANAGI_ERROR_RANGE) };
        let response = Response {
            status: status as u16,
            retry_after: retry_after.to_bytes()?,
            retry_after_ms: retry_after_ms.to_bytes()?,
            date: date.to_bytes()?,
            should_retry: should_retry.to_bytes()?,
            ..Response::default()
        };
        let classified =
            read_request(request)?.classify(ConfigRef::new(config)?.as_config(), &response, unix_ms);
        Output::new(report)?.set_value(yanagi_report_t::from_report(attempt, classified))
    })
}

/// Returns the `x-request-timeout-ms` value for an attempt whose timeout is `timeout_ms`, less a margin for
/// the response's transit time. `YANAGI_UNLIMITED` means that the header must be omitted.
///
/// Sharing: free.
#[unsafe(no_mangle)]
pub extern "C" fn yanagi_http_forwarded_timeout(timeout_ms: u32) -> u32 {
    http::compute_forwarded_timeout(timeout_ms).unwrap_or(UNLIMITED)
}

/// Writes the shortest timeout in `headers`, or `YANAGI_UNLIMITED`, to `deadline_ms`, for the call options.
///
/// Sharing: free.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn yanagi_http_incoming_timeout(
    headers: *const yanagi_http_timeouts_t,
    deadline_ms: *mut u32,
) -> yanagi_status_t {
    to_status(|| {
        let &yanagi_http_timeouts_t { request_timeout_ms, grpc_timeout, envoy_timeout_ms } =
            deref_input(headers)?;
        let timeout_ms = http::parse_incoming_timeout(
            request_timeout_ms.to_bytes()?,
            grpc_timeout.to_bytes()?,
            envoy_timeout_ms.to_bytes()?,
        );
        Output::new(deadline_ms)?.set_value(timeout_ms.unwrap_or(UNLIMITED))
    })
}

/// Computes the response to `request` when a call made by its handler was rejected with the end step `end`.
///
/// Sharing: free.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn yanagi_http_rejection(
    request: *const yanagi_http_request_t,
    end: *const yanagi_step_t,
    rejection: *mut yanagi_http_rejection_t,
) -> yanagi_status_t {
    to_status(|| {
        let ending = yanagi_step_t::read_ending(end)?;
        Output::new(rejection)?.set_value(yanagi_http_rejection_t {
            status: http::select_rejection_status(&ending, &read_request(request)?).into(),
            retry_after_seconds: http::compute_retry_after_seconds(&ending),
        })
    })
}

/// Returns whether a response with `status` gets `x-should-retry: false` after its handler made a spent
/// call.
///
/// Sharing: free.
#[unsafe(no_mangle)]
pub extern "C" fn yanagi_http_marks_spent(status: u16) -> bool {
    http::is_retryable_status(status)
}
