//! The core's policy and its calls. The loops that drive them are in `yanagi/_runtime/`.

mod call;
mod engine;
mod fast_path;
mod gate;
mod limits;
mod options;
mod polling;
mod scope;
mod stats;
mod step;
mod stream;
mod timers;

pub use call::Call;
pub use engine::Engine;
pub use fast_path::{FastPath, FirstAttempt, is_awaitable};
pub use gate::FleetGate;
pub use limits::{CallLimits, extract_cost};
pub use options::CallOptions;
pub use polling::Polling;
pub use scope::Scope;
pub use step::Step;
pub use stream::Stream;
pub use timers::TimerMap;
