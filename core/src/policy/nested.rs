//! How the endings of nested calls propagate to the scopes that enclose them.

use crate::{Ending, Reason, named_enum};

named_enum! {
    /// What opened a scope in which calls are made.
    ScopeKind {
        /// An attempt of an outer call.
        Attempt = 0 "attempt",
        /// A deadline, a server's request or an idempotent handler.
        Block = 1 "block",
    }
}

/// The bit of a write state that is set once a write may have taken effect. The higher bits count active writes.
const HAS_WRITTEN: u32 = 1;
const ACTIVE_WRITE: u32 = 2;

/// The calls within one scope that failed, including those whose errors were caught, and its writes: the calls
/// that are not idempotent.
///
/// A host keeps one for each open scope. When a call ends, it passes the ending to the innermost scope's
/// [`handle_call_end`](Self::handle_call_end), that result to the next scope, and so on. It reports the start and
/// the end of a write to every enclosing scope.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct NestedCalls {
    ending: Option<Ending>,
    write_state: u32,
}

impl NestedCalls {
    /// No call has been made.
    pub const fn new() -> Self {
        Self { ending: None, write_state: 0 }
    }

    /// Records `ending` in a scope of this `kind`. Returns what the enclosing scope must record, if anything.
    pub fn handle_call_end(&mut self, ending: Ending, kind: ScopeKind) -> Option<Ending> {
        if ending.reason == Reason::Success {
            return None;
        }
        self.ending = Some(self.ending.map_or(ending, |earlier| ending.merge(&earlier)));
        // The attempt's own call reports an unknown outcome when it ends, unless a retry has resolved it.
        Some(Ending { unknown: ending.unknown && kind != ScopeKind::Attempt, ..ending })
    }

    /// Records the start of a call that is not idempotent.
    pub const fn handle_write_start(&mut self) {
        self.write_state = self.write_state.saturating_add(ACTIVE_WRITE);
    }

    /// Records the end of a call that is not idempotent. It had no effect only if each attempt failed in a way
    /// that is safe to repeat. An unlisted error proves nothing: it may have been raised after the effect.
    pub const fn handle_write_end(&mut self, ending: &Ending) {
        let may_have_written = ending.unknown
            || matches!(
                (ending.reason, ending.attempts),
                (Reason::Success, _) | (Reason::Permanent | Reason::Misuse, 1..)
            );
        if self.has_active_writes() {
            self.write_state -= ACTIVE_WRITE;
        }
        if may_have_written {
            self.write_state |= HAS_WRITTEN;
        }
    }

    /// The ending of the latest failed call, with the flags of every failed call.
    pub const fn ending(&self) -> Option<Ending> {
        self.ending
    }

    /// Whether a call that is not idempotent may have taken effect, or still may.
    pub const fn may_have_written(&self) -> bool {
        self.write_state != 0
    }

    /// Whether a call that is not idempotent is in progress.
    pub const fn has_active_writes(&self) -> bool {
        self.write_state >= ACTIVE_WRITE
    }

    /// The state of the writes, for hosts that store it as a number. It is initially zero.
    pub const fn write_state(&self) -> u32 {
        self.write_state
    }

    /// Restores the [`write_state`](Self::write_state).
    pub const fn with_write_state(self, write_state: u32) -> Self {
        Self { write_state, ..self }
    }

    /// Combines this scope with an `earlier` one of the same handler.
    pub fn merge(self, earlier: Self) -> Self {
        let merged = self.ending.zip(earlier.ending).map(|(latest, earlier)| latest.merge(&earlier));
        let write_state = self.write_state.saturating_add(earlier.write_state & !HAS_WRITTEN);
        Self {
            ending: merged.or(self.ending).or(earlier.ending),
            write_state: write_state | (earlier.write_state & HAS_WRITTEN),
        }
    }
}

/// Restores the state from its [`ending`](NestedCalls::ending), with no writes.
impl From<Option<Ending>> for NestedCalls {
    fn from(ending: Option<Ending>) -> Self {
        Self { ending, write_state: 0 }
    }
}
