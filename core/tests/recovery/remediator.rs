use yanagi::remediator::{
    Alarm, Change, Escalation, Health, Instance, MAX_EPISODES, Order, RemediatorError, Rules, Stage, State,
};

const MINUTE_MS: u64 = 60_000;

/// A writer and three readers, with one handler that never crashes.
struct Fixture {
    rules: Rules,
    cluster: Vec<Instance<'static>>,
    state: State<'static>,
    now: u64,
    log: Vec<(&'static str, Change)>,
}

impl Fixture {
    fn with_alarms(names: &[&'static str]) -> Self {
        let mut state = State::default();
        names.iter().for_each(|name| state.handle_alarm(name).unwrap());
        let cluster = ["w", "a", "b", "c"].map(|name| {
            let alarm = if names.contains(&name) { Alarm::Firing } else { Alarm::Clear };
            Instance { name, writer: name == "w", health: Health::Up, alarm, started: 5, as_of: u64::MAX }
        });
        Self { rules: Rules::default(), cluster: cluster.into(), state, now: 1000 * MINUTE_MS, log: vec![] }
    }

    fn get_instance(&mut self, name: &str) -> &mut Instance<'static> {
        self.cluster.iter_mut().find(|instance| instance.name == name).unwrap()
    }

    fn run_turn(&mut self, after_minutes: u64) -> Option<Order<'static>> {
        self.now += after_minutes * MINUTE_MS;
        let order = self.state.advance_episodes(&self.rules, &self.cluster, self.now, |name, change| {
            self.log.push((name, change))
        });
        self.state = State::decode(Some(encode_state(&self.state).leak())).unwrap();
        order
    }

    fn send_order(&mut self, name: &str) {
        let order = self.run_turn(0).unwrap();
        assert!(order.name == name && order.is_valid(&self.rules, &self.cluster, self.now));
        self.state.handle_order_result(&order, true);
    }

    fn restart_instance(&mut self, name: &str) {
        self.send_order(name);
        self.get_instance(name).started = self.now;
    }

    fn assert_no_orders_for(&mut self, minutes: u64) {
        (0..minutes).for_each(|_| assert_eq!(self.run_turn(1), None));
    }

    fn deliver_escalations(&mut self) -> Vec<(&'static str, Escalation)> {
        let pending: Vec<_> = self.state.list_pending_escalations().collect();
        pending.iter().for_each(|(name, escalation)| self.state.mark_delivered(name, *escalation));
        pending
    }
}

pub fn encode_state(state: &State) -> Vec<u8> {
    let mut bytes = vec![];
    state.encode(|chunk| bytes.extend_from_slice(chunk));
    bytes
}

#[test]
fn next_restart_waits_until_the_previous_one_is_confirmed() {
    let mut fixture = Fixture::with_alarms(&["w", "b", "a"]);
    fixture.send_order("b");
    fixture.assert_no_orders_for(2);
    fixture.get_instance("b").started += 1;
    fixture.assert_no_orders_for(2);
    *fixture.get_instance("b") =
        Instance { health: Health::Busy, started: fixture.now, ..*fixture.get_instance("b") };
    fixture.assert_no_orders_for(2);
    fixture.get_instance("b").health = Health::Up;
    fixture.restart_instance("a");
    fixture.assert_no_orders_for(2);
    assert_eq!(fixture.deliver_escalations(), [("w", Escalation::Writer)]);
}

#[test]
fn alarm_after_restart_escalates_once_and_is_not_restarted_again() {
    let mut fixture = Fixture::with_alarms(&["a"]);
    fixture.restart_instance("a");
    fixture.assert_no_orders_for(10);
    assert_eq!(fixture.deliver_escalations(), []);
    fixture.assert_no_orders_for(1);
    assert_eq!(fixture.deliver_escalations(), [("a", Escalation::NotHelped)]);
    for alarm in [Alarm::Firing, Alarm::Clear, Alarm::Unknown, Alarm::Unknown, Alarm::Clear, Alarm::Firing] {
        fixture.get_instance("a").alarm = alarm;
        fixture.assert_no_orders_for(14);
        fixture.state.handle_alarm("a").unwrap();
    }
    assert_eq!(fixture.deliver_escalations(), []);
}

