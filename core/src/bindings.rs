//! Items that only the C, Python and JavaScript wrappers use. They are outside the crate's stable API.

pub use crate::config::print::{Duration, Quoted};
pub use crate::policy::fast_path::{FastPath, FastPathState};
