extern crate std;

use std::collections::HashSet;
use std::vec;
use std::vec::Vec;

use super::*;

fn create_gate(lease: u32) -> Gate {
    Gate::new(NonZeroU32::new(lease).unwrap_or(NonZeroU32::MIN))
}

fn create_active_gate() -> Gate {
    let mut gate = create_gate(1000);
    for now in [0, 500, 1099] {
        assert_eq!(gate.handle_reading(Some(true), now, now), Role::Waiting);
    }
    assert_eq!(gate.handle_reading(Some(true), 1100, 1100), Role::Active);
    gate
}

#[test]
fn lease_starts_at_request_time_and_failed_reads_do_not_extend_it() {
    let mut gate = create_active_gate();
    assert_eq!(gate.handle_reading(Some(true), 1200, 1900), Role::Active);
    assert_eq!(gate.handle_reading(None, 2000, 2199), Role::Active);
    assert_eq!(gate.get_role(2200), Role::Standby);
    assert_eq!(gate.get_role(2000), Role::Standby);
    assert_eq!(gate.handle_reading(Some(true), 2200, 2200), Role::Waiting);
}

#[test]
fn off_reading_applies_immediately_and_stale_on_reading_is_ignored() {
    let mut gate = create_active_gate();
    assert_eq!(gate.handle_reading(Some(false), 1200, 1210), Role::Standby);
    assert_eq!(gate.handle_reading(Some(true), 1150, 1220), Role::Standby);
}

#[test]
fn activation_requires_a_reading_after_the_wait() {
    let mut gate = create_gate(1000);
    gate.handle_reading(Some(true), 0, 0);
    gate.handle_reading(Some(true), 900, 900);
    assert_eq!(gate.get_role(1500), Role::Waiting);
}

#[test]
fn reads_are_scheduled_four_times_per_lease_and_at_the_end_of_the_wait() {
    let mut gate = create_gate(1000);
    let readings = [(); 7].map(|()| {
        let now = gate.next_reading();
        gate.handle_reading(Some(true), now, now);
        now
    });
    assert_eq!((readings, gate.expires_at()), ([0, 250, 500, 750, 1000, 1100, 1350], 2350));
}

#[test]
fn finished_or_cancelled_wait_schedules_no_early_read() {
    let mut waiting = create_gate(1000);
    for now in [0, 900] {
        waiting.handle_reading(Some(true), now, now);
    }
    let mut cancelled = waiting;
    waiting.handle_reading(None, 1100, 1100);
    cancelled.handle_reading(Some(false), 1000, 1000);
    assert_eq!([waiting.next_reading(), cancelled.next_reading()], [1350, 1250]);
}

/// Every state is normalised to this time, which makes the state space finite.
const NOW: u64 = 100;

#[derive(Clone, Copy)]
struct Region {
    gate: Gate,
    /// When the reading in progress was requested, and the control's value once it has been sampled.
    reading: Option<(u64, Option<bool>)>,
}

#[derive(Clone, Copy)]
struct ModelState {
    regions: [Region; 2],
    /// The index of the region whose control is on.
    on: Option<usize>,
    /// How much longer each control must stay off.
    min_off_ms: [u32; 2],
}

#[allow(clippy::indexing_slicing, reason = "there are two regions")]
impl ModelState {
    fn list_successors(self, off_duration_ms: u32) -> Vec<Self> {
        let mut next = vec![self.advance_time()];
        match self.on {
            Some(index) => next.push(
                self.apply_change(|state| (state.on, state.min_off_ms[index]) = (None, off_duration_ms)),
            ),
            None => next.extend(
                (0..2)
                    .filter(|index| self.min_off_ms[*index] == 0)
                    .map(|index| Self { on: Some(index), ..self }),
            ),
        }
        for index in 0..2 {
            let set_reading = |reading| self.apply_change(|state| state.regions[index].reading = reading);
            let complete_reading = |on, requested_at| {
                set_reading(None).apply_change(|state| {
                    state.regions[index].gate.handle_reading(on, requested_at, NOW);
                })
            };
            match self.regions[index].reading {
                None => next.push(set_reading(Some((NOW, None)))),
                Some((requested_at, None)) => {
                    next.extend([
                        set_reading(Some((requested_at, Some(self.on == Some(index))))),
                        complete_reading(None, requested_at),
                    ]);
                }
                Some((requested_at, on)) => next.push(complete_reading(on, requested_at)),
            }
        }
        next
    }

    fn apply_change(mut self, change: impl FnOnce(&mut Self)) -> Self {
        change(&mut self);
        self
    }

    /// Advances by one millisecond. All instants more than one lease ago are equivalent.
    fn advance_time(mut self) -> Self {
        for Region { gate, reading } in &mut self.regions {
            let floor = NOW - u64::from(gate.lease);
            let requested_at = reading.iter_mut().map(|(requested_at, _)| requested_at);
            for instant in requested_at.chain([&mut gate.expires_at, &mut gate.activates_at]) {
                *instant = instant.saturating_sub(1).max(floor);
            }
            // With one reading at a time, none is older than the last "off".
            gate.last_off_at = 0;
        }
        Self { min_off_ms: self.min_off_ms.map(|ticks| ticks.saturating_sub(1)), ..self }
    }

    fn get_roles(self) -> [Role; 2] {
        self.regions.map(|mut region| region.gate.get_role(NOW))
    }
}

/// Returns the pair of roles in every reachable state: readings take any time or fail, and
/// controls are switched at any instant.
fn find_reachable_roles(lease: u32, off_duration_ms: u32) -> HashSet<[Role; 2]> {
    let regions = [Region { gate: create_gate(lease), reading: None }; 2];
    let mut pending = vec![ModelState { regions, on: None, min_off_ms: [0; 2] }];
    let (mut visited, mut roles) = (HashSet::new(), HashSet::new());
    while let Some(state) = pending.pop() {
        let regions = state.regions.map(|Region { gate, reading }| {
            ((gate.expires_at > NOW).then_some((gate.role, gate.expires_at, gate.activates_at)), reading)
        });
        if visited.insert((regions, state.on, state.min_off_ms)) {
            roles.insert(state.get_roles());
            pending.extend(state.list_successors(off_duration_ms));
        }
    }
    roles
}

#[test]
fn two_regions_are_never_active_together() {
    for lease in 2..=4 {
        let roles = find_reachable_roles(lease, lease);
        assert!(!roles.contains(&[Role::Active; 2]));
        assert!(
            roles.contains(&[Role::Active, Role::Waiting]) && roles.contains(&[Role::Waiting, Role::Active])
        );
    }
}

#[test]
fn controls_that_flap_between_readings_can_activate_both_regions() {
    assert!(find_reachable_roles(2, 0).contains(&[Role::Active; 2]));
}
