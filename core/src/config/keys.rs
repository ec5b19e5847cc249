//! The schema: each key's path, type, default and description.

use super::Config;
use super::kind::Kind::{self, *};
use super::{DEFAULT_METHODS, DEFAULT_STATUSES};
use super::{MAX_HEDGES, MAX_PROBES, Preset};
use crate::backoff::FACTOR_ONE;
use crate::{Growth, Jitter, UNLIMITED};

/// Reads a setting's word as the type that its accessor returns.
macro_rules! read {
    (bool, $word:expr) => {
        $word != 0
    };
    (u32, $word:expr) => {
        $word
    };
}

macro_rules! keys {
    ($($key:ident $path:literal $visibility:vis fn $accessor:ident -> $type:tt, $kind:expr, $default:expr, $description:literal;)+) => {
        /// A key of the policy document. Its discriminant is its index in [`Key::ALL`].
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[repr(u8)]
        pub(crate) enum Key {
            $($key,)+
        }

        impl Key {
            pub(crate) const ALL: &[Self] = &[$(Self::$key),+];
            const DEFAULTS: [u32; Self::ALL.len()] = [$($default),+];

            pub(super) const fn path(self) -> &'static str {
                match self {
                    $(Self::$key => $path,)+
                }
            }

            pub(super) const fn kind(self) -> Kind {
                match self {
                    $(Self::$key => const { $kind },)+
                }
            }

            pub(super) const fn description(self) -> &'static str {
                match self {
                    $(Self::$key => $description,)+
                }
            }
        }

        impl Config {
            $(
                #[doc = concat!("`", $path, "`. ", $description)]
                #[inline(always)]
                #[allow(dead_code)]
                $visibility const fn $accessor(&self) -> $type {
                    read!($type, self.get(Key::$key))
                }
            )+
        }
    };
}

pub(super) const SECOND: u32 = 1000;
pub(super) const MINUTE: u32 = 60 * SECOND;
const OFF: u32 = UNLIMITED;
const MILLION: u32 = 1_000_000;
const BILLION: u32 = 1_000_000_000;

