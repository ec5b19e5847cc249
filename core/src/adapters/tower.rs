#![doc = include_str!("tower.md")]

use core::future::poll_fn;
use core::task::{Context, Poll};
use std::boxed::Box;
use std::string::ToString;

use http::{Extensions, HeaderMap, Request, Response, StatusCode};
use http_body::Body;
use tower_layer::Layer;
use tower_service::Service;

use super::client::{
    AttemptRequest, ClientCall, ClientError, ClientResponse, Source, Target, classify_transport_error,
};
pub use super::client::{InvalidBaseUrls, RequestBody, ResponseBody};
use super::support::{BoxError, BoxFuture};
use crate::driver::Error;
use crate::driver::tokio::Policy;
use crate::{CallOptions, Report};

/// Sends each request under a policy. Put a layer that follows redirects outside this one.
///
/// A [`CallOptions`] in a request's extensions adds to what its method implies. The response has the call's
/// [`Ending`](crate::Ending) in its extensions.
#[derive(Clone, Debug, Default)]
pub struct PolicyLayer {
    target: Target,
}

impl PolicyLayer {
    /// A layer whose services all share `policy`.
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
        Ok(Self { target: self.target.with_base_urls(urls.into_iter().map(|url| url.to_string()))? })
    }
}

impl<S> Layer<S> for PolicyLayer {
    type Service = PolicyService<S>;

    fn layer(&self, inner: S) -> PolicyService<S> {
        PolicyService { inner, target: self.target.clone() }
    }
}

/// The service of a [`PolicyLayer`]. It is always ready: each attempt waits for a clone of the inner service.
#[derive(Clone, Debug)]
pub struct PolicyService<S> {
    inner: S,
    target: Target,
}

impl<S, B, R> Service<Request<B>> for PolicyService<S>
where
    S: Service<Request<RequestBody>, Response = Response<R>, Error: Into<BoxError>, Future: Send>,
    S: Clone + Send + 'static,
    B: Body<Error: Into<BoxError>> + Send + 'static,
    R: Body + Send + 'static,
{
    type Response = Response<ResponseBody<R>>;
    type Error = Error<BoxError>;
    type Future = BoxFuture<'static, Result<Self::Response, Self::Error>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Self::Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        let (Self { inner, target }, (mut parts, body)) = (self.clone(), request.into_parts());
        Box::pin(async move {
            let options = parts.extensions.get::<CallOptions>().copied().unwrap_or_default();
            let (url, headers) = (parts.uri.to_string(), core::mem::take(&mut parts.headers));
            let call = ClientCall::new(&target, &parts.method, url, headers, Source::new(body), options);
            let (response, permit) =
                call.run(move |attempt| send(inner.clone(), parts.clone(), attempt)).await?;
            Ok(response.map(|body| ResponseBody::new(body, permit)))
        })
    }
}

fn send<S, R>(
    mut inner: S,
    mut parts: http::request::Parts,
    AttemptRequest { url, headers, source, transfer }: AttemptRequest,
) -> BoxFuture<'static, Result<Response<R>, BoxError>>
where
    S: Service<Request<RequestBody>, Response = Response<R>, Error: Into<BoxError>, Future: Send>
        + Send
        + 'static,
{
    Box::pin(async move {
        if let Some(url) = url {
            parts.uri = url.parse()?;
        }
        parts.headers = headers;
        transfer.wait_for_service(poll_fn(|context| inner.poll_ready(context).map_err(Into::into))).await?;
        let response = inner.call(Request::from_parts(parts, RequestBody::new(source, transfer.clone())));
        transfer.observe(response).await.map_err(Into::into)
    })
}

impl<B> ClientResponse for Response<B> {
    fn get_status(&self) -> StatusCode {
        self.status()
    }

    fn get_headers(&self) -> &HeaderMap {
        self.headers()
    }

    fn get_headers_mut(&mut self) -> &mut HeaderMap {
        self.headers_mut()
    }

    fn get_extensions_mut(&mut self) -> &mut Extensions {
        self.extensions_mut()
    }
}

impl ClientError for BoxError {
    fn classify(&self) -> Report {
        classify_transport_error(&**self).into()
    }

    fn as_error(&self) -> &(dyn core::error::Error + 'static) {
        &**self
    }
}
