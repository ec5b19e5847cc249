//! Conversions for the core's HTTP decisions.
//!
//! Header values cross the boundary as lines of one string, and an empty line is an absent header.

use alloc::vec::Vec;

use wasm_bindgen::prelude::wasm_bindgen;
use yanagi::http::header::{self, Header, Value};
use yanagi::http::server::{
    Admission, Exchange, Failure, FailureKind, HandlerResponse, IncomingRequest, Reply,
};
use yanagi::http::{self, Body, Redirect, Request, Response};
use yanagi::{Reason, UNLIMITED};
use yanagi_wasm_support::export_constants;

use crate::policy::POLICIES;
use crate::{call, ending, registers};

export_constants! {
    const IDEMPOTENCY_KEY_HEADER: &str = header::IDEMPOTENCY_KEY;
    const REQUEST_ID_HEADER: &str = header::REQUEST_ID;
    const RETRY_AFTER_HEADER: &str = header::RETRY_AFTER;
    const SHOULD_RETRY_HEADER: &str = header::SHOULD_RETRY;
    const TIMEOUT_HEADER: &str = header::TIMEOUT;
    const ACCEPTS_TIMEOUT_HEADER: &str = header::ACCEPTS_TIMEOUT;
    const ACCEPTS_TIMEOUT_VALUE: &str = header::ACCEPTS_TIMEOUT_VALUE;
    const SDK_RETRY_COUNT_HEADER: &str = header::SDK_RETRY_COUNT;
    const SDK_TIMEOUT_HEADER: &str = header::SDK_TIMEOUT;
    const KEYED_GRACE_MS: u32 = http::server::KEYED_GRACE_MS;
    const REQUEST_HEADERS: &[&str] = &IncomingRequest::HEADERS;
    const RESPONSE_HEADERS: &[&str] = &Response::HEADERS;
    const SAME_ORIGIN_HEADERS: &[&str] = Redirect::SAME_ORIGIN_HEADERS;
    const BODY_HEADERS: &[&str] = Redirect::BODY_HEADERS;
    const MAX_BUFFERED_BODY_BYTES: usize = Body::MAX_BUFFERED_BYTES;

    const REQUEST_IDEMPOTENT: u8 = 1;
    const REQUEST_READ_ONLY: u8 = 2;
    const REQUEST_KEYED: u8 = 4;
    const REQUEST_NEEDS_KEY: u8 = 8;
    /// Another attempt of the same call may have taken effect.
    const REQUEST_DUPLICATE: u8 = 16;

    const REDIRECT_PRESENT: u8 = 1;
    const REDIRECT_PROCESSED: u8 = 2;
    const REDIRECT_BECOMES_GET: u8 = 4;
    const REDIRECT_FOLLOWABLE: u8 = 8;

    /// These bits hold the `Reason` of a rejection.
    const FAILURE_REASON_MASK: u32 = 0xff;
    const FAILURE_PRESENT: u32 = 0x100;
    const FAILURE_TIMEOUT: u32 = 0x200;
    const FAILURE_REJECTION: u32 = 0x400;
    const FAILURE_WRAPPED: u32 = 0x800;
}

/// Returns a set of `REQUEST_*` flags.
#[wasm_bindgen]
pub fn classify_request(id: usize, method: &str, idempotency_key: &str) -> u8 {
    let has_key = http::has_idempotency_key(Some(idempotency_key.as_bytes()));
    let request = POLICIES.with(id, |entry| Request::new(entry.policy.config(), method, has_key));
    (u8::from(request.idempotent) * REQUEST_IDEMPOTENT)
        | (u8::from(request.read_only) * REQUEST_READ_ONLY)
        | (u8::from(request.keyed) * REQUEST_KEYED)
        | (u8::from(request.needs_key) * REQUEST_NEEDS_KEY)
}

#[wasm_bindgen]
pub fn needs_response_headers(status: u16) -> bool {
    Request::needs_response_headers(status)
}

/// Returns the packed report for a response. `header_values` corresponds to `RESPONSE_HEADERS`.
#[wasm_bindgen]
pub fn classify_response(
    id: usize,
    request_flags: u8,
    status: u16,
    header_values: &str,
    unix_ms: f64,
) -> u32 {
    let [idempotent, read_only, keyed, needs_key] =
        [REQUEST_IDEMPOTENT, REQUEST_READ_ONLY, REQUEST_KEYED, REQUEST_NEEDS_KEY]
            .map(|flag| request_flags & flag != 0);
    let request = Request { idempotent, read_only, keyed, needs_key };
    let response = Response::new(status, split_lines(header_values));
    let classify =
        if request_flags & REQUEST_DUPLICATE != 0 { Request::classify_duplicate } else { Request::classify };
    call::encode_report(
        POLICIES.with(id, |entry| classify(&request, entry.policy.config(), &response, unix_ms as u64)),
    )
}

