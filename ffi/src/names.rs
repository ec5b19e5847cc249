//! The names of the core's enum values, as C strings.

use core::ffi::c_char;
use core::mem::MaybeUninit;

use yanagi::idempotency::Answer;
use yanagi::{Cause, Outcome, Reason, State};

use crate::event::yanagi_state_t;
use crate::lru::claim::yanagi_answer_t;
use crate::pointer::read_discriminant;
use crate::status::{MESSAGES, yanagi_status_t};
use crate::step::{yanagi_cause_t, yanagi_outcome_t, yanagi_reason_t};

/// Returns entry `$index` of `$names`, from a table of NUL-terminated strings built at compile time.
macro_rules! lookup_name {
    ($names:expr, $index:expr) => {{
        static TABLE: [u8; get_table_len($names)] = build_table($names);
        find_name(&TABLE, $index)
    }};
}

fn find_name(mut table: &'static [u8], mut index: u32) -> *const c_char {
    while let (1.., [byte, rest @ ..]) = (index, table) {
        (index, table) = (index - u32::from(*byte == 0), rest);
    }
    if table.is_empty() { c"invalid".as_ptr() } else { table.as_ptr().cast() }
}

const fn get_table_len(names: &[&str]) -> usize {
    match names {
        [] => 0,
        [name, rest @ ..] => name.len() + 1 + get_table_len(rest),
    }
}

const fn build_table<const LEN: usize>(mut names: &[&str]) -> [u8; LEN] {
    let mut table = [0; LEN];
    let mut remaining: &mut [u8] = &mut table;
    while let [name, rest @ ..] = names {
        let (destination, after) = remaining.split_at_mut(name.len());
        destination.copy_from_slice(name.as_bytes());
        (remaining, names) = (after.split_at_mut(1).1, rest);
    }
    table
}

/// Returns the library's version, such as "0.1.0".
///
/// Sharing: free.
#[unsafe(no_mangle)]
pub extern "C" fn yanagi_version() -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}

/// Returns the message for `status`. Like the `_name` functions, it returns a static string, which is
/// "invalid" for an out-of-range value.
///
/// Sharing: free.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn yanagi_status_message(status: MaybeUninit<yanagi_status_t>) -> *const c_char {
    lookup_name!(MESSAGES, read_discriminant(status))
}

/// Returns the name of `outcome` that every language uses, such as "transient".
///
/// Sharing: free.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn yanagi_outcome_name(outcome: MaybeUninit<yanagi_outcome_t>) -> *const c_char {
    lookup_name!(Outcome::NAMES, read_discriminant(outcome))
}

/// Returns the name of `cause` that every language uses, such as "backoff".
///
/// Sharing: free.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn yanagi_cause_name(cause: MaybeUninit<yanagi_cause_t>) -> *const c_char {
    lookup_name!(Cause::NAMES, read_discriminant(cause))
}

/// Returns the name of `reason` that every language uses, such as "circuit_open".
///
/// Sharing: free.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn yanagi_reason_name(reason: MaybeUninit<yanagi_reason_t>) -> *const c_char {
    lookup_name!(Reason::NAMES, read_discriminant(reason))
}

/// Returns the name of `state` that every language uses, such as "half_open".
///
/// Sharing: free.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn yanagi_state_name(state: MaybeUninit<yanagi_state_t>) -> *const c_char {
    lookup_name!(State::NAMES, read_discriminant(state))
}

/// Returns the name of `answer` that every language uses, such as "in_flight".
///
/// Sharing: free.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn yanagi_answer_name(answer: MaybeUninit<yanagi_answer_t>) -> *const c_char {
    lookup_name!(Answer::NAMES, read_discriminant(answer))
}
