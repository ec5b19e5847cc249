//! Database failover: error classification, connection retirement, and which transactions may be rerun.
//!
//! An adapter keeps one [`Pool`] for each connection pool, and runs transactions under a policy with the
//! `database` preset. For each attempt it creates a [`Transaction`] and reports its I/O:
//!
//! 1. It reads [`Pool::generation`] before it opens a connection, and passes that to
//!    [`Transaction::handle_connection`]. An idle connection is checked out only if its generation is current.
//! 2. It runs [`Transaction::poll_role_query`], if there is one, and calls [`Transaction::handle_role_answer`].
//!    Unless [`Transaction::is_broken`], it calls [`Transaction::handle_begin`].
//! 3. It reports each statement, commit, error and timeout, and the function's return.
//! 4. After a failure it rolls back, and again runs the role query if there is one. Then it calls
//!    [`Transaction::handle_release`], closes the connection unless [`Transaction::is_reusable`], and reports
//!    [`Transaction::poll_outcome`] to the policy.
//!
//! ```
//! use yanagi::Outcome;
//! use yanagi::database::{Dialect, Pool, Role, Transaction, TransactionKind};
//!
//! let mut pool = Pool::new(Dialect::Postgres, Role::Writer);
//! let mut transaction = Transaction::new(TransactionKind::Function);
//! transaction.handle_connection(&pool, pool.generation(), false);
//! transaction.handle_begin();
//! transaction.handle_statement(&pool, "INSERT INTO orders VALUES (1)", false);
//! transaction.handle_error(&mut pool, "57P01", true);
//! transaction.handle_release(&mut pool);
//! assert_eq!(transaction.poll_outcome(), Outcome::Transient);
//! assert!(!transaction.is_reusable(&pool));
//! ```

mod fault;
mod login;
mod pool;
mod statement;
mod transaction;

pub use fault::{Dialect, Fault, Phase};
pub use login::resolve_connect_code;
pub use pool::{Pool, Role, limit_connect_timeout};
pub use transaction::{Action, Transaction, TransactionKind};
