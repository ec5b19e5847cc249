//! HTTP semantics for clients and servers. Hosts pass in methods, statuses and header values, and do the I/O.

mod date;
mod deadline;
pub mod header;
mod quota;
mod redirect;
mod request;
mod response;
mod sdk;
pub mod server;
mod transfer;

pub use crate::config::origin::Origin;
pub use deadline::{compute_forwarded_timeout, limit_connect_timeout, parse_incoming_timeout};
pub use quota::QuotaReset;
pub use redirect::{Body, Redirect};
pub use request::{
    Request, build_propagation_headers, build_timeout_header, has_idempotency_key, is_base_url,
    method_uses_key, parse_request_id, strip_base_url,
};
pub use response::{Response, classify_after_earlier_request};
pub use sdk::{forbids_client_retry, is_sdk_retry, parse_sdk_timeout};
pub use server::{compute_retry_after_seconds, is_retryable_status, select_rejection_status};
pub use transfer::{POOL_TIMEOUT, compute_timeout_after_progress, is_client_side_failure};
