//! Rows on other machines. Questions and replies travel as bytes, which Python carries unread.

use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use pyo3::types::{PyBytes, PyDict};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::call::{Portal, detached};
use super::host::{Hooks, PythonHost, Report};
use crate::centers::Centers;
use crate::data::Survey;
use crate::error::{Error, Result};
use crate::fit::{Host, fit};
use crate::options::Options;
use crate::source::{Question, Reply, Source};
use crate::update::{Grid, Members, Refill, Totals};
use crate::{Algorithm, Init};

pub(super) fn encode(message: &impl Serialize) -> Result<Vec<u8>> {
    postcard::to_stdvec(message).map_err(|error| Error::InvalidOption(error.to_string()))
}

pub(super) fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    let mismatch = |_| {
        Error::InvalidOption("The client and the workers must run the same version of briskmeans.".into())
    };
    postcard::from_bytes(bytes).map_err(mismatch)
}

fn merge<T: Serialize + DeserializeOwned>(parts: &[PyBackedBytes], join: fn(T, T) -> T) -> Result<Vec<u8>> {
    let merged = parts.iter().map(|part| decode(part)).reduce(|a, b| Ok(join(a?, b?)));
    encode(&merged.unwrap_or(Err(Error::Empty { n_samples: 0, n_features: 0 }))?)
}

#[pyfunction]
pub(super) fn merge_surveys(py: Python, surveys: Vec<PyBackedBytes>) -> PyResult<Vec<u8>> {
    Ok(py.detach(|| merge(&surveys, Survey::merge))?)
}

#[pyfunction]
pub(super) fn merge_replies(py: Python, replies: Vec<PyBackedBytes>) -> PyResult<Vec<u8>> {
    Ok(py.detach(|| merge(&replies, Reply::merge))?)
}

/// Runs the loop here. `ask` takes a question to every partition, and returns the replies, merged or not.
#[pyfunction]
pub(super) fn fit_remote<'py>(
    survey: &[u8],
    options: Options,
    hooks: Hooks,
    ask: Bound<'py, PyAny>,
    n_threads: Py<PyAny>,
) -> PyResult<Bound<'py, PyDict>> {
    let (py, ask, survey): (_, _, Survey) = (ask.py(), ask.unbind(), decode(survey)?);
    let report = detached(py, &n_threads, |team, portal| {
        let totals = Totals::new(Grid::new(&survey), 0)?;
        let mut remote = Remote { ask: &ask, portal, survey: &survey, totals, algorithm: options.algorithm };
        let outcome = fit(&mut remote, &options, &mut PythonHost { hooks: &hooks, portal }, team)?;
        Ok(Report::new(outcome, remote.algorithm, &options, &survey))
    })?;
    report.into_dict(py)
}

struct Remote<'a> {
    ask: &'a Py<PyAny>,
    portal: &'a Portal,
    survey: &'a Survey,
    totals: Totals,
    algorithm: Algorithm,
}

impl Source for Remote<'_> {
    fn survey(&self) -> &Survey {
        self.survey
    }

    fn ask(&mut self, question: &Question) -> Result<Reply> {
        let question = encode(question)?;
        let replies: Vec<PyBackedBytes> =
            self.portal.enter(|py| self.ask.call1(py, (PyBytes::new(py, &question),))?.extract(py))?;
        let mut reply = replies
            .iter()
            .try_fold(Reply::default(), |merged, reply| decode(reply).map(|reply| merged.merge(reply)))?;
        if let (Some(algorithm), Some(totals)) =
            (reply.algorithm, reply.totals.take_if(|_| reply.algorithm.is_some()))
        {
            (self.algorithm, self.totals) = (algorithm, totals);
        }
        Ok(reply)
    }

    fn totals(&self) -> &Totals {
        &self.totals
    }

    fn totals_mut(&mut self) -> &mut Totals {
        &mut self.totals
    }

    fn start(&mut self, init: Init, n_clusters: usize, host: &mut dyn Host) -> Result<Centers> {
        if init != Init::Random {
            return Err(Error::InvalidOption(
                "init='k-means++' cannot be distributed. Use init='k-means||'.".into(),
            ));
        }
        let chosen =
            self.ask(&Question::Sample { seed: host.draw(1)?[0].to_bits(), count: n_clusters })?.chosen;
        let points = (0..n_clusters).map(|index| &chosen[index % chosen.len()].values[..]);
        Centers::from_points(points, self.survey.n_features())
    }

    fn members(&self, _refills: &[Refill]) -> Result<Members<'_>> {
        Err(Error::InvalidOption("center='median' cannot be distributed: medians do not merge.".into()))
    }

    fn keep_labels(&mut self) -> Result<()> {
        Ok(())
    }
}
