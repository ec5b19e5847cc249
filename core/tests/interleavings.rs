//! The one use of hand-written atomics, under every interleaving with up to two preemptions.

#[path = "../src/driver/threads/shared_fast_path.rs"]
mod shared_fast_path;

use loom::sync::Arc;
use loom::sync::atomic::{AtomicU64, Ordering};
use loom::thread;
use shared_fast_path::SharedFastPath;

#[derive(Clone, Copy, Debug, PartialEq)]
struct FastPathState {
    generation: u32,
    timeout_ms: u32,
    expires_at: u64,
    max_latency_ms: u32,
}

fn create_state(number: u32) -> FastPathState {
    FastPathState {
        generation: number,
        timeout_ms: number,
        expires_at: number.into(),
        max_latency_ms: number,
    }
}

fn check_interleavings(model: fn()) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = Some(2);
    builder.check(model);
}

fn create_open_fast_path() -> Arc<SharedFastPath> {
    let fast_path = SharedFastPath::default();
    assert_eq!((fast_path.fast_path_state(), fast_path.close()), (None, 0));
    fast_path.open(create_state(1));
    Arc::new(fast_path)
}

#[test]
fn success_is_counted_once_in_the_epoch_that_accepted_it() {
    check_interleavings(|| {
        let fast_path = create_open_fast_path();
        let callers = [(); 2].map(|()| {
            let fast_path = fast_path.clone();
            thread::spawn(move || {
                let seen = std::cell::Cell::new(create_state(0));
                fast_path.count(|cached| seen.replace(*cached).generation < 9).then(|| seen.get())
            })
        });
        let first = fast_path.close();
        fast_path.open(create_state(2));
        let counted: Vec<_> = callers.into_iter().filter_map(|caller| caller.join().unwrap()).collect();
        let count_in_epoch =
            |number| counted.iter().filter(|cached| **cached == create_state(number)).count() as u32;
        assert_eq!((first, fast_path.close()), (count_in_epoch(1), count_in_epoch(2)));
        assert_eq!(
            counted.len() as u32,
            count_in_epoch(1) + count_in_epoch(2),
            "a success was counted against a torn read"
        );
    });
}

#[test]
fn an_admission_is_never_torn() {
    check_interleavings(|| {
        let fast_path = create_open_fast_path();
        let caller = thread::spawn({
            let fast_path = fast_path.clone();
            move || fast_path.fast_path_state()
        });
        fast_path.close();
        fast_path.open(create_state(2));
        assert!(caller.join().unwrap().is_none_or(|cached| cached.generation == cached.timeout_ms));
    });
}

#[test]
fn only_accepted_successes_are_counted_while_open() {
    check_interleavings(|| {
        let fast_path = create_open_fast_path();
        assert_eq!(fast_path.fast_path_state(), Some(create_state(1)));
        assert_eq!([true, false, true].map(|covered| fast_path.count(|_| covered)), [true, false, true]);
        assert_eq!(fast_path.close(), 2);
        assert_eq!(
            (fast_path.count(|_| true), fast_path.fast_path_state(), fast_path.close()),
            (false, None, 0)
        );
    });
}
