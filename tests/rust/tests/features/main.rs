//! One binary, so that the tests link once.

mod clients;
mod idempotency;
mod nesting;
mod retry;
mod server;
mod support;
mod transfers;
