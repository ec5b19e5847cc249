//! Attempt classification.

use wasm_bindgen::prelude::wasm_bindgen;
use yanagi::{FinishedAttempt, ResultKind};
use yanagi_wasm_support::export_constants;

use crate::{call, ending};

export_constants! {
    const RESULT_VALUE: u32 = ResultKind::Value as u32;
    const RESULT_ERROR: u32 = ResultKind::Error as u32;
    const RESULT_NESTED_TIMEOUT: u32 = ResultKind::NestedTimeout as u32;
    const RESULT_NESTED_REJECTION: u32 = ResultKind::NestedRejection as u32;
}

/// Returns the encoded report of [`FinishedAttempt::classify`].
#[wasm_bindgen]
#[allow(clippy::too_many_arguments, reason = "only numbers cross the boundary without an allocation")]
pub fn classify_attempt(
    result_kind: u32,
    listed: bool,
    listed_broadly: bool,
    expired: bool,
    has_classifier_report: bool,
    report_flags: u32,
    hint_ms: u32,
    cause_flags: u32,
    cause_attempts: u32,
    cause_retry_after_ms: u32,
    nested_flags: u32,
    nested_attempts: u32,
    nested_retry_after_ms: u32,
) -> u32 {
    let mut attempt = FinishedAttempt::new(ResultKind::from_number(result_kind).unwrap_or(ResultKind::Error));
    attempt.listed = listed;
    attempt.listed_broadly = listed_broadly;
    attempt.expired = expired;
    attempt.classifier_report = has_classifier_report.then(|| call::decode_report(report_flags, hint_ms));
    attempt.cause = ending::decode_ending(cause_flags, cause_attempts, cause_retry_after_ms);
    attempt.nested_calls = ending::decode_ending(nested_flags, nested_attempts, nested_retry_after_ms).into();
    call::encode_report(attempt.classify())
}
