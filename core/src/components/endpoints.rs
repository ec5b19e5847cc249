use core::fmt;

use crate::time::{UNLIMITED, add_duration, compute_duration};
use crate::{Backoff, Config, Growth, Jitter, Rng};

/// The maximum number of endpoints in a policy. With more, every call ends in
/// [`Misuse`](crate::Reason::Misuse).
pub const MAX_ENDPOINTS: usize = 32;

/// A list is longer than [`MAX_ENDPOINTS`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct TooManyEndpoints;

impl fmt::Display for TooManyEndpoints {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "endpoints: a policy takes at most {MAX_ENDPOINTS}")
    }
}

impl core::error::Error for TooManyEndpoints {}

const FULL_SHARE: u32 = 1000;
/// The share of its traffic, in thousandths, at which a recovered endpoint starts.
const INITIAL_SHARE: u32 = 100;

/// One destination for attempts, and its health.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Endpoint {
    weight: u16,
    priority: u8,
    zone: u8,
    read_only: bool,
    /// Whether health probes have marked it down.
    down: bool,
    /// The number of consecutive health probes that contradict `down`.
    contrary_probe_count: u8,
    ejections: u8,
    failures: u32,
    load: u32,
    /// When the last attempt sent here times out. Any `load` left after that belongs to killed calls.
    busy_until: u64,
    ejected_until: u64,
    warm_at: u64,
    probe_at: u64,
}

impl Default for Endpoint {
    fn default() -> Self {
        Self::new()
    }
}

impl Endpoint {
    /// Weight 1, priority 0, zone 0, taking reads and writes.
    pub const fn new() -> Self {
        Self {
            weight: 1,
            priority: 0,
            zone: 0,
            read_only: false,
            down: false,
            contrary_probe_count: 0,
            ejections: 0,
            failures: 0,
            load: 0,
            busy_until: 0,
            ejected_until: 0,
            warm_at: 0,
            probe_at: 0,
        }
    }

    /// Its share of traffic among endpoints of its priority. Zero counts as one.
    pub const fn weight(self, weight: u16) -> Self {
        Self { weight: if weight == 0 { 1 } else { weight }, ..self }
    }

    /// Endpoints with a higher number take traffic only when none with a lower one can.
    pub const fn priority(self, priority: u8) -> Self {
        Self { priority, ..self }
    }

    /// Endpoints that are likely to fail together share a zone.
    pub const fn zone(self, zone: u8) -> Self {
        Self { zone, ..self }
    }

    /// A replica, which takes only calls that say they are read-only.
    pub const fn read_only(self, read_only: bool) -> Self {
        Self { read_only, ..self }
    }

    /// Whether it is neither marked down nor ejected.
    pub const fn is_up(&self, now: u64) -> bool {
        !self.down && now >= self.ejected_until
    }

    /// The number of its attempts in progress.
    pub const fn load(&self, now: u64) -> u32 {
        if now > self.busy_until { 0 } else { self.load }
    }

    fn compute_share(&self, config: &Config, now: u64) -> u32 {
        let warmup_left_ms = u64::from(compute_duration(now, self.warm_at).min(config.slow_start()));
        let withheld =
            (warmup_left_ms * u64::from(FULL_SHARE - INITIAL_SHARE)).checked_div(config.slow_start().into());
        FULL_SHARE - withheld.unwrap_or(0) as u32
    }
}

/// Chooses an endpoint for each attempt, following the `endpoints` section of a [`Config`].
#[derive(Clone, Debug)]
pub struct Endpoints<L>(L);

impl<L> Endpoints<L> {
    /// Steps name an endpoint by its index in `list`.
    pub const fn new(list: L) -> Self {
        Self(list)
    }
}

impl<L: AsRef<[Endpoint]>> AsRef<[Endpoint]> for Endpoints<L> {
    fn as_ref(&self) -> &[Endpoint] {
        self.0.as_ref()
    }
}

impl<L: AsMut<[Endpoint]>> Endpoints<L> {
    #[inline]
    pub(super) fn is_empty(&mut self) -> bool {
        self.0.as_mut().is_empty()
    }

    pub(crate) fn can_serve(&mut self, read_only: bool) -> bool {
        let list = self.0.as_mut();
        list.len() <= MAX_ENDPOINTS && (read_only || list.iter().any(|endpoint| !endpoint.read_only))
    }

