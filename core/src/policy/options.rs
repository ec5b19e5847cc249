use crate::UNLIMITED;
use crate::components::Route;

macro_rules! call_options {
    ($($(#[$doc:meta])* $field:ident: $type:ty = $default:expr, fn $setter:ident;)+) => {
        /// The caller's options for one call.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[cfg_attr(feature = "defmt", derive(defmt::Format))]
        #[non_exhaustive]
        pub struct CallOptions {
            $($(#[$doc])* pub $field: $type,)+
        }

        impl CallOptions {
            /// A blocking call that is not idempotent, with no deadline of the caller's.
            pub const fn new() -> Self {
                Self { $($field: $default,)+ }
            }

            $(
                #[doc = concat!("Sets [`", stringify!($field), "`](Self::", stringify!($field), ").")]
                pub const fn $setter(self, $field: $type) -> Self {
                    Self { $field, ..self }
                }
            )+
        }
    };
}

call_options! {
    /// It may be repeated even after an attempt that may have taken effect.
    idempotent: bool = false, fn idempotent;
    /// A read-only endpoint can serve it.
    read_only: bool = false, fn read_only;
    /// The host guarantees to end the call, by a drop guard or a `finally`, so its permit's lease never expires.
    guarded: bool = false, fn guarded;
    /// Its waits do not block a thread, so `breaker.max_waiters` applies instead of `max_blocking_waiters`.
    asynchronous: bool = false, fn asynchronous;
    /// The caller has a fallback, which it prefers to waiting for an open breaker.
    has_fallback: bool = false, fn has_fallback;
    /// An enclosing call holds a permit of the same policy. This call takes none, or the two could deadlock.
    reentrant: bool = false, fn reentrant;
    /// Its permit outlives the call, as for a streamed response, until the host calls
    /// [`release_permit`](crate::Policy::release_permit). Cancelling the call releases it. The drivers ignore this.
    keeps_permit: bool = false, fn keeps_permit;
    /// What it asks of the dependency. An open breaker admits it if this route has not failed.
    route: Route = Route::NONE, fn route;
    /// The timeout that the user set on the client or the request, or zero. See `timeout.extend`.
    client_timeout_ms: u32 = 0, fn client_timeout;
    /// The time that the caller has left, or [`UNLIMITED`]. It can only shorten the call.
    deadline_ms: u32 = UNLIMITED, fn deadline;
}

impl Default for CallOptions {
    fn default() -> Self {
        Self::new()
    }
}
