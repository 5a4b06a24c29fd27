//! Tables of distances between blocks of rows, for the silhouette. One block gives the *columns* of all
//! tables in a step.
//!
//! The method depends on the values and not on their storage, so dense and sparse rows give the same bits.

use std::ops::Range;

use fearless_simd::{Fallback, f64x2, prelude::*};

use super::expanded_square;
use super::sparse_points::SparsePoints;
use crate::analysis::sparse_means::have_few_non_zeros;
use crate::base::{Entry, Result, collect, ensure_len, for_each_column, zeros};
use crate::data::{Centers, RowSet, Rows};
use crate::exact::is_mostly_zero;
use crate::exec::Executor;
use crate::kernel::float64::{self, FEW_FEATURES};
use crate::kernel::products::products;
use crate::kernel::vectorized;
use crate::metric::{Distance, Metric, with_distance};
use crate::query::{Codebook, Query, Tabulator};
use crate::search::{Index, Scaling, SlotOrder};

/// A block has at most this many rows, which is a multiple of the shape of [`products`].
pub(super) const MAX_BLOCK: usize = 192;
/// A block of dense rows has at most this many values, unless it has only eight rows.
const MAX_BLOCK_VALUES: usize = 1 << 20;
/// The rows whose median is the origin of the products.
const ORIGIN_SAMPLE: usize = 15;

enum Method {
    /// By the non-zeros alone.
    Sparse(SparsePoints),
    /// Euclidean distances from dot products. The rows are moved to this origin first, so that little
    /// cancels.
    Products { origin: Vec<f64> },
    /// The referee's kernels.
    Direct(Box<Index>),
}

/// Takes a block of rows, its table, and that task's output.
pub(super) type Visit<'a, Output> = &'a (dyn Fn(Range<usize>, &[f64], Output) + Sync);

pub(super) struct PairTables<'a> {
    rows: &'a Rows<'a>,
    exec: &'a Executor<'a>,
    method: Method,
    pub block_size: usize,
}

impl<'a> PairTables<'a> {
    pub fn new(rows: &'a Rows<'a>, scaling: &Scaling, exec: &'a Executor<'a>) -> Result<Self> {
        let mut block_size = (MAX_BLOCK_VALUES / rows.n_features() / 8 * 8).clamp(8, MAX_BLOCK);
        // Euclidean distances take only the columns that two rows share, and the others all that either has.
        let speedup = if rows.metric == Metric::Euclidean { 4 } else { 1 };
        let is_few = |non_zeros| is_mostly_zero(non_zeros / speedup, rows.n_features());
        let method = if have_few_non_zeros(rows, is_few, exec)? {
            block_size = MAX_BLOCK;
            Method::Sparse(SparsePoints::new(rows.n_features())?)
        } else if rows.metric == Metric::Euclidean && rows.n_features() > FEW_FEATURES {
            Method::Products { origin: median_of_a_sample(rows, exec)? }
        } else {
            Method::Direct(Box::new(Index::new(scaling, SlotOrder::ByNumber)))
        };
        Ok(Self { rows, exec, method, block_size })
    }

    /// Gives `visit` each block of the `tasks`, on any thread, with a table that has a row for each of its
    /// rows.
    pub fn for_each<Output: Send>(
        &mut self,
        columns: Range<usize>,
        tasks: impl ExactSizeIterator<Item = (Range<usize>, Output)> + Send,
        visit: Visit<Output>,
    ) -> Result<()> {
        let Self { rows, exec, block_size, .. } = *self;
        let runner = Runner {
            exec,
            width: columns.len(),
            work: (tasks.len() * block_size).saturating_mul(columns.len() * rows.row_work()),
            visit,
        };
        match &mut self.method {
            Method::Sparse(points) => {
                points.load(columns, |row, entries| rows.push_entries(row, entries), &mut exec.poller())?;
                runner.run(tasks, Vec::new, |entries, block, table| {
                    by_entries(rows, points, entries, block, table, exec)
                })
            }
            Method::Products { origin } => {
                let columns = Panels::new(rows, origin, columns, exec)?;
                runner
                    .run(tasks, Default::default, |scratch, block, table| columns.fill(scratch, block, table))
            }
            Method::Direct(index) => {
                let codebook =
                    &Codebook::of(Centers::from_rows(rows, RowSet::Range(columns), exec)?, rows.metric);
                let tabulator = Tabulator::<f64>::new(Query { rows, codebook, index, exec })?;
                runner.run(
                    tasks,
                    || tabulator.new_thread(),
                    |thread, block, table| tabulator.fill(thread, block, table),
                )
            }
        }
    }
}

struct Runner<'a, Output> {
    exec: &'a Executor<'a>,
    width: usize,
    work: usize,
    visit: Visit<'a, Output>,
}

impl<Output: Send> Runner<'_, Output> {
    fn run<Scratch: Send>(
        &self,
        tasks: impl Iterator<Item = (Range<usize>, Output)> + Send,
        new_scratch: impl Fn() -> Scratch + Sync,
        fill: impl Fn(&mut Scratch, Range<usize>, &mut [f64]) -> Result<()> + Sync,
    ) -> Result<()> {
        let new_state = || (new_scratch(), Vec::new());
        self.exec.par_fold(self.work, tasks, new_state, |(scratch, table), (block, output)| {
            let table = ensure_len(table, block.len() * self.width)?;
            fill(scratch, block.clone(), table)?;
            (self.visit)(block, table, output);
            Ok(())
        })?;
        Ok(())
    }
}