    /// `tried` has a bit for each endpoint that the call has used, of which `last` was the latest.
    pub(crate) fn select_endpoint(
        &mut self,
        config: &Config,
        read_only: bool,
        tried: u32,
        last: u8,
        rng: &mut Rng,
        now: u64,
    ) -> u8 {
        let list = &*self.0.as_mut();
        let last_zone = list.get(usize::from(last)).map(|endpoint| endpoint.zone);
        // An endpoint in slow start is ranked lower unless the draw falls within its share.
        let warming = list.iter().any(|endpoint| now < endpoint.warm_at);
        let draw = if warming { rng.draw_between(1, FULL_SHARE) } else { 0 };
        let rank = |(index, endpoint): (usize, &Endpoint)| {
            let up = endpoint.is_up(now);
            (
                endpoint.read_only && !read_only,
                !up,
                (index == usize::from(last), tried >> index & 1),
                if up { (false, 0) } else { (endpoint.down, endpoint.failures) },
                up && draw != 0 && draw > endpoint.compute_share(config, now),
                endpoint.priority,
                Some(endpoint.zone) == last_zone,
            )
        };
        let best = list.iter().enumerate().map(rank).min();
        let weights = || {
            let candidates = list.iter().enumerate().filter(|candidate| Some(rank(*candidate)) == best);
            candidates.map(|(index, endpoint)| {
                (index, (u32::from(endpoint.weight) << 10).div_ceil(endpoint.load(now).saturating_add(1)))
            })
        };
        if weights().nth(1).is_none() {
            return weights().next().map_or(0, |(index, _)| index as u8);
        }
        let mut left = rng.draw_between(1, weights().map(|(_, weight)| weight).sum());
        let chosen = weights().find(|(_, weight)| {
            left = left.saturating_sub(*weight);
            left == 0
        });
        chosen.map_or(0, |(index, _)| index as u8)
    }

    pub(crate) fn record_attempt_start(&mut self, index: u8, timeout: u32, now: u64) {
        if let Some(endpoint) = self.0.as_mut().get_mut(usize::from(index)) {
            endpoint.load = endpoint.load(now).saturating_add(1);
            endpoint.busy_until = endpoint.busy_until.max(add_duration(now, timeout));
        }
    }

    /// Records the end of an attempt. `failed` is `None` if the outcome is neither success nor failure.
    pub(crate) fn record_attempt_end(&mut self, config: &Config, index: u8, failed: Option<bool>, now: u64) {
        let list = self.0.as_mut();
        let ejected = list.iter().filter(|endpoint| now < endpoint.ejected_until).count() as u32;
        let may_eject = ejected == 0
            || (ejected + 1) * 1_000_000 <= (list.len() as u32).saturating_mul(config.max_ejected());
        let Some(endpoint) = list.get_mut(usize::from(index)) else { return };
        endpoint.load = endpoint.load.saturating_sub(1);
        match failed {
            None => {}
            Some(false) => {
                endpoint.failures = 0;
                if now >= endpoint.warm_at {
                    endpoint.ejections = 0;
                }
            }
            Some(true) => {
                endpoint.failures = endpoint.failures.saturating_add(1).min(UNLIMITED - 1);
                if endpoint.failures >= config.eject_after() && now >= endpoint.ejected_until && may_eject {
                    endpoint.ejections = endpoint.ejections.saturating_add(1);
                    let schedule = Backoff::new(
                        Growth::Exponential,
                        Jitter::None,
                        config.eject_for(),
                        config.eject_cap(),
                    );
                    endpoint.ejected_until =
                        add_duration(now, schedule.compute_ceiling(endpoint.ejections.into()));
                    endpoint.warm_at = add_duration(endpoint.ejected_until, config.slow_start());
                }
            }
        }
    }

    /// Ejects endpoint `index` for its `hint_ms`, if another endpoint is up and can serve the call. Returns
    /// whether it did.
    pub(crate) fn try_fail_over(
        &mut self,
        config: &Config,
        index: u8,
        read_only: bool,
        hint_ms: u32,
        now: u64,
    ) -> bool {
        let list = self.0.as_mut();
        let has_alternative = list.iter().enumerate().any(|(other_index, other)| {
            other_index != usize::from(index) && other.is_up(now) && (read_only || !other.read_only)
        });
        let Some(endpoint) = list.get_mut(usize::from(index)).filter(|_| has_alternative) else {
            return false;
        };
        endpoint.ejected_until =
            endpoint.ejected_until.max(add_duration(now, hint_ms.min(config.eject_cap())));
        true
    }

    pub(crate) fn next_probe(&mut self, config: &Config, now: u64) -> Result<u8, u32> {
        let earliest = self.0.as_mut().iter_mut().enumerate().min_by_key(|(_, endpoint)| endpoint.probe_at);
        match earliest.ok_or(UNLIMITED)? {
            (_, endpoint) if now < endpoint.probe_at => Err(compute_duration(now, endpoint.probe_at)),
            (index, endpoint) => {
                endpoint.probe_at = add_duration(now, config.probe_every());
                Ok(index as u8)
            }
        }
    }

    pub(crate) fn record_probe(&mut self, config: &Config, index: u8, healthy: bool, now: u64) {
        let Some(endpoint) = self.0.as_mut().get_mut(usize::from(index)) else { return };
        endpoint.contrary_probe_count =
            if healthy == endpoint.down { endpoint.contrary_probe_count.saturating_add(1) } else { 0 };
        if u32::from(endpoint.contrary_probe_count)
            >= if endpoint.down { config.rise() } else { config.fall() }
        {
            (endpoint.down, endpoint.contrary_probe_count) = (!healthy, 0);
            if healthy {
                (endpoint.failures, endpoint.ejected_until) = (0, 0);
                endpoint.warm_at = add_duration(now, config.slow_start());
            }
        }
    }
}
