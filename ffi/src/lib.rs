//! The C interface. cbindgen generates `include/yanagi.h` from these doc comments. The header's opening
//! comment, in `cbindgen.toml`, states the conventions that every function follows.

#![cfg_attr(target_os = "none", no_std)]
#![allow(non_camel_case_types, reason = "the types follow C naming conventions")]
#![allow(clippy::missing_safety_doc, reason = "the header states one contract for every pointer")]
#![allow(unsafe_op_in_unsafe_fn, reason = "each function relies on its caller for that contract")]
#![warn(clippy::indexing_slicing, clippy::unwrap_used, clippy::expect_used, clippy::panic)]

pub mod backoff;
/// cbindgen:ignore
#[cfg(target_os = "none")]
mod bare_metal;
pub mod breaker;
pub mod budget;
pub mod config;
pub mod event;
#[cfg(unix)]
pub mod host;
pub mod http;
pub mod lock;
pub mod lru;
pub mod names;
mod pointer;
pub mod policy;
pub mod reconnect;
pub mod settings;
pub mod status;
pub mod step;
mod storage;
pub mod ticks;

/// Incremented by each change that requires programs to be recompiled. It is the suffix of the shared
/// library's SONAME.
pub const YANAGI_ABI_VERSION: u32 = 2;

/// A duration or a count with no limit.
pub const YANAGI_UNLIMITED: u32 = 0xFFFF_FFFF;
const _: () = assert!(YANAGI_UNLIMITED == yanagi::UNLIMITED);
