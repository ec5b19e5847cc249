//! A scenario in the command's JSON output. Times are milliseconds.

use serde_json::{Value, json};

use super::{Scenario, Target};

/// A fault with more occurrences is reported as one span, since a plot cannot resolve them.
const MAX_SPANS: usize = 300;

impl Scenario {
    pub fn to_json(&self) -> Value {
        let target = |it: &Target| {
            let relation = if it.at_least { "at_least" } else { "at_most" };
            json!({"metric": it.metric.name(), "relation": relation, "bound": it.bound})
        };
        let mut spans = Vec::new();
        for fault in &self.faults {
            if fault.get_spans(self.duration).nth(MAX_SPANS).is_some() {
                spans.push(fault.at..self.duration);
            } else {
                spans.extend(fault.get_spans(self.duration));
            }
        }
        json!({
            "name": self.name,
            "description": self.description,
            "duration": self.duration,
            "faults": spans.iter().map(|span| json!([span.start, span.end])).collect::<Value>(),
            "measure": {"from": self.measure.start, "to": self.measure.end},
            "targets": self.targets.iter().map(target).collect::<Value>(),
        })
    }
}
