//! The core's state machines and formats for the `Idempotency-Key` middleware.

use pyo3::prelude::*;
use yanagi::idempotency::codec;
use yanagi::idempotency::execution::Step;
use yanagi::idempotency::middleware::{self, AdmissionStep, Problem};

use crate::cell::GilCell;
use crate::enums::parse_enum;

type Headers = Vec<(String, String)>;
/// The status, the headers including `Content-Length`, and the body.
type Response = (u16, Headers, Vec<u8>);

fn create_response(
    status: u16,
    headers: impl Iterator<Item = (impl ToString, impl ToString)>,
    body: Vec<u8>,
) -> Response {
    let length =
        codec::allows_content_length(status).then(|| ("content-length".into(), body.len().to_string()));
    (status, headers.map(|(name, value)| (name.to_string(), value.to_string())).chain(length).collect(), body)
}

fn render_problem(problem: Problem, documentation: Option<&str>) -> Response {
    let body = problem.to_json(documentation).to_string().into_bytes();
    create_response(problem.status, problem.headers().into_iter(), body)
}

/// Returns the error response for an execution that ended with `step`, if it needs one.
#[pyfunction]
fn create_problem_response(step: &str, documentation: Option<&str>) -> PyResult<Option<Response>> {
    let problem = Problem::from_step(parse_enum!(Step, "step", step)?);
    Ok(problem.map(|problem| render_problem(problem, documentation)))
}

#[pyfunction]
fn encode_response(status: u16, headers: Headers, body: &[u8]) -> Vec<u8> {
    let (headers, mut stored) = (headers.iter().map(|(name, value)| (&**name, &**value)), Vec::new());
    codec::encode_response(status, headers, body, |chunk| stored.extend_from_slice(chunk));
    stored
}

#[pyfunction]
fn join_payload(method: &str, target: &[u8], body: &[u8]) -> Vec<u8> {
    middleware::join_payload(method, target, body).concat()
}

#[pyfunction]
fn method_uses_key(method: &str) -> bool {
    yanagi::http::method_uses_key(method)
}

#[pyclass(frozen, module = "yanagi._core.idempotency")]
struct Admission(GilCell<middleware::Admission>);

#[pymethods]
impl Admission {
    #[new]
    fn new(method: &str, headers: Vec<(Vec<u8>, Vec<u8>)>, body_limit: u128, can_read_to_end: bool) -> Self {
        let headers = headers.iter().map(|(name, value)| (&name[..], &value[..]));
        let body_limit = body_limit.try_into().unwrap_or(u64::MAX);
        Self(GilCell::new(middleware::Admission::new(method, headers, body_limit, can_read_to_end)))
    }