fn by_entries(
    rows: &Rows,
    columns: &SparsePoints,
    entries: &mut Vec<Entry>,
    block: Range<usize>,
    table: &mut [f64],
    exec: &Executor,
) -> Result<()> {
    let poller = &mut exec.poller();
    for (row, distances) in block.zip(table.chunks_exact_mut(columns.len())) {
        entries.clear();
        rows.push_entries(row, entries)?;
        if rows.metric == Metric::Euclidean {
            columns.squared_distances(exec.cpu, entries, distances, poller)?;
            vectorized!(exec.cpu, |_simd| distances
                .iter_mut()
                .for_each(|distance| *distance = distance.sqrt()));
            continue;
        }
        for (column, distance) in distances.iter_mut().enumerate() {
            poller.tick(8 * (entries.len() + columns.get(column).len()))?;
            *distance = with_distance!(rows.metric, |D| sparse_total::<D>(entries, columns.get(column)));
        }
    }
    Ok(())
}

/// The joined terms of two rows, by their non-zeros.
fn sparse_total<D: Distance>(a: &[Entry], b: &[Entry]) -> f64 {
    let splat = |value: f64| f64x2::splat(Fallback::new(), value);
    let mut total = splat(0.0);
    for_each_column(a, b, |_, x, y| total = D::join(total, D::term(splat(x), splat(y))));
    total[0]
}

/// Each feature's median over evenly spaced rows, padded.
fn median_of_a_sample(rows: &Rows, exec: &Executor) -> Result<Vec<f64>> {
    let spaced: [u32; ORIGIN_SAMPLE] =
        std::array::from_fn(|index| (index * rows.len() / ORIGIN_SAMPLE) as u32);
    let sample = Centers::from_rows(rows, RowSet::List(&spaced), exec)?;
    let mut origin = zeros(sample.stride())?;
    exec.for_each(16 * ORIGIN_SAMPLE, origin.iter_mut().enumerate(), |(feature, median)| {
        let mut values: [f64; ORIGIN_SAMPLE] = std::array::from_fn(|index| sample.get(index)[feature]);
        *median = *values.select_nth_unstable_by(ORIGIN_SAMPLE / 2, f64::total_cmp).1;
    })?;
    Ok(origin)
}

/// Some rows less the origin, and their squared lengths.
fn centered<'s>(
    rows: &Rows,
    origin: &[f64],
    block: Range<usize>,
    scratch: &'s mut Vec<f64>,
    exec: &Executor,
) -> Result<(&'s [f64], Vec<f64>)> {
    let len = rows.gather(exec.cpu, RowSet::Range(block), scratch)?.len();
    let squared_lengths = collect(scratch[..len].chunks_exact_mut(origin.len()).map(|point| {
        vectorized!(exec.cpu, |_simd| point
            .iter_mut()
            .zip(origin)
            .for_each(|(value, origin)| *value -= origin));
        float64::squared_length(exec.cpu, point)
    }))?;
    Ok((&scratch[..len], squared_lengths))
}

/// The columns of [`Method::Products`].
struct Panels<'a> {
    rows: &'a Rows<'a>,
    origin: &'a [f64],
    exec: &'a Executor<'a>,
    /// The columns' rows before centring, for the pairs whose products cancel.
    points: Centers,
    panels: Vec<[f64; 8]>,
    squared_lengths: Vec<f64>,
}

#[derive(Default)]
struct Scratch {
    centered: Vec<f64>,
    point: Vec<f64>,
    products: Vec<[f64; 8]>,
}

impl<'a> Panels<'a> {
    fn new(
        rows: &'a Rows<'a>,
        origin: &'a [f64],
        columns: Range<usize>,
        exec: &'a Executor<'a>,
    ) -> Result<Self> {
        let (mut scratch, mut panels) = (Vec::new(), Vec::new());
        let (values, squared_lengths) = centered(rows, origin, columns.clone(), &mut scratch, exec)?;
        float64::transpose(values, origin.len(), origin.len(), &mut panels)?;
        let points = Centers::from_rows(rows, RowSet::Range(columns), exec)?;
        Ok(Self { rows, origin, exec, points, panels, squared_lengths })
    }

    fn fill(&self, scratch: &mut Scratch, block: Range<usize>, table: &mut [f64]) -> Result<()> {
        let Self { rows, origin, exec, .. } = *self;
        let (width, n_panels) = (self.points.len(), self.points.len().div_ceil(8));
        let (values, squared_lengths) = centered(rows, origin, block.clone(), &mut scratch.centered, exec)?;
        let dots = ensure_len(&mut scratch.products, block.len() * n_panels)?;
        products(exec.cpu, values, &self.panels, origin.len(), dots);
        let each_row = table.chunks_exact_mut(width).zip(dots.chunks_exact(n_panels)).zip(squared_lengths);
        for (row, ((distances, dots), own)) in block.zip(each_row) {
            let mut cancels = false;
            vectorized!(exec.cpu, |_simd| {
                for ((distance, &dot), other) in
                    distances.iter_mut().zip(dots.as_flattened()).zip(&self.squared_lengths)
                {
                    *distance = expanded_square(own + other, dot).sqrt();
                    cancels |= distance.is_nan();
                }
            });
            if cancels {
                exec.checkpoint()?;
                let point = rows.gather(exec.cpu, RowSet::Range(row..row + 1), &mut scratch.point)?;
                for (distance, other) in
                    distances.iter_mut().zip(self.points.iter()).filter(|pair| pair.0.is_nan())
                {
                    *distance = float64::cost(exec.cpu, Metric::Euclidean, point, other).sqrt();
                }
            }
        }
        Ok(())
    }
}
