//! Runs a scenario over several seeds.

use std::ops::Range;

use crate::client::{Contender, PeerClient, PolicyClient};
use crate::metric::Metric;
use crate::results::{Recorder, Results, Timeline};
use crate::scenario::{MAX_LAYERS, Scenario};
use crate::simulation::{Progress, Simulation};
use crate::{Error, Result};

/// Runs `contender` through `scenario` once for each seed.
pub fn simulate_scenario(
    scenario: &Scenario,
    contender: &Contender,
    seeds: Range<u32>,
    progress: Progress,
) -> Result<Results> {
    let (runs, layers) = (seeds.len() as u32, get_layer_count(scenario, contender)?);
    let method = if scenario.clients.idempotent { "GET" } else { "POST" };
    let mut results =
        Results { runs, values: Default::default(), timeline: Timeline::new(scenario.duration) };
    for (completed_runs, seed) in seeds.map(u64::from).enumerate() {
        let progress = &mut |fraction| progress((completed_runs as f64 + fraction) / f64::from(runs));
        let mut recorder = Recorder::new(scenario, &mut results.timeline);
        match contender {
            Contender::Policies(configs) => {
                let client = |layer: usize, seed| {
                    let store_timeout = scenario.store.filter(|_| layer == 0).map(|store| store.timeout);
                    PolicyClient::new(&configs[layer % configs.len()], method, store_timeout, seed)
                };
                Simulation::new(scenario, layers, seed, &mut recorder, client).run_to_completion(progress)
            }
            Contender::Strategy(strategy) => {
                Simulation::new(scenario, layers, seed, &mut recorder, |_, seed| {
                    PeerClient::new(strategy(seed))
                })
                .run_to_completion(progress)
            }
        }?;
        for metric in Metric::ALL {
            results.values[metric as usize].extend(recorder.compute_metric(metric));
        }
        progress(1.0)?;
    }
    Ok(results)
}

fn get_layer_count(scenario: &Scenario, contender: &Contender) -> Result<u32> {
    match contender {
        Contender::Policies(configs) if configs.len() != 1 => validate_layer_count(configs.len()),
        _ => Ok(scenario.chain.layers),
    }
}

pub(crate) fn validate_layer_count(policies: usize) -> Result<u32> {
    let count = u32::try_from(policies).ok().filter(|count| (1..=MAX_LAYERS).contains(count));
    count.ok_or_else(|| Error(format!("a chain must have from 1 to {MAX_LAYERS} layers, but has {policies}")))
}
