//! Measurement of a run, and its aggregation over seeds.

mod recorder;
mod recovery;
mod summary;
mod timeline;

pub(crate) use recorder::Recorder;
pub use summary::Results;
pub(crate) use timeline::Timeline;
