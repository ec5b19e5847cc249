use std::string::String;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crate::{Ending, NestedCalls, ScopeKind};

/// The state of a scope that calls or other threads refer to.
#[derive(Debug)]
pub(super) struct Node {
    parent: Option<Arc<Node>>,
    kind: ScopeKind,
    pub(super) deadline: AtomicU64,
    /// The id of the policy whose permit the attempt holds, or zero.
    pub(super) permit_policy_id: AtomicUsize,
    pub(super) request_id: Option<String>,
    nested_calls: Mutex<NestedCalls>,
}

impl Node {
    pub(super) fn new(parent: Option<Arc<Self>>, kind: ScopeKind, deadline: u64) -> Self {
        let (deadline, permit_policy_id) = (AtomicU64::new(deadline), AtomicUsize::new(0));
        Self { parent, kind, deadline, permit_policy_id, request_id: None, nested_calls: Mutex::default() }
    }

    /// This scope, and then each enclosing one.
    pub(super) fn iterate_chain(&self) -> impl Iterator<Item = &Self> {
        core::iter::successors(Some(self), |node| node.parent.as_deref())
    }

    pub(super) fn get_deadline(&self) -> u64 {
        self.deadline.load(Relaxed)
    }

    pub(super) fn lock_nested_calls(&self) -> MutexGuard<'_, NestedCalls> {
        self.nested_calls.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn record_ending(&self, ending: Ending) {
        self.iterate_chain()
            .try_fold(ending, |ending, node| node.lock_nested_calls().handle_call_end(ending, node.kind));
    }
}