#[test]
fn episode_ends_after_the_alarm_stays_clear() {
    let mut fixture = Fixture::with_alarms(&["a"]);
    fixture.restart_instance("a");
    fixture.get_instance("a").alarm = Alarm::Clear;
    fixture.assert_no_orders_for(10);
    // It fired and cleared between two readings.
    fixture.state.handle_alarm("a").unwrap();
    fixture.assert_no_orders_for(15);
    assert!(fixture.state.episodes().eq([("a", Stage::Restarted)]));
    fixture.assert_no_orders_for(1);
    assert_eq!(fixture.log.last(), Some(&("a", Change::Ended)));

    fixture.get_instance("a").alarm = Alarm::Firing;
    fixture.state.handle_alarm("a").unwrap();
    fixture.restart_instance("a");
}

#[test]
fn min_readers_blocks_a_restart_unless_the_target_is_down() {
    let mut fixture = Fixture::with_alarms(&["a"]);
    fixture.rules.min_readers = 2;
    fixture.get_instance("b").health = Health::Busy;
    fixture.assert_no_orders_for(16);
    assert_eq!(fixture.deliver_escalations(), [("a", Escalation::Blocked)]);
    fixture.get_instance("a").health = Health::Down;
    fixture.restart_instance("a");
}

#[test]
fn stuck_restart_blocks_other_restarts() {
    let unblock_cases: [fn(&mut Fixture); 3] = [
        |fixture| {
            *fixture.get_instance("a") =
                Instance { health: Health::Up, started: fixture.now, ..*fixture.get_instance("a") }
        },
        |fixture| fixture.cluster.retain(|instance| instance.name != "a"),
        |fixture| assert!(fixture.state.reset_episode("a")),
    ];
    for unblock in unblock_cases {
        let mut fixture = Fixture::with_alarms(&["a", "b"]);
        fixture.send_order("a");
        fixture.get_instance("a").health = Health::Down;
        fixture.assert_no_orders_for(15);
        assert_eq!(fixture.deliver_escalations(), [("a", Escalation::Stuck)]);
        fixture.assert_no_orders_for(100);
        assert_eq!(fixture.deliver_escalations(), [("b", Escalation::Blocked)]);
        unblock(&mut fixture);
        fixture.restart_instance("b");
    }
}

#[test]
fn lapsed_orders_are_reissued_then_escalated() {
    let mut fixture = Fixture::with_alarms(&["a"]);
    let minutes: Vec<_> = (0..60).filter(|_| fixture.run_turn(1).is_some()).collect();
    assert_eq!(minutes, [0, 3, 6]);
    assert_eq!(fixture.deliver_escalations(), [("a", Escalation::Failed)]);
}

#[test]
fn order_is_reissued_only_when_a_restart_is_ruled_out() {
    let stale_data_cases: [fn(&mut Fixture); 2] = [
        |fixture| fixture.get_instance("a").started = 0,
        |fixture| fixture.get_instance("a").as_of = fixture.now + 3 * MINUTE_MS - 1,
    ];
    for make_data_stale in stale_data_cases {
        let mut fixture = Fixture::with_alarms(&["a", "b"]);
        let order = fixture.run_turn(0).unwrap();
        make_data_stale(&mut fixture);
        fixture.assert_no_orders_for(15);
        assert_eq!(fixture.deliver_escalations(), [("a", Escalation::Stuck)]);
        (fixture.get_instance("a").started, fixture.get_instance("a").as_of) =
            (5, order.ordered_at + 3 * MINUTE_MS);
        fixture.send_order("a");
    }
}

