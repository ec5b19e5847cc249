//! Converts between HTTP responses and their stored form. Header values are stored as Latin-1.

use std::string::{String, ToString};
use std::vec::Vec;

use axum::body::Body;
use axum::response::Response;
use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};

use crate::adapters::support::set_header;
use crate::idempotency::codec::{Replay, allows_content_length, encode_credentials, encode_response};
use crate::idempotency::middleware::Problem;

pub(super) fn iterate_headers(headers: &HeaderMap) -> impl Iterator<Item = (&[u8], &[u8])> + Clone {
    // The iterator of a `HeaderMap` is not `Clone`.
    Vec::from_iter(headers.iter().map(|(name, value)| (name.as_str().as_bytes(), value.as_bytes())))
        .into_iter()
}

pub(super) fn encode(credentials: Option<[u8; 32]>, status: u16, headers: &HeaderMap, body: &[u8]) -> Bytes {
    let decode_latin1 =
        |value: &HeaderValue| value.as_bytes().iter().copied().map(char::from).collect::<String>();
    let headers = Vec::from_iter(headers.iter().map(|(name, value)| (name.as_str(), decode_latin1(value))));
    let mut bytes = Vec::new();
    encode_credentials(credentials, |chunk| bytes.extend_from_slice(chunk));
    let headers = headers.iter().map(|(name, value)| (*name, value.as_str()));
    encode_response(status, headers, body, |chunk| bytes.extend_from_slice(chunk));
    bytes.into_boxed_slice().into()
}

/// Returns `None` if `replay` is not a valid response.
pub(super) fn create_replay(replay: &Replay) -> Option<Response> {
    let mut response = Response::new(Body::from(Bytes::copy_from_slice(replay.body)));
    *response.status_mut() = StatusCode::from_u16(replay.status).ok()?;
    for (name, value) in replay.headers() {
        let value = value.to_string();
        let latin1: Result<Vec<u8>, _> = value.chars().map(u8::try_from).collect();
        let value = HeaderValue::try_from(latin1.unwrap_or_else(|_| value.into_bytes())).ok()?;
        response.headers_mut().append(HeaderName::try_from(name.to_string()).ok()?, value);
    }
    if allows_content_length(replay.status) {
        set_header(response.headers_mut(), "content-length", replay.body.len());
    }
    Some(response)
}

pub(super) fn create_problem(problem: Problem, documentation: Option<&str>) -> Response {
    let mut response = Response::new(Body::from(problem.to_json(documentation).to_string()));
    *response.status_mut() =
        StatusCode::from_u16(problem.status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
    for (name, value) in problem.headers() {
        set_header(response.headers_mut(), name, value);
    }
    response
}
