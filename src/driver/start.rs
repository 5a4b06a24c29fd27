//! Turns the user's `init`, which is a method or an array, into the centres from which a run starts.

use super::fit_source::FitSource;
use super::hierarchical::hierarchical;
use super::scalable::{pick_among, scalable_plus_plus};
use crate::base::{Random, Result, collect, require, require_shape};
use crate::data::{Centers, RowSet, Stats};
use crate::exec::{Callbacks, Executor};
use crate::seed::{Init, draw_distinct, optimal_centers};
use crate::source::{Request, Source, require_random_access};

pub(crate) enum Start {
    Init(Init),
    Given(Centers),
    /// These fixed centres come first, and the other start gives the rest.
    Around(Centers, Box<Start>),
}

/// Called once for each run. If the run is on a view, the argument lists its matrix rows, for a callable
/// `init`.
pub(crate) type Starts<'a> = &'a mut dyn FnMut(Option<&[u32]>) -> Result<Start>;

/// The centres from which the next run on `source` starts.
pub(super) fn next_start(
    source: &mut dyn FitSource,
    starts: Starts,
    n_clusters: usize,
    callbacks: &mut dyn Callbacks,
    exec: &Executor,
) -> Result<Centers> {
    let start = starts(source.random_access().and_then(|source| source.rows().selection))?;
    start.into_centers(source, n_clusters, callbacks, exec)
}

impl Start {
    /// This start, after the `fixed` centres if there are any.
    pub fn around(self, fixed: Option<Centers>) -> Self {
        match fixed {
            Some(fixed) => Self::Around(fixed, Box::new(self)),
            None => self,
        }
    }

    /// Draws the centres or checks the given ones, and then [normalises and rounds](Centers::into_start)
    /// them.
    pub fn into_centers(
        self,
        source: &mut dyn FitSource,
        n_clusters: usize,
        callbacks: &mut dyn Callbacks,
        exec: &Executor,
    ) -> Result<Centers> {
        let Stats { metric, float32, .. } = *source.stats();
        let Self::Around(fixed, rest) = self else {
            let centers = self.beside(None, source, n_clusters, callbacks, exec)?;
            return require_shape("initial centers", centers.len(), n_clusters).and(Ok(centers));
        };
        require(
            !matches!(*rest, Self::Init(Init::Optimal)),
            "init='optimal' cannot be combined with fixed_centers, since it places all centres.",
        )?;
        let fixed = fixed.into_given_start(metric, float32, exec)?;
        source.stats().check_start(&fixed, exec)?;
        let n_others = n_clusters.saturating_sub(fixed.len());
        if n_others == 0 && matches!(*rest, Self::Init(_)) {
            return Ok(fixed);
        }
        let others = rest.beside(Some(&fixed), source, n_others, callbacks, exec)?;
        source.stats().check_start(&others, exec)?;
        if others.len() == n_clusters {
            let requirement = "A start that has all n_clusters centers must begin with the fixed_centers.";
            return require(others.values().starts_with(fixed.values()), requirement).and(Ok(others));
        }
        require_shape("initial centers beside the fixed ones", others.len(), n_others)?;
        let mut all = Centers::zeroed(n_clusters, fixed.n_features())?;
        let pairs = all.iter_mut().zip(fixed.iter().chain(others.iter()));
        exec.for_each(fixed.stride(), pairs, |(center, values)| center.copy_from_slice(values))?;
        Ok(all)
    }

    /// The given centres, or `count` that are drawn with regard to the `fixed` ones.
    fn beside(
        self,
        fixed: Option<&Centers>,
        source: &mut dyn FitSource,
        count: usize,
        callbacks: &mut dyn Callbacks,
        exec: &Executor,
    ) -> Result<Centers> {
        let Stats { metric, float32, .. } = *source.stats();
        let centers = match self {
            Self::Given(centers) => return centers.into_given_start(metric, float32, exec),
            Self::Around(..) => unreachable!("a start has one list of fixed centres"),
            Self::Init(Init::Random) => random_rows(source, count, callbacks, exec)?,
            Self::Init(Init::Scalable) => scalable_plus_plus(source, fixed, count, callbacks, exec)?,
            Self::Init(Init::Hierarchical) => {
                let all = hierarchical(source, count + fixed.map_or(0, Centers::len), callbacks, exec)?;
                match fixed {
                    Some(_) => pick_among(all.as_rows().matrix, None, source, fixed, count, callbacks, exec)?,
                    None => all,
                }
            }
            Self::Init(Init::KMeansPlusPlus) => {
                require_random_access(source, "init='k-means++'")?.plus_plus(fixed, count, callbacks)?
            }
            Self::Init(Init::Optimal) => {
                optimal_centers(&require_random_access(source, "init='optimal'")?.rows(), count, exec)?
            }
        };
        centers.into_start(metric, float32, exec)
    }
}

/// `count` rows drawn by weight, where a zero row under cosine weighs nothing. Rows repeat only if fewer than
/// `count` are active.
///
/// With random access the draws match NumPy's. Without it they come from one seed, and do not depend on the
/// partitioning.
fn random_rows(
    source: &mut dyn Source,
    count: usize,
    random: &mut dyn Random,
    exec: &Executor,
) -> Result<Centers> {
    if let Some(source) = source.random_access() {
        let rows = &source.rows();
        return Centers::from_raw_rows(rows, &draw_distinct(rows, count, random, exec)?, exec);
    }
    let seed = random.uniforms(1)?[0].to_bits();
    let drawn = source.send(&Request::Sample { seed, count })?.ranked;
    let picks = collect((0..count).map(|index| (index % drawn.rows.len()) as u32))?;
    Centers::from_rows(&drawn.values.rows(), RowSet::List(&picks), exec)
}

pub(super) fn check_counts(n_clusters: usize, n_init: usize) -> Result<()> {
    require(n_clusters > 0, "n_clusters must be at least 1.")?;
    require(n_init > 0, "n_init must be at least 1.")
}

/// Refuses rows that cannot give `n_clusters` centres, and centres that would not fit in memory.
pub(crate) fn check_seeding(stats: &Stats, n_clusters: usize) -> Result<()> {
    stats.check_fit(n_clusters)?;
    Centers::zeroed(n_clusters, stats.n_features()).map(drop)
}
