//! Parses JSON and YAML into one tree type, whose errors include the path of the invalid key.

mod fields;
mod json;
mod node;
mod yaml;

pub(crate) use fields::{Field, Fields};
pub use json::to_effective_json;
pub use node::MAX_FILE_LEN;
pub(crate) use node::{Node, is_same_name, truncate_text};
