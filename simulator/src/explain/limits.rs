//! Conversions for counts and durations that may be unlimited.

/// Maps `UNLIMITED` to infinity, so that sums and products of unlimited values stay unlimited.
pub(super) fn to_float(limit: u32) -> f64 {
    if limit == yanagi::UNLIMITED { f64::INFINITY } else { limit.into() }
}

pub(super) fn to_count(amount: f64) -> Option<u64> {
    (amount < u64::MAX as f64).then_some(amount as u64)
}
