//! The execution state machine. Enums are passed by number, and an optional ending as three words.

use wasm_bindgen::prelude::*;
use yanagi::NestedCalls;
use yanagi::idempotency::execution::{self, Event, Finding, OnUnknown, Operation, Options, Resolution, Step};
use yanagi::idempotency::{self, Answer};
use yanagi_wasm_support::ending::{decode_ending, encode_ending};
use yanagi_wasm_support::export_constants;

use crate::scope::ScopeConfig;

export_constants! {
    const ANSWERS: &[&str] = Answer::NAMES;
    const EXECUTION_EVENTS: &[&str] = Event::NAMES;
    const EXECUTION_STEPS: &[&str] = Step::NAMES;
    const FINDINGS: &[&str] = Finding::NAMES;
    const ON_UNKNOWN_MODES: &[&str] = OnUnknown::NAMES;
    const OPERATIONS: &[&str] = Operation::NAMES;
    const RESOLUTIONS: &[&str] = Resolution::NAMES;
    const DEFAULT_STORE_TIMEOUT_MS: u64 = execution::DEFAULT_STORE_TIMEOUT_MS;
}

/// Converts a duration, where `Infinity` means no limit.
pub fn to_optional_ms(ms: f64) -> Option<u64> {
    ms.is_finite().then_some(ms as u64)
}

pub fn to_operation(number: u32) -> Operation {
    Operation::from_number(number).unwrap_throw()
}

/// See [`idempotency::check_function`]. `stored_name` is that of another handler of the same scope.
#[wasm_bindgen(js_name = checkFunction)]
pub fn check_function(answer: u32, stored_name: &str, own_name: &str) -> u8 {
    let answer = Answer::from_number(answer).unwrap_throw();
    idempotency::check_function(answer, stored_name.as_bytes(), own_name.as_bytes(), [stored_name]) as u8
}

/// Decodes the calls that a handler made: the three words of their ending, and their write state.
fn decode_nested_calls(words: &[u32]) -> NestedCalls {
    let [flags, attempts, retry_after_ms, write_state] = words.try_into().unwrap_throw();
    NestedCalls::from(decode_ending(flags, attempts, retry_after_ms)).with_write_state(write_state)
}

fn create_options(scope: &ScopeConfig, store_timeout_ms: f64) -> Options {
    Options {
        renew_interval_ms: scope.retention.renew_interval(),
        store_timeout_ms: store_timeout_ms as u64,
        ..Options::DEFAULT
    }
}

/// See [`execution::Execution`]. It is reusable, because the glue code makes creating an object slow.
#[wasm_bindgen]
pub struct ExecutionMachine(execution::Execution);

#[wasm_bindgen]
impl ExecutionMachine {
    /// Call `startCall` or `startResolution` next.
    #[wasm_bindgen(constructor)]
    pub fn new() -> Self {
        Self(execution::Execution::new(Options::DEFAULT, None, 0))
    }

    #[wasm_bindgen(js_name = startCall)]
    #[allow(clippy::too_many_arguments, reason = "options are passed as scalars")]
    pub fn start_call(
        &mut self,
        scope: &ScopeConfig,
        store_timeout_ms: f64,
        on_unknown: u32,
        marks_effect: bool,
        is_protected: bool,
        in_transaction: bool,
        remaining_ms: f64,
        now: f64,
    ) {
        let on_unknown = OnUnknown::from_number(on_unknown).unwrap_throw();
        let options = Options {
            on_unknown,
            marks_effect,
            is_protected,
            in_transaction,
            ..create_options(scope, store_timeout_ms)
        };
        self.0 = execution::Execution::new(options, to_optional_ms(remaining_ms), now as u64);
    }

    #[wasm_bindgen(js_name = startResolution)]
    pub fn start_resolution(
        &mut self,
        scope: &ScopeConfig,
        store_timeout_ms: f64,
        resolution: u32,
        now: f64,
    ) {
        let resolution = Resolution::from_number(resolution).unwrap_throw();
        self.0 =
            execution::Execution::resolve(create_options(scope, store_timeout_ms), resolution, now as u64);
    }

