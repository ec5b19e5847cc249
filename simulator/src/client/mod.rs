//! The client side of a run: a yanagi policy, or another library's retry strategy.

mod aws;
mod contender;
mod dotnet;
mod grpc;
mod interface;
mod peer;
mod policy;

pub use contender::{Contender, PEERS};
pub use interface::AttemptResult;
pub(crate) use interface::{Client, ClientStep, sample_uniform};
pub(crate) use peer::PeerClient;
pub use peer::{Limits, RetryState, RetryStrategy};
pub(crate) use policy::{PolicyClient, classify_result};
