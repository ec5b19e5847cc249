//! The parser of scenario files.

use super::*;
use crate::metric::Unit;
use crate::text::{Field, Fields, Node};
use crate::{Error, Result};

impl Scenario {
    /// Parses a scenario file. `name` is the default for its `name` key.
    pub fn from_json(text: &str, name: &str) -> Result<Self> {
        let node = Node::from_json(text)?;
        let mut root = Field::from_root(&node).to_object()?;
        check_version(&mut root)?;
        let duration = root.get_required("duration")?.to_duration_ms(1..=MAX_DURATION_MS)?;
        let defaults = Self::new_healthy(100.0, duration);
        let mut scenario = Self {
            name: root.read_optional("name", |field| field.to_text())?.unwrap_or(name).into(),
            description: root
                .read_optional("description", |field| field.to_text())?
                .unwrap_or_default()
                .into(),
            duration,
            drain: root
                .read_optional("drain", |field| field.to_duration_ms(0..=MAX_DURATION_MS))?
                .unwrap_or(defaults.drain),
            clients: read_clients(root.get_section("clients")?, &defaults)?,
            store: root.read_optional("store", |field| read_store(field.to_object()?))?,
            chain: read_chain(root.get_section("chain")?, &defaults.chain)?,
            service: read_service(root.get_section("service")?, &defaults.service)?,
            faults: read_list(&mut root, "faults", |fields| read_fault(fields, duration))?,
            measure: read_measure_range(root.get_section("measure")?, duration)?,
            targets: Vec::new(),
        };
        scenario.targets = read_targets(root.get_section("targets")?, &scenario)?;
        root.deny_unknown_keys()?;
        check_call_count(&scenario).map(|()| scenario)
    }
}

fn check_version(root: &mut Fields) -> Result<()> {
    let missing = || Error(format!("version: missing; expected \"version\": {VERSION}"));
    let field = root.get_optional("version")?.ok_or_else(missing)?;
    match field.to_integer(1..=u32::MAX)? {
        VERSION => Ok(()),
        version => Err(field.create_error(format_args!(
            "{version} requires a newer yanagi; this release supports version {VERSION}"
        ))),
    }
}

fn read_list<T>(
    parent: &mut Fields,
    name: &'static str,
    read: impl Fn(&mut Fields) -> Result<T>,
) -> Result<Vec<T>> {
    let items = parent.get_items(name)?;
    if let Some(extra) = items.get(MAX_ITEMS) {
        return Err(extra.create_error(format_args!("too many {name}; the maximum is {MAX_ITEMS}")));
    }
    let read_all = |item: &Field| {
        let mut fields = item.to_object()?;
        let value = read(&mut fields)?;
        fields.deny_unknown_keys().map(|()| value)
    };
    items.iter().map(read_all).collect()
}

fn read_clients(mut fields: Fields, defaults: &Scenario) -> Result<Clients> {
    let burst = |burst: &mut Fields| {
        let at = burst.get_required("at")?.to_duration_ms(0..=defaults.duration - 1)?;
        Ok(Burst { at, calls: burst.get_required("calls")?.to_integer(1..=MAX_CALLS)? })
    };
    let clients = Clients {
        count: fields
            .read_optional("count", |field| field.to_integer(1..=MAX_CLIENTS))?
            .unwrap_or(defaults.clients.count),
        calls_per_second: (fields.read_optional("calls_per_second", |field| field.to_number(0.0..=1e6))?)
            .unwrap_or(defaults.clients.calls_per_second),
        idempotent: fields
            .read_optional("idempotent", |field| field.to_bool())?
            .unwrap_or(defaults.clients.idempotent),
        one_call: fields.read_optional("one_call", |field| field.to_bool())?.unwrap_or(false),
        bursts: read_list(&mut fields, "bursts", burst)?,
    };
    fields.deny_unknown_keys().map(|()| clients)
}

fn read_store(mut fields: Fields) -> Result<Store> {
    let mut read_duration =
        |name| fields.read_optional(name, |field| field.to_duration_ms(1..=MAX_DURATION_MS));
    let store = Store {
        latency: read_duration("latency")?.unwrap_or(1),
        timeout: read_duration("timeout")?.map_or(yanagi::fleet::DEFAULT_STORE_TIMEOUT_MS, |ms| ms as u32),
    };
    fields.deny_unknown_keys().map(|()| store)
}

fn read_chain(mut fields: Fields, defaults: &Chain) -> Result<Chain> {
    let chain = Chain {
        layers: fields
            .read_optional("layers", |field| field.to_integer(1..=MAX_LAYERS))?
            .unwrap_or(defaults.layers),
        spent_mark: fields
            .read_optional("spent_mark", |field| field.to_bool())?
            .unwrap_or(defaults.spent_mark),
        deadlines: fields.read_optional("deadlines", |field| field.to_bool())?.unwrap_or(defaults.deadlines),
    };
    fields.deny_unknown_keys().map(|()| chain)
}

fn read_service(mut fields: Fields, defaults: &Service) -> Result<Service> {
    let service = Service {
        latency: fields
            .read_optional("latency", |field| field.to_duration_ms(1..=MAX_DURATION_MS))?
            .unwrap_or(defaults.latency),
        capacity: fields.read_optional("capacity", |field| read_capacity(field.to_object()?))?,
    };
    fields.deny_unknown_keys().map(|()| service)
}

