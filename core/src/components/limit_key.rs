use core::hash::Hasher;

/// A digest of a caller's limit key, such as a tenant's id. It is equal in every language, and never zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct LimitKey(pub u64);

impl LimitKey {
    /// How many keys in use a full table skips before it rejects a new one, which bounds the cost of adding it.
    pub const MAX_SKIPPED: usize = 64;

    /// The digest of `key`.
    pub fn from_text(key: &str) -> Self {
        let mut hasher = siphasher::sip::SipHasher13::new();
        hasher.write(key.as_bytes());
        Self(hasher.finish().max(1))
    }
}
