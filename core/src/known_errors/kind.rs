//! The kinds of known error, and which error in a chain of causes determines the outcome.

use crate::http::POOL_TIMEOUT;
use crate::{Outcome, Report, named_enum};

named_enum! {
    /// What an error's class or code proves.
    #[non_exhaustive]
    ErrorKind {
        /// Nothing was sent, or the server refused the request without processing it.
        NotSent = 0 "not_sent",
        /// The request may have taken effect.
        Interrupted = 1 "interrupted",
        /// A retry would fail in the same way, as after an invalid certificate or password.
        Permanent = 2 "permanent",
        /// The client had no free connection.
        PoolTimeout = 3 "pool_timeout",
        /// A policy rejected a nested call before its first attempt.
        Rejected = 4 "rejected",
        /// It wraps an error of a lower layer. If that one is unknown, the request may have taken effect.
        Wrapper = 5 "wrapper",
        /// It is or has an HTTP response.
        Http = 6 "http",
        /// It has an AWS error code and an HTTP response.
        Aws = 7 "aws",
        /// It has a gRPC status code.
        Grpc = 8 "grpc",
        /// It is a PostgreSQL driver's error.
        Postgres = 9 "postgresql",
        /// It is a MySQL driver's error.
        Mysql = 10 "mysql",
    }
}

impl ErrorKind {
    /// Returns `None` if the report depends on the error's status or code.
    pub const fn to_report(self) -> Option<Report> {
        Some(match self {
            Self::NotSent => Report::new(Outcome::Transient),
            Self::Interrupted | Self::Wrapper => Report::new(Outcome::Ambiguous),
            Self::Permanent => Report::new(Outcome::Permanent),
            Self::PoolTimeout => POOL_TIMEOUT,
            Self::Rejected => Report::new(Outcome::Transient).last(true),
            Self::Http | Self::Aws | Self::Grpc | Self::Postgres | Self::Mysql => return None,
        })
    }
}

/// Returns the index of the error that determines the outcome, or `None` if no error is known. `kinds` holds the
/// kind of an error, followed by those of its causes.
pub fn select_cause(kinds: &[Option<ErrorKind>]) -> Option<usize> {
    use ErrorKind::{Http, NotSent, Permanent, PoolTimeout, Wrapper};
    let get_kind = |index: usize| kinds.get(index).copied().flatten();
    let mut index = kinds.iter().position(Option::is_some)?;
    // aiohttp reports a response that it cannot parse as status 400, caused by the parser's error.
    while matches!(get_kind(index), Some(Wrapper | Http)) && get_kind(index + 1).is_some() {
        index += 1;
    }
    // Clients report a rejected certificate or a full pool as a failure to connect.
    let cause_index =
        (index..kinds.len()).find(|index| matches!(get_kind(*index), Some(Permanent | PoolTimeout)));
    cause_index.filter(|_| get_kind(index) == Some(NotSent)).or(Some(index))
}
