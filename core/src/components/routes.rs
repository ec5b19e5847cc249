//! Which routes of a dependency are failing, so that an open breaker does not reject calls to the others.

use core::hash::Hasher;

/// A hash of what a call asks of its dependency, such as an HTTP method and path.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Route(pub u16);

impl Route {
    /// The call names no route. It never bypasses the breaker, and its failure counts for every route.
    pub const NONE: Self = Self(0);

    /// The route of an HTTP request. `target` is a URL or a path. The origin, the query, and any path segment
    /// that contains a digit are ignored, so that `/orders/17` and `/orders/18` are one route.
    pub fn from_request(method: &str, target: &str) -> Self {
        // Bytes, because searching a `str` links a panic.
        let target = target.as_bytes().split(|byte| matches!(byte, b'?' | b'#')).next().unwrap_or_default();
        let segments = target.split(|byte| *byte == b'/');
        let has_origin = segments.clone().next().is_some_and(|scheme| scheme.last() == Some(&b':'));
        let segments = segments.skip(if has_origin { 3 } else { 0 }).filter(|segment| !segment.is_empty());
        let mut hasher = siphasher::sip::SipHasher13::new();
        method.bytes().for_each(|byte| hasher.write_u8(byte.to_ascii_uppercase()));
        for segment in segments {
            hasher.write(b"/");
            if !segment.iter().any(u8::is_ascii_digit) {
                hasher.write(segment);
            }
        }
        Self((hasher.finish() as u16).max(1))
    }

    pub(crate) const fn to_bits(self) -> u128 {
        if self.0 == 0 { u128::MAX } else { 1 << (self.0 & 63) | 1 << (64 + (self.0 >> 6 & 63)) }
    }
}

/// A Bloom filter of the routes that have failed since the breaker opened. Once it is saturated, no call
/// bypasses the breaker, which bounds the extra attempts in an outage of the whole dependency.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FailedRoutes([u8; 16]);

impl Default for FailedRoutes {
    fn default() -> Self {
        Self::new()
    }
}

impl FailedRoutes {
    /// Every route counts as failed, as it must for a breaker that was restored open.
    pub const fn new() -> Self {
        Self([u8::MAX; 16])
    }

    pub(crate) fn clear(&mut self) {
        self.0 = [0; 16];
    }

    pub(crate) fn insert(&mut self, route: Route) {
        self.0 = (u128::from_ne_bytes(self.0) | route.to_bits()).to_ne_bytes();
    }

    pub(crate) fn has_failed(&self, route: Route) -> bool {
        route == Route::NONE || u128::from_ne_bytes(self.0) & route.to_bits() == route.to_bits()
    }
}
