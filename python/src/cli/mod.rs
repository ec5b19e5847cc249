//! `yanagi._core.cli`: bindings for the `yanagi` command. Results are returned as JSON text.

mod input;
mod simulate;

use pyo3::prelude::*;
use yanagi_simulator::import::Source;
use yanagi_simulator::{Assumptions, client, random, scenario};

use input::{InputError, PolicyFile, to_input_error};

#[pyfunction]
fn explain_policies(
    layers: Vec<(String, PyRef<PolicyFile>)>,
    in_process: bool,
    calls_per_second: f64,
) -> PyResult<String> {
    let layers: Vec<_> = layers.into_iter().map(|(label, file)| (label, file.0.clone())).collect();
    let explanation =
        yanagi_simulator::explain_policies(&layers, Assumptions { in_process, calls_per_second });
    Ok(explanation.map_err(to_input_error)?.to_json().to_string())
}

#[pyfunction]
fn import_policies(text: &str, source: Option<&str>, select: Option<&str>) -> PyResult<Vec<String>> {
    let source = Source::ALL.into_iter().find(|it| Some(it.name()) == source);
    let imported = yanagi_simulator::import::import_policies(text, source, select).map_err(to_input_error)?;
    Ok(imported.iter().map(|it| it.to_json().to_string()).collect())
}

pub fn add_members(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add("InputError", module.py().get_type::<InputError>())?;
    module.add("MAX_FILE_LEN", yanagi_simulator::MAX_FILE_LEN)?;
    module.add("MAX_RANDOM_COUNT", random::MAX_SCENARIO_COUNT)?;
    module.add("PEERS", client::PEERS)?;
    module.add("SCENARIOS", scenario::BUILT_IN)?;
    module.add("SOURCES", Source::ALL.map(Source::name))?;
    module.add_class::<PolicyFile>()?;
    module.add_class::<simulate::Contender>()?;
    module.add_class::<simulate::RandomSet>()?;
    module.add_class::<simulate::Scenario>()?;
    module.add_function(wrap_pyfunction!(explain_policies, module)?)?;
    module.add_function(wrap_pyfunction!(import_policies, module)?)
}
