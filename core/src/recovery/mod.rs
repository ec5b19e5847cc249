//! Recovery after an outage. The crate root exports each of these modules.

pub mod reconcile;
pub mod region;
pub mod remediator;