keys! {
    Name "name" fn name_word -> u32, Text, 0,
        "Names the dependency in errors, events and logs. Not part of the fingerprint.";
    Preset "preset" fn preset_word -> u32, Word(Preset::NAMES), 0,
        "The defaults that unwritten keys take.";
    MaxLimitKeys "max_limit_keys" pub fn max_limit_keys -> u32, Kind::count(1, MILLION), 10_000,
        "How many limit keys a policy tracks. A call with a new key is rejected while all of them are in use.";

    Retry "retry" fn retry_word -> u32, Section, 1,
        "Retries. `false` means one attempt.";
    MaxAttempts "retry.max_attempts" pub fn max_attempts -> u32, Kind::count(1, BILLION).or_unlimited(), 4,
        "The maximum number of attempts in a call, the first included. Hedges are not counted.";
    Growth "retry.backoff" pub(super) fn growth_word -> u32, Word(Growth::NAMES), Growth::Exponential as u32,
        "How the delay grows from one retry to the next.";
    Base "retry.base" pub fn base -> u32, Kind::duration(0), 200,
        "The delay before the first retry, before jitter.";
    Factor "retry.factor" pub(super) fn factor -> u32, Factor, 2 * FACTOR_ONE,
        "What exponential backoff multiplies by.";
    Cap "retry.cap" pub fn cap -> u32, Kind::duration(0).or_unlimited(), 20 * SECOND,
        "The maximum delay. A dependency's hint may exceed it.";
    Jitter "retry.jitter" pub(super) fn jitter_word -> u32, Word(Jitter::NAMES), Jitter::Equal as u32,
        "How each delay is drawn, after the cap.";
    Nested "retry.nested" pub fn nested -> bool, Flag, 0,
        "Retry failures that an inner layer has already retried.";
    ShareHint "retry.share_hint" pub fn share_hint -> bool, Flag, 0,
        "When one call is throttled with a hint, pause every call for that long.";
    ResetAfter "retry.reset_after" pub fn reset_after -> u32, Kind::duration(0), MINUTE,
        "How long a connection must stay up before reconnect delays start again from `base`.";

    Timeout "timeout" fn timeout_word -> u32, Section, 1,
        "Time limits. `false` means none.";
    Total "timeout.total" pub fn total_timeout -> u32, Kind::duration(1).or_unlimited(), 30 * SECOND,
        "The time for a whole call, waits included.";
    Attempt "timeout.attempt" pub fn attempt_timeout -> u32, Kind::duration(1).or_unlimited(), 10 * SECOND,
        "The time for one attempt.";
    Idle "timeout.idle" pub fn idle_timeout -> u32, Kind::duration(1).or_unlimited(), UNLIMITED,
        "The time for each item of a stream after its first, and for each chunk of a response body.";
    Extend "timeout.extend" pub fn timeout_extend -> bool, Flag, 1,
        "Let a longer timeout that is set on an HTTP client or request replace `attempt`, and raise `total` to three times it. Off if either is written.";

    Budget "budget" pub fn budget -> bool, Section, 1,
        "The token bucket that pays for retries and hedges.";
    BudgetRatio "budget.ratio" pub fn budget_ratio -> u32, Kind::ratio(0), MILLION / 10,
        "The part of a token that each successful call earns.";
    BudgetBurst "budget.burst" pub fn budget_burst -> u32, Kind::count(0, BILLION), 300,
        "The capacity of the bucket, which starts full.";
    BudgetPerSecond "budget.per_second" pub(crate) fn budget_per_second -> u32, Thousandths, 20,
        "The tokens that each second adds.";

    Breaker "breaker" pub fn breaker -> bool, Section, 1,
        "The circuit breaker.";
    FailureRatio "breaker.failure_ratio" pub fn failure_ratio -> u32, Kind::ratio(1).or_false(), MILLION / 10 * 9,
        "Open when this share of the attempts in `window` has failed for `failing_for`.";
    MinCalls "breaker.min_calls" pub fn min_calls -> u32, Kind::count(1, BILLION), 20,
        "The minimum number of attempts in `window` before `failure_ratio` applies.";
    Window "breaker.window" pub fn window -> u32, Kind::duration(8), 30 * SECOND,
        "The duration of the sliding window of outcomes, which has eight buckets.";
    FailingFor "breaker.failing_for" pub fn failing_for -> u32, Kind::duration(0).or_false(), SECOND,
        "Open after this long of nothing but failures, five or more. `false` drops that rule, and `failure_ratio` then acts at once.";
    ConsecutiveFailures "breaker.consecutive_failures" pub fn consecutive_failures -> u32, Kind::count(1, BILLION).or_false(), OFF,
        "Open after this many failures in a row, however quickly they come.";
    SlowCall "breaker.slow_call" pub fn slow_call -> u32, Kind::duration(1).or_false(), OFF,
        "Count a success that took longer than this as a failure.";
    Open "breaker.open" pub fn open -> u32, Kind::duration(1), 500,
        "How long it stays open at first. Each failed probe doubles that.";
    OpenCap "breaker.open_cap" pub fn open_cap -> u32, Kind::duration(1), SECOND,
        "The maximum time that it stays open.";
    BreakerJitter "breaker.jitter" pub fn breaker_jitter -> bool, Flag, 1,
        "Draw each open time from its upper half, so that clients do not probe together.";
    Probes "breaker.probes" pub fn probes -> u32, Kind::count(1, MAX_PROBES), 1,
        "How many attempts a half-open breaker admits at a time.";
    SuccessesToClose "breaker.successes_to_close" pub fn successes_to_close -> u32, Kind::count(1, MILLION), 1,
        "How many probes must succeed before it closes.";
    MaxWait "breaker.max_wait" pub fn breaker_max_wait -> u32, Kind::duration(0).or_unlimited(), 15 * SECOND,
        "For how long after it first opens calls wait for it instead of being rejected. Zero if a rule above is written or retries are off.";
    MaxWaiters "breaker.max_waiters" pub fn breaker_max_waiters -> u32, Kind::count(0, BILLION).or_unlimited(), 500,
        "The maximum number of asynchronous calls that wait for it.";
    MaxBlockingWaiters "breaker.max_blocking_waiters" pub fn breaker_max_blocking_waiters -> u32, Kind::count(0, BILLION).or_unlimited(), 2,
        "The maximum number of threads that wait for it.";
    PerRoute "breaker.per_route" pub fn breaker_per_route -> bool, Flag, 1,
        "While it is open, admit HTTP requests whose method and path have not failed. Off if a rule above is written.";

    Http "http" fn http_word -> u32, Group, 0,
        "How the HTTP clients behave.";
    PropagateTo "http.propagate_to" fn origins_digest -> u32, Origins, 0,
        "The origins that are sent the deadline, attempt number and request id.";
    Statuses "http.statuses" fn statuses_word -> u32, Statuses, 0,
        "The statuses that are retried.";
    Methods "http.methods" pub(crate) fn methods -> u32, Methods, DEFAULT_METHODS,
        "The methods that are idempotent without an `Idempotency-Key`.";
    ConnectTimeout "http.connect_timeout" pub fn connect_timeout -> u32, Kind::duration(1).or_unlimited(), UNLIMITED,
        "The time for connecting, within an attempt. Nothing has been sent by then, so any method is retried.";
    GenerateKeys "http.generate_key" pub fn generate_key -> bool, Flag, 0,
        "Give other methods an `Idempotency-Key`, and so retry them. Only for servers that support it.";
    MaxOrigins "http.max_origins" pub fn max_origins -> u32, Kind::count(1, MILLION), 1024,
        "How many origins' health a client keeps. The least recently used is evicted.";

    Concurrency "concurrency" pub fn concurrency -> bool, Section, 0,
        "A limit on calls in progress.";
    ConcurrencyMax "concurrency.max" pub fn concurrency_max -> u32, Kind::count(1, MILLION), 100,
        "The maximum number of calls in progress.";
    Queue "concurrency.queue" pub fn queue -> u32, Kind::count(0, MILLION), 1000,
        "The maximum number of calls that wait for a permit, first come first served.";
    Adaptive "concurrency.adaptive" pub fn adaptive -> bool, Flag, 0,
        "Lower the limit on throttling and rising latency, and raise it again up to `max`.";
    QueueInTotal "concurrency.queue_in_total" pub fn queue_in_total -> bool, Flag, 1,
        "Count time in the queue towards `timeout.total`.";

    Rate "rate" pub fn rate -> bool, Section, 0,
        "A limit on attempts over time.";
    RateLimit "rate.limit" pub fn rate_limit -> u32, Kind::count(1, BILLION), 100,
        "How many attempts may start in each `per`. If only `cost_limit` is written, the same as that.";
    CostLimit "rate.cost_limit" pub fn rate_cost_limit -> u32, Kind::count(1, BILLION).or_false(), OFF,
        "The maximum total cost, such as LLM tokens, of the attempts in any interval of `per`. An attempt costs 1 unless its call gives a cost.";
    RatePer "rate.per" pub fn rate_per -> u32, Kind::duration(1), SECOND,
        "The period of `limit` and `cost_limit`.";
    RateBurst "rate.burst" pub fn rate_burst -> u32, Kind::count(1, MILLION).or_false(), OFF,
        "Use a token bucket of this size, refilled at `limit` per `per`. With `false`, no interval of `per` has more than `limit` attempts.";

    Hedge "hedge" pub fn hedge -> bool, Section, 0,
        "Extra attempts concurrent with a slow one, for idempotent calls in asynchronous drivers.";
    HedgeAfter "hedge.after" pub(crate) fn hedge_after -> u32, DelayOrQuantile, 50,
        "When a hedge starts: after a duration, or a quantile of recent calls' latency.";
    HedgeMax "hedge.max" pub fn hedge_max -> u32, Kind::count(1, MAX_HEDGES), 1,
        "The maximum number of hedges in a call.";

    Endpoints "endpoints" fn endpoints_word -> u32, Group, 0,
        "How traffic is spread over a list of endpoints.";
    ProbeEvery "endpoints.probe_every" pub fn probe_every -> u32, Kind::duration(1), 5 * SECOND,
        "The time between health probes of an endpoint.";
    Rise "endpoints.rise" pub fn rise -> u32, Kind::count(1, 100), 2,
        "How many successful health probes in a row mark an endpoint up.";
    Fall "endpoints.fall" pub fn fall -> u32, Kind::count(1, 100), 3,
        "How many failed health probes in a row mark an endpoint down.";
    EjectAfter "endpoints.eject_after" pub fn eject_after -> u32, Kind::count(1, MILLION).or_false(), 5,
        "How many failed attempts in a row eject an endpoint.";
    EjectFor "endpoints.eject_for" pub fn eject_for -> u32, Kind::duration(1), 2 * SECOND,
        "How long the first ejection lasts. Each one after it lasts twice as long.";
    EjectCap "endpoints.eject_cap" pub fn eject_cap -> u32, Kind::duration(1), MINUTE,
        "The maximum duration of an ejection.";
    MaxEjected "endpoints.max_ejected" pub fn max_ejected -> u32, Kind::ratio(1), MILLION / 2,
        "The largest share of endpoints that may be ejected at once. One always may.";
    SlowStart "endpoints.slow_start" pub fn slow_start -> u32, Kind::duration(0), 10 * SECOND,
        "How long a recovered endpoint takes to reach its full share of traffic.";
}

impl Key {
    /// The number of words that store all keys.
    pub(super) const WORD_COUNT: usize = Self::ALL.len() - 3;

    /// The index of its word in a [`Config`]. Keys whose word is always zero share that of `name`, to save flash.
    #[inline]
    pub(super) const fn get_word_index(self) -> usize {
        let index = self as usize;
        match self {
            Self::Http | Self::Statuses | Self::Endpoints => Self::Name as usize,
            _ if index > Self::Endpoints as usize => index - 3,
            _ if index > Self::Statuses as usize => index - 2,
            _ if index > Self::Http as usize => index - 1,
            _ => index,
        }
    }
}

impl Config {
    /// The default policy.
    pub const DEFAULT: Self = {
        let mut config = Self { words: [0; Key::WORD_COUNT], statuses: DEFAULT_STATUSES };
        let (mut keys, mut words) = (Key::ALL, Key::DEFAULTS.as_slice());
        while let ([key, other_keys @ ..], [word, other_words @ ..]) = (keys, words) {
            config.set(*key, *word);
            (keys, words) = (other_keys, other_words);
        }
        config
    };
}
