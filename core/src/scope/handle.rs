use std::string::String;
use std::sync::Arc;
use std::time::Duration;

use super::current::{self, Frame};
use super::node::Node;
use crate::durations::convert_to_ms;
#[cfg(not(feature = "tokio"))]
use crate::host::now_ms;
use crate::time::{NEVER, add_duration, compute_duration};
#[cfg(feature = "tokio")]
use crate::tokio_time::now_ms;
use crate::{ScopeKind, UNLIMITED};

/// The time until the current scope's deadline, or `None` if there is none.
pub fn remaining() -> Option<Duration> {
    let remaining_ms = Scope::current().compute_remaining_ms();
    (remaining_ms != UNLIMITED).then(|| Duration::from_millis(remaining_ms.into()))
}

/// The id of the request that the server layer is handling, if any.
pub fn request_id() -> Option<String> {
    current::get_node()?.iterate_chain().find_map(|node| node.request_id.clone())
}

/// A handle to a [scope](super), which can be sent to another thread or task.
#[derive(Clone, Debug)]
pub struct Scope(Option<Arc<Node>>);

impl Scope {
    /// The scope of the calling code.
    pub fn current() -> Self {
        Self(current::get_node())
    }

    /// No scope. Its calls inherit no deadline, and their failures do not mark an enclosing attempt.
    pub const fn detached() -> Self {
        Self(None)
    }

    /// A scope inside the current one, whose calls end within `timeout` from now. It does not interrupt other code.
    pub fn with_timeout(timeout: Duration) -> Self {
        Self::open_block(convert_to_ms(timeout), None)
    }

    /// Runs `action` in this scope, and returns its result.
    pub fn run<R>(&self, action: impl FnOnce() -> R) -> R {
        current::enter(&mut self.0.clone(), Frame::None, action)
    }

    /// Returns a future that polls `future` in this scope.
    #[cfg(feature = "tokio")]
    pub fn attach<F: IntoFuture>(self, future: F) -> Scoped<F::IntoFuture> {
        Scoped { future: future.into_future(), scope: self }
    }

    pub(crate) fn open_block(timeout_ms: u32, request_id: Option<String>) -> Self {
        let parent = Self::current();
        let deadline = add_duration(now_ms(), timeout_ms).min(parent.get_deadline());
        let mut node = Node::new(parent.0, ScopeKind::Block, deadline);
        node.request_id = request_id;
        Self(Some(Arc::new(node)))
    }

    pub(crate) fn get_deadline(&self) -> u64 {
        self.0.as_deref().map_or(NEVER, Node::get_deadline)
    }

    pub(crate) fn compute_remaining_ms(&self) -> u32 {
        compute_duration(now_ms(), self.get_deadline())
    }

    #[cfg(feature = "tower")]
    pub(crate) fn extend_deadline(&self, deadline: u64) {
        if let Some(node) = &self.0 {
            node.deadline.fetch_max(deadline, core::sync::atomic::Ordering::Relaxed);
        }
    }

    #[cfg(feature = "axum")]
    pub(crate) fn get_nested_calls(&self) -> crate::NestedCalls {
        self.0.as_ref().map(|node| *node.lock_nested_calls()).unwrap_or_default()
    }

    #[cfg(feature = "axum")]
    pub(crate) fn record_ending(&self, ending: crate::Ending) {
        if let Some(node) = &self.0 {
            node.record_ending(ending);
        }
    }
}

#[cfg(feature = "tokio")]
pin_project_lite::pin_project! {
    /// The future of [`Scope::attach`].
    #[derive(Debug)]
    #[must_use = "a future does nothing unless it is awaited"]
    pub struct Scoped<F> {
        #[pin]
        future: F,
        scope: Scope,
    }
}

#[cfg(feature = "tokio")]
impl<F: Future> Future for Scoped<F> {
    type Output = F::Output;

    fn poll(
        self: core::pin::Pin<&mut Self>,
        context: &mut core::task::Context<'_>,
    ) -> core::task::Poll<F::Output> {
        let this = self.project();
        current::enter(&mut this.scope.0, Frame::None, || this.future.poll(context))
    }
}
