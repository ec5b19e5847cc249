//! Replays `fleet/scenarios.txt` through the step loop, over a store in memory.

use std::collections::HashMap;

use yanagi::components::HeapAttachments;
use yanagi::fleet::{Command, Identity, Member, Members};
use yanagi::{Call, CallLimits, CallOptions, Cause, Config, Outcome, Policy, Report, Settings, Step};

type SharedPolicy = Policy<Config, HeapAttachments<Members<Member>>>;

#[derive(Default)]
struct Store {
    records: HashMap<[u8; 32], Vec<u8>>,
    is_down: bool,
}

fn run_exchange(policy: &mut SharedPolicy, store: &mut Store, now: u64) {
    let member = &mut policy.get_gate().unwrap().policy;
    if let Some(id) = member.poll_exchange(now) {
        while let Some(request) = member.poll_request(id, now, now) {
            if store.is_down {
                member.handle_error(id, now);
                continue;
            }
            let previous = store.records.get(&request.key).cloned();
            if let Some(new) = request.new.filter(|_| previous.as_deref() == request.expected) {
                store.records.insert(request.key, new.into());
            }
            member.handle_reply(id, previous.as_deref(), now);
        }
    }
    policy.apply_shared_state(now);
}

fn run_call(policy: &mut SharedPolicy, store: &mut Store, words: &[&str], now: u64) -> String {
    let find_option = |prefix| words.iter().find_map(|word| word.strip_prefix(prefix)?.parse().ok());
    let report = Report::new(Outcome::from_name(words[0]).unwrap()).hint(find_option("hint=").unwrap_or(0));
    let (mut call, mut limits) = (Call::new(), CallLimits::new(find_option("cost=").unwrap_or(1), None));
    let mut step = None;
    for _ in 0..10 {
        step = Some(policy.advance_call(&mut call, &mut limits, now, |policy, call| match step {
            None => policy.start(call, CallOptions::new(), now),
            Some(Step::Attempt(attempt)) => policy.report(call, attempt.number, report, now),
            Some(Step::Wait(wait)) if wait.cause == Cause::Store => policy.resume(call, now),
            Some(other) => panic!("unexpected step {other:?} at {now}"),
        }));
        run_exchange(policy, store, now);
        if let Some(Step::End(ending)) = step {
            return format!("{} {}", ending.reason.name(), ending.attempts);
        }
    }
    panic!("the call at {now} did not end");
}

#[test]
fn scenarios_give_the_expected_results() {
    let (mut store, mut policies) = (Store::default(), HashMap::<&str, SharedPolicy>::new());
    let lines = include_str!("../fleet/scenarios.txt").lines().zip(1..);
    for (line, number) in lines.filter(|(line, _)| !line.is_empty() && !line.starts_with('#')) {
        if line.starts_with("scenario ") {
            (store, policies) = Default::default();
        } else if let Some((id, json)) = line.strip_prefix("process ").and_then(|rest| rest.split_once(' ')) {
            let config = *Settings::from_json(json).unwrap().config();
            let member = Member::new(config, Identity::new("fleet"), 10_000, number);
            let attachments =
                HeapAttachments::with_gate(Vec::new(), Some(Members { policy: member, key: None }));
            policies.insert(id, Policy::new(config, 1).attach(attachments));
        } else {
            let (input, expected) = line.split_once(" => ").unwrap();
            let words: Vec<_> = input.split(' ').collect();
            let now = words[0].parse().unwrap();
            let Some(policy) = policies.get_mut(words[1]) else {
                store.is_down = words[2] == "down";
                continue;
            };
            if let Some(command) = Command::from_name(words[2]) {
                policy.get_gate().unwrap().policy.handle_command(command, now);
                run_exchange(policy, &mut store, now);
            }
            let actual = match words[2] {
                "call" => run_call(policy, &mut store, &words[3..], now),
                _ => policy.state(now).name().into(),
            };
            assert_eq!(actual, expected, "line {number}: {line}");
        }
    }
}
