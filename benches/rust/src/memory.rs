use yanagi::Config;
use yanagi::driver::blocking::Policy;

use crate::{calls, records};

/// How much resident memory `work` adds, in KiB.
fn measure_growth(work: impl FnOnce()) -> usize {
    let resident = || memory_stats::memory_stats().expect("a readable resident size").physical_mem;
    let before = resident();
    work();
    resident().saturating_sub(before) / 1024
}

pub fn report() {
    println!("\n| Rust memory | Growth, KiB |\n|---|--:|");
    let policy = Policy::new(Config::DEFAULT);
    let call = |count| (0..count).for_each(|_| assert!(calls::call(&policy, &calls::succeed)));
    measure_growth(|| call(1000));
    println!("| Ten million calls | {} |", measure_growth(|| call(10_000_000)));
    let (mut store, mut keys, mut total) = (records::create_store(1_000_000), 0u64, 0);
    for key_count in [1000, 100_000, 1_000_000, 2_000_000] {
        total += measure_growth(|| {
            while keys < key_count {
                assert!(records::run_once(&mut store, &keys.to_le_bytes()));
                keys += 1;
            }
        });
        println!("| An LRU for a million records, after {key_count} keys | {total} |");
    }
}
