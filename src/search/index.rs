//! The centres' side of a search: their packed forms, each of which is made when it is first needed.
//!
//! A pass of a fit makes an index for its centres and then drops it. A model keeps its index for all queries.
//! Any number of threads may share one, and since nothing is locked, a forked child can use it too.

use std::ops::Range;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::choose::{CodecChooser, Use};
use super::codec::{Encoding, Layout, N_CODECS};
use super::context::SearchContext;
use super::encoded_rows::EncodedRows;
use super::panels::centers::Panels;
use super::panels::grouping::Grouping;
use super::projection::ProjectedCenters;
use super::scaling::Scaling;
use super::tiles::centers::TileCenters;
use super::value_range::ValueRange;
use crate::base::{Error, Result, get_or_make};
use crate::data::{Centers, Rows, Stats};
use crate::exec::Executor;
use crate::metric::Metric;

/// It does not own the centres, so every call must be given the same ones, and the same processor back end.
pub(crate) struct Index {
    pub scaling: Scaling,
    order: SlotOrder,
    /// The values that the scaling can take. `None` if it was made from the rows that will be searched.
    range: Option<ValueRange>,
    /// What the first large query measured of the codecs.
    pub measured: OnceLock<CodecChooser>,
    packed: [OnceLock<Box<Packed>>; N_CODECS],
    /// Whether a task of a search is packing the centres in float32.
    is_packing: AtomicBool,
}

/// Which centre goes in which slot of the panels. Tiles always take the centres by their numbers.
pub(crate) enum SlotOrder {
    /// Each centre in the slot of its own number. Every sink can use this.
    ByNumber,
    /// Whatever makes a search for the nearest centre fastest.
    Fastest,
    Given(Grouping),
}

/// The centres in the layout of one codec.
pub(super) enum Packed {
    None,
    Tiles(TileCenters),
    Panels(Panels),
}

impl Packed {
    fn panels(&self) -> Option<&Panels> {
        if let Self::Panels(panels) = self { Some(panels) } else { None }
    }
}

/// Rows and centres in one encoding. All threads of a search share it, and the [sinks](super::sink) are its
/// methods.
#[derive(Clone, Copy)]
pub(crate) struct Search<'a> {
    pub context: SearchContext<'a>,
    pub centers: &'a Centers,
    pub(super) index: &'a Index,
    pub(super) packed: &'a Packed,
    /// With these, the searches that list [neighbours](super::sink::neighbors) score projections first.
    pub(super) projected: Option<&'a ProjectedCenters>,
}

impl Index {
    /// For rows that have been checked, and whose statistics gave the `scaling`.
    pub fn new(scaling: &Scaling, order: SlotOrder) -> Self {
        Self {
            scaling: scaling.clone(),
            order,
            range: None,
            measured: OnceLock::new(),
            packed: Default::default(),
            is_packing: AtomicBool::new(false),
        }
    }

    /// For rows that are not known yet. The scaling comes from the centres, and each block of rows must pass
    /// [`check_range`](Self::check_range). Unless it is `shifted`, the scaling's origin is zero.
    pub fn for_queries(centers: &Centers, metric: Metric, shifted: bool, exec: &Executor) -> Result<Self> {
        let rows = &centers.as_rows();
        let stats = Stats::new(rows, exec)?;
        let (scaling, range) = Scaling::for_queries(rows, &stats, metric, shifted, exec)?;
        let range = Some(ValueRange::new(range, scaling.min_magnitude(), &stats, metric));
        Ok(Self { range, ..Self::new(&scaling, SlotOrder::ByNumber) })
    }

    /// Fails with [`Error::TooLarge`] if a value of these rows is not finite, or is one that the scaling
    /// cannot take.
    #[inline]
    pub fn check_range(&self, rows: &Rows, block: Range<usize>, exec: &Executor) -> Result<()> {
        match &self.range {
            Some(range) if !range.contains_all(rows, block, exec)? => Err(Error::TooLarge),
            _ => Ok(()),
        }
    }

    /// A search in the encoding of the `context`, whose scaling must be this index's.
    pub fn search<'a>(&'a self, context: SearchContext<'a>, centers: &'a Centers) -> Result<Search<'a>> {
        let packed = self.packed(context.encoded_rows.encoding, centers, context.exec)?;
        Ok(Search { context, centers, index: self, packed, projected: None })
    }

    /// The centres in an `encoding`, if that is one for panels.
    pub fn panels(&self, encoding: Encoding, centers: &Centers, exec: &Executor) -> Result<Option<&Panels>> {
        self.packed(encoding, centers, exec).map(Packed::panels)
    }

    fn packed(&self, encoding: Encoding, centers: &Centers, exec: &Executor) -> Result<&Packed> {
        let scaling = &self.scaling;
        let pack = || match encoding.layout {
            Layout::None => Ok(Packed::None),
            Layout::Tiles(codec) => TileCenters::new(codec, scaling, centers, exec).map(Packed::Tiles),
            Layout::Panels(codec) => {
                let grouping = match &self.order {
                    SlotOrder::Given(grouping) => grouping.clone(),
                    SlotOrder::Fastest if encoding.is_quantized => {
                        Grouping::by_length(centers, &scaling.origin, exec)?
                    }
                    SlotOrder::Fastest | SlotOrder::ByNumber => Grouping::by_number(centers.len())?,
                };
                Panels::new(codec, scaling, centers, grouping, exec).map(Packed::Panels)
            }
        };
        Ok(get_or_make(&self.packed[encoding.0], || pack().map(Box::new))?)
    }
}

impl<'a> Search<'a> {
    /// The same search with everything left to the referee.
    pub fn without_filter(self) -> Self {
        Self { packed: &Packed::None, projected: None, ..self }
    }

    /// The same search with the projections of its centres, which must have been made for it.
    pub fn with_projection(self, projected: Option<&'a ProjectedCenters>) -> Self {
        Self { projected, ..self }
    }

    /// Gives `work` the same search in float32, for rows that quantised codes leave too many candidates.
    ///
    /// Only one thread packs the centres for it, since a copy for each could take gigabytes. Meanwhile the others
    /// get the referee.
    pub(super) fn in_float32<R>(&self, work: impl FnOnce(&Search) -> Result<R>) -> Result<R> {
        if !self.context.encoded_rows.encoding.is_quantized {
            return work(self);
        }
        let encoding = CodecChooser::default().choose(Use::TightBounds, self.context.rows, self.context.exec);
        let encoded_rows = &EncodedRows::uncached(encoding, self.context.rows)?;
        let must_pack = self.index.packed[encoding.0].get().is_none();
        if must_pack && self.index.is_packing.swap(true, Relaxed) {
            return work(&self.without_filter());
        }
        let search = self.index.search(SearchContext { encoded_rows, ..self.context }, self.centers);
        self.index.is_packing.store(false, Relaxed);
        work(&search?)
    }

    /// The packed centres, if the codec is one for tiles.
    pub fn tiles(&self) -> Option<&'a TileCenters> {
        if let Packed::Tiles(centers) = self.packed { Some(centers) } else { None }
    }

    /// The packed centres, if the codec is one for panels.
    pub fn panels(&self) -> Option<&'a Panels> {
        self.packed.panels()
    }
}
