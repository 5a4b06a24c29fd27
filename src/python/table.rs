//! The calls behind `TableKMeans`. Python factorises the columns and puts them in the order of rule 18.

use std::sync::Arc;

use numpy::{PyReadonlyArray1, PyReadwriteArray1, PyReadwriteArray2};
use pyo3::prelude::*;

use super::arrays::{CenterArray, FloatMatrix, NumPy, as_labels};
use super::call::{detached, on_this_thread};
use super::callbacks::PyCallbacks;
use super::groups::copy_labels;
use super::options::Options;
use super::report::Report;
use crate::base::{Result, collect};
use crate::data::Centers;
use crate::exec::Executor;
use crate::table::{Columns, Layout, PackedCenters, Scale, Table, fit};

/// The Python package's `Cells`.
#[derive(FromPyObject)]
pub(super) struct PyColumns<'py> {
    n_rows: usize,
    numbers: Vec<PyReadonlyArray1<'py, f64>>,
    codes: Vec<PyReadonlyArray1<'py, i32>>,
    weights: Option<PyReadonlyArray1<'py, f64>>,
}

impl PyColumns<'_> {
    fn borrowed(&self) -> Result<Columns<'_>> {
        Ok(Columns {
            n_rows: self.n_rows,
            numbers: collect(self.numbers.iter().map(|column| column.as_array()))?,
            codes: collect(self.codes.iter().map(|column| column.as_array()))?,
            weights: self.weights.as_ref().map(|weights| weights.as_array()),
        })
    }
}

/// Python gives the number of numeric columns, and the number of levels of each other column.
impl FromPyObject<'_, '_> for Layout {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        let (n_numbers, n_levels): (usize, Vec<usize>) = object.extract()?;
        Ok(Self::new(n_numbers, &n_levels)?)
    }
}

type Vector = NumPy<Vec<f64>>;

fn copied(values: PyReadonlyArray1<f64>) -> Result<Vec<f64>> {
    collect(values.as_array().iter().copied())
}

/// Centres with the scale of their fit, packed for queries.
#[pyclass(frozen, name = "TableCenters", module = "briskmeans._native")]
pub(super) struct PyTableCenters(PackedCenters);

#[pymethods]
impl PyTableCenters {
    #[new]
    fn new(
        py: Python,
        centers: FloatMatrix,
        layout: Layout,
        overall: PyReadonlyArray1<f64>,
        factors: PyReadonlyArray1<f64>,
    ) -> PyResult<Self> {
        let scale = Arc::new(Scale::new(layout, copied(overall)?, copied(factors)?)?);
        let centers = centers.matrix();
        on_this_thread(py, |exec| {
            PackedCenters::new(&scale, &Centers::from_matrix(centers, exec)?, exec).map(Self)
        })
    }

    /// Any centres of this layout, as points whose distances are Euclidean.
    fn points(&self, py: Python, centers: FloatMatrix) -> PyResult<CenterArray> {
        let centers = centers.matrix();
        on_this_thread(py, |exec| {
            CenterArray::new(&self.0.scale.points(&Centers::from_matrix(centers, exec)?, exec)?, false, exec)
        })
    }
}

/// A copy of a table's cells, under a scale.
#[pyclass(frozen, name = "TableRows", module = "briskmeans._native")]
pub(super) struct PyTableRows {
    table: Table,
    threads: Py<PyAny>,
}

impl PyTableRows {
    fn run<T: Send>(
        &self,
        py: Python,
        work: impl FnOnce(&Table, &Executor) -> Result<T> + Send,
    ) -> PyResult<T> {
        detached(py, Some(&self.threads), |exec, _| work(&self.table, exec))
    }

    fn with_labels<T: Send>(
        &self,
        labels: PyReadonlyArray1<i32>,
        work: impl FnOnce(&Table, &[u32], &Executor) -> Result<T> + Send,
    ) -> PyResult<T> {
        let given = labels.as_array();
        self.run(labels.py(), |table, exec| work(table, &copy_labels(given, exec)?, exec))
    }
}

