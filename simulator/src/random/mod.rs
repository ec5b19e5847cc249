//! Random scenarios, for comparing policies on faults that nobody tuned them to.

mod family;
mod summary;

use serde_json::{Value, json};

use crate::metric::Metric;
use crate::{Contender, Error, Progress, Result, Scenario, simulate_scenario};
pub use family::Family;
use summary::Sample;
pub use summary::Summary;

/// The maximum number of scenarios in the standard set.
pub const MAX_SCENARIO_COUNT: u32 = 10_000;
/// These keep the generators of different seeds and sets apart.
const SEED_STRIDE: u64 = 1_000_003;
const SET_STRIDE: u64 = 250_000;

struct SetDefinition {
    name: &'static str,
    description: &'static str,
    families: &'static [Family],
    is_nearly_full: bool,
    /// Its size, as a percentage of the standard set's.
    size_percent: u32,
    stride_index: u64,
}

const SETS: [SetDefinition; 3] = {
    use Family::*;
    [
        SetDefinition {
            name: "standard",
            description: "five kinds of fault on a service with spare capacity, and steady overload",
            families: &[Outage, Flapping, Flaky, Hang, Throttling, Overload],
            is_nearly_full: false,
            size_percent: 100,
            stride_index: 0,
        },
        SetDefinition {
            name: "nearly-full",
            description: "temporary faults on a service that is 50 to 90% full",
            families: &[Outage, Flapping, Hang, Throttling],
            is_nearly_full: true,
            size_percent: 40,
            stride_index: 2,
        },
        SetDefinition {
            name: "extra",
            description: "rolling restarts under POST requests, and slow responses",
            families: &[RollingRestart, Slowdown],
            is_nearly_full: false,
            size_percent: 40,
            stride_index: 1,
        },
    ]
};

struct DrawnScenario {
    family: Family,
    document: Value,
    scenario: Scenario,
}

/// A set of random scenarios, in which its families have equal shares.
pub struct RandomSet {
    definition: &'static SetDefinition,
    scenarios: Vec<DrawnScenario>,
    /// Each scenario's success ratio without retries. The first simulation computes them.
    baseline_successes: Vec<f64>,
}

/// Draws `count` scenarios of the standard set, and proportionally many of each other set.
pub fn draw_sets(count: u32, seed: u32) -> Result<Vec<RandomSet>> {
    if !(1..=MAX_SCENARIO_COUNT).contains(&count) {
        return Err(Error(format!(
            "the scenario count must be from 1 to {MAX_SCENARIO_COUNT}, but is {count}"
        )));
    }
    let draw_set = |definition: &'static SetDefinition| {
        let first_seed = u64::from(seed) * SEED_STRIDE + definition.stride_index * SET_STRIDE;
        let draw_scenario = |(scenario_seed, &family): (u64, &Family)| {
            let document = family.draw_document(definition.is_nearly_full, scenario_seed);
            let scenario = Scenario::from_json(&document.to_string(), family.name())?;
            Ok(DrawnScenario { family, document, scenario })
        };
        let size = (count * definition.size_percent).div_ceil(100) as usize;
        let scenarios = (first_seed..).zip(definition.families.iter().cycle()).take(size).map(draw_scenario);
        Ok(RandomSet {
            definition,
            scenarios: scenarios.collect::<Result<_>>()?,
            baseline_successes: Vec::new(),
        })
    };
    SETS.iter().map(draw_set).collect()
}

impl RandomSet {
    /// Runs `contender` through each scenario once, with seed 0.
    pub fn simulate_contender(&mut self, contender: &Contender, progress: Progress) -> Result<Summary> {
        let (mut samples, scenario_count) = (Vec::new(), self.scenarios.len() as f64);
        for (index, drawn) in self.scenarios.iter().enumerate() {
            let mut simulate = |contender| {
                simulate_scenario(&drawn.scenario, contender, 0..1, &mut |_| {
                    progress(index as f64 / scenario_count)
                })
            };
            let no_retry = Contender::create_no_retry()?;
            if index == self.baseline_successes.len() {
                self.baseline_successes.push(simulate(&no_retry)?.get_mean(Metric::Success).unwrap_or(0.0));
            }
            samples.push(Sample::new(drawn.family, &simulate(contender)?, self.baseline_successes[index]));
        }
        Ok(Summary::new(samples))
    }

    pub fn to_json(&self) -> Value {
        let scenario =
            |drawn: &DrawnScenario| json!({"family": drawn.family.name(), "document": drawn.document});
        json!({
            "name": self.definition.name,
            "description": self.definition.description,
            "scenarios": self.scenarios.iter().map(scenario).collect::<Value>(),
        })
    }
}