    #[wasm_bindgen(js_name = pollStep)]
    pub fn poll_step(&mut self) -> u8 {
        self.0.poll_step() as u8
    }

    #[wasm_bindgen(js_name = pollOperation)]
    pub fn poll_operation(&mut self) -> Option<u8> {
        self.0.poll_operation().map(|operation| operation as u8)
    }

    #[wasm_bindgen(js_name = pollEvent)]
    pub fn poll_event(&mut self) -> Option<u8> {
        self.0.poll_event().map(|event| event as u8)
    }

    #[wasm_bindgen(js_name = pollTimeout)]
    pub fn poll_timeout(&self) -> Option<f64> {
        self.0.poll_timeout().map(|deadline| deadline as f64)
    }

    #[wasm_bindgen(js_name = getEffect)]
    pub fn get_effect(&self) -> u8 {
        self.0.effect() as u8
    }

    #[wasm_bindgen(js_name = getRetainedEnding)]
    pub fn get_retained_ending(&self) -> Vec<u32> {
        encode_ending(self.0.retained_ending()).into()
    }

    #[wasm_bindgen(js_name = predictRetainedEnding)]
    pub fn predict_retained_ending(&self, status: u16, nested: &[u32]) -> Vec<u32> {
        encode_ending(self.0.predict_retained_ending(status, decode_nested_calls(nested))).into()
    }

    #[wasm_bindgen(js_name = isWaiting)]
    pub fn is_waiting(&self) -> bool {
        self.0.is_waiting()
    }

    #[wasm_bindgen(js_name = hasHandlerEnded)]
    pub fn has_handler_ended(&self) -> bool {
        self.0.has_handler_ended()
    }

    #[wasm_bindgen(js_name = handleTimeout)]
    pub fn handle_timeout(&mut self, now: f64) {
        self.0.handle_timeout(now as u64);
    }

    #[wasm_bindgen(js_name = handleCancel)]
    pub fn handle_cancel(&mut self, now: f64) {
        self.0.handle_cancel(now as u64);
    }

    #[wasm_bindgen(js_name = handleAnswer)]
    pub fn handle_answer(&mut self, operation: u32, answer: u32, now: f64) {
        self.0.handle_answer(to_operation(operation), Answer::from_number(answer).unwrap_throw(), now as u64);
    }

    #[wasm_bindgen(js_name = handleStoreError)]
    pub fn handle_store_error(&mut self, operation: u32, now: f64) {
        self.0.handle_store_error(to_operation(operation), now as u64);
    }

    #[wasm_bindgen(js_name = handleFinding)]
    pub fn handle_finding(&mut self, finding: u32, now: f64) {
        self.0.handle_finding(Finding::from_number(finding).unwrap_throw(), now as u64);
    }

    /// Returns whether the handler may proceed.
    #[wasm_bindgen(js_name = beginEffect)]
    pub fn begin_effect(&mut self) -> bool {
        self.0.begin_effect().is_ok()
    }

    #[wasm_bindgen(js_name = stopRenewal)]
    pub fn stop_renewal(&mut self) {
        self.0.stop_renewal();
    }

    #[wasm_bindgen(js_name = handleSuccess)]
    pub fn handle_success(&mut self, now: f64) {
        self.0.handle_success(now as u64);
    }

    #[wasm_bindgen(js_name = handleResponse)]
    pub fn handle_response(&mut self, status: u16, nested: &[u32], now: f64) {
        self.0.handle_response(status, decode_nested_calls(nested), now as u64);
    }

    #[wasm_bindgen(js_name = handleFailure)]
    pub fn handle_failure(
        &mut self,
        is_listed: bool,
        flags: u32,
        attempts: u32,
        retry_after_ms: u32,
        nested: &[u32],
        now: f64,
    ) {
        let ending = decode_ending(flags, attempts, retry_after_ms);
        self.0.handle_failure(is_listed, ending, decode_nested_calls(nested), now as u64);
    }
}
