use core::fmt::Write;
use std::string::String;
use std::sync::Arc;

use bytes::Bytes;

use crate::idempotency::durable::Body;

/// What identifies one request's record.
pub(super) struct RecordIdentity {
    pub(super) scope: Arc<str>,
    pub(super) key: String,
    /// The record's key in a durable store.
    pub(super) stable_key: String,
    pub(super) credentials: Option<[u8; 32]>,
}

/// A stored response, or the reason that it was not stored.
#[derive(Clone)]
pub(super) struct StoredResult {
    pub(super) kind: Body,
    pub(super) bytes: Bytes,
}

impl Default for StoredResult {
    fn default() -> Self {
        Self { kind: Body::Empty, bytes: Bytes::new() }
    }
}

pub(super) fn encode_hex(bytes: &[u8]) -> String {
    bytes.iter().fold(String::new(), |mut text, byte| {
        // Writing to a `String` cannot fail.
        let _ = write!(text, "{byte:02x}");
        text
    })
}
