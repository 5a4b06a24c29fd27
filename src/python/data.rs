//! Checked rows, with the caches that calls on them share.

use std::sync::Mutex;

use numpy::{PyArray1, PyReadonlyArray1, PyReadwriteArray1, PyReadwriteArray2};
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict};

use super::arrays::{CenterArray, FloatMatrix, Stored};
use super::call::{Portal, detached};
use super::host::{Hooks, PythonHost, Report, parse};
use super::remote::to_bytes;
use crate::buffer::{collect, zeros};
use crate::centers::Centers;
use crate::data::{Pick, Rows};
use crate::error::{Error, Result, require};
use crate::fit::{check, fit, mean_variance, next_start};
use crate::options::Options;
use crate::predict::Query;
use crate::scatter::scatter;
use crate::source::{Caches, Facts, Local, Question, Residence, Source};
use crate::team::{Team, lock};
use crate::transform::{measure, transform};
use crate::wire::{decode, encode};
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
    threads: Py<PyAny>,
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
        detached(py, Some(&self.threads), |team, portal| work(rows, team, portal))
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
        let centers = centers.matrix();
        self.handles.with_rows(py, |raw, team, _| {
            let centers = Centers::from_matrix(centers, team)?;
            work(Query::new(&self.facts.rows(raw), &self.facts, &centers, team)?, &mut lock(&self.caches))
        })
    }
}

#[pymethods]
impl Data {
    #[new]
    #[pyo3(signature = (matrix, weights, metric, threads, *, mapped = false, first_row = None, survey = None))]
    fn new(
        matrix: Bound<PyAny>,
        weights: Option<Py<PyAny>>,
        metric: &str,
        threads: Py<PyAny>,
        mapped: bool,
        first_row: Option<u64>,
        survey: Option<&[u8]>,
    ) -> PyResult<Self> {
        let (py, survey) = (matrix.py(), survey.map(decode).transpose()?);
        let handles = Handles { matrix: matrix.unbind(), weights, metric: parse(metric)?, threads };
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
            Ok((Report::new(outcome?, algorithm, &options, &self.facts.survey, team)?, path))
        })?;
        let report = report.into_dict(py)?;
        report.set_item("path", path.map(|path| (<&str>::from(path.form), path.folded)))?;
        Ok(report)
    }

    fn start(&self, py: Python, options: Options, hooks: Hooks) -> PyResult<CenterArray> {
        self.with_source(py, &options, &mut [], |local, team, portal| {
            self.check_start(options.n_clusters)?;
            let start = next_start(local, &options, &mut PythonHost { hooks: &hooks, portal }, team)?;
            CenterArray::new(&start, self.facts.survey.single, team)
        })
    }

    fn plus_plus<'py>(
        &self,
        py: Python<'py>,
        options: Options,
        hooks: Hooks,
        trials: Option<usize>,
    ) -> PyResult<Bound<'py, PyArray1<u32>>> {
        let picks = self.with_source(py, &options, &mut [], |local, _, portal| {
            self.check_start(options.n_clusters)?;
            local.seeder().plus_plus(options.n_clusters, trials, &mut PythonHost { hooks: &hooks, portal })
        })?;
        Ok(PyArray1::from_vec(py, picks))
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
            double.map_or(Ok(()), |distances| measure(query, labels, distances))?;
            single.map_or(Ok(()), |distances| measure(query, labels, distances))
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
    ) -> PyResult<(CenterArray, f64)> {
        let (py, single, counts) = (counts.py(), centers.is_single(), counts.as_slice_mut()?);
        let batch = batch.map(|batch| collect(batch.as_array().iter().copied())).transpose()?;
        self.query(py, &centers, |query, caches| {
            require(
                batch.iter().flatten().all(|&row| (row as usize) < query.rows.len()),
                "A batch names a row past the last.",
            )?;
            // A batch was drawn by weight, so its rows count equally.
            let rows = batch
                .as_ref()
                .map_or(*query.rows, |batch| Rows { weights: None, ..query.rows.select(batch) });
            let moved = minibatch::step(Query { rows: &rows, ..query }, &mut caches.codes, counts, single)?;
            Ok((CenterArray::new(&moved.centers, single, query.team)?, moved.inertia))
        })
    }

    fn check_start(&self, n_clusters: usize) -> Result<()> {
        self.facts.survey.check_fit(n_clusters)?;
        Centers::zeroed(n_clusters, self.facts.survey.n_features()).map(drop)
    }

    fn check_fit(&self, py: Python, options: Options) -> PyResult<()> {
        self.with_source(py, &options, &mut [], |local, _, _| check(local, &options))
    }

    fn check_algorithm(&self, py: Python, options: Options) -> PyResult<()> {
        self.with_source(py, &options, &mut [], |local, _, _| local.check_algorithm())
    }

    fn pulling<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyArray1<bool>>> {
        let pulling = self.handles.with_rows(py, |raw, team, _| {
            let (rows, mut pulling) = (self.facts.rows(raw), zeros(raw.len())?);
            team.fill(&mut pulling, |row| rows.pull(row) > 0.0)?;
            Ok(pulling)
        })?;
        Ok(PyArray1::from_vec(py, pulling))
    }

    fn variance(&self, py: Python) -> PyResult<f64> {
        let options = Options { metric: self.handles.metric, ..Options::new(1) };
        self.with_source(py, &options, &mut [], |local, team, _| {
            let origin = Centers::from_rows(&local.rows, Pick::Range(0..1), team)?;
            local.ask(&Question::Assign { centers: origin.into(), fresh: true })?;
            mean_variance(local, team)
        })
    }

    fn survey<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyBytes>> {
        to_bytes(py, &encode(&self.facts.survey)?)
    }

    fn answer<'py>(
        &self,
        py: Python<'py>,
        options: Options,
        question: &[u8],
    ) -> PyResult<Bound<'py, PyBytes>> {
        let reply = self.with_source(py, &options, &mut [], |local, _, _| local.answer(question))?;
        to_bytes(py, &reply)
    }

    fn scatter(&self, labels: PyReadonlyArray1<u32>, n_groups: usize) -> PyResult<f64> {
        let (py, labels) = (labels.py(), collect(labels.as_array().iter().copied())?);
        self.handles
            .with_rows(py, |rows, team, _| scatter(&rows, &self.facts.survey, &labels, n_groups, team))
    }
}
