//! JavaScript bindings for the core's idempotency and database failover. They are a separate WebAssembly module,
//! so that a bundle that only uses `Policy` does not include them. Times are passed as `f64` milliseconds.

mod batch;
mod database;
mod durable;
mod execution;
mod lru;
mod middleware;
mod scope;
mod stores;

#[cfg(target_family = "wasm")]
#[global_allocator]
static ALLOCATOR: yanagi_wasm_support::heap::GeometricGrowth<std::alloc::System> =
    yanagi_wasm_support::heap::GeometricGrowth(std::alloc::System);
