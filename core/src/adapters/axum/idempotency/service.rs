//! One request with an `Idempotency-Key`, from its admission to its response.

use core::task::{Context, Poll};
use std::boxed::Box;
use std::string::ToString;
use std::sync::Arc;
use std::vec::Vec;

use axum::body::Body;
use axum::extract::{OriginalUri, Request};
use axum::response::{IntoResponse, Response};
use http::request::Parts;
use http_body_util::BodyExt;
use tower_layer::Layer;
use tower_service::Service;

use super::driver::{ActiveExecution, Record};
use super::durable::DurableRecord;
use super::layer::{AnyStore, IdempotencyLayer};
use super::memory::MemoryRecord;
use super::record::{RecordIdentity, encode_hex};
use super::recording::record_response;
use super::responses::{create_problem, create_replay, iterate_headers};
use crate::adapters::axum::detach::Detachable;
use crate::adapters::axum::error::RaisedError;
use crate::adapters::support::BoxFuture;
use crate::http::method_uses_key;
use crate::idempotency::durable::{self, compute_record_key};
use crate::idempotency::execution::Step;
use crate::idempotency::middleware::{Admission, AdmissionStep, Problem, decode_replay, join_payload};
use crate::scope::Scope;

impl<S> Layer<S> for IdempotencyLayer {
    type Service = IdempotencyService<S>;

    fn layer(&self, inner: S) -> IdempotencyService<S> {
        IdempotencyService { inner, layer: Arc::new(self.clone()) }
    }
}

/// The service of an [`IdempotencyLayer`].
#[derive(Clone, Debug)]
pub struct IdempotencyService<S> {
    inner: S,
    layer: Arc<IdempotencyLayer>,
}

impl<S> Service<Request> for IdempotencyService<S>
where
    S: Service<Request, Response: IntoResponse, Error: Send + 'static, Future: Send + 'static>,
    S: Clone + Send + 'static,
{
    type Response = Response;
    type Error = S::Error;
    type Future = BoxFuture<'static, Result<Response, S::Error>>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(context)
    }

    fn call(&mut self, request: Request) -> Self::Future {
        let Some(admission) = self.layer.admit(&request) else {
            let response = self.inner.call(request);
            return Box::pin(async { response.await.map(IntoResponse::into_response) });
        };
        // Take the service that is ready, and leave its clone.
        let clone = self.clone();
        let Self { inner, layer } = core::mem::replace(self, clone);
        Box::pin(Detachable(Some(Box::pin(async move {
            let (mut parts, body) = request.into_parts();
            let (execution, body) = match layer.read_body(admission, body).await {
                Ok((admission, body)) => (layer.start_execution(admission, &parts, &body), body),
                Err(problem) => return Ok(layer.create_problem(problem)),
            };
            match execution.wait_for_step().await {
                Step::RunHandler => {
                    parts.extensions.insert(execution.create_run());
                    run_handler(execution, inner, Request::from_parts(parts, Body::from(body))).await
                }
                step => Ok(layer.create_response(&execution, step)),
            }
        }))))
    }
}

impl IdempotencyLayer {
    /// Returns `None` if the request passes through.
    fn admit(&self, request: &Request) -> Option<Admission> {
        let method = Some(request.method().as_str()).filter(|method| method_uses_key(method))?;
        let mut admission = Admission::new(method, iterate_headers(request.headers()), self.body_limit, true);
        admission.handle_required(self.is_required);
        (admission.poll_step() != AdmissionStep::PassThrough).then_some(admission)
    }

    async fn read_body(
        &self,
        mut admission: Admission,
        mut body: Body,
    ) -> Result<(Admission, Vec<u8>), Problem> {
        let mut bytes = Vec::new();
        if let AdmissionStep::ReadBody { max_len } = admission.poll_step() {
            while (bytes.len() as u64) < max_len
                && let Some(frame) = body.frame().await
            {
                let frame = frame.map_err(|_| Problem::BODY_TRUNCATED)?;
                bytes.extend_from_slice(frame.data_ref().map_or(&[], |data| data));
            }
            admission.handle_body(bytes.len() as u64);
        }
        match admission.poll_step() {
            AdmissionStep::Reject(problem) => Err(problem),
            _ => Ok((admission, bytes)),
        }
    }

    fn start_execution(&self, mut admission: Admission, parts: &Parts, body: &[u8]) -> ActiveExecution {
        if let Some(caller) = &self.caller {
            admission.handle_caller(caller(parts).as_bytes());
        }
        // A nested router strips its prefix from the URI.
        let uri = parts.extensions.get::<OriginalUri>().map_or(&parts.uri, |original| &original.0);
        let target = uri.path_and_query().map_or("/", |target| target.as_str());
        let payload = join_payload(parts.method.as_str(), target.as_bytes(), body).concat();
        let key = admission.record_key().to_string();
        // Neither the scope nor the key is empty.
        let stable_key =
            encode_hex(&compute_record_key(self.scope.as_bytes(), key.as_bytes()).unwrap_or_default());
        let identity = RecordIdentity {
            scope: self.scope.clone(),
            key,
            stable_key,
            credentials: admission.credentials(),
        };
        let record = match self.store.clone() {
            AnyStore::Memory(store) => Record::Memory(MemoryRecord::new(store, self.retention, &payload)),
            AnyStore::Durable(store) => {
                Record::Durable(Arc::new(DurableRecord::new(store, self.retention, &payload, &identity)))
            }
        };
        ActiveExecution::start(identity, record, self.options)
    }

    /// The response for an execution that ended with `step`, without running the handler.
    fn create_response(&self, execution: &ActiveExecution, step: Step) -> Response {
        if let Some(problem) = Problem::from_step(step) {
            if problem == Problem::UNAVAILABLE {
                tracing::error!(target: "yanagi", scope = %self.scope, cause = step.name(), "the key could not be recorded");
            }
            return self.create_problem(problem);
        }
        let result = execution.update(|state, _| state.result.clone());
        let stored = if result.kind == durable::Body::Bytes { &*result.bytes } else { &[] };
        decode_replay(stored, execution.get_identity().credentials)
            .and_then(|replay| create_replay(&replay).ok_or(Problem::RESPONSE_LOST))
            .unwrap_or_else(|problem| self.create_problem(problem))
    }

    fn create_problem(&self, problem: Problem) -> Response {
        create_problem(problem, self.documentation.as_deref())
    }
}

async fn run_handler<S: Service<Request, Response: IntoResponse>>(
    execution: ActiveExecution,
    mut inner: S,
    request: Request,
) -> Result<Response, S::Error> {
    let response = async { inner.call(request).await.map(IntoResponse::into_response) };
    let response = execution.scope.clone().attach(response).await?;
    let (nested_calls, raised_error) = (execution.scope.get_nested_calls(), RaisedError::find(&response));
    let retained_ending = execution.update(|state, now| match raised_error {
        Some(error) => {
            state.execution.handle_failure(false, error.failure.ending, nested_calls, now);
            state.execution.retained_ending()
        }
        None => state.execution.predict_retained_ending(response.status().as_u16(), nested_calls),
    });
    if let Some(ending) = retained_ending {
        Scope::current().record_ending(ending);
    }
    if raised_error.is_none() {
        return Ok(record_response(execution, response).await);
    }
    execution.wait_for_step().await;
    Ok(response)
}
