//! Converts the core's `CallOptions`.

use pyo3::prelude::*;
use yanagi::components::Route;

/// The options that do not depend on how or where the call is started.
#[pyclass(frozen, module = "yanagi._core")]
pub struct CallOptions(pub yanagi::CallOptions);

#[pymethods]
impl CallOptions {
    #[new]
    #[pyo3(signature = (
        idempotent, read_only, has_fallback, keeps_permit=false, route=0, client_timeout_ms=0, reentrant=false
    ))]
    fn new(
        idempotent: bool,
        read_only: bool,
        has_fallback: bool,
        keeps_permit: bool,
        route: u16,
        client_timeout_ms: u32,
        reentrant: bool,
    ) -> Self {
        let options = yanagi::CallOptions::new().idempotent(idempotent).read_only(read_only);
        let options = options.has_fallback(has_fallback).keeps_permit(keeps_permit).reentrant(reentrant);
        Self(options.route(Route(route)).client_timeout(client_timeout_ms))
    }

    /// Returns these options for a call that may last at most `timeout_ms`.
    fn with_timeout(&self, timeout_ms: u32) -> Self {
        Self(self.0.deadline(timeout_ms))
    }

    /// Returns these options with `keeps_permit` set.
    fn with_kept_permit(&self) -> Self {
        Self(self.0.keeps_permit(true))
    }
}
