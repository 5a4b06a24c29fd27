//! Rows on other machines. Messages and replies travel as bytes, which Python carries unread.

use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use pyo3::types::{PyBytes, PyDict};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::call::{Reentry, detached, on_this_thread};
use super::callbacks::PyCallbacks;
use super::options::Options;
use super::report::Report;
use crate::assign::algorithm::AssignOptions;
use crate::base::error::{Error, Result};
use crate::data::stats::Stats;
use crate::distributed::bytes::{from_bytes, to_bytes};
use crate::distributed::client::RemoteSource;
use crate::distributed::messages::Reply;
use crate::driver::refine::conclude;
use crate::driver::restarts::best_of_runs;
use crate::exec::executor::Executor;
use crate::source::census::{Census, PartitionSample};
use crate::source::protocol::{Request, Source};

/// `PyBytes::new` would panic if Python had no memory.
pub(super) fn to_py_bytes<'py>(py: Python<'py>, message: &[u8]) -> PyResult<Bound<'py, PyBytes>> {
    PyBytes::new_with(py, message.len(), |bytes| {
        bytes.copy_from_slice(message);
        Ok(())
    })
}

fn merge<'py, T: Serialize + DeserializeOwned>(
    py: Python<'py>,
    parts: &[PyBackedBytes],
    join: fn(T, T, &Executor) -> Result<T>,
) -> PyResult<Bound<'py, PyBytes>> {
    let merged = on_this_thread(py, |exec| {
        let merged = parts.iter().map(|part| from_bytes(part)).reduce(|a, b| join(a?, b?, exec));
        to_bytes(&merged.unwrap_or(Err(Error::Empty { n_samples: 0, n_features: 0 }))?)
    })?;
    to_py_bytes(py, &merged)
}

#[pyfunction]
pub(super) fn merge_stats(py: Python, parts: Vec<PyBackedBytes>) -> PyResult<Bound<PyBytes>> {
    merge(py, &parts, Stats::merge)
}

#[pyfunction]
pub(super) fn merge_replies(py: Python, replies: Vec<PyBackedBytes>) -> PyResult<Bound<PyBytes>> {
    merge(py, &replies, Reply::merge)
}

/// The statistics of some rows, and a function that takes a message to their workers and returns the replies.
#[derive(FromPyObject)]
pub(super) struct RemoteRows(PyBackedBytes, Py<PyAny>);

impl RemoteRows {
    fn with_source<T>(
        &self,
        options: AssignOptions,
        is_sample: bool,
        exec: &Executor,
        reentry: &Reentry,
        work: impl FnOnce(&mut RemoteSource<Transport>) -> Result<T>,
    ) -> Result<T> {
        let Self(stats, send) = self;
        let mut stats: Stats = from_bytes(stats)?;
        if is_sample {
            stats.accept_any_range();
        }
        let transport: Transport =
            &|message| reentry.enter(|py| send.call1(py, (to_py_bytes(py, message)?,))?.extract(py));
        work(&mut RemoteSource::new(&stats, options, transport, exec)?)
    }
}

type Transport<'a> = &'a dyn Fn(&[u8]) -> Result<Vec<PyBackedBytes>>;

/// The plan of the sample that `max_samples` asks for, unless all rows are to be fitted.
#[pyfunction]
pub(super) fn plan_sample<'py>(
    py: Python<'py>,
    rows: RemoteRows,
    options: Options,
    callbacks: PyCallbacks,
) -> PyResult<Option<(Bound<'py, PyBytes>, Vec<PartitionSample>)>> {
    let max_samples = options.fit.max_samples.unwrap_or(usize::MAX);
    let planned = detached(py, None, |exec, reentry| {
        rows.with_source(options.assign, false, exec, reentry, |source| {
            source.stats().check_fit(options.fit.n_clusters)?;
            let census = Census::new(source.send(&Request::Census { centers: None })?.counts);
            let plan = census.sample(max_samples, &mut callbacks.bind(reentry), exec)?;
            let Some(plan) = plan else { return Ok(None) };
            Ok(Some((to_bytes(&plan)?, plan.samples()?)))
        })
    })?;
    planned.map(|(plan, samples)| Ok((to_py_bytes(py, &plan)?, samples))).transpose()
}

/// Runs the loop here. If the `fitted` rows are a sample, the inertia is that of the `whole`.
///
/// The labels are computed later, and lazily, from the centres.
#[pyfunction]
pub(super) fn fit_remote<'py>(
    py: Python<'py>,
    fitted: RemoteRows,
    whole: Option<RemoteRows>,
    options: Options,
    callbacks: PyCallbacks,
    threads: Py<PyAny>,
) -> PyResult<Bound<'py, PyDict>> {
    let Options { fit, assign, .. } = options;
    let report = detached(py, Some(&threads), |exec, reentry| {
        let mut callbacks = callbacks.bind(reentry);
        fitted.with_source(assign, whole.is_some(), exec, reentry, |fitted| {
            let starts = &mut callbacks.starts(exec);
            let mut refined = best_of_runs(fitted, &fit, starts, &mut callbacks, exec, |_| Ok(()))?;
            if let Some(whole) = &whole {
                refined = whole
                    .with_source(assign, false, exec, reentry, |whole| conclude(whole, refined.passes))?;
            }
            Report::new(refined, fitted.algorithm, &assign, fitted.stats(), exec)
        })
    })?;
    report.into_dict(py)
}
