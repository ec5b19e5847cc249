use std::collections::HashSet;
use std::num::NonZeroU32;

use proptest::prelude::*;
use proptest::sample::select;
use yanagi::{Backoff, Delays, Growth, Jitter, Reconnect, Rng, Ticks};

use crate::support::{create_seeded_config, parse_config};

proptest! {
    #![proptest_config(create_seeded_config())]

    #[test]
    fn delays_stay_within_their_bounds_and_the_cap(
        growth in select(Growth::ALL), jitter in select(Jitter::ALL),
        base in prop_oneof![0..1000u32, any::<u32>()], cap in prop_oneof![0..100_000u32, any::<u32>()],
        retry in prop_oneof![1..70u32, any::<u32>()], previous: u32, seed: u64,
    ) {
        let backoff = Backoff::new(growth, jitter, base, cap);
        let (low, high) = backoff.compute_bounds(retry, previous);
        prop_assert!((low..=high).contains(&backoff.delay(retry, previous, &mut Rng::new(seed))));
        prop_assert!(high <= cap);
        prop_assert!(backoff.compute_ceiling(retry.saturating_add(1)) >= backoff.compute_ceiling(retry));
    }

    #[test]
    fn fixed_point_growth_matches_floating_point(hundredths in 101..500u32, base in 1..5000u32, retry in 1..40i32) {
        let factor = f64::from(hundredths) / 100.0;
        let json = format!(r#"{{"retry":{{"base":"{base}ms","cap":"1h","factor":{factor}}}}}"#);
        let exact = (f64::from(base) * factor.powi(retry - 1)).min(3_600_000.0);
        let ceiling = f64::from(parse_config(&json).backoff().compute_ceiling(retry as u32));
        prop_assert!((ceiling - exact).abs() <= 0.501 + exact * 2e-6, "{ceiling} for {exact}");
    }
}

#[test]
fn each_growth_has_its_schedule() {
    let schedule =
        |growth| Delays::new(Backoff::new(growth, Jitter::None, 100, 450), 0).take(5).collect::<Vec<_>>();
    assert_eq!(schedule(Growth::Constant), [100; 5]);
    assert_eq!(schedule(Growth::Linear), [100, 200, 300, 400, 450]);
    assert_eq!(schedule(Growth::Exponential), [100, 200, 400, 450, 450]);
}

#[test]
fn each_jitter_has_its_bounds() {
    let bounds =
        |jitter, previous| Backoff::new(Growth::Exponential, jitter, 101, 1000).compute_bounds(1, previous);
    assert_eq!(bounds(Jitter::Full, 0), (0, 101));
    assert_eq!(bounds(Jitter::Equal, 0), (51, 101));
    assert_eq!(bounds(Jitter::Decorrelated, 0), (101, 303));
    assert_eq!(bounds(Jitter::Decorrelated, 200), (101, 600));
    assert_eq!(bounds(Jitter::Decorrelated, 900), (101, 1000));
}

#[test]
fn late_attempts_do_not_overflow() {
    for retry in [64, 1025, u32::MAX] {
        for growth in [Growth::Linear, Growth::Exponential] {
            assert_eq!(Backoff::new(growth, Jitter::None, 1000, 20_000).compute_ceiling(retry), 20_000);
            assert_eq!(Backoff::new(growth, Jitter::None, 0, 20_000).compute_ceiling(retry), 0);
        }
        assert_eq!(parse_config(r#"{"retry":{"factor":1}}"#).backoff().compute_ceiling(retry), 200);
    }
}

#[test]
fn sequential_seeds_give_distributed_delays_at_cap() {
    let delays: Vec<u32> =
        (0..1000).map(|serial| Delays::new(parse_config("{}").backoff(), serial).delay(50)).collect();
    assert!(delays.iter().collect::<HashSet<_>>().len() > 900);
    for second in 10..20 {
        let together = delays.iter().filter(|delay| **delay / 1000 == second).count();
        assert!((70..130).contains(&together), "{together} in second {second}");
    }
}

#[test]
fn draws_include_both_bounds_without_bias() {
    // Taking a remainder would put half of these in the first third.
    let (mut rng, third) = (Rng::new(3), 1 << 30);
    let low = (0..30_000).filter(|_| rng.draw_between(0, 3 * third - 1) < third).count();
    assert!((9700..10_300).contains(&low), "{low}");
    assert_eq!((0..100).map(|_| rng.draw_between(5, 7)).collect::<HashSet<_>>(), HashSet::from([5, 6, 7]));
}

#[test]
fn delays_can_be_reset_and_reseeded() {
    let backoff = Backoff::new(Growth::Exponential, Jitter::Decorrelated, 100, 1_000_000);
    let mut used = Delays::new(backoff, 1);
    used.nth(4);
    assert_eq!(used.retries(), 5);
    used.reset();
    used.reseed(2);
    assert_eq!(used, Delays::new(backoff, 2));
}

#[test]
fn reconnect_delays_grow_until_a_connection_has_stayed_up() {
    let mut link = Reconnect::new(&parse_config(r#"{"retry":{"jitter":"none","reset_after":"10s"}}"#), 0);
    let mut stay_up = |from: u64, ms: u64| {
        link.connected(from);
        link.connected(from + ms);
        (link.disconnected(from + ms), link.failures())
    };
    assert_eq!(stay_up(0, 1), (200, 1));
    assert_eq!(stay_up(1000, 1), (400, 2));
    assert_eq!(stay_up(20_000, 9999), (800, 3));
    assert_eq!(stay_up(40_000, 10_000), (200, 1));
    assert_eq!(link.disconnected(100_000), 400, "time spent down is not time spent up");
}

#[test]
fn ticks_handle_wraparound_and_ignore_stale_reading() {
    let mut ticks = Ticks::new(u32::MAX - 1);
    assert_eq!(ticks.extend(3), (1 << 32) + 3);
    assert_eq!(ticks.extend(u32::MAX), (1 << 32) + 3);
    assert_eq!(ticks.extend(1 << 31), 3 << 31);
    assert_eq!(ticks.convert_to_ms(1 << 31, NonZeroU32::new(32_768).unwrap()), 196_608_000);
}

#[test]
fn ticks_detect_the_width_of_the_counter() {
    for bits in [16, 20, 24, 31, 32] {
        let max_tick = u32::MAX >> (32 - bits);
        for step in [max_tick / 2, max_tick / 7, 1000] {
            let (mut ticks, mut count) = (Ticks::new(max_tick - 5000), u64::from(max_tick - 5000));
            for _ in 0..100 {
                count += u64::from(step);
                assert_eq!(ticks.extend(count as u32 & max_tick), count, "{bits} bits");
                assert_eq!(ticks.extend((count - 999) as u32 & max_tick), count, "stale, {bits} bits");
            }
        }
    }
}

#[test]
fn ticks_of_a_wide_counter_near_zero_are_not_taken_for_a_wrap() {
    let mut ticks = Ticks::new(0);
    assert_eq!(
        [100, 3, 70_000, 60_000, 1 << 30].map(|tick| ticks.extend(tick)),
        [100, 100, 70_000, 70_000, 1 << 30]
    );
}

#[test]
fn reconnect_can_be_reset_and_reconfigured() {
    let mut link = Reconnect::new(&parse_config(r#"{"retry":{"jitter":"none"}}"#), 0);
    assert_eq!([0, 0].map(|now| link.disconnected(now)), [200, 400]);
    link.reconfigure(&parse_config(r#"{"retry":{"jitter":"none","base":"1s","reset_after":"1s"}}"#));
    assert_eq!(link.disconnected(0), 4000);
    link.connected(0);
    assert_eq!([1000, 1000].map(|now| link.disconnected(now)), [1000, 2000]);
    link.reset();
    assert_eq!((link.failures(), link.disconnected(1000)), (0, 1000));
}

#[test]
fn reseeded_reconnect_equals_new_one_with_same_seed() {
    let mut forked = Reconnect::new(&parse_config("{}"), 1);
    forked.reseed(2);
    assert_eq!(forked, Reconnect::new(&parse_config("{}"), 2));
}
