//! The state machine of one attempt at a transaction, and of the connection that it runs on.

use super::{Fault, Phase, Pool, Role};
use crate::{Outcome, named_enum};

named_enum! {
    /// Which work a [`Transaction`] tracks, and so who may rerun it.
    TransactionKind {
        /// A function that the adapter runs between BEGIN and COMMIT, and may rerun from the start.
        Function = 0 "function",
        /// One autocommit statement that the adapter sends, and may send again.
        Statement = 1 "statement",
        /// Everything else that is sent on a connection. The adapter never reruns it, so each statement is
        /// classified on its own, for any policy that encloses it.
        Unmanaged = 2 "unmanaged",
    }
}

named_enum! {
    /// An output of [`Transaction::poll_action`].
    #[non_exhaustive]
    Action {
        /// Call [`Transaction::handle_nested_commit`] on every other transaction whose function is running
        /// in the caller's context.
        NotifyEnclosing = 0 "notify_enclosing",
        /// Save the error that was just reported, for [`RaiseSavedError`](Self::RaiseSavedError).
        SaveError = 1 "save_error",
        /// Attach an `outcome_unknown` ending to the error that was just reported.
        MarkUnknown = 2 "mark_unknown",
        /// Log that the pool's generation was retired. This happens once, however many connections fail.
        LogRetirement = 3 "log_retirement",
        /// Fail with the saved error instead of sending COMMIT.
        RaiseSavedError = 4 "raise_saved_error",
        /// Fail, since the function caught an error that rolled back its transaction.
        RaiseRolledBack = 5 "raise_rolled_back",
    }
}

/// One attempt at a transaction. See the [module](super) for the order of calls.
///
/// After each `handle_*` call, drain [`poll_action`](Self::poll_action).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Transaction {
    kind: TransactionKind,
    phase: Phase,
    /// The fault that determines the outcome. Later faults are usually its consequences.
    fault: Fault,
    /// The pool's generation when the connection started to open.
    generation: u32,
    needs_role_check: bool,
    is_broken: bool,
    /// Whether a statement's error may have rolled back the open transaction.
    may_be_aborted: bool,
    /// A bit for each pending [`Action`].
    pending_actions: u8,
}

impl Transaction {
    /// Creates an attempt that has no connection yet.
    pub const fn new(kind: TransactionKind) -> Self {
        Self {
            kind,
            phase: Phase::Connecting,
            fault: Fault::None,
            generation: 0,
            needs_role_check: false,
            is_broken: false,
            may_be_aborted: false,
            pending_actions: 0,
        }
    }

    /// Returns the state that tracks this attempt's connection after the attempt.
    pub const fn to_unmanaged(&self) -> Self {
        let kind = TransactionKind::Unmanaged;
        Self { kind, phase: Phase::Transaction, fault: Fault::None, pending_actions: 0, ..*self }
    }

    /// The attempt has a connection that started to open in `generation`. If it `is_new`, its role is unverified.
    pub fn handle_connection(&mut self, pool: &Pool, generation: u32, is_new: bool) {
        self.generation = generation;
        self.needs_role_check = is_new && pool.role() == Role::Writer;
    }

    /// The connection was accepted, or a new transaction begins on it.
    pub fn handle_begin(&mut self) {
        self.may_be_aborted = false;
        if self.phase == Phase::Connecting || self.kind == TransactionKind::Unmanaged {
            self.phase = Phase::Transaction;
        }
    }

    /// The caller is about to send `sql`, outside any transaction if `autocommit` is set.
    pub fn handle_statement(&mut self, pool: &Pool, sql: &str, autocommit: bool) {
        let may_commit = pool.dialect().may_commit(sql, autocommit);
        if may_commit {
            self.notify_enclosing(pool);
        }
        self.phase = match self.kind {
            TransactionKind::Function if may_commit => Phase::Committed,
            TransactionKind::Function => self.phase,
            _ if autocommit && pool.dialect().may_commit_partially(sql) => Phase::Committed,
            _ if may_commit => Phase::Committing,
            _ => Phase::Transaction,
        };
    }

    /// The last statement succeeded. An adapter that reports every statement and BEGIN may omit this.
    pub fn handle_statement_success(&mut self) {
        if self.kind == TransactionKind::Unmanaged {
            self.phase = Phase::Transaction;
        }
    }

    /// The function returned. If it caught a fault, at most part of its work remains, which must not commit.
    pub fn handle_function_return(&mut self) {
        if self.has_fault() {
            self.push_action(Action::RaiseSavedError);
        } else if self.phase == Phase::Transaction {
            self.phase = Phase::Committing;
        }
    }

    /// The driver is about to send COMMIT, for the adapter or for the function itself.
    pub fn handle_commit(&mut self, pool: &Pool) {
        self.notify_enclosing(pool);
        let is_final = self.kind == TransactionKind::Unmanaged || self.phase == Phase::Committing;
        self.phase = if is_final { Phase::Committing } else { Phase::Committed };
    }

