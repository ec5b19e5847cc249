//! The drivers' side of scopes.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::current::{self, Frame};
use super::node::Node;
use crate::time::compute_duration;
use crate::{CallOptions, Ending, FinishedAttempt, ResultKind, ScopeKind};

/// Connects a call to the scope in which it started.
pub(crate) struct CallLink {
    parent: Option<Arc<Node>>,
    is_write: bool,
}

impl CallLink {
    pub(crate) const NONE: Self = Self { parent: None, is_write: false };

    /// Returns `options` with what the call inherits from the current scope.
    #[inline]
    pub(crate) fn start_call(&mut self, options: CallOptions, policy_id: usize, now: u64) -> CallOptions {
        let Some(parent) = current::get_node() else { return options };
        let (remaining_ms, holds_permit) = self.join_scope(parent, !options.idempotent, policy_id, now);
        options.deadline(options.deadline_ms.min(remaining_ms)).reentrant(options.reentrant || holds_permit)
    }

    fn join_scope(&mut self, parent: Arc<Node>, is_write: bool, policy_id: usize, now: u64) -> (u32, bool) {
        if is_write {
            parent.iterate_chain().for_each(|node| node.lock_nested_calls().handle_write_start());
        }
        let holds_permit =
            parent.iterate_chain().any(|node| node.permit_policy_id.load(Relaxed) == policy_id);
        let remaining_ms = compute_duration(now, parent.get_deadline());
        *self = Self { parent: Some(parent), is_write };
        (remaining_ms, holds_permit)
    }

    #[inline]
    pub(crate) fn end_call(&mut self, ending: &Ending) {
        if self.parent.is_some() {
            self.leave_scope(*ending);
        }
    }

    fn leave_scope(&mut self, ending: Ending) {
        let Some(parent) = self.parent.take() else { return };
        parent.record_ending(ending);
        if self.is_write {
            parent.iterate_chain().for_each(|node| node.lock_nested_calls().handle_write_end(&ending));
        }
    }

    /// `permit_policy_id` identifies the policy, if the call holds one of its permits.
    #[inline]
    pub(crate) fn open_attempt(&self, deadline: u64, permit_policy_id: Option<usize>) -> AttemptScope {
        let needs_node = self.parent.is_some() || permit_policy_id.is_some();
        AttemptScope(needs_node.then(|| self.create_node(deadline, permit_policy_id.unwrap_or(0))))
    }

    fn create_node(&self, deadline: u64, permit_policy_id: usize) -> Arc<Node> {
        let node = Node::new(self.parent.clone(), ScopeKind::Attempt, deadline);
        node.permit_policy_id.store(permit_policy_id, Relaxed);
        Arc::new(node)
    }
}

/// The scope of one attempt. It has a node only if it needs one.
pub(crate) struct AttemptScope(Option<Arc<Node>>);

impl AttemptScope {
    #[inline]
    pub(crate) fn enter<R>(&mut self, deadline: u64, action: impl FnOnce() -> R) -> R {
        current::enter(&mut self.0, Frame::Lazy(deadline), action)
    }

    #[inline]
    pub(crate) fn get_deadline(&self) -> Option<u64> {
        self.0.as_deref().map(Node::get_deadline)
    }

    /// An arbitrary error type cannot be searched for its cause, so any nested call that failed counts as the cause.
    #[inline]
    pub(crate) fn add_nested_calls(&self, attempt: &mut FinishedAttempt) {
        let Some(node) = &self.0 else { return };
        attempt.nested_calls = *node.lock_nested_calls();
        attempt.cause = attempt.nested_calls.ending();
        attempt.kind = match (attempt.kind, attempt.cause) {
            (ResultKind::Error, Some(Ending { attempts: 0, .. })) => ResultKind::NestedRejection,
            (ResultKind::Error, Some(Ending { timed_out: true, .. })) => ResultKind::NestedTimeout,
            (kind, _) => kind,
        };
    }
}

impl Drop for AttemptScope {
    /// Work that outlives the attempt no longer shares its permit.
    #[inline]
    fn drop(&mut self) {
        if let Some(node) = &self.0 {
            node.permit_policy_id.store(0, Relaxed);
        }
    }
}