#[test]
fn instance_that_is_busy_at_lease_expiry_counts_as_restarting() {
    let mut fixture = Fixture::with_alarms(&["a"]);
    fixture.run_turn(0).unwrap();
    fixture.get_instance("a").health = Health::Busy;
    fixture.assert_no_orders_for(3);
    fixture.get_instance("a").health = Health::Up;
    fixture.assert_no_orders_for(12);
    assert_eq!(fixture.deliver_escalations(), [("a", Escalation::Stuck)]);
}

#[test]
fn order_is_invalid_after_a_cluster_change_or_a_slow_handler() {
    let changes: [fn(&mut Fixture); 5] = [
        |fixture| fixture.get_instance("a").writer = true,
        |fixture| fixture.get_instance("a").alarm = Alarm::Clear,
        |fixture| fixture.get_instance("a").started = fixture.now,
        |fixture| fixture.cluster.truncate(2),
        |fixture| fixture.now += MINUTE_MS + 1,
    ];
    for change in changes {
        let mut fixture = Fixture::with_alarms(&["a"]);
        let order = fixture.run_turn(0).unwrap();
        change(&mut fixture);
        assert!(!order.is_valid(&fixture.rules, &fixture.cluster, fixture.now));
        fixture.state.handle_order_result(&order, false);
        assert!(fixture.state.episodes().eq([("a", Stage::Waiting)]));
    }
}

#[test]
fn dry_run_logs_each_instance_once_and_escalates_unknown_names() {
    let mut fixture = Fixture::with_alarms(&["a", "unknown", "b"]);
    fixture.rules.dry_run = true;
    fixture.assert_no_orders_for(60);
    assert_eq!(fixture.deliver_escalations(), [("unknown", Escalation::Blocked)]);
    fixture.assert_no_orders_for(1);
    assert_eq!(
        fixture.log,
        [("a", Change::WouldRestart), ("b", Change::WouldRestart), ("unknown", Change::Ignored)]
    );
    assert_eq!(fixture.deliver_escalations(), []);
    fixture.rules.dry_run = false;
    fixture.restart_instance("a");
}

#[test]
fn alarm_survives_observations_that_omit_its_instance() {
    let mut fixture = Fixture::with_alarms(&["a"]);
    let omitted = fixture.cluster.remove(1);
    fixture.assert_no_orders_for(14);
    fixture.cluster.push(omitted);
    fixture.restart_instance("a");
    assert_eq!(fixture.deliver_escalations(), []);
}

#[test]
fn instance_that_is_removed_after_its_alarm_cleared_is_not_escalated() {
    let mut fixture = Fixture::with_alarms(&["a"]);
    fixture.get_instance("a").alarm = Alarm::Clear;
    fixture.assert_no_orders_for(1);
    fixture.cluster.remove(1);
    fixture.assert_no_orders_for(60);
    assert_eq!((fixture.deliver_escalations(), fixture.state.episodes().count()), (vec![], 0));
}

#[test]
fn episode_stays_open_until_its_escalations_are_delivered() {
    let mut fixture = Fixture::with_alarms(&["w"]);
    fixture.assert_no_orders_for(1);
    fixture.get_instance("w").alarm = Alarm::Clear;
    fixture.assert_no_orders_for(60);
    assert_eq!(fixture.deliver_escalations(), [("w", Escalation::Writer)]);
    fixture.assert_no_orders_for(1);
    assert_eq!(fixture.state.episodes().count(), 0);
}

#[test]
fn version_1_state_is_decoded_and_corrupt_bytes_are_rejected() {
    let version_1_hex = "594e474d01 0000000000000007 01 020100080801 \
                 0000000000000064 0000000000000000 0000000000000005 0000000000000003 61";
    let bytes = hex::decode(version_1_hex.replace(' ', "")).unwrap();
    let state = State::decode(Some(&bytes)).unwrap();
    assert!(state.episodes().eq([("a", Stage::Restarting)]));
    assert_eq!(hex::encode(encode_state(&state)), version_1_hex.replace("07 ", "08").replace(' ', ""));
    for len in 0..bytes.len() {
        assert_eq!(State::decode(Some(&bytes[..len])), Err(RemediatorError::Corrupt));
    }
    assert_eq!(State::decode(Some(b"YNGM\x02")), Err(RemediatorError::NewerVersion));
}

