//! The role and the generation of one connection pool.

use super::Dialect;
use crate::named_enum;

/// An unresponsive address must not use up the whole attempt timeout.
const MAX_CONNECT_TIMEOUT_MS: u32 = 5000;

/// Returns the timeout for opening a connection, in an attempt that has `attempt_ms` left.
pub fn limit_connect_timeout(attempt_ms: u32) -> u32 {
    attempt_ms.min(MAX_CONNECT_TIMEOUT_MS)
}

named_enum! {
    /// What a pool requires of its server.
    Role {
        /// The server must accept writes.
        Writer = 0 "writer",
        /// Any server is acceptable, and a rejected write is an application error.
        Reader = 1 "reader",
    }
}

/// The failover state of one connection pool. See the [module](super) for the order of calls.
///
/// A failover retires the current generation, which invalidates every connection opened in it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Pool {
    dialect: Dialect,
    role: Role,
    generation: u32,
}

impl Pool {
    /// Creates a pool in its first generation.
    pub const fn new(dialect: Dialect, role: Role) -> Self {
        Self { dialect, role, generation: 0 }
    }

    /// The dialect of its server.
    pub const fn dialect(&self) -> Dialect {
        self.dialect
    }

    /// What it requires of its server.
    pub const fn role(&self) -> Role {
        self.role
    }

    /// The generation of a connection that starts to open now.
    pub const fn generation(&self) -> u32 {
        self.generation
    }

    /// Returns whether a connection of `generation` may be checked out.
    pub const fn is_current(&self, generation: u32) -> bool {
        generation == self.generation
    }

    /// Returns false if `generation` was already retired.
    pub(super) fn retire_generation(&mut self, generation: u32) -> bool {
        let is_current = self.is_current(generation);
        if is_current {
            self.generation = generation.wrapping_add(1);
        }
        is_current
    }
}

impl Dialect {
    /// The query returns one row with one text column: the read-only flags, separated by a space.
    pub(super) const fn get_role_query(self) -> &'static str {
        match self {
            Self::Postgres => {
                "SELECT pg_is_in_recovery()::text || ' ' || current_setting('default_transaction_read_only')"
            }
            // An Aurora reader sets only the first; other replicas set only the second.
            Self::Mysql => "SELECT CONCAT(@@innodb_read_only, ' ', @@read_only)",
        }
    }
}

/// Returns whether every flag in the role query's `answer` is off.
pub(super) fn is_writer_answer(answer: &str) -> bool {
    answer.split(' ').all(|flag| ["0", "false", "off"].iter().any(|off| flag.eq_ignore_ascii_case(off)))
}