#[pymethods]
impl PyTableRows {
    #[staticmethod]
    fn for_fit(
        py: Python,
        columns: PyColumns,
        layout: Layout,
        column_weights: Vec<f64>,
        threads: Py<PyAny>,
    ) -> PyResult<Self> {
        let columns = columns.borrowed()?;
        let table =
            detached(py, Some(&threads), |exec, _| Table::for_fit(&columns, layout, &column_weights, exec))?;
        Ok(Self { table, threads })
    }

    #[staticmethod]
    fn for_query(
        py: Python,
        columns: PyColumns,
        centers: &PyTableCenters,
        threads: Py<PyAny>,
    ) -> PyResult<Self> {
        let (columns, scale) = (columns.borrowed()?, centers.0.scale.clone());
        let table = detached(py, Some(&threads), |exec, _| Table::for_query(&columns, scale, exec))?;
        Ok(Self { table, threads })
    }

    /// The overall centre, and each column's factor.
    fn scale(&self) -> PyResult<(Vector, Vector)> {
        let Scale { overall, factors, .. } = &*self.table.scale;
        Ok((NumPy(collect(overall.iter().copied())?), NumPy(collect(factors.iter().copied())?)))
    }

    fn is_observed(&self) -> PyResult<NumPy<Vec<bool>>> {
        Ok(NumPy(collect(self.table.is_observed.iter().copied())?))
    }

    fn fit(
        &self,
        py: Python,
        options: Options,
        callbacks: PyCallbacks,
        mut labels: PyReadwriteArray1<i32>,
    ) -> PyResult<Report> {
        let labels = as_labels(&mut labels)?;
        detached(py, Some(&self.threads), |exec, reentry| {
            let mut callbacks = callbacks.bind(reentry, exec);
            // Python counts the runs by the requests for their starts.
            let mut starts = callbacks.starts();
            let refined =
                fit(&self.table, &options.fit, || starts(None).map(drop), &mut callbacks, labels, exec)?;
            Report::of_passes(&refined, false, exec)
        })
    }

    fn nearest(
        &self,
        py: Python,
        centers: &PyTableCenters,
        count: usize,
        mut labels: PyReadwriteArray1<i32>,
        mut costs: PyReadwriteArray1<f64>,
    ) -> PyResult<()> {
        let (labels, costs) = (as_labels(&mut labels)?, costs.as_slice_mut()?);
        self.run(py, |table, exec| table.nearest(&centers.0, count, labels, costs, exec))
    }

    fn all_costs(
        &self,
        py: Python,
        centers: &PyTableCenters,
        mut costs: PyReadwriteArray2<f64>,
    ) -> PyResult<()> {
        let costs = costs.as_slice_mut()?;
        self.run(py, |table, exec| table.all_costs(&centers.0, costs, exec))
    }

    fn own_costs(
        &self,
        centers: &PyTableCenters,
        labels: PyReadonlyArray1<i32>,
        mut costs: PyReadwriteArray1<f64>,
    ) -> PyResult<()> {
        let costs = costs.as_slice_mut()?;
        self.with_labels(labels, |table, labels, exec| table.own_costs(&centers.0, labels, costs, exec))
    }

    fn group_centers(&self, labels: PyReadonlyArray1<i32>, n_groups: usize) -> PyResult<CenterArray> {
        self.with_labels(labels, |table, labels, exec| {
            CenterArray::new(&table.group_centers(labels, n_groups, exec)?.0, false, exec)
        })
    }

    fn group_scores(&self, labels: PyReadonlyArray1<i32>, n_groups: usize) -> PyResult<(f64, f64)> {
        let scores = self.with_labels(labels, |table, labels, exec| table.scores(labels, n_groups, exec))?;
        Ok((scores.calinski_harabasz, scores.davies_bouldin))
    }

    fn silhouettes(
        &self,
        labels: PyReadonlyArray1<i32>,
        n_groups: usize,
        column_weights: Vec<f64>,
        mut values: PyReadwriteArray1<f64>,
    ) -> PyResult<()> {
        let values = values.as_slice_mut()?;
        self.with_labels(labels, |table, labels, exec| {
            table.silhouettes(labels, n_groups, &column_weights, values, exec)
        })
    }
}
