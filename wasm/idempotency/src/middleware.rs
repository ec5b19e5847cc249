//! The `Idempotency-Key` middleware's state machines. Headers are passed as a flat list of names and values.

use wasm_bindgen::prelude::*;
use yanagi::idempotency::codec;
use yanagi::idempotency::execution::Step;
use yanagi::idempotency::middleware::{self, Problem};

yanagi_wasm_support::export_constants! {
    const DEFAULT_BODY_LIMIT: u64 = middleware::DEFAULT_BODY_LIMIT;
}

#[wasm_bindgen(js_name = methodUsesKey)]
pub fn method_uses_key(method: &str) -> bool {
    yanagi::http::method_uses_key(method)
}

#[wasm_bindgen(js_name = allowsContentLength)]
pub fn allows_content_length(status: u16) -> bool {
    codec::allows_content_length(status)
}

#[wasm_bindgen(js_name = joinPayload)]
pub fn join_payload(method: &str, target: &str, body: &[u8]) -> Vec<u8> {
    middleware::join_payload(method, target.as_bytes(), body).concat()
}

pub fn to_credentials(digest: Option<Vec<u8>>) -> Option<[u8; 32]> {
    digest.map(|digest| digest.as_slice().try_into().unwrap_throw())
}

fn split_pairs<T>(items: &[T]) -> impl Iterator<Item = &[T; 2]> + Clone {
    items.as_chunks().0.iter()
}

/// Restores a header's bytes. Hosts decode them as Latin-1, except for Workers, which decode UTF-8.
fn to_wire_bytes(text: String) -> Vec<u8> {
    text.chars().map(u8::try_from).collect::<Result<_, _>>().unwrap_or_else(|_| text.into())
}

/// A response that the middleware sends instead of calling the handler.
#[wasm_bindgen(getter_with_clone)]
pub struct GeneratedResponse {
    #[wasm_bindgen(readonly)]
    pub status: u16,
    #[wasm_bindgen(readonly)]
    pub headers: Vec<String>,
    #[wasm_bindgen(readonly)]
    pub body: Vec<u8>,
    /// Whether the host must log the cause.
    #[wasm_bindgen(readonly, js_name = isStoreFailure)]
    pub is_store_failure: bool,
}

#[wasm_bindgen]
impl GeneratedResponse {
    /// The problem for an execution that ended with `step`, if there is one.
    #[wasm_bindgen(js_name = fromStep)]
    pub fn from_step(step: u32, documentation: &str) -> Option<Self> {
        Problem::from_step(Step::from_number(step)?).map(|problem| Self::from_problem(problem, documentation))
    }

    /// The replay of the result `stored`, or a problem if it is not a response to these `credentials`.
    #[wasm_bindgen(js_name = fromStored)]
    pub fn from_stored(stored: &[u8], credentials: Option<Vec<u8>>, documentation: &str) -> Self {
        let replay = match middleware::decode_replay(stored, to_credentials(credentials)) {
            Ok(replay) => replay,
            Err(problem) => return Self::from_problem(problem, documentation),
        };
        Self {
            status: replay.status,
            headers: replay
                .headers()
                .flat_map(|(name, value)| [name.to_string(), value.to_string()])
                .collect(),
            body: replay.body.into(),
            is_store_failure: false,
        }
    }

    fn from_problem(problem: Problem, documentation: &str) -> Self {
        Self {
            status: problem.status,
            headers: problem
                .headers()
                .into_iter()
                .flat_map(|(name, value)| [name.into(), value.into()])
                .collect(),
            body: problem.to_json(Some(documentation)).to_string().into(),
            is_store_failure: problem == Problem::UNAVAILABLE,
        }
    }
}

/// The variant of a [`middleware::AdmissionStep`].
#[wasm_bindgen]
pub enum AdmissionStep {
    PassThrough,
    CheckRequired,
    ReadBody,
    Reject,
    Claim,
}

/// See [`middleware::Admission`].
#[wasm_bindgen]
pub struct Admission(middleware::Admission);

#[wasm_bindgen]
impl Admission {
    #[wasm_bindgen(constructor)]
    pub fn new(method: &str, headers: Vec<String>, body_limit: f64) -> Self {
        let headers: Vec<_> = headers.into_iter().map(to_wire_bytes).collect();
        let pairs = split_pairs(&headers).map(|[name, value]| (&name[..], &value[..]));
        Self(middleware::Admission::new(method, pairs, body_limit as u64, true))
    }

