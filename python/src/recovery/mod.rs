//! `yanagi._core.recovery`.

mod gate;
mod reconcile;
mod remediator;

use pyo3::prelude::*;

pub fn add_members(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<gate::Gate>()?;
    module.add_class::<remediator::Order>()?;
    module.add_class::<remediator::Rules>()?;
    module.add_class::<reconcile::Missing>()?;
    module.add_class::<reconcile::Reconciler>()
}
