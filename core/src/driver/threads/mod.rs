mod create;
mod lock;
mod manage;
mod origins;
mod shared_fast_path;

use std::sync::atomic::{AtomicU64, Ordering};

use crate::bindings::FastPathState;
pub use lock::Threads;
