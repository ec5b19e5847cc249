//! Turns alarms into restart orders: one instance at a time, never the writer, once per episode.
//!
//! A cluster's whole [`State`] is one value in a store with compare-and-swap, so any number of handlers
//! may update it and crash at any point. To update it: read the value, [`State::decode`] it, call a
//! method, and swap in [`State::encode`] if [`State::has_changed`]. On a conflict, start again.
//!
//! When an alarm arrives, a handler calls [`State::handle_alarm`]. Then, and on a timer, it runs a turn:
//!
//! 1. Read the state, then the clock, then the cluster, in that order. Call [`State::advance_episodes`].
//! 2. If that returned an [`Order`] and the swap succeeded, read the cluster again, then the clock. If
//!    [`Order::is_valid`], restart the instance. Call [`State::handle_order_result`], unless the restart
//!    raised an error.
//! 3. Deliver each of [`State::list_pending_escalations`] to an operator, then call [`State::mark_delivered`].
//!
//! Time is Unix milliseconds, since handlers share it.

mod advance;
mod cluster;
mod enums;
mod format;
mod order;
mod rules;
mod state;

pub use cluster::{Alarm, Health, Instance};
pub use enums::{Change, Escalation, RemediatorError, Stage};
pub use order::Order;
pub use rules::Rules;
pub use state::{MAX_EPISODES, State};