#[test]
fn names_and_episodes_are_bounded() {
    let names: Vec<_> = (0..MAX_EPISODES).map(|number| format!("{number:255}")).collect();
    let mut state = State::default();
    names.iter().for_each(|name| state.handle_alarm(name).unwrap());
    assert_eq!(state.handle_alarm("one more"), Err(RemediatorError::TooManyEpisodes));
    assert_eq!(state.handle_alarm(""), Err(RemediatorError::InvalidName));
    assert_eq!(state.handle_alarm("x".repeat(256).leak()), Err(RemediatorError::InvalidName));
    assert!(State::decode(Some(&encode_state(&state))).unwrap().episodes().eq(state.episodes()));
}

#[test]
fn order_is_valid_for_a_third_of_its_lease_and_completes_only_on_a_later_start_time() {
    let mut fixture = Fixture::with_alarms(&["a"]);
    fixture.get_instance("a").started = fixture.now;
    let order = fixture.run_turn(0).unwrap();
    assert!(order.is_valid(&fixture.rules, &fixture.cluster, fixture.now + MINUTE_MS));
    fixture.state.handle_order_result(&order, true);
    fixture.assert_no_orders_for(1);
    assert!(fixture.state.episodes().eq([("a", Stage::Restarting)]));
}

#[test]
fn alarm_with_insufficient_data_is_not_escalated() {
    let mut fixture = Fixture::with_alarms(&["w"]);
    fixture.get_instance("w").alarm = Alarm::Unknown;
    fixture.assert_no_orders_for(60);
    assert_eq!(fixture.deliver_escalations(), []);
}

#[test]
fn queued_restart_is_not_escalated_as_blocked() {
    let mut fixture = Fixture::with_alarms(&["a", "b"]);
    fixture.send_order("a");
    fixture.assert_no_orders_for(29);
    assert_eq!(fixture.deliver_escalations(), [("a", Escalation::Stuck)]);
}

#[test]
fn delivering_one_escalation_leaves_the_others_pending() {
    let mut fixture = Fixture::with_alarms(&["a"]);
    fixture.get_instance("a").health = Health::Busy;
    fixture.assert_no_orders_for(16);
    fixture.get_instance("a").writer = true;
    fixture.assert_no_orders_for(1);
    fixture.state.mark_delivered("a", Escalation::Writer);
    assert_eq!(fixture.deliver_escalations(), [("a", Escalation::Blocked)]);
}

#[test]
fn no_op_update_does_not_mark_the_state_as_changed() {
    let mut fixture = Fixture::with_alarms(&["w"]);
    fixture.assert_no_orders_for(1);
    let modifies_state = |update: fn(&mut State)| {
        let mut state = fixture.state.clone();
        update(&mut state);
        state.has_changed()
    };
    assert!(modifies_state(|state| state.mark_delivered("w", Escalation::Writer)));
    assert!(!modifies_state(|state| state.mark_delivered("w", Escalation::Stuck)));
    assert!(modifies_state(|state| assert!(state.reset_episode("w"))));
    assert!(!modifies_state(|state| assert!(!state.reset_episode("a"))));
}

#[test]
fn invalid_rules_are_rejected_by_name() {
    let validate = |lease, clear_for| {
        let mut rules = Rules::default();
        (rules.lease, rules.deadline, rules.clear_for) = (lease, 10, clear_for);
        rules.validate()
    };
    assert_eq!([validate(1, 1), validate(10, 1)], [Ok(()); 2]);
    assert_eq!([validate(0, 1), validate(11, 1)], [Err(RemediatorError::InvalidLease); 2]);
    assert!(validate(1, 0).unwrap_err().to_string().starts_with("clear_for"));
}

#[test]
fn stuck_escalation_message_mentions_reset() {
    assert!(Escalation::Stuck.message().contains("reset"));
}
