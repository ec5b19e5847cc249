//! Discrete-event simulation of policies against a failing service, using the real engine and seeded runs.
//! It also has the analysis and import code of the `yanagi` command.

#![forbid(unsafe_code)]

pub mod client;
mod error;
mod explain;
pub mod import;
pub mod metric;
pub mod random;
mod results;
mod runner;
pub mod scenario;
mod simulation;
mod text;

pub use client::Contender;
pub use error::{Error, Result};
pub use explain::{Assumptions, Explanation, explain_policies};
pub use results::Results;
pub use runner::simulate_scenario;
pub use scenario::Scenario;
pub use simulation::Progress;
pub use text::{MAX_FILE_LEN, to_effective_json};
