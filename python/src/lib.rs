//! `yanagi._core`: converts values between Python and the core. It imports nothing from the `yanagi` package,
//! and the loops that run user code are in `yanagi/_runtime/`.

mod cell;
mod cli;
mod components;
mod config;
mod database;
mod duration;
mod ending;
mod enums;
mod fleet;
mod forks;
mod global_state;
mod grpc;
mod health;
mod http;
mod idempotency;
mod policy;
mod recovery;
mod rejection;
mod report;
mod stores;

use pyo3::prelude::*;

/// Adds `yanagi._core.{name}`. An extension module is not a package, so `import` finds it only in `sys.modules`.
fn add_submodule(
    parent: &Bound<'_, PyModule>,
    name: &str,
    add_members: fn(&Bound<'_, PyModule>) -> PyResult<()>,
) -> PyResult<()> {
    let (py, full_name) = (parent.py(), format!("yanagi._core.{name}"));
    let module = PyModule::new(py, &full_name)?;
    add_members(&module)?;
    py.import("sys")?.getattr("modules")?.set_item(full_name, &module)?;
    parent.add(name, module)
}

#[pymodule(gil_used = false)]
mod _core {
    use pyo3::prelude::*;

    #[pymodule_export]
    use crate::{
        components::{Backoff, Breaker, Budget, Reconnect, Ticket},
        config::{ConfigError, Settings, parse_origin},
        duration::{extract_clamped_ms, format_duration},
        ending::Ending,
        forks::{get_fork_count, set_fork_callback},
        global_state::{
            generate_request_id, get_process_token, handle_fork, read_coarse_system_clock_ms,
            read_system_clock_ms, reset_all,
        },
        health::{is_healthy, list_reasons},
        policy::{
            Call, CallLimits, CallOptions, Engine, FastPath, FirstAttempt, Polling, Scope, Step, Stream,
            TimerMap, extract_cost, is_awaitable,
        },
        rejection::RejectionFactory,
        report::Report,
    };

    #[pymodule_init]
    fn init(module: &Bound<'_, PyModule>) -> PyResult<()> {
        crate::forks::register_fork_handlers()?;
        crate::add_submodule(module, "cli", crate::cli::add_members)?;
        crate::add_submodule(module, "database", crate::database::add_members)?;
        crate::add_submodule(module, "fleet", crate::fleet::add_members)?;
        crate::add_submodule(module, "grpc", crate::grpc::add_members)?;
        crate::add_submodule(module, "http", crate::http::add_members)?;
        crate::add_submodule(module, "idempotency", crate::idempotency::add_members)?;
        crate::add_submodule(module, "recovery", crate::recovery::add_members)?;
        crate::add_submodule(module, "stores", crate::stores::add_members)?;
        for attribute in ["key", "position"] {
            module.getattr("ConfigError")?.setattr(attribute, module.py().None())?;
        }
        module.add("MAX_DOCUMENT_LEN", yanagi::config::MAX_DOCUMENT_LEN)?;
        module.add("MAX_ORIGIN_LABELS", yanagi::http::Origin::MAX_METRIC_LABELS)?;
        module.add("__version__", env!("CARGO_PKG_VERSION"))
    }
}
