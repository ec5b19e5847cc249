//! An LRU of idempotency records in caller-owned slots.

pub mod claim;
pub mod snapshot;
pub mod store;
