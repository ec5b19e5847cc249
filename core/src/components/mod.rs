//! The components of a policy. Each attachment has its own storage, so firmware links only those that it attaches.

mod adaptive;
pub(crate) mod breaker;
pub(crate) mod budget;
mod concurrency;
#[cfg_attr(not(feature = "alloc"), allow(dead_code))]
mod cost_limit;
mod counters;
mod endpoints;
mod event;
mod gate;
mod latencies;
mod limit_key;
#[cfg(feature = "alloc")]
mod limit_keys;
mod rate_limit;
pub(crate) mod reconnect;
mod routes;
mod state;

use crate::slots::Slots;
pub(crate) use concurrency::Admission;
pub use concurrency::{Concurrency, Permit, Seat};
#[cfg(feature = "alloc")]
pub(crate) use cost_limit::CallCost;
pub(crate) use cost_limit::CostAdmission;
pub use cost_limit::{Charge, CostLimit};
pub use counters::Counters;
pub use endpoints::{Endpoint, Endpoints, MAX_ENDPOINTS, TooManyEndpoints};
pub use event::Event;
pub use gate::{Check, Completion, CompletionKind, Gate, Verdict, VerdictKind, Waiter};
pub use latencies::Latencies;
pub use limit_key::LimitKey;
#[cfg(feature = "alloc")]
pub use limit_keys::LimitKeys;
pub(crate) use rate_limit::Position;
pub use rate_limit::Rate;
pub use routes::{FailedRoutes, Route};
pub use state::State;

/// The attachments of a policy. An absent one adds no code or memory.
///
/// `()` has none, [`Counters`] has only itself, and [`Attached`] has them all.
pub trait Attachments {
    /// Where the concurrency limit keeps its seats.
    type Seats: Slots<Seat>;
    /// Where the endpoints are kept.
    type List: AsMut<[Endpoint]>;

    /// Whether the call loop includes the breaker. Only [`WithoutBreaker`] leaves it out.
    #[doc(hidden)]
    const HAS_BREAKER: bool = true;

    /// For statistics.
    #[inline]
    fn counters(&mut self) -> Option<&mut Counters> {
        None
    }

    /// For the `concurrency` section.
    #[inline]
    fn concurrency(&mut self) -> Option<&mut Concurrency<Self::Seats>> {
        None
    }

    /// For the `rate` section and `retry.share_hint`.
    #[inline]
    fn rate(&mut self) -> Option<&mut Rate> {
        None
    }

    /// For `rate.cost_limit`. Without it every attempt costs 1, and `rate.limit` alone applies.
    #[inline]
    fn cost(&mut self) -> Option<&mut CostLimit> {
        None
    }

    /// For limit keys, with the concurrency limit whose seats they share.
    #[cfg(feature = "alloc")]
    #[inline]
    fn limit_keys(&mut self) -> Option<(&mut LimitKeys, &mut Concurrency<Self::Seats>)> {
        None
    }

    /// For a policy that is shared with other processes.
    #[inline]
    fn gate(&mut self) -> Option<&mut dyn Gate> {
        None
    }

    /// For `breaker.per_route`.
    #[inline]
    fn routes(&mut self) -> Option<&mut FailedRoutes> {
        None
    }

    /// For the `hedge` section.
    #[inline]
    fn latencies(&mut self) -> Option<&mut Latencies> {
        None
    }

    /// For spreading attempts over endpoints.
    #[inline]
    fn endpoints(&mut self) -> Option<&mut Endpoints<Self::List>> {
        None
    }
}

impl Attachments for () {
    type Seats = [Seat; 0];
    type List = [Endpoint; 0];
}

/// No attachments, and a call loop that never consults the breaker, for the smallest firmware. The host must reject
/// a config that enables the breaker.
#[doc(hidden)]
#[derive(Clone, Copy, Debug)]
pub struct WithoutBreaker;

impl Attachments for WithoutBreaker {
    type Seats = [Seat; 0];
    type List = [Endpoint; 0];
    const HAS_BREAKER: bool = false;
}

impl Attachments for Counters {
    type Seats = [Seat; 0];
    type List = [Endpoint; 0];

    #[inline]
    fn counters(&mut self) -> Option<&mut Counters> {
        Some(self)
    }
}

/// The attachments that only a host with a heap has: `()` has none, and [`HeapExtension`] has them all.
pub trait Extension {
    /// See [`Attachments::cost`].
    #[inline]
    fn cost(&mut self) -> Option<&mut CostLimit> {
        None
    }

    /// See [`Attachments::gate`].
    #[inline]
    fn gate(&mut self) -> Option<&mut dyn Gate> {
        None
    }

    /// See [`Attachments::limit_keys`].
    #[cfg(feature = "alloc")]
    #[inline]
    fn limit_keys(&mut self) -> Option<&mut LimitKeys> {
        None
    }
}

impl Extension for () {}

/// The cost limit, the limits of each limit key, and the gate of a shared policy.
#[cfg(feature = "alloc")]
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct HeapExtension<G = core::convert::Infallible> {
    /// The cost limit of calls that have no key.
    pub cost: CostLimit,
    /// The limits of each key.
    pub keys: LimitKeys,
    /// `None` unless the policy is shared.
    pub gate: Option<G>,
}

#[cfg(feature = "alloc")]
impl<G: Gate> Extension for HeapExtension<G> {
    #[inline]
    fn gate(&mut self) -> Option<&mut dyn Gate> {
        Some(self.gate.as_mut()?)
    }

    #[inline]
    fn cost(&mut self) -> Option<&mut CostLimit> {
        Some(&mut self.cost)
    }

    #[inline]
    fn limit_keys(&mut self) -> Option<&mut LimitKeys> {
        Some(&mut self.keys)
    }
}