#[wasm_bindgen]
pub fn classify_after_earlier_request(report_flags: u32) -> u32 {
    call::encode_report(http::classify_after_earlier_request(call::decode_report(report_flags, 0)))
}

#[wasm_bindgen]
pub fn forbids_client_retry(flags: u32, attempts: u32, retry_after_ms: u32) -> bool {
    ending::decode_ending(flags, attempts, retry_after_ms)
        .is_some_and(|ending| http::forbids_client_retry(&ending))
}

#[wasm_bindgen]
pub fn is_sdk_retry(header_value: &str) -> bool {
    http::is_sdk_retry(header_value.as_bytes())
}

/// Returns zero if the value is malformed.
#[wasm_bindgen]
pub fn parse_sdk_timeout(header_value: &str) -> u32 {
    http::parse_sdk_timeout(header_value.as_bytes()).unwrap_or(0)
}

/// Returns a set of `REDIRECT_*` flags.
#[wasm_bindgen]
pub fn classify_redirect(
    status: u16,
    method: &str,
    is_stream: bool,
    is_buffered: bool,
    redirect_count: u32,
) -> u8 {
    let body = match (is_stream, is_buffered) {
        (true, _) => Body::Stream,
        (_, true) => Body::Buffered,
        _ => Body::TooLarge,
    };
    Redirect::from_status(status, method, body, redirect_count).map_or(0, |redirect| {
        REDIRECT_PRESENT
            | (u8::from(redirect.processed) * REDIRECT_PROCESSED)
            | (u8::from(redirect.becomes_get) * REDIRECT_BECOMES_GET)
            | (u8::from(redirect.followable) * REDIRECT_FOLLOWABLE)
    })
}

#[wasm_bindgen]
pub fn propagates_to(id: usize, origin: &str) -> bool {
    POLICIES.with(id, |entry| entry.settings.propagates_to(origin))
}

#[wasm_bindgen]
pub fn is_hedging_enabled(id: usize) -> bool {
    POLICIES.with(id, |entry| entry.policy.config().hedge())
}

#[wasm_bindgen]
pub fn is_base_url(url: &str) -> bool {
    http::is_base_url(url)
}

#[wasm_bindgen]
pub fn is_request_id(value: &str) -> bool {
    http::parse_request_id(value.as_bytes()).is_some()
}

/// Writes the headers to the return buffer, and returns its length.
#[wasm_bindgen]
pub fn build_propagation_headers(attempt_number: u32, remaining_ms: u32, request_id: &str) -> usize {
    write_lines("", &mut http::build_propagation_headers(attempt_number, remaining_ms, request_id))
}

/// Writes the header for an origin that has sent [`ACCEPTS_TIMEOUT_HEADER`] to the return buffer, and returns its
/// length.
#[wasm_bindgen]
pub fn build_timeout_header(remaining_ms: u32, has_timeout: bool) -> usize {
    write_lines("", &mut http::build_timeout_header(remaining_ms, has_timeout).into_iter())
}

/// Returns the timeout that restarts when an attempt sends part of its body, or zero if its deadline is fixed.
#[wasm_bindgen]
pub fn compute_timeout_after_progress(id: usize, attempt_timeout_ms: u32, caller_remaining_ms: u32) -> u32 {
    POLICIES
        .with(id, |entry| {
            http::compute_timeout_after_progress(
                entry.policy.config(),
                attempt_timeout_ms,
                caller_remaining_ms,
            )
        })
        .unwrap_or(0)
}

#[wasm_bindgen]
pub fn is_client_side_failure(client_wait_ms: u32, attempt_timeout_ms: u32) -> bool {
    http::is_client_side_failure(client_wait_ms, attempt_timeout_ms)
}

/// Starts a server's exchange. `request` holds the method, the invocation id, then the `REQUEST_HEADERS`.
///
/// Writes the reply as [`write_reply`] does. If there is none, the return buffer holds the request id,
/// register 1 the timeout, and register 2 whether a disconnect stops retries.
#[wasm_bindgen]
pub fn handle_server_request(request: &str, invocation_remaining_ms: u32) -> usize {
    let (exchange, admission) = start_exchange(request, invocation_remaining_ms);
    registers::set_word(2, exchange.stops_retries_on_disconnect().into());
    match admission {
        Admission::Reject(reply) => write_reply(Some(reply)),
        Admission::Run { timeout_ms, request_id } => {
            registers::set_word(0, 0);
            registers::set_word(1, timeout_ms);
            registers::set_return_buffer(request_id.unwrap_or_default())
        }
    }
}

