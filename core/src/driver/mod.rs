//! Drivers, which run the call loop. Each is safe to share, and to drop in the middle of a call.
//!
//! Use `blocking`, `tokio` or `embassy`, each behind the feature of its name (`std` for the first).
//! For another runtime, give [`Shared`] a [`Lock`] and a [`Timer`].

mod active_call;
#[cfg(feature = "std")]
pub mod blocking;
mod classifier;
#[cfg(feature = "embassy")]
pub mod embassy;
mod error;
#[cfg(feature = "alloc")]
mod hedged;
mod lock;
#[cfg(feature = "std")]
mod name;
#[cfg(feature = "std")]
mod retry;
mod sequential;
mod shared;
#[cfg(feature = "std")]
mod threads;
#[cfg(feature = "tokio")]
pub mod tokio;
#[cfg(feature = "tracing")]
mod tracing;

#[cfg(feature = "tower")]
pub(crate) use active_call::ActiveCall;
pub use classifier::Classification;
#[cfg(feature = "tower")]
pub(crate) use classifier::{Classifier, TIMED_OUT};
pub use error::{CallSummary, Error};
pub use lock::{Lock, Notice, Waiters};
#[cfg(feature = "std")]
pub use retry::Retry;
pub use shared::{Clock, Shared, Timer};
#[cfg(feature = "std")]
pub use threads::Threads;
