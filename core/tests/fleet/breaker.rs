use yanagi::components::Route;
use yanagi::fleet::Command;
use yanagi::{Outcome, Reason, Report, State};

use crate::model::{Fleet, SATURATING, Workload, assert_within, fail, succeed};

const STEADY: Workload = Workload { loop_count: 2, pause_ms: 10..30, ..SATURATING };
const ONE_CALL: Workload = Workload { call_count: 1, ..SATURATING };
const IDLE: Workload = Workload { loop_count: 0, ..SATURATING };

fn create_open_fleet(seed: u64, process_count: usize) -> Fleet {
    let mut fleet = Fleet::new(seed);
    fleet.add_processes(process_count, "{}", &STEADY);
    fleet.run_for(2000);
    fleet.respond = fail;
    fleet.run_for(3000);
    assert!((0..process_count).all(|index| fleet.get_state(index) != State::Closed));
    fleet
}

#[test]
fn open_breaker_admits_one_probe_at_a_time_and_all_resume() {
    for seed in 0..10 {
        let mut fleet = create_open_fleet(seed, 12);
        fleet.run_for(if seed % 2 == 0 { 5000 } else { 30_000 });
        let recovered_at = fleet.now;
        let probes: Vec<_> = fleet.list_attempts(5000..recovered_at).collect();
        assert!(probes.len() >= 4 && probes.windows(2).all(|pair| pair[1].at - pair[0].at >= 500));
        fleet.respond = succeed;
        fleet.run_for(3000);
        for index in 0..12 {
            assert!(
                fleet
                    .endings
                    .iter()
                    .any(|end| end.0 >= recovered_at && (end.1, end.2) == (index, Reason::Success))
            );
        }
    }
}

#[test]
fn one_call_processes_open_the_breaker_together() {
    let mut fleet = Fleet::new(1);
    fleet.respond = fail;
    for _ in 0..1000 {
        fleet.add_processes(1, r#"{"retry": false}"#, &ONE_CALL);
        fleet.run_for(10);
    }
    assert_within(fleet.count_attempts(0..1100), 100..=110);
    assert_within(fleet.count_attempts(1100..10_000), 8..=18);
}

#[test]
fn occasional_failures_do_not_open_the_breaker() {
    for workload in [ONE_CALL, STEADY] {
        let mut fleet = Fleet::new(1);
        fleet.respond =
            |_, rng| if rng.draw_between(0, 9) == 0 { Outcome::Transient } else { Outcome::Success }.into();
        for index in 0..1000 {
            if index < 12 || workload.call_count == 1 {
                fleet.add_processes(1, r#"{"retry": false}"#, &workload);
            }
            fleet.run_for(10);
        }
        assert!(fleet.endings.iter().all(|ending| ending.2 != Reason::CircuitOpen));
    }
}

#[test]
fn one_broken_process_does_not_open_the_others() {
    let mut fleet = Fleet::new(1);
    fleet.respond = |route, _| if route == Route(1) { Outcome::Transient } else { Outcome::Success }.into();
    fleet.add_processes(3, "{}", &STEADY);
    fleet.add_processes(1, "{}", &Workload { route: Route(1), ..STEADY });
    fleet.run_for(20_000);
    assert_ne!(fleet.get_state(3), State::Closed);
    assert!(
        fleet.processes[..3]
            .iter()
            .all(|process| process.policy.attachments().counters.breaker_openings == 0)
    );
}

#[test]
fn probe_of_a_killed_process_comes_back() {
    let mut fleet = create_open_fleet(1, 3);
    let attempt_count = fleet.attempts.len();
    while fleet.attempts.len() == attempt_count {
        fleet.run_for(1);
    }
    let probe = fleet.attempts[attempt_count];
    fleet.kill_process(probe.process);
    fleet.run_for(5000);
    assert_within((fleet.attempts[attempt_count + 1].at - probe.at) as usize, 1990..=3500);
}

#[test]
fn route_that_has_not_failed_bypasses_the_breaker() {
    let mut fleet = Fleet::new(1);
    fleet.respond = |route, _| if route == Route(1) { Outcome::Transient } else { Outcome::Success }.into();
    fleet.add_processes(3, "{}", &Workload { route: Route(1), ..STEADY });
    fleet.run_for(5000);
    let other = fleet.add_process("{}", None, Workload { route: Route(2), ..STEADY });
    fleet.run_for(5000);
    assert!(fleet.endings.iter().all(|ending| ending.1 != other || ending.2 == Reason::Success));
    assert_within(
        fleet.list_attempts(5000..10_000).filter(|attempt| attempt.process != other).count(),
        3..=10,
    );
    assert!(fleet.count_attempts(5000..10_000) > 300);
}

#[test]
fn commands_reach_every_origin_including_new_ones() {
    let mut fleet = Fleet::new(1);
    let operator = fleet.add_process("{}", None, IDLE);
    for origin in [None, Some("https://a.test"), Some("https://b.test")] {
        fleet.add_process(r#"{"breaker": false}"#, origin, STEADY);
    }
    fleet.run_for(1000);
    fleet.send_command(operator, Command::Open);
    fleet.run_for(600);
    fleet.add_process("{}", Some("https://c.test"), STEADY);
    fleet.run_for(10_000);
    assert_eq!(fleet.count_attempts(1600..fleet.now), 0);
    assert!((0..5).all(|index| fleet.get_state(index) == State::Open));
    fleet.send_command(operator, Command::Reset);
    fleet.run_for(600);
    assert!((0..5).all(|index| fleet.get_state(index) == State::Closed));
    assert_eq!(fleet.processes[operator].get_member().get_pending_command(), None);
}

#[test]
fn pause_reaches_every_process() {
    let (mut fleet, json) = (Fleet::new(1), r#"{"retry": {"share_hint": true}}"#);
    fleet.add_processes(4, json, &STEADY);
    fleet.run_for(1000);
    fleet.respond = |route, _| match route {
        Route(1) => Report::new(Outcome::Throttled).hint(5000),
        _ => Outcome::Success.into(),
    };
    let throttled = fleet.add_process(json, None, Workload { route: Route(1), ..ONE_CALL });
    fleet.run_for(100);
    fleet.kill_process(throttled);
    fleet.add_processes(1, json, &STEADY);
    fleet.run_for(7000);
    assert_eq!(fleet.count_attempts(1500..6000), 0);
    assert!(fleet.count_attempts(7500..8100) > 100);
}
