//! What the errors of common libraries prove about an attempt. Hosts identify an error by name, so they import
//! none of these libraries.

mod codes;
pub mod javascript;
mod kind;
pub mod python;

pub use codes::{
    AWS_THROTTLING_CODES, AWS_TRANSIENT_CODES, classify_sql_code, classify_sql_error, resolve_aws_status,
};
pub use kind::{ErrorKind, select_cause};
