use serde_json::{Value, json};
use yanagi::NestedCalls;
use yanagi::idempotency::Retention;
use yanagi::idempotency::durable::{Body, Stored};
use yanagi::idempotency::execution::{Event, Execution, Finding, OnUnknown, Options, Resolution, Step};

use crate::host::{Host, Store, assert_fields, get_list, parse_scenarios, record_call};

const KEY: &str = "k";

#[test]
fn execution_scenarios_match() {
    for scenario in parse_scenarios(include_str!("../../idempotency/execution.json")) {
        let mut store = Store::default();
        for (index, call) in get_list(&scenario["calls"]).iter().enumerate() {
            let context = format!("{}, call {index}", scenario["name"]);
            assert_fields(&run_call(&mut store, call, index), &call["expect"], &context);
        }
    }
}

fn run_call(store: &mut Store, call: &Value, index: usize) -> Value {
    store.faults = get_list(&call["faults"]).iter().map(|fault| fault.as_str().unwrap().into()).collect();
    store.swap_count = 0;
    if call["expire_lease"] == true {
        store.values.get_mut(KEY).unwrap()[3..11].fill(0);
    }
    let retention = Retention::new(None, call["options"]["lease_ms"].as_u64(), None).unwrap();
    let on_unknown = call["options"]["on_unknown"].as_str().unwrap_or("refuse");
    let options = Options {
        on_unknown: call
            .get("lookup")
            .map_or(OnUnknown::from_name(on_unknown).unwrap(), |_| OnUnknown::LookUp),
        marks_effect: call["options"]["marks_effect"] == true,
        is_protected: call["protected"].is_string(),
        renew_interval_ms: retention.renew_interval(),
        ..Options::DEFAULT
    };
    let execution = match call["resolve"].as_str() {
        Some(name) => Execution::resolve(options, Resolution::from_name(name).unwrap(), store.now),
        None => Execution::new(options, call["deadline_ms"].as_u64(), store.now),
    };
    let mut host =
        Host::new(store, execution, KEY, call["payload"].as_str().unwrap_or("").as_bytes(), retention);
    host.result = (Body::Json, index.to_string().into());
    let names = get_list(&call["functions"]).iter().filter_map(Value::as_str);
    host.function = (call["function"].as_str().unwrap_or(""), names.collect());
    let mut handler_ran = false;
    let outcome = loop {
        match host.wait_for_step() {
            Step::LookUp => match Finding::from_name(call["lookup"].as_str().unwrap()) {
                Some(finding) => host.execution.handle_finding(finding, host.store.now),
                None => host.execution.handle_failure(true, None, NestedCalls::new(), host.store.now),
            },
            Step::RunHandler => {
                handler_ran = call["protected"] != "write_rejected";
                run_handler(&mut host, get_list(&call["handler"]), call["protected"].as_str());
            }
            outcome => break outcome,
        }
    };
    assert_eq!(host.execution.poll_timeout(), None);
    let stored = host.store.values.get(KEY).map(|value| Stored::decode(value).unwrap());
    json!({
        "outcome": outcome.name(),
        "result": serde_json::from_slice::<Value>(&host.result.1).unwrap(),
        "handler_ran": handler_ran,
        "swap_count": host.store.swap_count,
        "record": stored.map_or("absent", |stored| stored.record.status.name()),
        "effect": stored.map(|stored| stored.effect().name()),
        "warns": std::iter::from_fn(|| host.execution.poll_event()).any(|event| event == Event::UnknownWithoutEffect),
    })
}

fn run_handler(host: &mut Host, actions: &[Value], own_call: Option<&str>) {
    let mut nested = NestedCalls::new();
    for action in actions {
        match action.as_str().unwrap() {
            "begin_effect" => host.execution.begin_effect().unwrap(),
            "take_over" => host.store.values.get_mut(KEY).unwrap()[11] ^= 0xff,
            "wait_for_lease_loss" => {
                host.advance_to_timeout();
                host.run_operations();
                host.execution.begin_effect().unwrap_err();
            }
            "raise" | "raise_listed" => {
                return host.execution.handle_failure(action == "raise_listed", None, nested, host.store.now);
            }
            name => _ = record_call(&mut nested, name),
        }
    }
    match own_call.map(|name| record_call(&mut nested, name)) {
        None => host.execution.handle_success(host.store.now),
        ending => host.execution.handle_failure(false, ending, nested, host.store.now),
    }
}
