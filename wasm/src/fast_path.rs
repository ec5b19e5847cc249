//! A policy and its calls. While a [`FastPathState`] is cached, a successful call only updates counters here.

use alloc::boxed::Box;
use alloc::vec::Vec;

use slab::Slab;
use yanagi::bindings::{FastPath, FastPathState};
use yanagi::components::{HeapAttachments, Route};
use yanagi::{Attempt, Call, CallLimits, CallOptions, Config, Hedges, Policy, Step, Ticket};

use crate::gate::PolicyGate;

pub type CorePolicy = Policy<Config, HeapAttachments<PolicyGate>>;

pub type CoreCall = Call<Option<Hedges>>;

pub struct CallState {
    pub call: CoreCall,
    pub limits: CallLimits,
}

const MAX_SPARE_STATE_COUNT: usize = 64;

enum Slot {
    /// The fast path admitted the call, and the policy has no record of it.
    Deferred { options: CallOptions, ticket: Ticket, overlap: bool },
    /// Boxed, so that the fast path moves only a few words in and out of the slab.
    Tracked(Box<CallState>),
}

impl Slot {
    fn get_or_adopt_call(
        &mut self,
        policy: &mut CorePolicy,
        deferred_call_count: &mut u64,
    ) -> &mut CallState {
        match *self {
            Self::Tracked(ref mut state) => state,
            Self::Deferred { options, ticket, overlap } => {
                let mut state = new_call_state(overlap);
                policy.adopt_call(&mut state.call, options, ticket);
                *deferred_call_count -= 1;
                *self = Self::Tracked(state);
                self.get_or_adopt_call(policy, deferred_call_count)
            }
        }
    }
}

fn new_call_state(overlap: bool) -> Box<CallState> {
    Box::new(CallState { call: Call::with(overlap.then(Hedges::new)), limits: CallLimits::DEFAULT })
}

pub struct FastPathPolicy {
    policy: CorePolicy,
    cached_state: Option<FastPathState>,
    /// The highest timestamp seen since `cached_state` was computed.
    now: u64,
    /// The successes that the policy has not counted yet.
    success_count: u32,
    /// The number of slots that are [`Slot::Deferred`].
    deferred_call_count: u64,
    slots: Slab<Slot>,
    /// The states of ended calls. Reusing one is faster than allocating and initialising a new one.
    #[allow(clippy::vec_box, reason = "the boxes move to and from `slots`")]
    spare_states: Vec<Box<CallState>>,
}

impl FastPathPolicy {
    pub const fn new(policy: CorePolicy) -> Self {
        Self {
            policy,
            cached_state: None,
            now: 0,
            success_count: 0,
            deferred_call_count: 0,
            slots: Slab::new(),
            spare_states: Vec::new(),
        }
    }

    pub fn config(&self) -> &Config {
        self.policy.config()
    }

    /// The number of calls in progress that the policy has not counted yet.
    pub const fn deferred_call_count(&self) -> u64 {
        self.deferred_call_count
    }

    /// Passes the deferred successes to the policy, and returns it.
    pub fn flush_successes(&mut self) -> &mut CorePolicy {
        if self.cached_state.take().is_some() {
            self.policy.advance_clock(self.now);
            if self.success_count > 0 {
                self.policy.count_successes(core::mem::take(&mut self.success_count));
            }
        }
        &mut self.policy
    }

    /// Also moves every call in progress to the policy, which is required before its settings change.
    pub fn adopt_deferred_calls(&mut self) -> &mut CorePolicy {
        self.flush_successes();
        for (_, slot) in &mut self.slots {
            slot.get_or_adopt_call(&mut self.policy, &mut self.deferred_call_count);
        }
        &mut self.policy
    }

    /// Returns the policy and a call's state, after moving that call off the fast path.
    pub fn get_call(&mut self, handle: usize) -> (&mut CorePolicy, &mut CallState) {
        self.flush_successes();
        let state = self.slots[handle].get_or_adopt_call(&mut self.policy, &mut self.deferred_call_count);
        (&mut self.policy, state)
    }

    /// Passes an input to a call, under its cost and limit key.
    #[inline(always)]
    pub fn advance_call(
        &mut self,
        handle: usize,
        now: u64,
        input: impl FnOnce(&mut CorePolicy, &mut CoreCall) -> Step,
    ) -> Step {
        let (policy, state) = self.get_call(handle);
        policy.advance_call(&mut state.call, &mut state.limits, now, input)
    }

    /// Sets the route of a call that is still on the fast path, where no route is needed.
    pub fn set_deferred_route(&mut self, handle: usize, route: Route) {
        if let Some(Slot::Deferred { options, .. }) = self.slots.get_mut(handle) {
            options.route = route;
        }
    }

    /// Adds a call that has not started, and returns its handle.
    pub fn insert_call(&mut self, overlap: bool, limits: CallLimits) -> usize {
        let spare_state = self.spare_states.pop().filter(|state| state.call.overlap.is_some() == overlap);
        let mut state = spare_state.unwrap_or_else(|| new_call_state(overlap));
        state.limits = limits;
        self.slots.insert(Slot::Tracked(state))
    }

    #[inline(always)]
    pub fn remove_call(&mut self, handle: usize) {
        if let Some(Slot::Tracked(state)) = self.slots.try_remove(handle)
            && self.spare_states.len() < MAX_SPARE_STATE_COUNT
        {
            self.spare_states.push(state);
        }
    }

    /// The handle and first attempt of a new call, if the fast path admits it.
    #[inline(always)]
    pub fn admit_call(&mut self, options: CallOptions, overlap: bool, now: u64) -> Option<(usize, Attempt)> {
        let (attempt, ticket) = self.get_cached_state(now)?.admit(options, self.now)?;
        self.deferred_call_count += 1;
        Some((self.slots.insert(Slot::Deferred { options, ticket, overlap }), attempt))
    }

    /// Ends a call whose first attempt succeeded, if the fast path can count it. Returns whether it did.
    #[inline(always)]
    pub fn try_defer_success(&mut self, handle: usize, now: u64) -> bool {
        let Some(&Slot::Deferred { ticket, .. }) = self.slots.get(handle) else { return false };
        let is_deferred = self
            .get_cached_state(now)
            .is_some_and(|cached_state| cached_state.can_defer_success(ticket, self.now))
            && self.success_count < u32::MAX;
        if is_deferred {
            self.deferred_call_count -= 1;
            self.success_count += 1;
            self.remove_call(handle);
        }
        is_deferred
    }

    #[inline(always)]
    fn get_cached_state(&mut self, now: u64) -> Option<FastPathState> {
        if self.cached_state.is_none() {
            (self.now, self.cached_state) =
                (self.policy.advance_clock(now), self.policy.compute_fast_path_state());
        } else if now > self.now {
            self.now = now;
        }
        self.cached_state
    }
}
