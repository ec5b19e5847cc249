//! One idempotent call, from the claim of its key to the final write, as a sans-IO state machine.
//!
//! An [`Execution`] has two sides. The caller follows [`poll_step`](Execution::poll_step) and reports how its
//! handler ended. The store side starts each [`Operation`], reports its result, logs each [`Event`] and keeps
//! one timer. It runs after every input, even once the caller has returned, so that a write is retried
//! through an outage of the store.
//!
//! ```
//! use yanagi::idempotency::Answer;
//! use yanagi::idempotency::execution::{Execution, Operation, Options, Step};
//!
//! let mut execution = Execution::new(Options::DEFAULT, None, 0);
//! assert_eq!(execution.poll_operation(), Some(Operation::Claim));
//! execution.handle_answer(Operation::Claim, Answer::Fresh, 2);
//! assert_eq!(execution.poll_step(), Step::RunHandler);
//! execution.handle_success(40);
//! assert_eq!(execution.poll_operation(), Some(Operation::Complete));
//! execution.handle_answer(Operation::Complete, Answer::Accepted, 42);
//! assert_eq!(execution.poll_step(), Step::Succeeded);
//! ```

mod machine;
mod release;
mod retry;
mod types;

pub use super::Effect;
pub use machine::Execution;
pub use retry::WRITE_RETRY_TIMEOUT_MS;
pub use types::{DEFAULT_STORE_TIMEOUT_MS, Event, Finding, OnUnknown, Operation, Options, Resolution, Step};