    fn poll_step(&self, py: Python<'_>) -> &'static str {
        match self.0.borrow(py).poll_step() {
            AdmissionStep::PassThrough => "pass_through",
            AdmissionStep::CheckRequired => "check_required",
            AdmissionStep::ReadBody { .. } => "read_body",
            AdmissionStep::Reject(_) => "reject",
            AdmissionStep::Claim => "claim",
        }
    }

    /// In the step `"read_body"`, the maximum number of bytes to read.
    #[getter]
    fn max_body_length(&self, py: Python<'_>) -> u64 {
        if let AdmissionStep::ReadBody { max_len } = self.0.borrow(py).poll_step() { max_len } else { 0 }
    }

    #[getter]
    fn record_key(&self, py: Python<'_>) -> String {
        self.0.borrow(py).record_key().to_string()
    }

    /// In the step `"reject"`, returns the error response.
    fn poll_rejection(&self, py: Python<'_>, documentation: Option<&str>) -> Option<Response> {
        let AdmissionStep::Reject(problem) = self.0.borrow(py).poll_step() else { return None };
        Some(render_problem(problem, documentation))
    }

    #[getter]
    fn credentials(&self, py: Python<'_>) -> Option<[u8; 32]> {
        self.0.borrow(py).credentials()
    }

    /// Returns the prefix that restricts a stored response to this request's credentials.
    fn encode_credentials(&self, py: Python<'_>) -> Vec<u8> {
        let mut prefix = Vec::new();
        codec::encode_credentials(self.credentials(py), |chunk| prefix.extend_from_slice(chunk));
        prefix
    }

    /// Returns the response that `stored` encodes, or an error response if this request may not receive it.
    fn create_replay_response(&self, py: Python<'_>, stored: &[u8], documentation: Option<&str>) -> Response {
        match self.0.borrow(py).decode_replay(stored) {
            Ok(replay) => create_response(replay.status, replay.headers(), replay.body.to_vec()),
            Err(problem) => render_problem(problem, documentation),
        }
    }

    fn handle_required(&self, py: Python<'_>, is_required: bool) {
        self.0.borrow(py).handle_required(is_required);
    }

    fn handle_body(&self, py: Python<'_>, length: u64) {
        self.0.borrow(py).handle_body(length);
    }

    fn handle_caller(&self, py: Python<'_>, name: &[u8]) {
        self.0.borrow(py).handle_caller(name);
    }
}

#[derive(Default)]
struct Recording {
    recorder: middleware::Recorder,
    headers: Headers,
    body: Vec<u8>,
}

/// The core's recorder, and the part of the response that it selects for storage.
#[pyclass(frozen, module = "yanagi._core.idempotency")]
struct Recorder(GilCell<Recording>);

#[pymethods]
impl Recorder {
    #[new]
    fn new() -> Self {
        Self(GilCell::new(Recording::default()))
    }

    /// 0 until the response has started.
    #[getter]
    fn status(&self, py: Python<'_>) -> u16 {
        self.0.borrow(py).recorder.status()
    }

    /// The reason why the response cannot be stored, if it cannot.
    #[getter]
    fn lost_reason(&self, py: Python<'_>) -> Option<&'static str> {
        self.0.borrow(py).recorder.check_body().err().map(|error| error.message())
    }

    fn is_complete(&self, py: Python<'_>) -> bool {
        self.0.borrow(py).recorder.is_complete()
    }

    fn encode_response(&self, py: Python<'_>) -> Vec<u8> {
        let recording = self.0.borrow(py);
        encode_response(recording.recorder.status(), recording.headers.clone(), &recording.body)
    }

    /// Returns the seconds until the handler must stop, or `None` while the client is connected.
    fn poll_timeout(&self, py: Python<'_>, now: u64) -> Option<f64> {
        self.0.borrow(py).recorder.poll_timeout().map(|deadline| deadline.saturating_sub(now) as f64 / 1000.0)
    }

    fn handle_head(&self, py: Python<'_>, status: u16, headers: Headers) {
        let mut recording = self.0.borrow(py);
        let pairs = headers.iter().map(|(name, value)| (name.as_bytes(), value.as_bytes()));
        recording.recorder.handle_head(status, pairs);
        recording.headers = headers;
    }

    fn handle_chunk(&self, py: Python<'_>, chunk: &[u8]) {
        let mut recording = self.0.borrow(py);
        let length = recording.recorder.handle_chunk(chunk.len());
        recording.body.extend_from_slice(&chunk[..length]);
    }

    fn handle_end(&self, py: Python<'_>) {
        self.0.borrow(py).recorder.handle_end();
    }

    fn handle_disconnect(&self, py: Python<'_>, now: u64) {
        self.0.borrow(py).recorder.handle_disconnect(now);
    }
}

pub fn add_members(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add("DEFAULT_BODY_LIMIT", middleware::DEFAULT_BODY_LIMIT)?;
    module.add_class::<Admission>()?;
    module.add_class::<Recorder>()?;
    module.add_function(wrap_pyfunction!(create_problem_response, module)?)?;
    module.add_function(wrap_pyfunction!(encode_response, module)?)?;
    module.add_function(wrap_pyfunction!(join_payload, module)?)?;
    module.add_function(wrap_pyfunction!(method_uses_key, module)?)
}
