//! The scope of the code that this thread is running. An attempt that makes no nested call allocates none.

use std::cell::Cell;
use std::sync::Arc;

use super::node::Node;
use crate::ScopeKind;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Frame {
    None,
    /// An outermost attempt with this deadline, whose node has not been needed yet.
    Lazy(u64),
    /// The scope is in `NODE`, which is otherwise empty.
    Allocated,
}

std::thread_local! {
    // Separate from `NODE`, because a value with a destructor is slower to access.
    static FRAME: Cell<Frame> = const { Cell::new(Frame::None) };
    static NODE: Cell<Option<Arc<Node>>> = const { Cell::new(None) };
}

/// While the thread's locals are being destroyed, there is no scope.
#[inline(never)]
fn replace_node(node: Option<Arc<Node>>) -> Option<Arc<Node>> {
    NODE.try_with(|current| current.replace(node)).ok().flatten()
}

#[inline]
pub(super) fn get_node() -> Option<Arc<Node>> {
    match FRAME.get() {
        Frame::None => None,
        frame => allocate_node(frame),
    }
}

fn allocate_node(frame: Frame) -> Option<Arc<Node>> {
    let node = match frame {
        Frame::Lazy(deadline) => Some(Arc::new(Node::new(None, ScopeKind::Attempt, deadline))),
        _ => replace_node(None),
    };
    replace_node(node.clone());
    FRAME.set(Frame::Allocated);
    node
}

/// Runs `action` in the scope of `node` or, if there is none, in `frame`. A node that `action` allocates is left
/// in `node`.
#[inline]
pub(super) fn enter<R>(node: &mut Option<Arc<Node>>, frame: Frame, action: impl FnOnce() -> R) -> R {
    let outer_frame = FRAME.replace(if node.is_some() { Frame::Allocated } else { frame });
    if node.is_some() || outer_frame == Frame::Allocated {
        *node = replace_node(node.take());
    }
    let _guard = ExitGuard { node, outer_frame };
    action()
}

struct ExitGuard<'a> {
    /// Holds the outer scope's node until the exit.
    node: &'a mut Option<Arc<Node>>,
    outer_frame: Frame,
}

impl Drop for ExitGuard<'_> {
    #[inline]
    fn drop(&mut self) {
        if FRAME.replace(self.outer_frame) == Frame::Allocated || self.outer_frame == Frame::Allocated {
            *self.node = replace_node(self.node.take());
        }
    }
}
