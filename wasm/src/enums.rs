//! The names of the core's enum values, indexed by discriminant.

use yanagi::{Cause, Outcome, Reason, State};
use yanagi_wasm_support::export_constants;

export_constants! {
    const OUTCOMES: &[&str] = Outcome::NAMES;
    /// Omits `NotAttached`, since this binding attaches every component.
    const REASONS: &[&str] = Reason::NAMES.split_at(Reason::NotAttached as usize).0;
    const CAUSES: &[&str] = Cause::NAMES;
    const STATES: &[&str] = State::NAMES;
}

const _: () = assert!(REASONS.len() + 1 == Reason::NAMES.len(), "REASONS must omit only NotAttached");
