//! Computes the cost of one call through layers of policies, and warns of likely misconfigurations.

mod bound;
mod cost;
mod layer;
mod limits;
mod outage;
mod warnings;

use serde_json::{Value, json};
use yanagi::Settings;

use crate::Result;
use crate::runner::validate_layer_count;
pub use cost::Cost;
use cost::Failure;
use layer::Layer;
use limits::to_count;
pub use warnings::ConfigWarning;

/// Deployment facts that are not in the policy documents.
#[derive(Clone, Copy, Debug)]
pub struct Assumptions {
    /// The layers share a process or run the server middleware, so deadlines propagate without `http.propagate_to`.
    pub in_process: bool,
    /// The call rate at each breaker.
    pub calls_per_second: f64,
}

/// The cost of one call to a failing service, with and without the spent mark between layers.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct CaseCosts {
    pub with_spent_mark: Cost,
    pub without_spent_mark: Cost,
}

pub struct Explanation {
    layers: Vec<Layer>,
    pub immediate_failure: CaseCosts,
    pub hangs: CaseCosts,
    /// An upper bound for any mix of fast and slow failures.
    pub worst: CaseCosts,
    pub warnings: Vec<ConfigWarning>,
}

/// Analyzes `policies`, which are labelled layers ordered outermost first.
pub fn explain_policies(policies: &[(String, Settings)], assumptions: Assumptions) -> Result<Explanation> {
    validate_layer_count(policies.len())?;
    let mut layers = Vec::new();
    for (label, settings) in policies {
        let mut layer = Layer::new(label, settings, layers.last(), assumptions.in_process)?;
        (layer.max_fast_attempts, layer.max_timeout_attempts) = cost::count_layer_attempts(&layer)?;
        layers.push(layer);
    }
    let compute_case = |failure| -> Result<CaseCosts> {
        Ok(CaseCosts {
            with_spent_mark: cost::compute_cost(&layers, failure, true)?,
            without_spent_mark: cost::compute_cost(&layers, failure, false)?,
        })
    };
    Ok(Explanation {
        immediate_failure: compute_case(Failure::Immediate)?,
        hangs: compute_case(Failure::Hang)?,
        worst: CaseCosts {
            with_spent_mark: bound::compute_worst_case(&layers, true),
            without_spent_mark: bound::compute_worst_case(&layers, false),
        },
        warnings: warnings::find_warnings(&layers, assumptions.calls_per_second),
        layers,
    })
}

impl Explanation {
    /// Times are milliseconds, and null is unlimited.
    pub fn to_json(&self) -> Value {
        let cost = |cost: Cost| json!({"attempts": to_count(cost.attempts), "time": to_count(cost.time)});
        let case = |case: CaseCosts| json!({"with_spent_mark": cost(case.with_spent_mark), "without_spent_mark": cost(case.without_spent_mark)});
        let warning = |warning: &ConfigWarning| json!({"code": warning.code, "layer": warning.layer, "message": warning.message});
        json!({
            "layers": self.layers.iter().map(Layer::to_json).collect::<Value>(),
            "fails_at_once": case(self.immediate_failure),
            "hangs": case(self.hangs),
            "worst_case": case(self.worst),
            "traps": self.warnings.iter().map(warning).collect::<Value>(),
        })
    }
}
