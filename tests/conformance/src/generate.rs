//! Seeded random scenarios, recorded from the core.

mod documents;

use std::fmt::Write;

use yanagi::{Rng, Step, UNLIMITED};

use crate::replay::{CALLS, Replay, format_flag, format_optional};
use crate::scenario::{Input, parse};

const SCENARIOS: u64 = 300;
const STEPS_PER_SCENARIO: usize = 400;

pub fn generate_scenarios() -> String {
    (0..SCENARIOS).map(|number| Recorder::new(number).record()).collect()
}

struct Random(Rng);

impl Random {
    fn draw_up_to(&mut self, max: u32) -> u32 {
        self.0.draw_between(0, max)
    }

    fn is_one_in(&mut self, denominator: u32) -> bool {
        self.draw_up_to(denominator - 1) == 0
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.draw_up_to(choices.len() as u32 - 1) as usize]
    }
}

/// What the host would do next for a call.
#[derive(Clone, Default)]
struct Pending {
    /// The number and timeout of each attempt in progress.
    attempts: Vec<(u32, u32)>,
    resume_at: Option<u64>,
    running: bool,
    /// It was started with `keeps_permit`, and the host has not released the permit.
    keeps_permit: bool,
}

struct Recorder {
    rng: Random,
    drivers: bool,
    /// Whether it uses concurrency, rate, hedges or endpoints.
    attached: bool,
    endpoints: u32,
    replay: Replay,
    calls: [Pending; CALLS],
    /// The current percentage of attempts that fail.
    failure_percent: u32,
    now: u64,
    text: String,
}

impl Recorder {
    fn new(number: u64) -> Self {
        let mut rng = Random(Rng::new(number));
        let (drivers, attached) = (number.is_multiple_of(3), number % 3 == 2);
        let mut text = format!("scenario generated {number}\n{}", if drivers { "drivers\n" } else { "" });
        let endpoints = if attached { rng.pick(&[0, 0, 2, 3, 8]) } else { 0 };
        for index in 0..endpoints {
            let (weight, priority, zone) = (1 + rng.draw_up_to(9), rng.pick(&[0, 0, 1]), rng.draw_up_to(2));
            writeln!(text, "endpoint {weight} {priority} {zone} {}", u8::from(index > 0 && rng.is_one_in(4)))
                .unwrap();
        }
        let seed = u64::from(rng.0.next_u32()) << rng.pick(&[0, 32]) | number;
        writeln!(text, "policy {seed} {}", documents::generate_document(&mut rng, attached)).unwrap();
        let (replay, now) = (Replay::new(&parse(&text)[0]), rng.pick(&[0, 0, 4_294_900_000, 1 << 40]));
        Self {
            rng,
            drivers,
            attached,
            endpoints,
            replay,
            calls: Default::default(),
            failure_percent: 0,
            now,
            text,
        }
    }

    fn record(mut self) -> String {
        for step in 0.. {
            if self.rng.is_one_in(40) {
                self.failure_percent = self.rng.pick(&[0, 20, 50, 95, 100, 100]);
            }
            if step >= STEPS_PER_SCENARIO {
                if !self.drivers || !self.calls[0].running {
                    break;
                }
                self.failure_percent = 0;
            }
            if self.drivers { self.record_sequential_step() } else { self.record_random_step() }
        }
        self.text + "\n"
    }

    fn record_sequential_step(&mut self) {
        let call = self.calls[0].clone();
        if let Some(&(attempt, timeout)) = call.attempts.first() {
            self.advance_time(timeout - 1);
            let outcome = self.generate_outcome();
            self.apply_input(0, format!("report 0 {attempt} {outcome}"));
        } else if let Some(at) = call.resume_at {
            self.now = at;
            self.apply_input(0, "resume 0".into());
        } else {
            self.advance_time(UNLIMITED);
            let start = self.generate_start(0);
            self.apply_input(0, start);
            if !self.calls[0].running && self.rng.is_one_in(10) {
                let input = self.rng.pick(&["state", "state", "reset"]);
                self.apply_input(0, input.into());
            }
        }
    }