fn read_capacity(mut fields: Fields) -> Result<Capacity> {
    let statuses = [("503", 503), ("429", 429)];
    let capacity = Capacity {
        per_second: fields.get_required("per_second")?.to_number(0.001..=1e7)?,
        queue: fields
            .read_optional("queue", |field| field.to_duration_ms(0..=MAX_DURATION_MS))?
            .unwrap_or(1000),
        rejection_cost: fields.read_optional("rejection_cost", |field| field.to_ratio())?.unwrap_or(0.0),
        rejection_status: fields
            .read_optional("rejection_status", |field| field.to_enum(&statuses))?
            .unwrap_or(503),
    };
    fields.deny_unknown_keys().map(|()| capacity)
}

fn read_fault(fields: &mut Fields, duration: u64) -> Result<Fault> {
    let mut kind = fields.get_required("kind")?.to_enum(&[
        ("fail", FaultKind::ErrorResponse { status: 503, hint: 0 }),
        ("throttle", FaultKind::ErrorResponse { status: 429, hint: 0 }),
        ("refuse", FaultKind::Refuse),
        ("hang", FaultKind::Hang),
        ("slow", FaultKind::Slow { latency: 0 }),
        ("stall", FaultKind::Stall),
    ])?;
    match &mut kind {
        FaultKind::ErrorResponse { hint, .. } => {
            *hint = fields
                .read_optional("retry_after", |field| field.to_duration_ms(0..=MAX_DURATION_MS))?
                .unwrap_or(0) as u32;
        }
        FaultKind::Slow { latency } => {
            *latency = fields.get_required("latency")?.to_duration_ms(1..=MAX_DURATION_MS)?
        }
        _ => {}
    }
    let share = if kind == FaultKind::Stall {
        None
    } else {
        fields.read_optional("share", |field| field.to_ratio())?
    };
    let at = fields.read_optional("at", |field| field.to_duration_ms(0..=duration - 1))?.unwrap_or(0);
    let length = fields.read_optional("for", |field| field.to_duration_ms(1..=MAX_DURATION_MS))?;
    let every = fields.read_optional("every", |field| match length {
        Some(length) => field.to_duration_ms(length + 1..=2 * MAX_DURATION_MS),
        None => Err(field.create_error("requires the key \"for\"")),
    })?;
    Ok(Fault { kind, share: share.unwrap_or(1.0), at, length, every })
}

fn read_measure_range(mut fields: Fields, duration: u64) -> Result<Range<u64>> {
    let from = fields.read_optional("from", |field| field.to_duration_ms(0..=duration - 1))?.unwrap_or(0);
    let to =
        fields.read_optional("to", |field| field.to_duration_ms(from + 1..=duration))?.unwrap_or(duration);
    fields.deny_unknown_keys().map(|()| from..to)
}

fn read_targets(mut fields: Fields, scenario: &Scenario) -> Result<Vec<Target>> {
    let mut targets = Vec::new();
    for metric in Metric::ALL {
        let Some(node) = fields.get_optional(metric.name())? else { continue };
        if matches!(metric, Metric::Recovery | Metric::LastRefusal) && scenario.get_last_fault_end().is_none()
        {
            return Err(
                node.create_error("requires at least one fault, and every fault must end before duration")
            );
        }
        let mut bounds = node.to_object()?;
        for (key, at_least) in [("at_least", true), ("at_most", false)] {
            let bound = bounds.read_optional(key, |field| match metric.unit() {
                Unit::Ratio => field.to_ratio(),
                Unit::Number => field.to_number(0.0..=1e9),
                Unit::Milliseconds => field.to_duration_ms(0..=MAX_DURATION_MS).map(|ms| ms as f64),
            })?;
            targets.extend(bound.map(|bound| Target { metric, bound, at_least }));
        }
        bounds.deny_unknown_keys()?;
        if targets.last().is_none_or(|last| last.metric != metric) {
            return Err(node.create_error("expected at_least or at_most"));
        }
    }
    fields.deny_unknown_keys().map(|()| targets)
}

fn check_call_count(scenario: &Scenario) -> Result<()> {
    let clients = &scenario.clients;
    if scenario.store.is_some() && clients.count > MAX_PROCESSES {
        let count = clients.count;
        return Err(Error(format!(
            "clients.count: {count} exceeds the maximum of {MAX_PROCESSES} with a store"
        )));
    }
    let burst_calls: f64 = clients.bursts.iter().map(|burst| f64::from(burst.calls)).sum();
    let calls_per_client = burst_calls + clients.calls_per_second * scenario.duration as f64 / 1000.0;
    match calls_per_client * f64::from(clients.count) {
        0.0 => {
            Err(Error("clients: calls_per_second is 0 and bursts is empty, so no call would start".into()))
        }
        calls if calls > f64::from(MAX_CALLS) => {
            Err(Error(format!("clients: a run would make {calls:.0} calls; the maximum is {MAX_CALLS}")))
        }
        _ => Ok(()),
    }
}
