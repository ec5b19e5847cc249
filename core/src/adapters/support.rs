use core::fmt::Display;
use core::pin::Pin;
use std::boxed::Box;
use std::format;
use std::string::{String, ToString};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::SystemTime;

use http::{HeaderMap, HeaderValue};

use crate::host;

pub(super) type BoxError = Box<dyn core::error::Error + Send + Sync>;
pub(super) type BoxFuture<'a, T> = Pin<Box<dyn Future<Output = T> + Send + 'a>>;

/// Ignores poisoning, because no state here is inconsistent after a panic.
pub(super) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

pub(super) fn read_unix_ms() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |elapsed| elapsed.as_millis() as u64)
}

/// A random UUID, for a request id or an idempotency key.
pub(super) fn generate_id() -> String {
    let bits = u128::from_le_bytes(host::secret());
    let field = |shift: u32, width: u32| bits >> shift & ((1 << width) - 1);
    let (variant, node) = (0x8000 | field(60, 14), field(74, 48));
    format!("{:08x}-{:04x}-4{:03x}-{variant:04x}-{node:012x}", field(0, 32), field(32, 16), field(48, 12))
}

pub(super) fn get_header<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a [u8]> {
    headers.get(name).map(HeaderValue::as_bytes)
}

/// `value` is from the core, which produces only valid ones.
pub(super) fn set_header(headers: &mut HeaderMap, name: &'static str, value: impl Display) {
    if let Ok(value) = HeaderValue::try_from(value.to_string()) {
        headers.insert(name, value);
    }
}

/// `error`, and then each of its causes.
pub(super) fn iterate_causes<'a>(
    error: &'a (dyn core::error::Error + 'static),
) -> impl Iterator<Item = &'a (dyn core::error::Error + 'static)> {
    core::iter::successors(Some(error), |error| error.source())
}
