//! Decides whether this region may be active, from a routing control that the host reads.
//!
//! A reading of "on" grants a lease. A region that cannot renew it returns to standby, and a region whose
//! control turns on first waits for the other region's lease to expire. So two regions are never active
//! together, provided that they use the same lease, that their controls are never on together, and
//! that a control which is switched off stays off for one lease.
//!
//! A process that is paused between calling [`Gate::get_role`] and acting can still act on an expired lease.
//!
//! ```
//! use core::num::NonZeroU32;
//! use yanagi::region::{Gate, Role};
//!
//! let mut gate = Gate::new(NonZeroU32::new(1000).unwrap());
//! let mut now = 0;
//! while gate.get_role(now) != Role::Active {
//!     now = gate.next_reading();
//!     gate.handle_reading(Some(true), now, now);
//! }
//! assert_eq!(now, 1100);
//! assert_eq!(gate.get_role(2100), Role::Standby);
//! ```

use core::num::NonZeroU32;

use crate::named_enum;
use crate::time::MonotonicTime;

named_enum! {
    /// The role of a region.
    Role {
        /// Its control is off, or has not been read successfully for one lease.
        Standby = 0 "standby",
        /// Its control is on, but the other region's lease may not have expired.
        Waiting = 1 "waiting",
        /// It may process work.
        Active = 2 "active",
    }
}

/// One region's view of its routing control. Times are monotonic milliseconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Gate {
    lease: u32,
    /// The role until `expires_at`.
    role: Role,
    expires_at: u64,
    /// While waiting, only a reading requested at or after this time makes the region active.
    activates_at: u64,
    /// A reading of "on" that was requested before this time is stale.
    last_off_at: u64,
    next_reading: u64,
    latest_now: u64,
}

impl Gate {
    /// 30 seconds.
    pub const DEFAULT_LEASE: NonZeroU32 = NonZeroU32::new(30_000).unwrap();

    /// Creates a gate in standby.
    pub const fn new(lease: NonZeroU32) -> Self {
        let role = Role::Standby;
        Self {
            lease: lease.get(),
            role,
            expires_at: 0,
            activates_at: 0,
            last_off_at: 0,
            next_reading: 0,
            latest_now: 0,
        }
    }

    /// Returns the role at `now`.
    pub fn get_role(&mut self, now: u64) -> Role {
        self.latest_now = MonotonicTime(self.latest_now).advance(now);
        if self.latest_now < self.expires_at { self.role } else { Role::Standby }
    }

    /// Records whether the control is on, or `None` if the read failed, and returns the role.
    ///
    /// The reading was valid at some instant from `requested_at` to `now`. So this region's lease starts at
    /// `requested_at`, and the wait for the other region's lease starts at `now`.
    pub fn handle_reading(&mut self, is_on: Option<bool>, requested_at: u64, now: u64) -> Role {
        let previous_role = self.get_role(now);
        let (lease, now, requested_at) =
            (u64::from(self.lease), self.latest_now, requested_at.min(self.latest_now));
        match is_on {
            Some(true) if requested_at >= self.last_off_at => {
                if previous_role == Role::Standby {
                    // The extra 10% allows for clock drift, and for consumers to stop.
                    (self.role, self.activates_at) = (Role::Waiting, now.saturating_add(lease + lease / 10));
                } else if requested_at >= self.activates_at {
                    // Activation requires a fresh reading, in case the switchover was cancelled.
                    self.role = Role::Active;
                }
                self.expires_at = self.expires_at.max(requested_at.saturating_add(lease));
            }
            Some(false) => (self.expires_at, self.last_off_at) = (0, now),
            Some(true) | None => {}
        }
        let role = self.get_role(now);
        // Two consecutive reads can fail before the lease expires.
        self.next_reading = requested_at.saturating_add(lease.div_ceil(4));
        if role == Role::Waiting && requested_at < self.activates_at {
            self.next_reading = self.next_reading.min(self.activates_at);
        }
        role
    }

    /// When to read the control again.
    pub const fn next_reading(&self) -> u64 {
        self.next_reading
    }

    /// When the lease expires unless a reading renews it. Run this timer independently of the
    /// reader, which may hang.
    pub const fn expires_at(&self) -> u64 {
        self.expires_at
    }
}

#[cfg(test)]
mod tests;