/// Every attachment.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Attached<S, L, X = ()> {
    /// Statistics.
    pub counters: Counters,
    /// Permits and their queue.
    pub concurrency: Concurrency<S>,
    /// The rate limit and the shared pause.
    pub rate: Rate,
    /// The routes that have failed in the current outage.
    pub routes: FailedRoutes,
    /// Recent calls' latency, for hedging.
    pub latencies: Latencies,
    /// The endpoints, if there are any.
    pub endpoints: Endpoints<L>,
    /// See [`Extension`].
    pub extension: X,
}

impl<S, L> Attached<S, L> {
    /// `seats` needs capacity for `concurrency.max` plus `concurrency.queue`; with less, calls are rejected
    /// sooner. `endpoints` may be empty.
    pub const fn new(seats: S, endpoints: L) -> Self {
        Self::with_extension(seats, endpoints, ())
    }
}

impl<S, L, X> Attached<S, L, X> {
    const fn with_extension(seats: S, endpoints: L, extension: X) -> Self {
        Self {
            counters: Counters::new(),
            concurrency: Concurrency::new(seats),
            rate: Rate::new(),
            routes: FailedRoutes::new(),
            latencies: Latencies::new(),
            endpoints: Endpoints::new(endpoints),
            extension,
        }
    }
}

/// Every attachment, on the heap, taking memory only as it is used.
#[cfg(feature = "alloc")]
pub type HeapAttachments<G = core::convert::Infallible> =
    Attached<crate::slots::Growing<Seat>, alloc::vec::Vec<Endpoint>, HeapExtension<G>>;

#[cfg(feature = "alloc")]
impl HeapAttachments {
    /// `endpoints` may be empty.
    pub const fn with_endpoints(endpoints: alloc::vec::Vec<Endpoint>) -> Self {
        Self::with_gate(endpoints, None)
    }
}

#[cfg(feature = "alloc")]
impl<G> HeapAttachments<G> {
    /// With a `gate`, the policy is shared. `endpoints` may be empty.
    pub const fn with_gate(endpoints: alloc::vec::Vec<Endpoint>, gate: Option<G>) -> Self {
        let extension = HeapExtension { cost: CostLimit::new(), keys: LimitKeys::new(), gate };
        Self::with_extension(crate::slots::Growing::up_to(usize::MAX), endpoints, extension)
    }

    /// How many calls hold a permit, under any limit key or none.
    pub const fn count_calls_in_progress(&self) -> u32 {
        self.concurrency.in_progress().saturating_add(self.extension.keys.held_count)
    }

    /// How many calls wait for a permit, under any limit key or none.
    pub const fn count_queued_calls(&self) -> u32 {
        self.concurrency.queued().saturating_add(self.extension.keys.queued_count)
    }
}

#[cfg(feature = "alloc")]
impl Default for HeapAttachments {
    fn default() -> Self {
        Self::with_endpoints(alloc::vec::Vec::new())
    }
}

impl<S: Slots<Seat>, L: AsMut<[Endpoint]>, X: Extension> Attachments for Attached<S, L, X> {
    type Seats = S;
    type List = L;

    #[inline]
    fn counters(&mut self) -> Option<&mut Counters> {
        Some(&mut self.counters)
    }

    #[inline]
    fn concurrency(&mut self) -> Option<&mut Concurrency<S>> {
        Some(&mut self.concurrency)
    }

    #[inline]
    fn rate(&mut self) -> Option<&mut Rate> {
        Some(&mut self.rate)
    }

    #[inline]
    fn cost(&mut self) -> Option<&mut CostLimit> {
        self.extension.cost()
    }

    #[inline]
    fn gate(&mut self) -> Option<&mut dyn Gate> {
        self.extension.gate()
    }

    #[cfg(feature = "alloc")]
    #[inline]
    fn limit_keys(&mut self) -> Option<(&mut LimitKeys, &mut Concurrency<S>)> {
        Some((self.extension.limit_keys()?, &mut self.concurrency))
    }

    #[inline]
    fn routes(&mut self) -> Option<&mut FailedRoutes> {
        Some(&mut self.routes)
    }

    #[inline]
    fn latencies(&mut self) -> Option<&mut Latencies> {
        Some(&mut self.latencies)
    }

    #[inline]
    fn endpoints(&mut self) -> Option<&mut Endpoints<L>> {
        if self.endpoints.is_empty() { None } else { Some(&mut self.endpoints) }
    }
}

impl<A: Attachments> Attachments for &mut A {
    type Seats = A::Seats;
    type List = A::List;

    #[inline]
    fn counters(&mut self) -> Option<&mut Counters> {
        A::counters(self)
    }

    #[inline]
    fn concurrency(&mut self) -> Option<&mut Concurrency<A::Seats>> {
        A::concurrency(self)
    }

    #[inline]
    fn rate(&mut self) -> Option<&mut Rate> {
        A::rate(self)
    }

    #[inline]
    fn cost(&mut self) -> Option<&mut CostLimit> {
        A::cost(self)
    }

    #[inline]
    fn gate(&mut self) -> Option<&mut dyn Gate> {
        A::gate(self)
    }

    #[cfg(feature = "alloc")]
    #[inline]
    fn limit_keys(&mut self) -> Option<(&mut LimitKeys, &mut Concurrency<A::Seats>)> {
        A::limit_keys(self)
    }

    #[inline]
    fn routes(&mut self) -> Option<&mut FailedRoutes> {
        A::routes(self)
    }

    #[inline]
    fn latencies(&mut self) -> Option<&mut Latencies> {
        A::latencies(self)
    }

    #[inline]
    fn endpoints(&mut self) -> Option<&mut Endpoints<A::List>> {
        A::endpoints(self)
    }
}