    fn record_random_step(&mut self) {
        let max = self.rng.pick(&[2, 5, CALLS as u32 - 1]);
        let index = self.rng.draw_up_to(max) as usize;
        let call = self.calls[index].clone();
        if self.rng.is_one_in(50) {
            self.now = self.now.saturating_sub(self.rng.draw_up_to(500).into());
        } else if self.rng.is_one_in(2) {
            self.advance_time(UNLIMITED);
        }
        let input = match self.rng.draw_up_to(199) {
            0 => self.rng.pick(&["open", "reset", "reset", "reset"]).into(),
            1 if self.rng.is_one_in(2) => {
                format!("reconfigure {}", documents::generate_document(&mut self.rng, self.attached))
            }
            1 => format!("restart {}", self.rng.pick(&[1u64, 100, 5000, 3_600_000, 1 << 33])),
            2..5 => "state".into(),
            5..=14 if self.endpoints > 0 => {
                format!(
                    "probe {} {}",
                    self.rng.draw_up_to(self.endpoints - 1),
                    self.rng.pick(&["up", "down"])
                )
            }
            _ if !call.running && call.keeps_permit => format!("release {index}"),
            // Restarting a running call simulates a caller that was killed.
            roll if !call.running || roll == 15 => self.generate_start(index),
            16 => format!("report {index} 99999 success"),
            17..23 => format!("cancel {index}"),
            roll if !call.attempts.is_empty() && (call.resume_at.is_none() || roll % 2 == 0) => {
                let ((attempt, _), outcome) = (self.rng.pick(&call.attempts), self.generate_outcome());
                let flags = ["spent", "unknown", "timed_out", "client_side"]
                    .map(|name| format_flag(name, self.rng.is_one_in(25)))
                    .concat();
                format!("report {index} {attempt} {outcome}{flags}")
            }
            _ => {
                if let Some(at) = call.resume_at.filter(|at| *at < self.now + 5000 && !self.rng.is_one_in(5))
                {
                    self.now = self.now.max(at);
                }
                format!("resume {index}")
            }
        };
        self.apply_input(index, input);
    }

    fn generate_start(&mut self, index: usize) -> String {
        let rng = &mut self.rng;
        let deadline = rng.is_one_in(5).then(|| rng.pick(&[0, 1, 150, 2500, 60_000]));
        let routing_flags = format_flag("read_only", self.attached && rng.is_one_in(3))
            + &format_flag("overlap", self.attached && !rng.is_one_in(4));
        let start = format!(
            "start {index}{}{routing_flags}{}",
            format_flag("idempotent", !rng.is_one_in(3)),
            format_optional("deadline", deadline)
        );
        if self.drivers { start } else { start + &self.generate_host_options() }
    }

    /// The options that a driver sets by itself.
    fn generate_host_options(&mut self) -> String {
        let rng = &mut self.rng;
        let flags = [("asynchronous", 2), ("has_fallback", 8), ("reentrant", 12), ("keeps_permit", 10)]
            .map(|(name, denominator)| format_flag(name, rng.is_one_in(denominator)));
        let route = (self.attached && !rng.is_one_in(10)).then(|| rng.pick(&[1, 1, 1, 4000, 65_535]));
        let client_timeout = rng.is_one_in(8).then(|| rng.pick(&[50, 12_000, 60_000]));
        flags.concat() + &format_optional("route", route) + &format_optional("client_timeout", client_timeout)
    }

    fn generate_outcome(&mut self) -> String {
        if self.rng.draw_up_to(99) >= self.failure_percent {
            return "success".into();
        }
        let outcome = match self.rng.draw_up_to(19) {
            0 => "permanent",
            1 if !self.drivers => "cancelled",
            2..5 => "throttled",
            5..10 => "ambiguous",
            _ => "transient",
        };
        let hinted = self.rng.is_one_in(if outcome == "throttled" { 2 } else { 12 });
        let hint = hinted.then(|| self.rng.pick(&[1, 300, 1000, 7000, 120_000, 4_000_000_000]));
        format!("{outcome}{}", format_optional("hint", hint))
    }

    fn advance_time(&mut self, max: u32) {
        let scale =
            if self.rng.is_one_in(100) { 100_000 } else { self.rng.pick(&[0, 10, 40, 40, 300, 3000]) };
        self.now += u64::from(self.rng.draw_up_to(scale.min(max)));
    }

    fn apply_input(&mut self, index: usize, text: String) {
        let input = Input::parse(&text);
        let output = self.replay.apply_input(&input, self.now);
        writeln!(self.text, "{} {text} => {}", self.now, output.text).unwrap();
        match input {
            Input::Restart(_) => (self.calls, self.now) = (Default::default(), 0),
            Input::Start { options, .. } => {
                self.calls[index] =
                    Pending { running: true, keeps_permit: options.keeps_permit, ..Pending::default() }
            }
            Input::Release(_) => self.calls[index].keeps_permit = false,
            Input::Report { attempt, .. } => {
                self.calls[index].attempts.retain(|(number, _)| *number != attempt)
            }
            _ => {}
        }
        let (call, at) = (&mut self.calls[index], |ms: u32| self.now + u64::from(ms));
        match output.step {
            Some(Step::Attempt(attempt)) => {
                call.attempts.push((attempt.number, attempt.timeout_ms));
                call.resume_at = attempt.hedge_after_ms.map(at);
            }
            Some(Step::Wait(wait)) => call.resume_at = (wait.ms != UNLIMITED).then(|| at(wait.ms)),
            Some(Step::End(_)) => *call = Pending { keeps_permit: call.keeps_permit, ..Pending::default() },
            None => {}
        }
        for woken in output.woken {
            self.calls[woken].resume_at = Some(self.now);
        }
    }
}