    /// Returns the query to run before COMMIT, if the driver does not report a COMMIT that rolled back. If it
    /// returns "1" or fails with SQLSTATE 25P02, roll back and call
    /// [`handle_commit_reply`](Self::handle_commit_reply) instead of sending COMMIT.
    pub fn poll_abort_query(&self, pool: &Pool) -> Option<&'static str> {
        let is_useful = self.kind == TransactionKind::Function && !self.is_broken;
        (self.may_be_aborted && is_useful).then(|| pool.dialect().get_abort_query())
    }

    /// The server answered COMMIT. PostgreSQL answers with a rollback if a statement aborted the transaction.
    pub fn handle_commit_reply(&mut self, rolled_back: bool) {
        if rolled_back && self.kind == TransactionKind::Function {
            self.push_action(Action::RaiseRolledBack);
        }
        let nothing_committed = rolled_back && self.phase == Phase::Committing;
        let can_restart = nothing_committed || self.kind == TransactionKind::Unmanaged;
        self.phase = if can_restart { Phase::Transaction } else { Phase::Committed };
    }

    /// The function may have committed on another connection, so a rerun would repeat that work.
    pub fn handle_nested_commit(&mut self) {
        if self.phase != Phase::Connecting {
            self.phase = Phase::Committed;
        }
    }

    /// This attempt's connection, or opening it, failed. The arguments are those of
    /// [`Dialect::classify_error`](super::Dialect::classify_error).
    pub fn handle_error(&mut self, pool: &mut Pool, code: &str, closed: bool) {
        self.is_broken |= closed;
        self.may_be_aborted |= pool.dialect().may_abort_transaction(code);
        let fault = match pool.dialect().classify_error(code, closed, self.phase) {
            Fault::ReadOnly if pool.role() == Role::Reader => Fault::None,
            fault => fault,
        };
        match fault {
            // A healthy writer returns the same codes for a write in a `READ ONLY` transaction, or for a file
            // outside `secure_file_priv`.
            Fault::ReadOnly => self.needs_role_check = true,
            Fault::Lost => self.handle_server_change(pool),
            Fault::Unresolved | Fault::TimedOut => self.is_broken = true,
            Fault::None | Fault::Conflict => {}
        }
        self.record_fault(fault);
    }

    /// The attempt was interrupted, or the driver's own timeout expired. A statement may still be running.
    pub fn handle_timeout(&mut self) {
        self.is_broken = true;
        self.record_fault(Fault::TimedOut);
    }

    /// Returns the query to run on the connection, after a rollback, if the server's role must be verified.
    pub fn poll_role_query(&self, pool: &Pool) -> Option<&'static str> {
        let is_useful = self.phase == Phase::Connecting || self.is_reusable(pool);
        (self.needs_role_check && is_useful).then(|| pool.dialect().get_role_query())
    }

    /// The role query returned `answer`. Unless it is a writer's, the connection [is broken](Self::is_broken).
    pub fn handle_role_answer(&mut self, pool: &mut Pool, answer: &str) {
        self.needs_role_check = false;
        if !super::pool::is_writer_answer(answer) {
            self.handle_server_change(pool);
            if self.phase == Phase::Connecting {
                self.fault = Fault::ReadOnly;
            }
        } else if self.fault == Fault::ReadOnly {
            self.fault = Fault::None;
        }
    }

    /// The adapter has finished with the connection. A role that could not be verified counts as read-only.
    pub fn handle_release(&mut self, pool: &mut Pool) {
        if core::mem::take(&mut self.needs_role_check) {
            self.handle_server_change(pool);
        }
    }

    /// Removes and returns the next pending action.
    pub fn poll_action(&mut self) -> Option<Action> {
        let action = Action::from_number(self.pending_actions.trailing_zeros())?;
        self.pending_actions &= !(1 << action as u8);
        Some(action)
    }

    /// Returns the outcome to report to the policy if the attempt raised an error.
    ///
    /// It depends only on what happened to the connection: the error may be the function's own, or another
    /// database's.
    pub const fn poll_outcome(&self) -> Outcome {
        self.fault.to_outcome(self.phase)
    }

    /// Returns whether a failed attempt may be run again, by its own policy or by an enclosing one. If so, the
    /// adapter undoes its changes to objects in memory, such as an id that the server generated.
    pub const fn may_rerun(&self, idempotent: bool) -> bool {
        matches!((self.poll_outcome(), idempotent), (Outcome::Transient, _) | (Outcome::Ambiguous, true))
    }

    /// How far the attempt has progressed.
    pub const fn phase(&self) -> Phase {
        self.phase
    }

    /// The generation of its connection.
    pub const fn generation(&self) -> u32 {
        self.generation
    }

    /// Returns whether a fault has occurred, even one that the function caught.
    pub fn has_fault(&self) -> bool {
        self.fault != Fault::None
    }

    /// Returns whether the connection must be closed without another statement, even ROLLBACK.
    pub const fn is_broken(&self) -> bool {
        self.is_broken
    }

    /// Returns whether the connection may be checked out again: it is neither broken nor retired.
    pub const fn is_reusable(&self, pool: &Pool) -> bool {
        !self.is_broken && pool.is_current(self.generation)
    }

    fn record_fault(&mut self, fault: Fault) {
        if self.kind == TransactionKind::Unmanaged {
            if fault.to_outcome(self.phase) == Outcome::Ambiguous {
                self.push_action(Action::MarkUnknown);
            }
        } else if fault == Fault::Unresolved || (fault != Fault::None && !self.has_fault()) {
            self.fault = fault;
            self.push_action(Action::SaveError);
        }
    }

    /// The connection no longer leads to a usable server.
    fn handle_server_change(&mut self, pool: &mut Pool) {
        self.is_broken = true;
        // While DNS flaps, one new connection to the wrong server must not retire those to the right one.
        if self.phase != Phase::Connecting && pool.retire_generation(self.generation) {
            self.push_action(Action::LogRetirement);
        }
    }

    /// A reader pool is declared not to write, so its commits do not prevent a rerun of enclosing functions.
    fn notify_enclosing(&mut self, pool: &Pool) {
        if pool.role() == Role::Writer {
            self.push_action(Action::NotifyEnclosing);
        }
    }

    fn push_action(&mut self, action: Action) {
        self.pending_actions |= 1 << action as u8;
    }
}
