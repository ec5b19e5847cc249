//! A digest of every header that may identify the caller.
//!
//! Names are matched broadly. A false match rejects a retry in which that header changed, whereas a missed header
//! would send one user another's response.

use sha2::{Digest, Sha256};

/// A header is a credential if its name contains one of these.
#[rustfmt::skip]
const CREDENTIAL_TERMS: [&str; 41] = [
    "account", "actor", "app-id", "assertion", "auth", "caller", "cert", "claim", "client", "company", "consumer",
    "cookie", "credential", "customer", "email", "group", "hmac", "identity", "impersonat", "jwt", "key", "login",
    "member", "merchant", "oidc", "on-behalf", "org", "partner", "passw", "principal", "project", "role", "secret",
    "session", "signature", "subject", "team", "tenant", "token", "user", "workspace",
];
/// Or if one of these is a whole word of its name: as a substring, each occurs in unrelated names.
const CREDENTIAL_WORDS: [&str; 9] = ["dn", "mail", "owner", "shop", "sid", "sub", "uid", "upn", "eppn"];
/// Unless its name ends with one of these, which describe the request, its route or the client's software.
#[rustfmt::skip]
const EXCLUDED_SUFFIXES: [&str; 11] = [
    ":authority", "client-ip", "client-port", "client-telemetry", "correlation-id", "idempotency-key", "request-id",
    "sec-fetch-user", "trace-id", "user-agent", "user-timing",
];
/// With the 128 bits of a mask, this limits the cost of the sort. Other headers are hashed in the order sent.
const MAX_SORTED_NAME_LEN: usize = 128;

/// Converts a name to lower case, and `_` to `-` as WSGI does.
fn normalize_name(name: &[u8]) -> impl Iterator<Item = u8> + Clone {
    name.iter().map(|byte| if *byte == b'_' { b'-' } else { byte.to_ascii_lowercase() })
}

fn is_credential(name: &[u8]) -> bool {
    let is_equal = |part: &[u8], term: &str| normalize_name(part).eq(term.bytes());
    let contains = |term: &&str| name.windows(term.len()).any(|part| is_equal(part, term));
    let ends_with = |term: &&str| name.rchunks(term.len()).next().is_some_and(|part| is_equal(part, term));
    let mut words = name.split(|byte| matches!(byte, b'-' | b'_'));
    (CREDENTIAL_TERMS.iter().any(contains)
        || words.any(|word| CREDENTIAL_WORDS.iter().any(|term| is_equal(word, term))))
        && !EXCLUDED_SUFFIXES.iter().any(ends_with)
}

/// The digest does not depend on the order of different names, nor on how a server joins repeated values.
pub(super) fn hash_credentials<'a>(headers: impl Iterator<Item = (&'a [u8], &'a [u8])> + Clone) -> [u8; 32] {
    let (mut hasher, mut unsorted_mask) = (Sha256::new(), 0u128);
    let get_bit = |index: u32| 1u128.checked_shl(index).unwrap_or(0);
    for (index, header) in (0..).zip(headers.clone()).filter(|(_, (name, _))| is_credential(name)) {
        match get_bit(index) {
            bit @ 1.. if header.0.len() <= MAX_SORTED_NAME_LEN => unsorted_mask |= bit,
            _ => hash_header(&mut hasher, header),
        }
    }
    // A selection sort needs no storage. It is stable, so repeated values keep their order.
    while let Some((index, header)) = (0..u128::BITS)
        .zip(headers.clone())
        .filter(|(index, _)| unsorted_mask & get_bit(*index) != 0)
        .min_by(|(_, (name, _)), (_, (other, _))| normalize_name(name).cmp(normalize_name(other)))
    {
        hash_header(&mut hasher, header);
        unsorted_mask &= !get_bit(index);
    }
    hasher.finalize().into()
}

fn hash_header(hasher: &mut Sha256, (name, value): (&[u8], &[u8])) {
    let is_cookie = name.eq_ignore_ascii_case(b"cookie");
    let items = value.split(|byte| *byte == b',' || (is_cookie && *byte == b';')).map(<[u8]>::trim_ascii);
    for item in items.filter(|item| !item.is_empty()) {
        hasher.update((name.len() as u64).to_be_bytes());
        normalize_name(name).for_each(|byte| hasher.update([byte]));
        hasher.update((item.len() as u64).to_be_bytes());
        hasher.update(item);
    }
}
