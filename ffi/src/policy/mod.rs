//! The C functions of a policy and its calls.

pub mod attach;
pub mod call;
pub mod call_snapshot;
pub mod call_types;
pub mod control;
pub mod engine;
pub mod init;
pub mod inspect;
