//! What nested calls inherit and report back.
//!
//! Each attempt of a blocking or tokio policy is a scope, and so is each request under a server layer. A call that is
//! made in a scope ends by the scope's deadline. If it fails, it marks the enclosing attempts as spent or unknown, so
//! that they do not retry what it has already retried.
//!
//! A scope does not follow work to another thread or task by itself. Pass it there with [`Scope::current`].
//!
//! ```
//! use std::time::Duration;
//! use yanagi::scope::{self, Scope};
//!
//! Scope::with_timeout(Duration::from_secs(2)).run(|| {
//!     let current = Scope::current();
//!     let remaining = std::thread::spawn(move || current.run(scope::remaining)).join().unwrap();
//!     assert!(remaining.unwrap() <= Duration::from_secs(2));
//! });
//! assert_eq!(scope::remaining(), None);
//! ```

mod current;
mod handle;
mod link;
mod node;

#[cfg(feature = "tokio")]
pub use handle::Scoped;
pub use handle::{Scope, remaining, request_id};
pub(crate) use link::{AttemptScope, CallLink};
