#![doc = include_str!("reqwest.md")]

use core::convert::Infallible;
use std::boxed::Box;
use std::string::ToString;
use std::sync::Arc;

use bytes::Bytes;
use http::{Extensions, HeaderMap, StatusCode};
use reqwest::{Body, Request, Response, ResponseBuilderExt, Url};
use reqwest_middleware::Next;

pub use super::client::InvalidBaseUrls;
use super::client::{
    AttemptRequest, ClientCall, ClientError, ClientResponse, PermitGuard, RequestBody, ResponseBody, Source,
    Target, classify_transport_error, read_response,
};
use super::support::{BoxFuture, read_unix_ms};
use crate::driver::tokio::Policy;
use crate::driver::{Classification, Error};
use crate::durations::convert_to_ms;
use crate::http::classify_after_earlier_request;
use crate::{CallOptions, Config, MAX_DURATION, Outcome, Report};

type MiddlewareResult<T> = reqwest_middleware::Result<T>;

/// Sends each request under a policy. Middleware that is added after it runs for each attempt.
///
/// A [`CallOptions`] that is passed to `with_extension` adds to what the request's method implies. The response has
/// the call's [`Ending`](crate::Ending) in its extensions. If the last attempt failed, the error is reqwest's own. A
/// timeout of the policy or a rejection is an `Error::Middleware` that holds an [`Error<Infallible>`].
#[derive(Clone, Debug, Default)]
pub struct Middleware {
    target: Target,
}

impl Middleware {
    /// A middleware that uses `policy`.
    pub fn new(policy: Policy) -> Self {
        Self { target: Target::new(policy) }
    }

    /// Lets a request under one of `urls` go to any of them. They are the policy's endpoints, in order; a policy
    /// that has none is given equal ones.
    ///
    /// # Errors
    ///
    /// A URL is malformed, or their number does not suit the policy.
    pub fn base_urls(self, urls: impl IntoIterator<Item = impl ToString>) -> Result<Self, InvalidBaseUrls> {
        let normalize = |url: std::string::String| Url::parse(&url).map_or(url, Into::into);
        Ok(Self {
            target: self.target.with_base_urls(urls.into_iter().map(|url| normalize(url.to_string())))?,
        })
    }

    async fn run(
        &self,
        mut request: Request,
        extensions: &mut Extensions,
        next: Next<'_>,
    ) -> MiddlewareResult<Response> {
        let mut options = extensions.get::<CallOptions>().copied().unwrap_or_default();
        if let Some(timeout) = request.timeout() {
            options.client_timeout_ms = convert_to_ms(*timeout).min(MAX_DURATION);
        }
        let (body, headers) = (request.body_mut().take(), core::mem::take(request.headers_mut()));
        let has_body = body.is_some();
        let source = match body {
            Some(body) => Source::new(body),
            None => Source::Buffered(Bytes::new()),
        };
        let call = ClientCall::new(
            &self.target,
            request.method(),
            request.url().to_string(),
            headers,
            source,
            options,
        );
        let template = Template { request, has_body, extensions: extensions.clone(), next };
        match call
            .run(|attempt| Box::pin(template.send(attempt)) as BoxFuture<'_, MiddlewareResult<Received>>)
            .await
        {
            Ok((received, permit)) => {
                *extensions = received.extensions;
                Ok(hold_permit(received.response, permit))
            }
            Err(Error::Failed(error, _)) => Err(error),
            Err(Error::TimedOut(summary)) => {
                Err(reqwest_middleware::Error::middleware(Error::<Infallible>::TimedOut(summary)))
            }
            Err(Error::Rejected(summary)) => {
                Err(reqwest_middleware::Error::middleware(Error::<Infallible>::Rejected(summary)))
            }
        }
    }
}

// This is the signature that `async_trait` generates.
impl reqwest_middleware::Middleware for Middleware {
    fn handle<'this, 'extensions, 'next, 'future>(
        &'this self,
        request: Request,
        extensions: &'extensions mut Extensions,
        next: Next<'next>,
    ) -> BoxFuture<'future, MiddlewareResult<Response>>
    where
        'this: 'future,
        'extensions: 'future,
        'next: 'future,
    {
        Box::pin(self.run(request, extensions, next))
    }
}

/// What every attempt copies. `request` has no headers and no body.
struct Template<'a> {
    request: Request,
    has_body: bool,
    extensions: Extensions,
    next: Next<'a>,
}

