//! The I/O for `Idempotency-Key`.

mod driver;
mod durable;
mod layer;
mod memory;
mod record;
mod recording;
mod responses;
mod service;
mod store;

pub use driver::Run;
pub use layer::IdempotencyLayer;
pub use memory::MemoryStore;
pub use service::IdempotencyService;
pub use store::{Store, Swap, Swapped};
