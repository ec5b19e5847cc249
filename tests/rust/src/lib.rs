//! Runs the examples of the HTTP adapters, from the manual and from their modules.

#[cfg(doctest)]
#[doc = include_str!("../../../docs/rust/http.md")]
#[doc = include_str!("../../../core/src/adapters/axum/README.md")]
#[doc = include_str!("../../../core/src/adapters/reqwest.md")]
#[doc = include_str!("../../../core/src/adapters/tower.md")]
struct Manual;
