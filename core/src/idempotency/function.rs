//! Detects a key that two functions share, so that neither returns the other's result.

use super::Answer;

/// The maximum number of bytes of a scope, a key or a function's name that a record stores.
pub const MAX_LABEL_LEN: usize = 1024;

pub(super) fn truncate_label(label: &[u8]) -> &[u8] {
    label.get(..MAX_LABEL_LEN).unwrap_or(label)
}

/// Returns [`Answer::OtherFunction`] if a claim by the function `own_name` found a record that another of the
/// `protected_names` wrote, and otherwise `answer`. Any other `stored_name` is a former name of this function,
/// and an empty name matches every function.
///
/// ```
/// use yanagi::idempotency::{Answer, check_function};
///
/// let names = ["charge", "refund"];
/// assert_eq!(check_function(Answer::Replay, b"charge", b"refund", names), Answer::OtherFunction);
/// assert_eq!(check_function(Answer::Replay, b"pay_back", b"refund", names), Answer::Replay);
/// ```
pub fn check_function(
    answer: Answer,
    stored_name: &[u8],
    own_name: &[u8],
    protected_names: impl IntoIterator<Item = impl AsRef<[u8]>>,
) -> Answer {
    let is_stored_name = |name: &[u8]| truncate_label(name) == truncate_label(stored_name);
    let is_other = matches!(answer, Answer::InFlight | Answer::Replay | Answer::Mismatch | Answer::Unknown)
        && !(stored_name.is_empty() || own_name.is_empty() || is_stored_name(own_name))
        && protected_names.into_iter().any(|name| is_stored_name(name.as_ref()));
    if is_other { Answer::OtherFunction } else { answer }
}
