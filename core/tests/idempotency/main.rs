//! Idempotency's state machines, in one binary so that they link once. The conformance scenarios cover the
//! paths that every language can reach; these tests cover timers, transactions and interleavings.

mod batch;
mod codec;
mod evictor;
mod execution;
mod execution_model;
mod middleware;
mod owner;
