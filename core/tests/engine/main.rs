//! The engine and its components, through their public interface, in one binary so that they link once.

mod attachments;
mod backoff;
mod binary;
mod blocking;
mod breaker;
mod budget;
mod call_limits;
mod calls;
mod config;
mod contention;
mod deep_sleep;
mod durable;
mod fast_path;
mod http;
mod limits;
mod lru;
mod lru_model;
mod nested;
mod outages;
mod snapshots;
mod support;
mod tokio;
