//! One resilience engine for a whole system: backoff, circuit breaker, retry budget, deadlines
//! and idempotency.
//!
//! ```
//! # #[cfg(feature = "tokio")]
//! # tokio::runtime::Builder::new_current_thread().enable_time().build()?.block_on(async {
//! use std::time::Duration;
//! use yanagi::{Retryable, driver::tokio::Policy};
//!
//! async fn read_stock() -> std::io::Result<u32> {
//!     Ok(12)
//! }
//!
//! // Retries, a retry budget, a circuit breaker and timeouts. Create one for each dependency.
//! let stock = Policy::builder().name("stock").total_timeout(Duration::from_secs(5)).build()?;
//! let count = read_stock.retry(&stock).idempotent().await?;
//! assert_eq!(count, 12);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! # })?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! | Feature | Adds |
//! |---|---|
//! | `std` | `driver::blocking` for threads, and `scope` for nested calls |
//! | `tokio`, `embassy` | `driver::tokio`, `driver::embassy` |
//! | `reqwest`, `tower` | A middleware and a layer for HTTP clients, in the modules of those names |
//! | `axum` | Layers for servers: deadlines, the spent mark and `Idempotency-Key` |
//! | `tracing` | Events for retries, failed calls and the breaker |
//! | `json`, `serde` | Policy documents from JSON text, or from any serde format |
//! | `alloc`, `durable`, `defmt` | Growing storage and `Builder`; the format of durable stores; firmware logs |
//!
//! With no feature, the crate is `no_std` and never allocates, reads a clock, sleeps, locks or draws entropy. Every
//! function is given the time, as monotonic milliseconds, and returns data. That interface starts at [`Policy`].

#![no_std]
#![cfg_attr(docsrs, feature(doc_cfg))]
#![forbid(unsafe_code)]
#![warn(missing_docs)]
#![warn(clippy::indexing_slicing, clippy::unwrap_used, clippy::expect_used, clippy::panic)]

#[cfg(feature = "alloc")]
extern crate alloc;
#[cfg(feature = "std")]
extern crate std;

#[cfg(feature = "tower")]
mod adapters;
mod backoff;
#[doc(hidden)]
pub mod bindings;
#[cfg(feature = "alloc")]
mod builder;
pub mod components;
pub mod config;
pub mod database;
#[cfg(feature = "serde")]
mod deserialize;
pub mod driver;
mod durations;
mod ending;
#[cfg(feature = "durable")]
pub mod fleet;
pub mod grpc;
#[cfg(feature = "std")]
pub mod host;
pub mod http;
pub mod idempotency;
#[cfg(feature = "alloc")]
pub mod known_errors;
mod outcome;
mod policy;
mod recovery;
mod rng;
#[cfg(feature = "std")]
pub mod scope;
pub mod slots;
pub mod snapshot;
mod step;
pub mod stores;
mod time;
#[cfg(feature = "tokio")]
mod tokio_time;

#[cfg(feature = "axum")]
pub use adapters::axum;
#[cfg(feature = "reqwest")]
pub use adapters::reqwest;
#[cfg(feature = "tower")]
pub use adapters::tower;
pub use backoff::{Backoff, Delays, Growth, Jitter};
#[cfg(feature = "alloc")]
pub use builder::Builder;
pub use components::breaker::{Breaker, Ticket};
pub use components::budget::Budget;
pub use components::reconnect::Reconnect;
pub use components::{Event, State};
pub use config::{Config, ConfigError, Document, Settings, Value};
#[cfg(feature = "std")]
pub use driver::blocking::BlockingRetryable;
#[cfg(feature = "tokio")]
pub use driver::tokio::Retryable;
pub use ending::{Ending, Reason};
pub use outcome::{Outcome, Report};
#[cfg(feature = "alloc")]
pub use policy::CallLimits;
pub use policy::{
    Call, CallOptions, FinishedAttempt, Hedges, NestedCalls, Overlap, Policy, Polling, PollingStep,
    ResultKind, ScopeKind, Stream, Unsupported,
};
pub use recovery::{reconcile, region, remediator};
pub use rng::Rng;
pub use step::{Attempt, Cause, Step, Wait};
pub use time::{MAX_DURATION, Ticks, UNLIMITED};

#[cfg(doctest)]
#[doc = include_str!("../../docs/rust/index.md")]
struct Manual;

/// Declares a fieldless enum whose numbers and names are the same in every language.
macro_rules! named_enum {
    ($(#[$meta:meta])* $name:ident { $($(#[$doc:meta])* $variant:ident = $number:literal $text:literal,)+ }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[cfg_attr(feature = "defmt", derive(defmt::Format))]
        #[repr(u8)]
        pub enum $name {
            $($(#[$doc])* $variant = $number,)+
        }

        impl $name {
            /// Every value, in order of number.
            pub const ALL: &[Self] = &[$(Self::$variant),+];
            /// Every name, in order of number.
            pub const NAMES: &[&str] = &[$($text),+];

            /// Its name, which is the same in every language.
            pub const fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $text,)+
                }
            }

            /// The value with this number, if there is one.
            pub const fn from_number(number: u32) -> Option<Self> {
                match number {
                    $($number => Some(Self::$variant),)+
                    _ => None,
                }
            }

            /// The value with exactly this name, if there is one.
            pub fn from_name(name: &str) -> Option<Self> {
                Self::ALL.iter().copied().find(|value| value.name() == name)
            }
        }
    };
}
pub(crate) use named_enum;
