//! Whether a key may be released, so that its handler can run again.

use super::types::Options;
use crate::idempotency::Effect;
use crate::{Ending, NestedCalls};

/// The statuses with which an application declares that it did not process the request.
const UNPROCESSED_STATUSES: [u16; 5] = [401, 403, 408, 425, 429];

/// What is known about the side effects of every execution for one key.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Effects {
    /// An earlier execution may have taken effect, which no failure of this one disproves.
    pub(super) is_earlier_unknown: bool,
    /// The handler called `begin_effect`.
    pub(super) has_begun: bool,
    /// The calls that the handler made, even if their errors were caught.
    pub(super) nested: NestedCalls,
    /// The ending of the handler's own error.
    pub(super) error_ending: Option<Ending>,
}

impl Effects {
    pub(super) fn is_observed(&self) -> bool {
        self.has_begun || self.nested.may_have_written() || self.is_outcome_unknown()
    }

    pub(super) fn to_effect(self) -> Effect {
        if self.is_observed() { Effect::Observed } else { Effect::NotObserved }
    }

    /// Release requires the user's declaration that nothing happened, and no evidence to the contrary.
    /// `is_listed` is whether the handler's error matches `release_on`, which covers every known outcome.
    pub(super) fn should_release_after_error(&self, options: &Options, is_listed: bool) -> bool {
        // If the host could not link the handler's call to its scope, only a temporary failure is proof.
        let is_call_tracked = self.nested.ending().is_some() || self.is_failure_temporary();
        let is_declared = options.marks_effect || (options.is_protected && is_call_tracked);
        (is_listed && !self.is_earlier_unknown && !self.is_outcome_unknown())
            || (is_declared && self.has_no_evidence())
    }

    /// A `status` below 400 is always stored, in case the handler omitted `begin_effect`.
    pub(super) fn should_release_after_response(&self, options: &Options, status: u16) -> bool {
        let is_declared = UNPROCESSED_STATUSES.contains(&status) || (options.marks_effect && status >= 400);
        is_declared && self.has_no_evidence()
    }

    /// Whether a dependency was unavailable, and `marks_effect` would release the key.
    pub(super) fn lacks_only_declaration(&self) -> bool {
        self.is_failure_temporary() && self.has_no_evidence()
    }

    fn has_no_evidence(&self) -> bool {
        !self.is_earlier_unknown && !self.is_observed()
    }

    fn is_failure_temporary(&self) -> bool {
        self.error_ending.or(self.nested.ending()).is_some_and(|ending| ending.allows_fallback())
    }

    /// A write that is still in progress may take effect after the handler has ended.
    fn is_outcome_unknown(&self) -> bool {
        let is_unknown = |ending: Option<Ending>| ending.is_some_and(|ending| ending.unknown);
        is_unknown(self.error_ending) || is_unknown(self.nested.ending()) || self.nested.has_active_writes()
    }
}