impl Template<'_> {
    async fn send(&self, attempt: AttemptRequest) -> MiddlewareResult<Received> {
        // The progress of a long body must be observed, but reqwest then cannot send it again for a 307 or 308.
        let received = self.send_once(&attempt, attempt.source.is_long()).await?;
        let needs_replay = matches!(received.response.status().as_u16(), 307 | 308)
            && attempt.source.is_long()
            && matches!(attempt.source, Source::Buffered(_));
        if needs_replay && !received.is_redirected {
            self.send_once(&attempt, false).await
        } else {
            Ok(received)
        }
    }

    async fn send_once(&self, attempt: &AttemptRequest, as_stream: bool) -> MiddlewareResult<Received> {
        let AttemptRequest { url, headers, source, transfer } = attempt;
        let new_request = || Request::new(self.request.method().clone(), self.request.url().clone());
        let mut request = self.request.try_clone().unwrap_or_else(new_request);
        if let Some(url) = url {
            *request.url_mut() = Url::parse(url).map_err(reqwest_middleware::Error::middleware)?;
        }
        *request.headers_mut() = headers.clone();
        *request.body_mut() = match source {
            _ if !self.has_body && request.method().is_safe() => None,
            Source::Buffered(bytes) if !as_stream => Some(
                Bytes::from_owner(TrackedBytes {
                    bytes: bytes.clone(),
                    _token: transfer.create_body_token(),
                })
                .into(),
            ),
            _ => Some(Body::wrap(RequestBody::new(source.clone(), transfer.clone()))),
        };
        let (mut sent_url, mut extensions) = (request.url().clone(), self.extensions.clone());
        let response = transfer.observe(self.next.clone().run(request, &mut extensions)).await?;
        // reqwest keeps a buffered body until a redirect drops it, which may lead to the same URL. It moves credentials
        // from the URL to a header before the middleware runs.
        let mut received_url = response.url().clone();
        [&mut sent_url, &mut received_url].into_iter().for_each(|url| url.set_fragment(None));
        let is_redirected = received_url != sent_url || (!as_stream && transfer.was_body_released());
        Ok(Received { response, extensions, is_redirected })
    }
}

/// A body that other middleware can still read, and whose release can be observed.
struct TrackedBytes {
    bytes: Bytes,
    _token: Arc<()>,
}

impl AsRef<[u8]> for TrackedBytes {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

struct Received {
    response: Response,
    /// The middleware's extensions, as this attempt left them.
    extensions: Extensions,
    is_redirected: bool,
}

impl ClientResponse for Received {
    fn get_status(&self) -> StatusCode {
        self.response.status()
    }

    fn get_headers(&self) -> &HeaderMap {
        self.response.headers()
    }

    fn get_headers_mut(&mut self) -> &mut HeaderMap {
        self.response.headers_mut()
    }

    fn get_extensions_mut(&mut self) -> &mut Extensions {
        self.response.extensions_mut()
    }

    fn is_redirected(&self) -> bool {
        self.is_redirected
    }
}

impl ClientError for reqwest_middleware::Error {
    fn classify(&self) -> Report {
        match self {
            Self::Reqwest(error) => classify_error(error),
            // It may have been raised after the response.
            Self::Middleware(_) => Report::new(Outcome::Permanent).unknown(true),
        }
    }

    fn as_error(&self) -> &(dyn core::error::Error + 'static) {
        self
    }
}

fn hold_permit(response: Response, permit: Option<PermitGuard>) -> Response {
    if permit.is_none() {
        return response;
    }
    // Only a builder can set the extension from which reqwest restores the URL.
    let url_holder = http::Response::builder().url(response.url().clone()).body(());
    let mut response = http::Response::from(response).map(|body| Body::wrap(ResponseBody::new(body, permit)));
    response
        .extensions_mut()
        .extend(url_holder.map(|holder| holder.into_parts().0.extensions).unwrap_or_default());
    response.into()
}

/// Classifies reqwest's `error`. A driver that is given this function also classifies each [`Response`], by the
/// default `http.statuses`, and returns the last one if no retry is left.
///
/// reqwest does not say whether a failure followed a redirect, so only an idempotent call is retried. The [`Middleware`]
/// sees redirects, and also retries other requests that had no effect.
pub fn classify(error: &reqwest::Error) -> Classified {
    Classified(classify_after_earlier_request(classify_error(error)))
}

fn classify_error(error: &reqwest::Error) -> Report {
    match error.status() {
        Some(status) => classify_response(status, &HeaderMap::new()),
        None if error.is_redirect() || error.is_decode() => Report::new(Outcome::Permanent).unknown(true),
        None if error.is_builder() => Outcome::Permanent.into(),
        None => classify_transport_error(error).into(),
    }
}

fn classify_response(status: StatusCode, headers: &HeaderMap) -> Report {
    let request = crate::http::Request::new(&Config::DEFAULT, "GET", false);
    request.classify(&Config::DEFAULT, &read_response(status, headers), read_unix_ms())
}

/// The result of [`classify`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Classified(pub Report);

impl Classification<Response> for Classified {
    fn into_report(self) -> Report {
        self.0
    }

    fn classify_value(response: &Response) -> Option<Report> {
        Some(classify_response(response.status(), response.headers()))
            .filter(|report| report.outcome != Outcome::Success)
            .map(classify_after_earlier_request)
    }
}
