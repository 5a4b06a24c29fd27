//! Checked rows, with the caches that calls on them share.

use std::sync::Mutex;

use numpy::{PyArray1, PyReadonlyArray1, PyReadwriteArray1, PyReadwriteArray2};
use pyo3::prelude::*;
use pyo3::types::PyDict;

use super::arrays::{FloatMatrix, Stored, to_python};
use super::call::{Portal, detached};
use super::host::{Hooks, PythonHost, Report, parse};
use super::remote::{decode, encode};
use crate::centers::Centers;
use crate::data::Rows;
use crate::error::{Error, Result, require};
use crate::fit::{fit, mean_variance, next_start};
use crate::options::Options;
use crate::predict::Query;
use crate::scatter::scatter;
use crate::source::{Caches, Facts, Local, Question, Residence, Source};
use crate::team::{Team, lock};
use crate::transform::transform;
use crate::{Metric, minibatch};

#[derive(FromPyObject)]
enum Distances<'py> {
    F64(PyReadwriteArray1<'py, f64>),
    F32(PyReadwriteArray1<'py, f32>),
}

#[derive(FromPyObject)]
enum Table<'py> {
    F64(PyReadwriteArray2<'py, f64>),
    F32(PyReadwriteArray2<'py, f32>),
}

/// The Python objects behind some rows.
struct Handles {
    matrix: Py<PyAny>,
    weights: Option<Py<PyAny>>,
    metric: Metric,
    n_threads: Py<PyAny>,
}

impl Handles {
    fn with_rows<T: Send>(
        &self,
        py: Python,
        work: impl FnOnce(Rows, &Team, &Portal) -> Result<T> + Send,
    ) -> PyResult<T> {
        let stored = Stored::borrow(self.matrix.bind(py))?;
        let weights: Option<PyReadonlyArray1<f64>> =
            self.weights.as_ref().map(|weights| weights.extract(py)).transpose()?;
        let rows = Rows::new(
            stored.matrix()?,
            self.metric,
            weights.as_ref().map(|weights| weights.as_slice()).transpose()?,
        );
        detached(py, &self.n_threads, |team, portal| work(rows, team, portal))
    }
}

#[pyclass(frozen, module = "briskmeans._native")]
pub(super) struct Data {
    handles: Handles,
    residence: Residence,
    facts: Facts,
    /// Locked only without the GIL.
    caches: Mutex<Caches>,
}

impl Data {
    fn with_source<T: Send>(
        &self,
        py: Python,
        options: &Options,
        labels: &mut [u32],
        work: impl FnOnce(&mut Local, &Team, &Portal) -> Result<T> + Send,
    ) -> PyResult<T> {
        self.handles.with_rows(py, |raw, team, portal| {
            let (rows, residence, caches) = (self.facts.rows(raw), self.residence, &mut *lock(&self.caches));
            work(
                &mut Local { rows, residence, facts: &self.facts, caches, options, team, labels },
                team,
                portal,
            )
        })
    }

    fn query<T: Send>(
        &self,
        py: Python,
        centers: &FloatMatrix,
        work: impl FnOnce(Query, &mut Caches) -> Result<T> + Send,
    ) -> PyResult<T> {
        let centers = centers.to_centers()?;
        self.handles.with_rows(py, |raw, team, _| {
            work(Query::new(&self.facts.rows(raw), &self.facts, &centers, team)?, &mut lock(&self.caches))
        })
    }
}

#[pymethods]
impl Data {
    #[new]
    #[pyo3(signature = (matrix, weights, metric, n_threads, *, mapped = false, first_row = None, survey = None))]
    fn new(
        matrix: Bound<PyAny>,
        weights: Option<Py<PyAny>>,
        metric: &str,
        n_threads: Py<PyAny>,
        mapped: bool,
        first_row: Option<u64>,
        survey: Option<&[u8]>,
    ) -> PyResult<Self> {
        let (py, survey) = (matrix.py(), survey.map(decode).transpose()?);
        let handles = Handles { matrix: matrix.unbind(), weights, metric: parse(metric)?, n_threads };
        let offset = first_row.unwrap_or(0) as usize;
        let facts = handles.with_rows(py, |rows, team, _| {
            Facts::new(&rows, survey, team).map_err(|error| match error {
                Error::NotFinite { row, column, value } => {
                    Error::NotFinite { row: row + offset, column, value }
                }
                Error::InvalidWeight { row, weight } => Error::InvalidWeight { row: row + offset, weight },
                other => other,
            })
        })?;
        let residence = first_row
            .map_or(if mapped { Residence::Mapped } else { Residence::Memory }, Residence::Partition);
        Ok(Self { handles, residence, facts, caches: Mutex::default() })
    }

    fn fit<'py>(
        &self,
        options: Options,
        hooks: Hooks,
        mut labels: PyReadwriteArray1<'py, i32>,
    ) -> PyResult<Bound<'py, PyDict>> {
        let (py, labels) = (labels.py(), bytemuck::cast_slice_mut(labels.as_slice_mut()?));
        let (report, path) = self.with_source(py, &options, labels, |local, team, portal| {
            let outcome = fit(local, &options, &mut PythonHost { hooks: &hooks, portal }, team);
            let path = local.path();
            local.caches.end_run();
            let algorithm = path.map_or(options.algorithm, |path| path.algorithm);
            Ok((Report::new(outcome?, algorithm, &options, &self.facts.survey), path))
        })?;
        let report = report.into_dict(py)?;
        report.set_item("path", path.map(|path| (<&str>::from(path.form), path.folded)))?;
        Ok(report)
    }

    fn start<'py>(&self, py: Python<'py>, options: Options, hooks: Hooks) -> PyResult<Bound<'py, PyAny>> {
        let start = self.with_source(py, &options, &mut [], |local, team, portal| {
            self.facts.survey.check_fit(options.n_clusters)?;
            next_start(local, &options, &mut PythonHost { hooks: &hooks, portal }, team)
        })?;
        to_python(py, &start, self.facts.survey.single)
    }

    fn plus_plus(
        &self,
        py: Python,
        options: Options,
        hooks: Hooks,
        trials: Option<usize>,
    ) -> PyResult<Vec<u32>> {
        self.with_source(py, &options, &mut [], |local, _, portal| {
            self.facts.survey.check_fit(options.n_clusters)?;
            local.seeder().plus_plus(options.n_clusters, trials, &mut PythonHost { hooks: &hooks, portal })
        })
    }

    #[pyo3(signature = (centers, labels, distances = None))]
    fn nearest(
        &self,
        centers: FloatMatrix,
        mut labels: PyReadwriteArray1<i32>,
        distances: Option<Distances>,
    ) -> PyResult<()> {
        let (py, labels) = (labels.py(), bytemuck::cast_slice_mut(labels.as_slice_mut()?));
        let mut distances = distances;
        let (double, single) = match &mut distances {
            Some(Distances::F64(array)) => (Some(array.as_slice_mut()?), None),
            Some(Distances::F32(array)) => (None, Some(array.as_slice_mut()?)),
            None => (None, None),
        };
        self.query(py, &centers, |query, caches| {
            query.label(&mut caches.codes, labels)?;
            double.map_or(Ok(()), |distances| query.measure(labels, distances))?;
            single.map_or(Ok(()), |distances| query.measure(labels, distances))
        })
    }

    fn inertia(&self, centers: FloatMatrix, mut labels: PyReadwriteArray1<i32>) -> PyResult<f64> {
        let (py, labels) = (labels.py(), bytemuck::cast_slice_mut(labels.as_slice_mut()?));
        self.query(py, &centers, |query, caches| {
            query.label(&mut caches.codes, labels).and_then(|()| query.inertia(labels))
        })
    }

    fn transform(&self, py: Python, centers: FloatMatrix, table: Table) -> PyResult<()> {
        match table {
            Table::F64(mut table) => table
                .as_slice_mut()
                .map(|table| self.query(py, &centers, |query, _| transform(query, table)))?,
            Table::F32(mut table) => table
                .as_slice_mut()
                .map(|table| self.query(py, &centers, |query, _| transform(query, table)))?,
        }
    }

    fn minibatch_step<'py>(
        &self,
        centers: FloatMatrix<'py>,
        mut counts: PyReadwriteArray1<'py, f64>,
        batch: Option<PyReadonlyArray1<'py, u32>>,
    ) -> PyResult<(Bound<'py, PyAny>, f64)> {
        let (py, single, counts) = (counts.py(), centers.is_single(), counts.as_slice_mut()?);
        let batch = batch.map(|batch| batch.as_array().to_vec());
        let moved = self.query(py, &centers, |query, caches| {
            require(
                batch.iter().flatten().all(|&row| (row as usize) < query.rows.len()),
                "A batch names a row past the last.",
            )?;
            // A batch was drawn by weight, so its rows count equally.
            let rows = batch
                .as_ref()
                .map_or(*query.rows, |batch| Rows { weights: None, ..query.rows.select(batch) });
            minibatch::step(Query { rows: &rows, ..query }, &mut caches.codes, counts, single)
        })?;
        Ok((to_python(py, &moved.centers, single)?, moved.inertia))
    }

    fn check_fit(&self, n_clusters: usize) -> PyResult<()> {
        Ok(self.facts.survey.check_fit(n_clusters)?)
    }

    fn pulling_rows<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyArray1<u32>>> {
        let pulling = self.handles.with_rows(py, |raw, _, _| {
            let rows = self.facts.rows(raw);
            Ok((0..rows.len() as u32).filter(|&row| rows.pull(row as usize) > 0.0).collect())
        })?;
        Ok(PyArray1::from_vec(py, pulling))
    }

    fn variance(&self, py: Python) -> PyResult<f64> {
        let options = Options { metric: self.handles.metric, ..Options::new(1) };
        self.with_source(py, &options, &mut [], |local, team, _| {
            let origin = Centers::from_rows(team.cpu, &local.rows, &[0])?;
            local.ask(&Question::Assign { centers: origin.into(), fresh: true })?;
            mean_variance(local, team)
        })
    }

    fn survey(&self) -> PyResult<Vec<u8>> {
        Ok(encode(&self.facts.survey)?)
    }

    fn answer(&self, py: Python, options: Options, question: &[u8]) -> PyResult<Vec<u8>> {
        self.with_source(py, &options, &mut [], |local, _, _| {
            let question = decode(question)?;
            let mut reply = local.ask(&question)?;
            if matches!(question, Question::Assign { .. }) {
                (reply.totals, reply.algorithm) =
                    (Some(local.totals().clone()), local.path().map(|path| path.algorithm));
            }
            encode(&reply)
        })
    }

    fn scatter(&self, labels: PyReadonlyArray1<u32>, n_groups: usize) -> PyResult<f64> {
        let (py, labels) = (labels.py(), labels.as_array().to_vec());
        self.handles
            .with_rows(py, |rows, team, _| scatter(&rows, &self.facts.survey, &labels, n_groups, team))
    }
}