    #[wasm_bindgen(js_name = pollStep)]
    pub fn poll_step(&self) -> AdmissionStep {
        match self.0.poll_step() {
            middleware::AdmissionStep::PassThrough => AdmissionStep::PassThrough,
            middleware::AdmissionStep::CheckRequired => AdmissionStep::CheckRequired,
            middleware::AdmissionStep::ReadBody { .. } => AdmissionStep::ReadBody,
            middleware::AdmissionStep::Reject(_) => AdmissionStep::Reject,
            middleware::AdmissionStep::Claim => AdmissionStep::Claim,
        }
    }

    /// The number of bytes after which to stop reading, at the step `ReadBody`.
    #[wasm_bindgen(js_name = getMaxReadLength)]
    pub fn get_max_read_length(&self) -> f64 {
        let middleware::AdmissionStep::ReadBody { max_len } = self.0.poll_step() else { return 0.0 };
        max_len as f64
    }

    /// The response to send, at the step `Reject`.
    #[wasm_bindgen(js_name = getRejection)]
    pub fn get_rejection(&self, documentation: &str) -> Option<GeneratedResponse> {
        let middleware::AdmissionStep::Reject(problem) = self.0.poll_step() else { return None };
        Some(GeneratedResponse::from_problem(problem, documentation))
    }

    #[wasm_bindgen(js_name = handleRequired)]
    pub fn handle_required(&mut self, is_required: bool) {
        self.0.handle_required(is_required);
    }

    #[wasm_bindgen(js_name = handleBody)]
    pub fn handle_body(&mut self, length: f64) {
        self.0.handle_body(length as u64);
    }

    #[wasm_bindgen(js_name = handleCaller)]
    pub fn handle_caller(&mut self, name: &str) {
        self.0.handle_caller(name.as_bytes());
    }

    #[wasm_bindgen(js_name = getCredentials)]
    pub fn get_credentials(&self) -> Option<Vec<u8>> {
        self.0.credentials().map(Vec::from)
    }

    #[wasm_bindgen(js_name = getRecordKey)]
    pub fn get_record_key(&self) -> String {
        self.0.record_key().to_string()
    }
}

/// See [`middleware::Recorder`].
#[wasm_bindgen]
#[derive(Default)]
pub struct Recorder {
    recorder: middleware::Recorder,
    headers: Vec<String>,
}

#[wasm_bindgen]
impl Recorder {
    #[wasm_bindgen(constructor)]
    pub fn new() -> Self {
        Self::default()
    }

    #[wasm_bindgen(js_name = handleHead)]
    pub fn handle_head(&mut self, status: u16, headers: Vec<String>) {
        let pairs = split_pairs(&headers).map(|[name, value]| (name.as_bytes(), value.as_bytes()));
        self.recorder.handle_head(status, pairs);
        self.headers = headers;
    }

    #[wasm_bindgen(js_name = handleChunk)]
    pub fn handle_chunk(&mut self, length: usize) -> usize {
        self.recorder.handle_chunk(length)
    }

    #[wasm_bindgen(js_name = handleEnd)]
    pub fn handle_end(&mut self) {
        self.recorder.handle_end();
    }

    #[wasm_bindgen(js_name = handleDisconnect)]
    pub fn handle_disconnect(&mut self, now: f64) {
        self.recorder.handle_disconnect(now as u64);
    }

    #[wasm_bindgen(js_name = pollTimeout)]
    pub fn poll_timeout(&self) -> Option<f64> {
        self.recorder.poll_timeout().map(|deadline| deadline as f64)
    }

    #[wasm_bindgen(js_name = getStatus)]
    pub fn get_status(&self) -> u16 {
        self.recorder.status()
    }

    #[wasm_bindgen(js_name = isComplete)]
    pub fn is_complete(&self) -> bool {
        self.recorder.is_complete()
    }

    #[wasm_bindgen(js_name = isWorthFinishing)]
    pub fn is_worth_finishing(&self) -> bool {
        self.recorder.is_worth_finishing()
    }

    /// Returns the stored form of the response with this `body`, or throws if it cannot be stored.
    #[wasm_bindgen(js_name = encodeResponse)]
    pub fn encode_response(&self, body: &[u8], credentials: Option<Vec<u8>>) -> Result<Vec<u8>, JsError> {
        self.recorder.check_body().map_err(|error| JsError::new(error.message()))?;
        let headers = split_pairs(&self.headers).map(|[name, value]| (name.as_str(), value.as_str()));
        let mut bytes = Vec::new();
        codec::encode_credentials(to_credentials(credentials), |chunk| bytes.extend_from_slice(chunk));
        codec::encode_response(self.recorder.status(), headers, body, |chunk| bytes.extend_from_slice(chunk));
        Ok(bytes)
    }
}
