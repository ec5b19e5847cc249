use std::time::Instant;

const ROUNDS: usize = 15;
const CALLS: u32 = 200_000;

pub struct Table {
    only: String,
}

impl Table {
    pub fn new(only: String) -> Self {
        println!("\n| Rust | yanagi, ns | Peer | Peer, ns | Times faster |\n|---|--:|---|--:|--:|");
        Self { only }
    }

    /// Times `ours` and `theirs` in alternating rounds. Each takes the number of calls to make.
    pub fn compare(&self, row: &str, peer: &str, ours: impl FnMut(u32), theirs: impl FnMut(u32)) {
        self.compare_with_count(row, peer, CALLS, ours, theirs);
    }

    pub fn compare_with_count(
        &self,
        row: &str,
        peer: &str,
        count: u32,
        mut ours: impl FnMut(u32),
        mut theirs: impl FnMut(u32),
    ) {
        if !row.contains(&self.only) {
            return;
        }
        let rounds: [_; ROUNDS] = std::array::from_fn(|_| {
            (measure_nanoseconds(&mut ours, count), measure_nanoseconds(&mut theirs, count))
        });
        let ratio = compute_median(rounds.map(|(ours, theirs)| theirs / ours));
        let (ours, theirs) =
            (compute_median(rounds.map(|round| round.0)), compute_median(rounds.map(|round| round.1)));
        println!("| {row} | {ours:.0} | {peer} | {theirs:.0} | {ratio:.2} |");
    }
}

fn measure_nanoseconds(calls: &mut impl FnMut(u32), count: u32) -> f64 {
    let started = Instant::now();
    calls(count);
    started.elapsed().as_nanos() as f64 / f64::from(count)
}

fn compute_median(mut samples: [f64; ROUNDS]) -> f64 {
    samples.sort_by(f64::total_cmp);
    samples[ROUNDS / 2]
}
