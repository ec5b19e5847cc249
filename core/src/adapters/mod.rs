//! Adapters for Rust's HTTP libraries. They do I/O for the state machines in `http` and `idempotency`.

#[cfg(feature = "axum")]
pub mod axum;
mod client;
#[cfg(feature = "reqwest")]
pub mod reqwest;
mod support;
pub mod tower;
