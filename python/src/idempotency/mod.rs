//! `yanagi._core.idempotency`.

mod batch;
mod canonical;
mod durable;
mod execution;
mod input;
mod memory;
mod middleware;
mod records;
mod results;

use pyo3::prelude::*;

pub fn add_members(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<batch::Batch>()?;
    module.add_class::<batch::MessageIdentity>()?;
    module.add_class::<durable::DurableScope>()?;
    module.add_class::<durable::Owner>()?;
    module.add_class::<durable::Answer>()?;
    module.add_class::<durable::Swap>()?;
    module.add_class::<execution::ExecutionMachine>()?;
    module.add_class::<memory::MemoryScope>()?;
    module.add_class::<memory::RecordTable>()?;
    module.add_class::<memory::Ticket>()?;
    module.add_function(wrap_pyfunction!(canonical::encode_json, module)?)?;
    module.add_function(wrap_pyfunction!(input::compute_stable_key, module)?)?;
    module.add_function(wrap_pyfunction!(input::validate_key, module)?)?;
    module.add_function(wrap_pyfunction!(results::copy_plain_result, module)?)?;
    module.add_function(wrap_pyfunction!(results::measure_plain_result, module)?)?;
    module.add_function(wrap_pyfunction!(batch::extract_message_payload, module)?)?;
    module.add_function(wrap_pyfunction!(execution::check_function, module)?)?;
    module.add("DEFAULT_MAX_BYTES", yanagi::idempotency::DEFAULT_MAX_BYTES)?;
    middleware::add_members(module)
}
