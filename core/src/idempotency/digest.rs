//! Fixed-size digests, with which the LRU stores keys and payloads of any length.

use core::fmt;
use core::hash::Hasher;

use siphasher::sip128::{Hasher128, SipHasher13};

use super::IdempotencyError;

/// A keyed 128-bit digest of a scope and a key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct KeyDigest(pub(super) [u64; 2]);

/// An [`Lru`](super::Lru)'s keyed hash. It is a copy, so hosts can compute digests without holding the store's lock.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Digest(pub(super) [u8; 16]);

impl fmt::Debug for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Digest(..)")
    }
}

impl Digest {
    /// Digests a scope and a key of any length. Neither may be empty.
    #[inline]
    pub fn hash_key(&self, scope: &[u8], key: &[u8]) -> Result<KeyDigest, IdempotencyError> {
        IdempotencyError::validate_key(scope, key).map(|()| KeyDigest(self.hash_scoped_bytes(scope, key)))
    }

    /// The fingerprint of a payload. An empty payload is not hashed.
    #[inline]
    pub fn hash_payload(&self, payload: &[u8]) -> u64 {
        // No key has an empty scope, so key digests and fingerprints have disjoint inputs.
        let [fingerprint, _] = if payload.is_empty() { [0; 2] } else { self.hash_scoped_bytes(&[], payload) };
        fingerprint
    }

    fn hash_scoped_bytes(&self, scope: &[u8], bytes: &[u8]) -> [u64; 2] {
        self.hash_parts(&[&(scope.len() as u64).to_le_bytes(), scope, bytes])
    }

    #[inline]
    pub(super) fn hash_parts(&self, parts: &[&[u8]]) -> [u64; 2] {
        let mut hasher = SipHasher13::new_with_key(&self.0);
        for part in parts {
            hasher.write(part);
        }
        let hash = hasher.finish128();
        [hash.h1, hash.h2]
    }
}
