//! The record of a scope's writes, as hosts store and merge it.

use yanagi::{Ending, NestedCalls, Reason};

fn create_scope(active_write_count: u32, has_written: bool) -> NestedCalls {
    let mut calls = NestedCalls::new();
    if has_written {
        calls.handle_write_start();
        calls.handle_write_end(&Ending::new(Reason::Success, 1));
    }
    (0..active_write_count).for_each(|_| calls.handle_write_start());
    calls
}

const WRITE_STATES: [(u32, bool); 5] = [(0, false), (0, true), (1, false), (1, true), (2, false)];

#[test]
fn write_state_restores_the_writes() {
    for (active_write_count, has_written) in WRITE_STATES {
        let calls = create_scope(active_write_count, has_written);
        assert_eq!(NestedCalls::new().with_write_state(calls.write_state()), calls);
    }
}

#[test]
fn merged_scope_has_the_writes_of_both() {
    for latest in WRITE_STATES {
        for earlier in WRITE_STATES {
            let merged = create_scope(latest.0, latest.1).merge(create_scope(earlier.0, earlier.1));
            assert_eq!(merged, create_scope(latest.0 + earlier.0, latest.1 || earlier.1));
        }
    }
}
