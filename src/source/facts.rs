//! What is learned once about some rows, whatever is later asked of them.

use crate::Metric;
use crate::data::{Rows, Survey, measure_lengths};
use crate::error::Result;
use crate::filter::Frame;
use crate::team::Team;

pub(crate) struct Facts {
    lengths: Option<Vec<f64>>,
    pub survey: Survey,
    pub frame: Frame,
}

impl Facts {
    /// Checks `raw` rows. A worker passes the `survey` of all rows instead, so that all share one format of sums.
    pub fn new(raw: &Rows, survey: Option<Survey>, team: &Team) -> Result<Self> {
        let lengths = (raw.metric == Metric::Cosine).then(|| measure_lengths(raw, team)).transpose()?;
        let rows = Rows { lengths: lengths.as_deref(), ..*raw };
        let survey = survey.map_or_else(|| Survey::new(&rows, team), Ok)?;
        Ok(Self { frame: Frame::new(&rows, &survey, team)?, survey, lengths })
    }

    /// The `raw` rows as the metric sees them.
    pub fn rows<'a>(&'a self, raw: Rows<'a>) -> Rows<'a> {
        Rows { lengths: self.lengths.as_deref(), weight_scale: self.survey.weight_scale(), ..raw }
    }
}
