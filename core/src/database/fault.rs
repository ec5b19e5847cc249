//! Classifies a driver's error codes as faults.

use crate::{Outcome, named_enum};

named_enum! {
    /// A family of servers that share error codes.
    #[non_exhaustive]
    Dialect {
        /// PostgreSQL. A code is a SQLSTATE.
        Postgres = 0 "postgresql",
        /// MySQL and MariaDB. A code is an error number, in decimal.
        Mysql = 1 "mysql",
    }
}

named_enum! {
    /// How far a transaction has progressed.
    Phase {
        /// Acquiring a connection. None of the caller's statements has been sent.
        Connecting = 0 "connecting",
        /// Before COMMIT was sent. A failure rolls everything back.
        Transaction = 1 "transaction",
        /// COMMIT was sent, or an autocommit statement that may write.
        Committing = 2 "committing",
        /// Part of the work may be committed, so a rerun could repeat it.
        Committed = 3 "committed",
    }
}

named_enum! {
    /// What an error indicates about the server and the transaction.
    #[non_exhaustive]
    Fault {
        /// The server is healthy. Any error comes from the statement or the application.
        None = 0 "none",
        /// A deadlock or a serialisation failure: the server rolled the transaction back.
        Conflict = 1 "conflict",
        /// The server rejected a write as read-only.
        ReadOnly = 2 "read_only",
        /// The connection was closed, or could not be opened.
        Lost = 3 "lost",
        /// The server reports that the commit's outcome is unknown.
        Unresolved = 4 "unresolved",
        /// A client-side timeout expired, which implies nothing about the other connections.
        TimedOut = 5 "timed_out",
    }
}

impl Dialect {
    /// Returns whether an error with `code` may have rolled back the whole transaction, and not only its statement.
    pub(super) fn may_abort_transaction(self, code: &str) -> bool {
        self == Self::Postgres || code == "1205"
    }

    /// If such an error did, this query returns "1" or fails with SQLSTATE 25P02.
    pub(super) const fn get_abort_query(self) -> &'static str {
        match self {
            Self::Postgres => "SELECT '0'",
            Self::Mysql => "SELECT CONCAT(@@innodb_rollback_on_timeout + 0)",
        }
    }

    /// Classifies an error. `code` is the server's or the client library's, or empty if there is none.
    /// `closed` is whether the driver reports the connection as closed, or failed to open it.
    pub fn classify_error(self, code: &str, closed: bool, phase: Phase) -> Fault {
        let connecting = phase == Phase::Connecting;
        let fault = match self {
            Self::Postgres => classify_postgres_code(code, connecting),
            Self::Mysql => classify_mysql_code(code, connecting),
        };
        // A rejected login also closes the connection, but a retry would be rejected too.
        let is_login_error = connecting && !code.is_empty();
        if fault == Fault::None && closed && !is_login_error { Fault::Lost } else { fault }
    }
}

fn classify_postgres_code(code: &str, connecting: bool) -> Fault {
    match code {
        "25006" => Fault::ReadOnly,
        "40001" | "40P01" => Fault::Conflict,
        "08007" | "40003" => Fault::Unresolved,
        "57P01" | "57P02" | "57P03" => Fault::Lost,
        // Too many connections: every client is reconnecting at once.
        "53300" if connecting => Fault::Lost,
        // A wrong parameter count also causes a protocol violation, on a healthy connection.
        "08P01" if !connecting => Fault::None,
        _ if code.len() == 5 && code.starts_with("08") => Fault::Lost,
        _ => Fault::None,
    }
}

fn classify_mysql_code(code: &str, connecting: bool) -> Fault {
    match code {
        // MariaDB returns 1036, and MySQL 1874, under `innodb_read_only`.
        "1290" | "1836" | "1036" | "1874" => Fault::ReadOnly,
        // A deadlock; a row changed since the snapshot; a conflict within a replication group.
        "1213" | "1020" | "3101" => Fault::Conflict,
        "2002" | "2003" | "2005" | "2006" | "2013" | "2055" => Fault::Lost,
        // Shutting down; killed; closed for being idle.
        "1053" | "1927" | "4031" => Fault::Lost,
        // A Galera node that has left its cluster rejects every statement.
        "1047" => Fault::Lost,
        // An error during COMMIT, as when a Galera node loses its quorum after it sent the transaction.
        "1180" => Fault::Unresolved,
        // MariaDB's connector, when a TLS connection drops. While connecting, it means an invalid certificate.
        "2026" if !connecting => Fault::Lost,
        "1040" if connecting => Fault::Lost,
        _ => Fault::None,
    }
}

impl Fault {
    /// Returns the outcome of an attempt that failed with this fault in `phase`.
    pub(super) const fn to_outcome(self, phase: Phase) -> Outcome {
        match (self, phase) {
            (Self::None, _) => Outcome::Permanent,
            (Self::Unresolved, _) | (_, Phase::Committed) => Outcome::Ambiguous,
            (Self::Lost | Self::TimedOut, Phase::Committing) => Outcome::Ambiguous,
            _ => Outcome::Transient,
        }
    }
}
