//! Fleets of policies on a virtual clock, over a simulated store.

mod breaker;
mod format;
mod model;
mod random;
mod rate;
mod store_faults;
