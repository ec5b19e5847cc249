//! The state of one process for one record.

use super::availability::{Availability, Notice};
use super::breaker::Command;
use super::codec::{Bytes, LONG_AGO, to_instant};
use super::health::{Health, HealthPlan};
use super::identity::Identity;
use super::lease::{Lease, LeasePlan};
use super::quota::Quota;
use crate::{Config, Rng};

/// How long a call waits for the store, unless the user sets another limit.
pub const DEFAULT_STORE_TIMEOUT_MS: u32 = 50;
/// A policy's name, and an origin with the longest DNS name, fit in this.
const MAX_LABEL_LEN: usize = 272;

/// One process's side of the protocol for one record. See the [module](super) for its host's loop.
///
/// Every `now` is on the clock of the policy that it serves.
#[derive(Clone, Debug)]
pub struct Member {
    pub(super) config: Config,
    pub(super) store_timeout_ms: u32,
    pub(super) key: [u8; 32],
    pub(super) role: Role,
    pub(super) rng: Rng,
    pub(super) health: Health,
    pub(super) lease: Lease,
    pub(super) availability: Availability,
    /// The store's clock minus the policy's.
    pub(super) offset: i64,
    /// When the request that last returned the record was sent, and when to read it again.
    pub(super) read_at: i64,
    pub(super) refresh_at: i64,
    pub(super) round_trip_ms: i64,
    /// The command that has yet to reach the records of the name's origins.
    pub(super) broadcast: Option<Command>,
    pub(super) exchange: Option<Exchange>,
    pub(super) exchange_count: u32,
    /// The last value that the store returned for the exchange's target, and the value being written.
    pub(super) cache: Cache,
    pub(super) cached_bytes: Bytes,
    pub(super) proposed_bytes: Bytes,
}

#[derive(Clone, Debug)]
pub(super) enum Role {
    /// It has no origin, so its commands apply to every origin of `name`.
    Root { directory_key: [u8; 32], name: heapless::String<MAX_LABEL_LEN> },
    /// It adds `origin` to the directory.
    Origin { directory_key: [u8; 32], origin: heapless::String<MAX_LABEL_LEN> },
    /// It is for a limit key, or its label is too long for the directory.
    Unlisted { has_breaker: bool },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Cache {
    Unknown,
    Absent,
    Present,
}

/// The record that an exchange is reading or writing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Target {
    Own,
    /// The directory, to add this member's origin.
    Registration,
    /// The directory, to store `command` in it.
    Directory {
        command: Command,
    },
    /// The directory, to find the last origin before index `end`. Going backwards skips none if the list shifts.
    Listing {
        command: Command,
        end: usize,
    },
    /// The record of the origin at `index`.
    Origin {
        command: Command,
        index: usize,
        key: [u8; 32],
    },
}

/// A sequence of requests that brings the member and the store up to date with each other.
#[derive(Clone, Copy, Debug)]
pub(super) struct Exchange {
    pub(super) target: Target,
    pub(super) started_at: i64,
    /// When the last request was sent.
    pub(super) sent_at: i64,
    /// When an ended call began to wait for it.
    pub(super) flush_started_at: Option<i64>,
    /// Whether the cache was filled during this exchange.
    pub(super) is_cache_fresh: bool,
    /// The write in progress.
    pub(super) write: Option<(HealthPlan, Option<LeasePlan>)>,
    pub(super) conflict_count: u32,
    pub(super) error_count: u32,
    pub(super) has_leased: bool,
    /// Whether calls are waiting to learn the breaker's state.
    pub(super) was_stale: bool,
    /// After the origin has been added to the directory, whether that holds new origins open.
    pub(super) registration: Option<bool>,
}

impl Member {
    /// A member that has not read its record. A call waits for the store for at most `store_timeout_ms`.
    /// `seed` must be random, even for a seeded policy, since it makes each write unique.
    pub fn new(config: Config, identity: Identity, store_timeout_ms: u32, seed: u64) -> Self {
        let directory_key = identity.compute_directory_key();
        let role = match (identity.origin, identity.origin.unwrap_or(identity.name).try_into()) {
            _ if identity.limit_key.is_some() => Role::Unlisted { has_breaker: false },
            (None, Ok(name)) => Role::Root { directory_key, name },
            (Some(_), Ok(origin)) => Role::Origin { directory_key, origin },
            (_, Err(_)) => Role::Unlisted { has_breaker: true },
        };
        Self::from_parts(config, identity.compute_key(), role, store_timeout_ms, seed)
    }

    fn from_parts(config: Config, key: [u8; 32], role: Role, store_timeout_ms: u32, seed: u64) -> Self {
        Self {
            config,
            store_timeout_ms: store_timeout_ms.min(crate::MAX_DURATION),
            key,
            role,
            rng: Rng::new(seed),
            health: Health::new(),
            lease: Lease::new(Quota::from_config(&config)),
            availability: Availability::new(),
            offset: 0,
            read_at: LONG_AGO,
            refresh_at: LONG_AGO,
            round_trip_ms: 0,
            broadcast: None,
            exchange: None,
            exchange_count: 0,
            cache: Cache::Unknown,
            cached_bytes: Bytes::new(),
            proposed_bytes: Bytes::new(),
        }
    }

    /// Drops its tokens, its probe, its unwritten reports and its exchange, as a forked process must.
    pub fn restart(&mut self, seed: u64) {
        let restarted =
            Self::from_parts(self.config, self.key, self.role.clone(), self.store_timeout_ms, seed);
        let health = self.health.create_restarted();
        *self = Self { health, exchange_count: self.exchange_count, ..restarted };
    }

    /// Applies new settings. Its record stays the same, even if the name in them differs.
    pub fn reconfigure(&mut self, config: Config) {
        if Quota::from_config(&config) != Quota::from_config(&self.config) {
            self.lease.reconfigure(Quota::from_config(&config));
        }
        self.config = config;
    }

    /// Applies `command` in this process at once, and to the fleet in the next exchange. If the member has no
    /// origin, that includes every origin of its name.
    pub fn handle_command(&mut self, command: Command, now: u64) {
        self.health.handle_command(command, to_instant(now));
        self.broadcast = matches!(self.role, Role::Root { .. }).then_some(command);
    }

    /// The command that has not reached all of its records yet, if any.
    pub fn get_pending_command(&self) -> Option<Command> {
        self.health.command.or(self.broadcast)
    }

    /// Why calls do not wait for the store, or `None` if it is available.
    pub const fn get_fault(&self) -> Option<Notice> {
        self.availability.fault
    }

    /// The next change to log, if any.
    pub fn poll_notice(&mut self, now: u64) -> Option<Notice> {
        self.availability.poll_notice(to_instant(now))
    }

    /// Whether a new member in its place could exceed the share, or would lose a report.
    pub fn is_active(&self, now: u64) -> bool {
        let now = to_instant(now);
        self.exchange.is_some()
            || self.lease.has_recent_attempts(now)
            || self.health.get_remaining_pause_ms(now) > 0
    }

    pub(super) const fn has_breaker(&self) -> bool {
        !matches!(self.role, Role::Unlisted { has_breaker: false })
    }

    /// Whether its record has anything that its policy uses.
    pub(super) const fn needs_record(&self) -> bool {
        self.has_breaker() || self.config.rate() || self.config.share_hint()
    }
}
