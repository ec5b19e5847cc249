//! Finds the ids that one stage of a pipeline recorded and none of its successors did.
//!
//! Needs the `std` feature. Any number of ids may arrive in any order: they are sorted through scratch
//! storage that the caller supplies, usually a temporary file, so memory use is constant. Inputs that
//! are already sorted bytewise take linear time.

#[cfg(feature = "std")]
mod external_sort;
#[cfg(feature = "std")]
mod missing;
#[cfg(all(test, feature = "std"))]
mod tests;

#[cfg(feature = "std")]
pub use missing::{MAX_ID_LEN, Missing, Reconciler, reconcile};
