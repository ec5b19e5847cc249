use core::pin::Pin;
use core::task::{Context, Poll, ready};

use http_body::{Body, Frame, SizeHint};

use crate::components::Permit;
use crate::driver::tokio::Policy;

/// A concurrency permit that has outlived its call. Dropping it releases the permit.
#[derive(Debug)]
pub(in crate::adapters) struct PermitGuard {
    pub(super) policy: Policy,
    pub(super) permit: Permit,
}

impl Drop for PermitGuard {
    fn drop(&mut self) {
        self.policy.with(|policy, _| policy.release_permit(self.permit));
    }
}

pin_project_lite::pin_project! {
    /// A response's body. Under a concurrency limit, it holds the call's permit until it ends or is dropped.
    #[derive(Debug)]
    pub struct ResponseBody<B> {
        #[pin]
        body: B,
        permit: Option<PermitGuard>,
    }
}

impl<B: Body> ResponseBody<B> {
    pub(in crate::adapters) fn new(body: B, permit: Option<PermitGuard>) -> Self {
        Self { permit: permit.filter(|_| !body.is_end_stream()), body }
    }
}

impl<B: Body> Body for ResponseBody<B> {
    type Data = B::Data;
    type Error = B::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<B::Data>, B::Error>>> {
        let mut this = self.project();
        let frame = ready!(this.body.as_mut().poll_frame(context));
        if !matches!(frame, Some(Ok(_))) || this.body.is_end_stream() {
            *this.permit = None;
        }
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
