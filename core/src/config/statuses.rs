//! The bit set behind `http.statuses`.

/// One bit for each status from 400 to 599.
pub(crate) type StatusSet = [u32; 7];

pub(crate) const DEFAULT_STATUSES: StatusSet = build_retryable_set(false);
pub(crate) const ALL_RETRYABLE_STATUSES: StatusSet = build_retryable_set(true);

#[allow(clippy::indexing_slicing, reason = "evaluated at compile time")]
const fn build_retryable_set(include_unsupported: bool) -> StatusSet {
    let (mut set, mut bit) = ([0; 7], 0);
    while bit < 200 {
        let retryable = match 400 + bit {
            501 | 505 => include_unsupported,
            status => matches!(status, 408 | 429 | 500..),
        };
        set[bit / 32] |= (retryable as u32) << (bit % 32);
        bit += 1;
    }
    set
}

/// Returns the word index and the bit mask of `status`.
fn locate_bit(status: u16) -> Option<(usize, u32)> {
    let bit = status.checked_sub(400).filter(|bit| *bit < 200)?;
    Some((usize::from(bit / 32), 1 << (bit % 32)))
}

pub(crate) fn has_status(set: &StatusSet, status: u16) -> bool {
    locate_bit(status).is_some_and(|(index, mask)| set.get(index).is_some_and(|word| word & mask != 0))
}

pub(crate) fn insert_status(set: &mut StatusSet, status: u16) -> Option<()> {
    let (index, mask) = locate_bit(status)?;
    set.get_mut(index).map(|word| *word |= mask)
}
