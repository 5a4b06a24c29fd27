//! A model's centres in one scaling, in each encoding that a query has needed so far.
//!
//! Any number of threads may share it. Nothing is locked, so a forked child can use it too.

use std::sync::{Arc, OnceLock};

use super::admission::Admission;
use super::context::SearchContext;
use super::encoding::Encoding;
use super::error_bounds::expansion_error;
use super::grouping::Grouping;
use super::packing::Packer;
use super::panels::Panels;
use super::scaling::Scaling;
use super::tile_centers::TileCenters;
use crate::base::alloc::get_or_make;
use crate::base::error::Result;
use crate::data::centers::Centers;
use crate::data::stats::Stats;
use crate::exec::executor::Executor;
use crate::kernel::Cpu;
use crate::metric::Metric;

pub(crate) struct PreparedCenters {
    /// Each back end lays out its codes in its own way.
    pub cpu: Cpu,
    pub scaling: Scaling,
    /// `None` if the scaling is from the statistics of the one query that it serves.
    pub admission: Option<Admission>,
    /// The fastest encoding for labelling many rows, once it has been measured.
    pub fastest: OnceLock<Encoding>,
    int8: OnceLock<Box<Panels>>,
    f32_panels: OnceLock<Box<Panels>>,
    sparse: OnceLock<Box<Panels>>,
    int16_tiles: OnceLock<Arc<TileCenters>>,
    f32_tiles: OnceLock<Arc<TileCenters>>,
}

impl PreparedCenters {
    /// In a scaling that is taken from the centres alone. Unless it is `shifted`, its origin is zero.
    pub fn new(centers: &Centers, metric: Metric, shifted: bool, exec: &Executor) -> Result<Self> {
        let rows = &centers.as_rows();
        let stats = Stats::new(rows, exec)?;
        let (scaling, range) = Scaling::for_queries(rows, &stats, metric, shifted, exec)?;
        let admission = Admission::new(range, scaling.min_magnitude(), &stats, metric);
        Ok(Self { admission: Some(admission), ..Self::in_scaling(scaling, exec.cpu) })
    }

    /// For rows that have been checked, and that `scaling` covers.
    pub fn in_scaling(scaling: Scaling, cpu: Cpu) -> Self {
        let (fastest, int8, f32_panels, sparse, int16_tiles, f32_tiles) = Default::default();
        Self { cpu, scaling, admission: None, fastest, int8, f32_panels, sparse, int16_tiles, f32_tiles }
    }

    /// The centres as panels, each in the slot of its own number.
    ///
    /// The relative error of sparse panels leaves out the part that grows with a row's non-zeros.
    pub fn panels(&self, encoding: Encoding, centers: &Centers, exec: &Executor) -> Result<&Panels> {
        let pack = |scaling: &Scaling, relative| {
            let grouping = Grouping::by_index(centers.len())?;
            Panels::pack(Packer { encoding, scaling, centers, exec }, relative, &grouping).map(Box::new)
        };
        let dense = || pack(&self.scaling, self.scaling.error_bound.relative);
        let sparse = || pack(&self.scaling.clone().for_sparse_rows(), 2.0 * expansion_error(0));
        Ok(match encoding {
            Encoding::Int8 => get_or_make(&self.int8, dense)?,
            Encoding::Sparse => get_or_make(&self.sparse, sparse)?,
            _ => get_or_make(&self.f32_panels, dense)?,
        })
    }

    /// The centres for the tiles of `context`, whose scaling is this one.
    pub fn tiles(&self, context: &SearchContext, centers: &Centers) -> Result<Arc<TileCenters>> {
        let quantized = context.encoded_rows.encoding == Encoding::Int16Tiles;
        let cell = if quantized { &self.int16_tiles } else { &self.f32_tiles };
        get_or_make(cell, || TileCenters::new(context, centers).map(Arc::new)).cloned()
    }
}
