//! Checks the default policy against the targets of the built-in scenarios.

use yanagi::Config;
use yanagi_simulator::scenario::BUILT_IN;
use yanagi_simulator::{Contender, Scenario, simulate_scenario};

#[test]
fn the_default_policy_meets_every_target() {
    let mut checked = 0;
    for (name, text) in BUILT_IN {
        let scenario = Scenario::from_json(text, name).unwrap();
        if scenario.targets.is_empty() {
            continue;
        }
        let results =
            simulate_scenario(&scenario, &Contender::Policies(vec![Config::DEFAULT]), 0..20, &mut |_| Ok(()))
                .unwrap();
        for target in &scenario.targets {
            assert!(
                results.meets_target(target),
                "{name} misses {target:?}: {:?}",
                results.get_statistics(target.metric)
            );
            checked += 1;
        }
    }
    assert_eq!(checked, 12);
}
