//! The contention model of the AWS Architecture Blog's "Exponential Backoff And Jitter".
//! Clients each read a row's version, then write it if it has not changed, and back off if it has.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::f64::consts::TAU;

use yanagi::{Backoff, Delays, Growth, Jitter, Rng};

const CLIENTS: usize = 100;
const RUNS: u64 = 100;

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Arrival {
    Read,
    Write { version: u32 },
}

/// A one-way network delay, in microseconds: |Normal(10, 2)| ms.
fn sample_network_delay(rng: &mut Rng) -> u64 {
    let mut uniform = || (f64::from(rng.next_u32()) + 0.5) / 2f64.powi(32);
    let normal = (-2.0 * uniform().ln()).sqrt() * (TAU * uniform()).cos();
    ((10.0 + 2.0 * normal).abs() * 1000.0) as u64
}

fn count_writes(backoff: Backoff, run: u64) -> u32 {
    let network = &mut Rng::new(!run);
    let mut delays: Vec<_> =
        (0..CLIENTS).map(|client| Delays::new(backoff, run << 32 | client as u64)).collect();
    let mut arrivals: BinaryHeap<_> =
        (0..CLIENTS).map(|client| Reverse((sample_network_delay(network), client, Arrival::Read))).collect();
    let (mut current, mut writes) = (0, 0);
    while let Some(Reverse((at, client, arrival))) = arrivals.pop() {
        let (pause, next) = match arrival {
            Arrival::Read => (0, Arrival::Write { version: current }),
            Arrival::Write { version } => {
                writes += 1;
                if version == current {
                    current += 1;
                    continue;
                }
                (u64::from(delays[client].next_ms()) * 1000, Arrival::Read)
            }
        };
        arrivals.push(Reverse((
            at + sample_network_delay(network) + pause + sample_network_delay(network),
            client,
            next,
        )));
    }
    assert_eq!(current as usize, CLIENTS);
    writes
}

#[test]
fn mean_writes_match_the_published_simulator() {
    for (jitter, base, published) in [
        (Jitter::None, 10, 1851.0),
        (Jitter::Equal, 10, 812.0),
        (Jitter::Full, 10, 796.0),
        (Jitter::Decorrelated, 5, 1003.0),
    ] {
        let backoff = Backoff::new(Growth::Exponential, jitter, base, 2000);
        let mean = (0..RUNS).map(|run| f64::from(count_writes(backoff, run))).sum::<f64>() / RUNS as f64;
        println!("{}: {mean}", jitter.name());
        assert!((mean / published - 1.0).abs() <= 0.03, "{jitter:?}: {mean}, not {published}");
    }
}
