#![doc = include_str!("README.md")]

mod detach;
mod error;
mod idempotency;
mod server;

pub use error::HandlerError;
pub use idempotency::{IdempotencyLayer, IdempotencyService, MemoryStore, Run, Store, Swap, Swapped};
pub use server::{ServerLayer, ServerService};
