//! The server side of `Idempotency-Key`, following the IETF draft of that name.
//!
//! An [`Admission`] validates a request and derives its record key. The host then drives an
//! [`Execution`](super::execution::Execution), and a [`Recorder`] decides what part of the response to store.

mod admission;
mod caller;
mod credentials;
mod headers;
mod key;
mod problem;
mod recorder;

pub use admission::{Admission, AdmissionStep, DEFAULT_BODY_LIMIT, decode_replay, join_payload};
pub use key::{MAX_KEY_LEN, parse_key};
pub use problem::Problem;
pub use recorder::{BodyError, DISCONNECT_TIMEOUT_MS, Recorder};
