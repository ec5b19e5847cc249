//! One breaker, rate limit and pause for the processes that share a store.
//!
//! Each process has a [`Member`] for each record. Attach [`Members`] to the policy as its
//! [gate](crate::components::Gate), and after every step of a call run the exchange that is due:
//!
//! ```
//! # use yanagi::fleet::{Identity, Member};
//! # let (now, store_now) = (0, 1_800_000_000_000);
//! # let swap = |_key: &[u8; 32], _expected: Option<&[u8]>, _new: Option<&[u8]>| Ok::<Option<Vec<u8>>, ()>(None);
//! let mut member = Member::new(yanagi::Config::DEFAULT, Identity::new("payments"), 50, 7);
//! if let Some(exchange) = member.poll_exchange(now) {
//!     while let Some(request) = member.poll_request(exchange, now, store_now) {
//!         match swap(&request.key, request.expected, request.new) {
//!             Ok(previous) => member.handle_reply(exchange, previous.as_deref(), now),
//!             Err(_) => _ = member.handle_error(exchange, now),
//!         }
//!     }
//! }
//! ```
//!
//! An exchange runs concurrently with calls, and only a [`Cause::Store`](crate::Cause::Store) wait or
//! [`Member::get_flush_wait`] makes a call wait for it. There is no timer: calls drive all progress.

mod availability;
mod breaker;
mod codec;
mod directory;
mod exchange;
mod gate;
mod health;
mod identity;
mod lease;
mod member;
mod meter;
mod outcomes;
mod queue;
mod quota;
mod record;
mod status;

pub use availability::Notice;
pub use breaker::Command;
pub use codec::{FormatError, MAX_RECORD_LEN};
pub use directory::Directory;
pub use exchange::Request;
pub use gate::Members;
pub use identity::Identity;
pub use member::{DEFAULT_STORE_TIMEOUT_MS, Member};
pub use status::{RateStatus, Status};
