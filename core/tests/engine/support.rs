use proptest::test_runner::RngSeed;
use yanagi::components::Attachments;
use yanagi::{Attempt, Call, CallOptions, Config, Ending, Policy, Report, Settings, Step};

pub fn parse_config(json: &str) -> Config {
    *Settings::from_json(json).unwrap().config()
}

pub fn create_policy(json: &str) -> Policy {
    Policy::new(parse_config(json), 1)
}

pub fn create_seeded_config() -> proptest::test_runner::Config {
    proptest::test_runner::Config {
        cases: 128,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    }
}

/// Runs one call from `now`, which it advances. `respond` returns each attempt's latency and report.
pub fn run_scripted_call(
    policy: &mut Policy<Config, impl Attachments>,
    options: CallOptions,
    now: &mut u64,
    mut respond: impl FnMut(Attempt, u64) -> (u32, Report),
) -> Ending {
    let mut call = Call::new();
    let mut step = policy.start(&mut call, options, *now);
    loop {
        step = match step {
            Step::Attempt(attempt) => {
                let (latency_ms, report) = respond(attempt, *now);
                *now += u64::from(latency_ms);
                policy.report(&mut call, attempt.number, report, *now)
            }
            Step::Wait(wait) => {
                *now += u64::from(wait.ms);
                policy.resume(&mut call, *now)
            }
            Step::End(ending) => return ending,
        };
    }
}
