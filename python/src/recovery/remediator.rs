//! Each update takes the stored bytes, and returns the bytes to swap in (`None` if unchanged) and its result.

use pyo3::exceptions::{PyRuntimeError, PyValueError};
use pyo3::prelude::*;
use yanagi::idempotency::durable;
use yanagi::remediator::{self, Alarm, Escalation, Health, Instance, RemediatorError, State};

use crate::duration::extract_ms;
use crate::enums::parse_enum;

type UpdateResult<T> = PyResult<(Option<Vec<u8>>, T)>;
type Duration<'py> = Option<Bound<'py, PyAny>>;
type Log = Vec<(String, &'static str)>;

#[pyclass(frozen, module = "yanagi._core.recovery")]
pub struct Rules {
    rules: remediator::Rules,
    #[pyo3(get)]
    key: [u8; 32],
}

#[pyclass(frozen, module = "yanagi._core.recovery")]
pub struct Order {
    #[pyo3(get)]
    instance: String,
    fields: remediator::Order<'static>,
}

impl Order {
    fn to_core(&self) -> remediator::Order<'_> {
        remediator::Order { name: &self.instance, ..self.fields }
    }
}

/// An `Instance` as a tuple: `name`, `writer`, `health`, `alarm`, `started` and `as_of`.
#[derive(FromPyObject)]
struct Observation(String, bool, String, String, u64, Option<u64>);

fn parse_cluster(observations: &[Observation]) -> PyResult<Vec<Instance<'_>>> {
    let mut cluster: Vec<Instance> = vec![];
    let mut names = std::collections::HashSet::new();
    for Observation(name, writer, health, alarm, started, as_of) in observations {
        // A duplicate would count twice towards `min_readers`.
        if !names.insert(name) {
            return Err(PyValueError::new_err(format!("observe() returned instance {name:?} twice")));
        }
        let (health, alarm) = (parse_enum!(Health, "health", health)?, parse_enum!(Alarm, "alarm", alarm)?);
        let as_of = as_of.unwrap_or(u64::MAX);
        cluster.push(Instance { name, writer: *writer, health, alarm, started: *started, as_of });
    }
    Ok(cluster)
}

fn to_python_error(error: RemediatorError) -> PyErr {
    match error {
        RemediatorError::TooManyEpisodes | RemediatorError::Corrupt | RemediatorError::NewerVersion => {
            PyRuntimeError::new_err(error.to_string())
        }
        _ => PyValueError::new_err(error.to_string()),
    }
}

fn update_state<'a, T>(
    stored: Option<&'a [u8]>,
    update: impl FnOnce(&mut State<'a>) -> PyResult<T>,
) -> UpdateResult<T> {
    let mut state = State::decode(stored).map_err(to_python_error)?;
    let result = update(&mut state)?;
    let mut bytes = vec![];
    state.encode(|chunk| bytes.extend_from_slice(chunk));
    Ok((state.has_changed().then_some(bytes), result))
}

#[pymethods]
impl Rules {
    #[new]
    fn new(
        cluster: &str,
        min_readers: Option<i64>,
        deadline: Duration,
        lease: Duration,
        grace: Duration,
        clear_for: Duration,
        dry_run: bool,
    ) -> PyResult<Self> {
        let key = durable::compute_record_key(b"yanagi.remediator", cluster.as_bytes())
            .map_err(|_| PyValueError::new_err("cluster: expected a non-empty name"))?;
        let mut rules = remediator::Rules::default();
        if let Some(count) = min_readers {
            let create_error = |_| {
                PyValueError::new_err(format!(
                    "min_readers: expected an integer from 0 to 4294967295, got {count}"
                ))
            };
            rules.min_readers = count.try_into().map_err(create_error)?;
        }
        for (name, value, field) in [
            ("deadline", deadline, &mut rules.deadline),
            ("lease", lease, &mut rules.lease),
            ("grace", grace, &mut rules.grace),
            ("clear_for", clear_for, &mut rules.clear_for),
        ] {
            *field = value.map_or(Ok(*field), |value| extract_ms(&value, name))?;
        }
        rules.dry_run = dry_run;
        rules.validate().map_err(to_python_error)?;
        Ok(Self { rules, key })
    }

    fn advance_episodes(
        &self,
        stored: Option<&[u8]>,
        now: u64,
        observations: Vec<Observation>,
    ) -> UpdateResult<(Option<Order>, Log)> {
        update_state(stored, |state| {
            let mut log = vec![];
            let append_log = |name: &str, kind: remediator::Change| log.push((name.into(), kind.name()));
            let order = state.advance_episodes(&self.rules, &parse_cluster(&observations)?, now, append_log);
            let to_owned_order = |remediator::Order { name, order_id, ordered_at, started }| Order {
                instance: String::from(name),
                fields: remediator::Order { name: "", order_id, ordered_at, started },
            };
            Ok((order.map(to_owned_order), log))
        })
    }

    fn is_order_valid(&self, order: &Order, observations: Vec<Observation>, now: u64) -> PyResult<bool> {
        Ok(order.to_core().is_valid(&self.rules, &parse_cluster(&observations)?, now))
    }

    #[staticmethod]
    fn handle_alarm(stored: Option<&[u8]>, instance: &str) -> UpdateResult<()> {
        update_state(stored, |state| state.handle_alarm(instance).map_err(to_python_error))
    }

    #[staticmethod]
    fn handle_order_result(stored: Option<&[u8]>, order: &Order, sent: bool) -> UpdateResult<()> {
        update_state(stored, |state| {
            state.handle_order_result(&order.to_core(), sent);
            Ok(())
        })
    }

    #[staticmethod]
    fn mark_delivered(stored: Option<&[u8]>, instance: &str, reason: &str) -> UpdateResult<()> {
        update_state(stored, |state| {
            parse_enum!(Escalation, "reason", reason).map(|reason| state.mark_delivered(instance, reason))
        })
    }

    #[staticmethod]
    fn reset_episode(stored: Option<&[u8]>, instance: &str) -> UpdateResult<bool> {
        update_state(stored, |state| Ok(state.reset_episode(instance)))
    }

    /// Returns the instance, reason and message of each.
    #[staticmethod]
    fn list_pending_escalations(stored: Option<&[u8]>) -> PyResult<Vec<(&str, &'static str, &'static str)>> {
        let state = State::decode(stored).map_err(to_python_error)?;
        Ok(state
            .list_pending_escalations()
            .map(|(name, reason)| (name, reason.name(), reason.message()))
            .collect())
    }

    #[staticmethod]
    fn list_episodes(stored: Option<&[u8]>) -> PyResult<Vec<(&str, &'static str)>> {
        let state = State::decode(stored).map_err(to_python_error)?;
        Ok(state.episodes().map(|(name, stage)| (name, stage.name())).collect())
    }
}
