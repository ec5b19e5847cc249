//! Replays the scenarios of `idempotency/` on the core's state machines.

mod batch;
mod execution;
mod host;
mod middleware;
