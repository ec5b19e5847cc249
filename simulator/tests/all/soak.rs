//! Runs one policy for a simulated year on a 32-bit tick counter with wraparound, stale readings and jumps,
//! while callers drop calls. After each burst, no permit or probe may have leaked.

use std::num::NonZeroU32;

use yanagi::components::HeapAttachments;
use yanagi::{
    Call, CallOptions, Cause, Config, Event, Outcome, Policy, Reason, Rng, Settings, State, Step, Ticks,
};

const HOUR: u64 = 3_600_000;
const YEAR: u64 = 365 * 24 * HOUR;
const PERMITS: usize = 6;
const PROBES: usize = 2;
const POLICY: &str =
    r#"{"concurrency": {"max": 6, "queue": 10}, "breaker": {"probes": 2, "successes_to_close": 2}}"#;

struct ActiveCall {
    call: Call,
    step: Step,
    due: u64,
}

struct Device {
    policy: Policy<Config, HeapAttachments>,
    rng: Rng,
    hz: NonZeroU32,
    ticks: Ticks,
    /// The true elapsed milliseconds since the counter was zero.
    time: u64,
    active_calls: Vec<ActiveCall>,
    dropped_call_count: u64,
    half_open_check_count: u32,
}

impl Device {
    fn read_clock(&mut self) -> u64 {
        let count = self.time * u64::from(self.hz.get()) / 1000;
        let now = self.ticks.convert_to_ms(count as u32, self.hz);
        assert!(self.time - now <= 1, "the counter reads {now} at {}", self.time);
        let stale = (count as u32).wrapping_sub(self.rng.draw_between(0, 9999));
        assert_eq!(self.ticks.convert_to_ms(stale, self.hz), now);
        now
    }

    /// Advances time, reading the counter at least once per half wrap period.
    fn advance_clock_to(&mut self, time: u64) {
        while self.time < time {
            self.time = time.min(self.time + 6 * HOUR);
            self.read_clock();
        }
    }

    fn schedule_call(&mut self, call: Call, step: Step) {
        let delay = match step {
            Step::Attempt(attempt) => Some(self.rng.draw_between(1, 300).min(attempt.timeout_ms)),
            Step::Wait(wait) => Some(wait.ms.max(1)),
            Step::End(ending) => {
                assert_ne!(ending.reason, Reason::Misuse);
                None
            }
        };
        self.active_calls.extend(delay.map(|delay| ActiveCall {
            call,
            step,
            due: self.time + u64::from(delay),
        }));
        while let Some(event) = self.policy.take_event() {
            let is_woken =
                |it: &&mut ActiveCall| event == Event::Wake(it.call.permit()) && is_queued(it.step);
            self.active_calls.iter_mut().filter(is_woken).for_each(|it| it.due = self.time);
        }
    }

    fn run_burst(&mut self) {
        let (percent_failing, mut to_start) = ([0, 50, 100, 100][self.rng.draw_between(0, 3) as usize], 150);
        let mut next_start = self.time;
        loop {
            let first = (0..self.active_calls.len()).min_by_key(|index| self.active_calls[*index].due);
            match first.filter(|index| to_start == 0 || self.active_calls[*index].due < next_start) {
                Some(index) => self.advance_call(index, percent_failing),
                None if to_start == 0 => return,
                None => {
                    self.advance_clock_to(next_start);
                    let (call, step) = self.start_call();
                    self.schedule_call(call, step);
                    (to_start, next_start) =
                        (to_start - 1, self.time + u64::from(self.rng.draw_between(0, 200)));
                }
            }
        }
    }

    fn advance_call(&mut self, index: usize, percent_failing: u32) {
        let ActiveCall { mut call, step, due } = self.active_calls.swap_remove(index);
        let suspended = if self.rng.draw_between(0, 999) == 0 { HOUR } else { 0 };
        self.advance_clock_to(due + suspended);
        let clock_regression = if self.rng.draw_between(0, 49) == 0 { 5000 } else { 0 };
        let now = self.read_clock().saturating_sub(clock_regression);
        let next = match (self.rng.draw_between(0, 39), step) {
            (0 | 1, _) => return self.dropped_call_count += 1,
            (2, _) => self.policy.cancel(&mut call, now),
            (_, Step::Attempt(attempt)) => {
                let fails = self.rng.draw_between(0, 99) < percent_failing;
                let outcome = if fails { Outcome::Transient } else { Outcome::Success };
                self.policy.report(&mut call, attempt.number, outcome.into(), now)
            }
            _ => self.policy.resume(&mut call, now),
        };
        self.schedule_call(call, next);
    }

    fn start_call(&mut self) -> (Call, Step) {
        let (mut call, now) = (Call::new(), self.read_clock());
        let step = self.policy.start(&mut call, CallOptions::new(), now);
        (call, step)
    }

    /// Asserts that exactly `count` concurrent calls are admitted, then completes them successfully.
    fn assert_admits(&mut self, count: usize) {
        let admitted: Vec<_> = (0..count).map(|_| self.start_call()).collect();
        let ((mut extra, step), now) = (self.start_call(), self.read_clock());
        assert!(!matches!(step, Step::Attempt(_)), "more than {count} were admitted at {}", self.time);
        let _ = self.policy.cancel(&mut extra, now);
        for (mut call, step) in admitted {
            assert!(matches!(step, Step::Attempt(_)), "{step:?} for one of {count} at {}", self.time);
            let _ = self.policy.report(&mut call, 1, Outcome::Success.into(), now);
        }
    }

    fn check_invariants(&mut self) {
        self.advance_clock_to(self.time + 60_000);
        let now = self.read_clock();
        if self.policy.state(now) != State::Closed {
            self.assert_admits(PROBES);
            self.half_open_check_count += 1;
        }
        assert_eq!(self.policy.state(now), State::Closed);
        self.assert_admits(PERMITS);
        let HeapAttachments { concurrency, counters, .. } = self.policy.attachments();
        assert_eq!((concurrency.in_progress(), concurrency.queued()), (0, 0), "at {}", self.time);
        assert_eq!(
            counters.calls,
            counters.successes + counters.failures + counters.rejections + self.dropped_call_count
        );
    }
}

fn is_queued(step: Step) -> bool {
    matches!(step, Step::Wait(wait) if wait.cause == Cause::Queue)
}

#[test]
fn no_permit_or_probe_leaks_in_one_year() {
    for hz in [1000, 32_768] {
        let config = *Settings::from_json(POLICY).unwrap().config();
        let mut device = Device {
            policy: Policy::new(config, hz.into()).attach(HeapAttachments::default()),
            rng: Rng::new(hz.into()),
            hz: NonZeroU32::new(hz).unwrap(),
            ticks: Ticks::new(0),
            time: 0,
            active_calls: Vec::new(),
            dropped_call_count: 0,
            half_open_check_count: 0,
        };
        let (wrap, mut wraps_in_bursts) = ((1000 << 32) / u64::from(hz), 0);
        while device.time < YEAR {
            let (start, next_wrap) = (device.time, (device.time / wrap + 1) * wrap);
            let idle_ms = u64::from(device.rng.draw_between(0, 8 * HOUR as u32));
            device.advance_clock_to((start + idle_ms).min(next_wrap - 5000));
            device.run_burst();
            wraps_in_bursts += u64::from(device.time > next_wrap);
            device.check_invariants();
        }
        assert!(
            wraps_in_bursts >= YEAR / wrap * 9 / 10,
            "only {wraps_in_bursts} counter wraps occurred during a burst"
        );
        assert!(device.half_open_check_count > 500 && device.dropped_call_count > 5000);
    }
}
