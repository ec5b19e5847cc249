use std::boxed::Box;
use std::sync::Arc;
use std::vec::Vec;

use crate::adapters::support::{BoxError, BoxFuture, read_unix_ms};

/// A store that processes share: compare-and-swap on opaque bytes. Keys and values have the same format in every
/// language.
pub trait Store: Send + Sync + 'static {
    /// Atomically replaces the value of `swap.key` if it equals `swap.expected`, and otherwise returns the value.
    ///
    /// # Errors
    ///
    /// The store is unavailable. The swap may have been applied.
    fn swap(&self, swap: Swap<'_>) -> impl Future<Output = Result<Swapped, BoxError>> + Send;

    /// The time in Unix milliseconds, for leases and expiry. Return the store's own if hosts' clocks may differ.
    ///
    /// # Errors
    ///
    /// The store is unavailable.
    fn read_time(&self) -> impl Future<Output = Result<u64, BoxError>> + Send {
        async { Ok(read_unix_ms()) }
    }
}

impl<S: Store> Store for Arc<S> {
    fn swap(&self, swap: Swap<'_>) -> impl Future<Output = Result<Swapped, BoxError>> + Send {
        S::swap(self, swap)
    }

    fn read_time(&self) -> impl Future<Output = Result<u64, BoxError>> + Send {
        S::read_time(self)
    }
}

/// The arguments of [`Store::swap`].
#[derive(Clone, Copy)]
#[non_exhaustive]
pub struct Swap<'a> {
    /// 64 hex digits.
    pub key: &'a str,
    /// The value that the swap requires. `None` means that the key must not exist.
    pub expected: Option<&'a [u8]>,
    /// The new value. `None` deletes the key.
    pub value: Option<&'a [u8]>,
    /// When the store may delete `value`, in Unix milliseconds. `None` means never.
    pub expires_at: Option<u64>,
}

/// The result of [`Store::swap`].
#[derive(Clone, PartialEq, Eq)]
pub enum Swapped {
    /// The value was the expected one, and has been replaced.
    Applied,
    /// The actual value, which is unchanged.
    Conflict(Option<Vec<u8>>),
}

/// The dyn-compatible form of [`Store`].
pub trait DynStore: Send + Sync {
    fn swap_boxed<'a>(&'a self, swap: Swap<'a>) -> BoxFuture<'a, Result<Swapped, BoxError>>;
    fn read_time_boxed(&self) -> BoxFuture<'_, Result<u64, BoxError>>;
}

impl<S: Store> DynStore for S {
    fn swap_boxed<'a>(&'a self, swap: Swap<'a>) -> BoxFuture<'a, Result<Swapped, BoxError>> {
        Box::pin(self.swap(swap))
    }

    fn read_time_boxed(&self) -> BoxFuture<'_, Result<u64, BoxError>> {
        Box::pin(self.read_time())
    }
}
