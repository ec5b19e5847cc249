//! The keys of a fleet's records.

use sha2::{Digest, Sha256};

/// What a record is about. Policies share a record if all three fields are equal.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Identity<'a> {
    /// The policy's name.
    pub name: &'a str,
    /// An HTTP origin, in canonical form, or `None` for calls that have none.
    pub origin: Option<&'a str>,
    /// The digest of a limit key. Its record has a rate limit and a pause, but no breaker.
    pub limit_key: Option<u64>,
}

impl<'a> Identity<'a> {
    /// The record of the calls that have no origin and no limit key.
    pub const fn new(name: &'a str) -> Self {
        Self { name, origin: None, limit_key: None }
    }

    /// The key of its record.
    pub fn compute_key(&self) -> [u8; 32] {
        let limit_key = self.limit_key.map(u64::to_be_bytes);
        compute_key(&[
            Some(self.name.as_bytes()),
            self.origin.map(str::as_bytes),
            limit_key.as_ref().map(|key| key.as_slice()),
        ])
    }

    /// The key of the [`Directory`](super::Directory) of its name.
    pub fn compute_directory_key(&self) -> [u8; 32] {
        compute_key(&[Some(self.name.as_bytes())])
    }
}

/// The hash of an idempotency record starts with its scope's length, and that of a guard with `u64::MAX`.
fn compute_key(parts: &[Option<&[u8]>]) -> [u8; 32] {
    let mut hasher = Sha256::new_with_prefix((u64::MAX - 1).to_be_bytes());
    for part in parts {
        hasher.update(part.map_or(u64::MAX, |part| part.len() as u64).to_be_bytes());
        hasher.update(part.unwrap_or_default());
    }
    hasher.finalize().into()
}
