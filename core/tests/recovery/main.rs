//! The Remediator.

mod model_check;
mod remediator;
