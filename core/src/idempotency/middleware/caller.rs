//! Caller identity, which partitions keys so that no caller receives another's response.

use core::fmt;

use sha2::{Digest, Sha256};

use super::headers::find_values;

/// The credential headers besides `Authorization` and `Cookie`. Their order is part of the stored format.
const TOKEN_HEADERS: [&str; 6] =
    ["x-api-key", "api-key", "apikey", "x-api-token", "x-auth-token", "x-access-token"];

/// A digest of the caller's identity, because stores keep record keys and must not keep credentials.
/// `Display` writes it in hex, and writes nothing for an anonymous caller.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Caller(Option<[u8; 32]>);

impl Caller {
    pub(super) const ANONYMOUS: Self = Self(None);

    /// An empty `name` is anonymous.
    pub(super) fn from_name(name: &[u8]) -> Self {
        Self((!name.is_empty()).then(|| Sha256::digest(name).into()))
    }

    /// Hashes the non-empty credential headers, one on each line.
    pub(super) fn from_credentials<'a>(headers: impl Iterator<Item = (&'a [u8], &'a [u8])> + Clone) -> Self {
        // Repeated empty values are joined with a separator, so they are not empty.
        let is_present = |name: &&str| {
            find_values(headers.clone(), name)
                .enumerate()
                .any(|(index, value)| index > 0 || !value.is_empty())
        };
        // Cookies can change between a request and its retry, so `Authorization` takes precedence.
        let primary = ["authorization", "cookie"].into_iter().find(is_present);
        let (mut hasher, mut is_anonymous) = (Sha256::new(), true);
        for name in primary.into_iter().chain(TOKEN_HEADERS.into_iter().filter(is_present)) {
            if !is_anonymous {
                hasher.update("\n");
            }
            is_anonymous = false;
            for (index, value) in find_values(headers.clone(), name).enumerate() {
                if index > 0 {
                    hasher.update(if name == "cookie" { "; " } else { "," });
                }
                hasher.update(value);
            }
        }
        Self((!is_anonymous).then(|| hasher.finalize().into()))
    }
}

impl fmt::Display for Caller {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().flatten().try_for_each(|byte| write!(out, "{byte:02x}"))
    }
}
