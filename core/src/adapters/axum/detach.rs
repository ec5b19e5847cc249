use core::pin::Pin;
use core::task::{Context, Poll};
use core::time::Duration;

use tokio::runtime::Handle;

use crate::adapters::support::BoxFuture;
use crate::idempotency::middleware::DISCONNECT_TIMEOUT_MS;

/// A future that continues in a task of its own if it is dropped, as hyper does when the client disconnects. Until
/// then it runs in the caller's task, with its task-local values.
pub(super) struct Detachable<T: Send + 'static>(pub(super) Option<BoxFuture<'static, T>>);

impl<T: Send + 'static> Future for Detachable<T> {
    type Output = T;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<T> {
        // Taken during the poll, so that a future that panics is not resumed.
        let Some(mut future) = self.0.take() else { return Poll::Pending };
        let poll = future.as_mut().poll(context);
        self.0 = poll.is_pending().then_some(future);
        poll
    }
}

impl<T: Send + 'static> Drop for Detachable<T> {
    fn drop(&mut self) {
        if let Some(future) = self.0.take() {
            spawn_with_timeout(DISCONNECT_TIMEOUT_MS, future);
        }
    }
}

/// Runs `future` for at most `timeout_ms`. Outside a runtime, it is dropped.
pub(super) fn spawn_with_timeout(timeout_ms: u64, future: impl Future + Send + 'static) {
    if let Ok(runtime) = Handle::try_current() {
        runtime.spawn(
            async move { drop(tokio::time::timeout(Duration::from_millis(timeout_ms), future).await) },
        );
    }
}
