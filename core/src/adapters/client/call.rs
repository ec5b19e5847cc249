//! Runs one request under a policy, from its first attempt to the response that the caller receives.

use core::future::poll_fn;
use core::pin::pin;
use std::format;
use std::string::String;
use std::sync::{Arc, Mutex};

use http::{HeaderMap, Method};

use super::classify::{ClientError, ClientResponse, HttpClassifier};
use super::request_body::Source;
use super::response_body::PermitGuard;
use super::target::Target;
use super::transfer::Transfer;
use crate::adapters::support::{generate_id, get_header, lock, set_header};
use crate::components::{Permit, Route};
use crate::driver::tokio::{CallFuture, Policy};
use crate::driver::{ActiveCall, Error};
use crate::http::{
    Request, build_propagation_headers, build_timeout_header, compute_timeout_after_progress,
    forbids_client_retry, has_idempotency_key, header, parse_request_id, strip_base_url,
};
use crate::scope::{self, Scope};
use crate::time::{add_duration, compute_duration};
use crate::tokio_time::now_ms;
use crate::{Attempt, CallOptions, Config, Settings};

/// What one attempt sends.
pub(in crate::adapters) struct AttemptRequest {
    /// `None` if it is the request's own.
    pub(in crate::adapters) url: Option<String>,
    pub(in crate::adapters) headers: HeaderMap,
    pub(in crate::adapters) source: Source,
    pub(in crate::adapters) transfer: Arc<Transfer>,
}

/// One request, across all its attempts.
pub(in crate::adapters) struct ClientCall {
    policy: Policy,
    config: Config,
    settings: Option<Arc<Settings>>,
    base_urls: Arc<[String]>,
    url: String,
    headers: HeaderMap,
    source: Source,
    request: Request,
    options: CallOptions,
    request_id: String,
    caller_deadline: u64,
}

impl ClientCall {
    /// `options` are the caller's, which add to those that the request implies.
    pub(in crate::adapters) fn new(
        target: &Target,
        method: &Method,
        url: String,
        mut headers: HeaderMap,
        source: Source,
        mut options: CallOptions,
    ) -> Self {
        // A request under a base URL may go to any endpoint, so it has no single origin.
        let policy = match strip_base_url(&url, &target.base_urls) {
            Some(_) => target.policy.clone(),
            None => target.policy.for_origin(&url),
        };
        let (config, settings) = (policy.with(|policy, _| *policy.config()), target.policy.get_settings());
        let has_key = has_idempotency_key(get_header(&headers, header::IDEMPOTENCY_KEY));
        let mut request = Request::new(&config, method.as_str(), has_key);
        if request.needs_key {
            set_header(&mut headers, header::IDEMPOTENCY_KEY, generate_id());
        }
        request.idempotent |= options.idempotent;
        options = options.idempotent(request.idempotent).read_only(options.read_only || request.read_only);
        if options.route == Route::NONE {
            options.route = Route::from_request(method.as_str(), &url);
        }
        let request_id = match get_header(&headers, header::REQUEST_ID).and_then(parse_request_id) {
            _ if settings.as_ref().is_none_or(|settings| settings.origins().next().is_none()) => {
                String::new()
            }
            Some(id) => id.into(),
            None => scope::request_id().unwrap_or_else(generate_id),
        };
        let caller_deadline =
            add_duration(now_ms(), options.deadline_ms).min(Scope::current().get_deadline());
        let (base_urls, options) = (target.base_urls.clone(), options.keeps_permit(config.concurrency()));
        Self {
            policy,
            config,
            settings,
            base_urls,
            url,
            headers,
            source,
            request,
            options,
            request_id,
            caller_deadline,
        }
    }

    /// Returns the last response, with the call's [`Ending`](crate::Ending) in its extensions, and its permit.
    pub(in crate::adapters) async fn run<
        R: ClientResponse,
        E: ClientError,
        F: Future<Output = Result<R, E>>,
    >(
        self,
        mut send: impl FnMut(AttemptRequest) -> F,
    ) -> Result<(R, Option<PermitGuard>), Error<E>> {
        let (this, latest_attempt) = (&self, Mutex::new(None));
        let operation = |attempt: Attempt| {
            let request = this.prepare_attempt(&attempt);
            *lock(&latest_attempt) = Some((attempt.number, request.transfer.clone()));
            let response = send(request);
            async move {
                let response = response.await?;
                if response.get_headers().contains_key(header::ACCEPTS_TIMEOUT) && !response.is_redirected() {
                    this.policy.mark_timeout_aware(attempt.endpoint);
                }
                Ok(response)
            }
        };
        let classifier = HttpClassifier {
            config: &self.config,
            request: self.request,
            source: &self.source,
            latest_attempt: &latest_attempt,
            unprocessed_count: 0,
        };
        let mut call = pin!(CallFuture::new(
            &self.policy,
            self.options,
            !self.source.is_stream(),
            operation,
            classifier
        ));
        let (result, ending, permit) = poll_fn(|context| {
            call.as_mut().poll_with(context, |call, ending| {
                (ActiveCall::finish(call, ending), ending, call.call.permit())
            })
        })
        .await;
        let holds_permit = self.options.keeps_permit && ending.attempts > 0 && permit != Permit::NONE;
        let permit = holds_permit.then(|| PermitGuard { policy: self.policy.clone(), permit });
        let mut response = result?;
        if forbids_client_retry(&ending) {
            set_header(response.get_headers_mut(), header::SHOULD_RETRY, "false");
        }
        response.get_extensions_mut().insert(ending);
        Ok((response, permit))
    }

    fn prepare_attempt(&self, attempt: &Attempt) -> AttemptRequest {
        let base_url = attempt.endpoint.and_then(|index| self.base_urls.get(usize::from(index)));
        let url = base_url
            .zip(strip_base_url(&self.url, &self.base_urls))
            .map(|(base_url, path)| format!("{base_url}{path}"));
        let (url, mut headers) = (url.filter(|url| *url != self.url), self.headers.clone());
        if url.is_some() {
            headers.remove(http::header::HOST);
        }
        if self
            .settings
            .as_ref()
            .is_some_and(|settings| settings.propagates_to(url.as_ref().unwrap_or(&self.url)))
        {
            for (name, value) in
                build_propagation_headers(attempt.number, attempt.timeout_ms, &self.request_id)
            {
                set_header(&mut headers, name, value);
            }
        } else if self.policy.is_timeout_aware(attempt.endpoint) {
            // A steady upload restarts the attempt's timeout, so only the caller's deadline is known in advance.
            let caller_ms = compute_duration(now_ms(), self.caller_deadline);
            let may_extend = self.source.is_long()
                && compute_timeout_after_progress(&self.config, attempt.timeout_ms, caller_ms).is_some();
            let timeout_ms = if may_extend { caller_ms } else { attempt.timeout_ms };
            if let Some((name, value)) =
                build_timeout_header(timeout_ms, headers.contains_key(header::TIMEOUT))
            {
                set_header(&mut headers, name, value);
            }
        }
        let transfer = Arc::new(Transfer::new(self.config, attempt.timeout_ms, self.caller_deadline));
        AttemptRequest { url, headers, source: self.source.clone(), transfer }
    }
}
