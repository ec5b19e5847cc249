//! `yanagi._core.fleet`. The loop that runs exchanges is in `yanagi/_fleet/`.

mod handle;
mod status;

use pyo3::prelude::*;

pub fn add_members(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<handle::Members>()?;
    module.add_function(wrap_pyfunction!(status::compute_record_key, module)?)?;
    module.add_function(wrap_pyfunction!(status::compute_directory_key, module)?)?;
    module.add_function(wrap_pyfunction!(status::decode_status, module)?)?;
    module.add_function(wrap_pyfunction!(status::decode_origins, module)?)
}