/// Writes the status and additional headers for the handler's response, as [`write_reply`] does.
#[wasm_bindgen]
#[allow(clippy::too_many_arguments, reason = "an ending crosses the boundary as three integers")]
pub fn handle_server_response(
    request: &str,
    status: u16,
    has_retry_after: bool,
    has_should_retry: bool,
    failure_flags: u32,
    ending_flags: u32,
    attempts: u32,
    retry_after_ms: u32,
    nested_flags: u32,
    nested_attempts: u32,
    nested_retry_after_ms: u32,
) -> usize {
    let failure = (failure_flags & FAILURE_PRESENT != 0)
        .then(|| decode_failure(failure_flags, ending_flags, attempts, retry_after_ms));
    let response = HandlerResponse { status, has_retry_after, has_should_retry, failure };
    let nested_calls = ending::decode_ending(nested_flags, nested_attempts, nested_retry_after_ms).into();
    write_reply(start_exchange(request, UNLIMITED).0.handle_response(&response, nested_calls))
}

/// Writes the reply to the handler's error, as [`write_reply`] does. Register 1 holds whether to log the
/// error. `sent_status` is zero until the response's headers are sent.
#[wasm_bindgen]
#[allow(clippy::too_many_arguments, reason = "an ending crosses the boundary as three integers")]
pub fn handle_server_error(
    request: &str,
    sent_status: u16,
    failure_flags: u32,
    ending_flags: u32,
    attempts: u32,
    retry_after_ms: u32,
    nested_flags: u32,
    nested_attempts: u32,
    nested_retry_after_ms: u32,
) -> usize {
    let (mut exchange, _) = start_exchange(request, UNLIMITED);
    if sent_status != 0 {
        exchange.handle_headers_sent(sent_status);
    }
    let error = decode_failure(failure_flags, ending_flags, attempts, retry_after_ms);
    let nested_calls = ending::decode_ending(nested_flags, nested_attempts, nested_retry_after_ms).into();
    let action = exchange.handle_error(&error, nested_calls);
    registers::set_word(1, action.log.into());
    write_reply(action.reply)
}

/// Each export rebuilds the exchange from `request`, so that an abandoned request leaks no memory here.
fn start_exchange(request: &str, invocation_remaining_ms: u32) -> (Exchange, Admission<'_>) {
    let [method, invocation_id, header_values @ ..] = split_lines::<7>(request);
    let method = method.and_then(|method| str::from_utf8(method).ok());
    Exchange::handle_request(&IncomingRequest {
        method,
        header_values,
        invocation_remaining_ms,
        invocation_id,
    })
}

fn decode_failure(flags: u32, ending_flags: u32, attempts: u32, retry_after_ms: u32) -> Failure {
    let kind = match Reason::from_number(flags & FAILURE_REASON_MASK) {
        Some(reason) if flags & FAILURE_REJECTION != 0 => FailureKind::Rejection(reason),
        _ if flags & FAILURE_TIMEOUT != 0 => FailureKind::Timeout,
        _ => FailureKind::Other,
    };
    let ending = ending::decode_ending(ending_flags, attempts, retry_after_ms);
    Failure { kind, wrapped: flags & FAILURE_WRAPPED != 0, ending }
}

/// Writes the status, or zero for `None`, to register 0, and the body and headers to the return buffer.
fn write_reply(reply: Option<Reply>) -> usize {
    registers::set_word(0, reply.map_or(0, |reply| reply.status.into()));
    reply.map_or(0, |reply| write_lines(reply.body, &mut reply.headers()))
}

/// Writes `body`, then a `name value` line for each header, to the return buffer. Returns its length.
fn write_lines<'a>(body: &str, headers: &mut dyn Iterator<Item = Header<'a>>) -> usize {
    let mut text = Vec::from(body);
    for (name, value) in headers {
        for part in [b"\n", name.as_bytes(), b" "] {
            text.extend_from_slice(part);
        }
        match value {
            Value::Text(value) => text.extend_from_slice(value.as_bytes()),
            Value::Integer(value) => append_integer(&mut text, value),
        }
    }
    registers::set_return_buffer(text)
}

/// Avoids `Display`, which would link `core::fmt` into the bundle.
fn append_integer(text: &mut Vec<u8>, value: u32) {
    let mut divisor = 10_u32.pow(value.checked_ilog10().unwrap_or(0));
    while divisor > 0 {
        text.push(b'0' + (value / divisor % 10) as u8);
        divisor /= 10;
    }
}

fn split_lines<const COUNT: usize>(text: &str) -> [Option<&[u8]>; COUNT] {
    let mut lines = text.as_bytes().split(|byte| *byte == b'\n');
    core::array::from_fn(|_| lines.next().filter(|line| !line.is_empty()))
}
