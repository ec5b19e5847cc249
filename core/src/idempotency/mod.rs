//! Runs an operation at most once for each key.
//!
//! One pure function, [`transition`], defines every change to a record. The [`Lru`] applies it in memory, and
//! `owner` applies it to a durable store. An [`execution`] is the sequence of changes that one call makes;
//! `middleware` and [`batch`] add the rules for HTTP requests and queue messages.

pub mod batch;
mod claim;
#[cfg(feature = "durable")]
pub mod codec;
mod digest;
#[cfg(feature = "durable")]
pub mod durable;
#[cfg(feature = "durable")]
mod envelope;
#[cfg(feature = "durable")]
mod evictor;
pub mod execution;
mod function;
#[cfg(feature = "durable")]
mod guard;
#[cfg(feature = "durable")]
mod json;
mod lru;
mod lru_snapshot;
#[cfg(feature = "durable")]
pub mod middleware;
#[cfg(feature = "durable")]
pub mod owner;
mod record;
mod retention;
mod table;

pub use claim::{Claim, Stale, Ticket};
pub use digest::{Digest, KeyDigest};
#[cfg(feature = "durable")]
pub use evictor::{DEFAULT_MAX_BYTES, EvictionCause, Evictor, Room};
pub use function::check_function;
pub use lru::Lru;
pub use record::{Answer, Change, Effect, Record, Request, Status, transition};
pub use retention::{IdempotencyError, Retention};
pub use table::Slot;
