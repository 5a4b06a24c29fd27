//! Rows in this process.

use std::sync::Arc;

use super::caches::{Arrangement, Run};
use super::{Caches, Facts, Question, Reply, SketchSlot, Source, queries};
use crate::assign::{self, Drift, Pass, Plan, Shape};
use crate::buffer::Buffer;
use crate::centers::Centers;
use crate::data::{Order, Rows, Survey};
use crate::engine::Check;
use crate::error::Result;
use crate::filter::{Form, Scene};
use crate::fit::Host;
use crate::history::Work;
use crate::kernel::exact::FEW_FEATURES;
use crate::options::Options;
use crate::price::Labels;
use crate::seed::{self, Seeder};
use crate::team::{Team, blocks};
use crate::update::{Grid, Members, Refill, SharedTotals, Totals, UNLABELLED};
use crate::{Algorithm, Init};

const LEAST_BUDGET: usize = 256 << 20;
const BUDGET_PER_ROW: usize = 64;
/// What folding takes at its peak for each row, beside eight bytes a feature.
const FOLD_BYTES: usize = 32;

/// Where the rows live.
#[derive(Clone, Copy, PartialEq)]
#[cfg_attr(not(feature = "python"), allow(dead_code, reason = "only Python has maps and partitions"))]
pub(crate) enum Residence {
    Memory,
    /// In a mapped file, which is best read in order.
    Mapped,
    /// In memory, as the rows from this one on of a larger whole.
    Partition(u64),
}

/// How the last run was done.
#[derive(Clone, Copy)]
#[cfg_attr(not(feature = "python"), allow(dead_code, reason = "only Python's tests ask for all of it"))]
pub(crate) struct Path {
    pub algorithm: Algorithm,
    pub form: Form,
    pub folded: bool,
}

pub(crate) struct Local<'a> {
    pub rows: Rows<'a>,
    pub residence: Residence,
    pub facts: &'a Facts,
    pub caches: &'a mut Caches,
    pub options: &'a Options,
    pub team: &'a Team<'a>,
    /// Takes the best run's labels.
    pub labels: &'a mut [u32],
}

impl Local<'_> {
    fn budget(&self) -> usize {
        let own = if self.residence == Residence::Memory { self.rows.matrix.bytes() } else { 0 };
        self.options.max_memory.unwrap_or(own.max(LEAST_BUDGET) + BUDGET_PER_ROW * self.rows.len())
    }

    pub fn path(&self) -> Option<Path> {
        let folded = self.caches.order.get().is_some_and(|order| order.copies.is_some());
        self.caches.run.as_ref().map(|run| Path {
            algorithm: run.plan.algorithm,
            form: run.plan.form,
            folded,
        })
    }

    pub fn seeder(&mut self) -> Seeder<'_> {
        self.caches.end_run();
        let (budget, Caches { codes, sketch, .. }) = (Shape::sketch_share(self.budget()), &mut *self.caches);
        Seeder { rows: &self.rows, frame: &self.facts.frame, team: self.team, codes, sketch, budget }
    }

    fn arrange(&mut self, wanted: Arrangement) -> Result<()> {
        if self.caches.order.arrange(wanted, &self.rows, &self.facts.frame, self.team)?
            && self.caches.order.get().is_some()
        {
            self.caches.sketch = SketchSlot::default();
        }
        Ok(())
    }

    fn plan(&self) -> Result<Plan> {
        let (order, codes) = (self.caches.order.get(), &self.caches.codes);
        let rows = Order::apply(order, self.rows);
        let folded = order.filter(|order| order.copies.is_some()).map_or(0, Order::bytes);
        let shape = Shape {
            n_rows: rows.len(),
            n_features: rows.n_features(),
            n_clusters: self.options.n_clusters,
            budget: self.budget().saturating_sub(folded),
            strict: self.options.max_memory.is_some(),
            in_memory: self.residence != Residence::Mapped,
            search_form: codes.search_form(&rows, self.options.n_clusters, self.team),
            panel_form: codes.panel_form(&rows),
        };
        Plan::new(
            if self.team.check == Check::Referee { Algorithm::Lloyd } else { self.options.algorithm },
            shape,
        )
    }

    fn begin_run(&mut self, centers: &Centers) -> Result<Run> {
        let (n_rows, n_features, n_clusters) = (self.rows.len(), self.rows.n_features(), centers.len());
        let folded = self.options.algorithm == Algorithm::Auto
            && self.team.check != Check::Referee
            && self.residence != Residence::Mapped
            && n_features <= FEW_FEATURES
            && n_clusters >= 8
            && n_rows * (FOLD_BYTES + 8 * n_features) <= self.budget();
        if !self.caches.order.is_folded_as(folded) {
            self.arrange(Arrangement { folded, spatial: false })?;
        }
        let rows = Order::apply(self.caches.order.get(), self.rows);
        self.caches.codes.try_out(&rows, &self.facts.frame, centers, self.team)?;
        let (n_rows, plan) = (rows.len(), self.plan()?);
        let assigner =
            plan.assigner(self.options.width(&self.facts.survey) * self.facts.frame.distance_scale)?;
        self.arrange(Arrangement { folded, spatial: plan.algorithm == Algorithm::KdTree })?;
        let mut labels = Buffer::zeroed(n_rows.next_multiple_of(32))?;
        labels[..n_rows].fill(UNLABELLED);
        let totals = Totals::new(Grid::new(&self.facts.survey), n_clusters)?;
        Ok(Run { plan, assigner, labels, totals, centers: None })
    }

    /// Brings the labels and totals to `centers`. A failure drops the run, which may be half done.
    fn assign(&mut self, centers: &Arc<Centers>) -> Result<Work> {
        let mut run = match self.caches.run.take() {
            Some(run) => run,
            None => self.begin_run(centers)?,
        };
        let mut before = run.centers.replace(centers.clone());
        if before
            .as_ref()
            .is_some_and(|before| Arc::ptr_eq(before, centers) || before.values() == centers.values())
        {
            self.caches.run = Some(run);
            return Ok(Work::default());
        }
        let Caches { codes, sketch, order, .. } = &mut *self.caches;
        let (rows, frame, team) = (Order::apply(order.get(), self.rows), &self.facts.frame, self.team);
        if run.plan.form == Form::Bytes && codes.panel_form(&rows) != Form::Bytes {
            // Bounds on the coded rows say nothing of the new form.
            (run.plan.form, before) = (Form::Floats, None);
        }
        let sketch = sketch.get(run.plan.form, &rows, frame, run.plan.sketch_budget, team)?;
        let scene = Scene { rows: &rows, frame, sketch, team };
        let drift = before.map(|before| Drift::between(&scene, &before, centers)).transpose()?;
        let totals =
            SharedTotals::new(&mut run.totals, order.get().and_then(|order| order.copies.as_deref()));
        let work =
            run.assigner.assign(&Pass { scene, centers, drift: drift.as_ref(), totals }, &mut run.labels)?;
        if run.plan.form == Form::Bytes && !matches!(run.plan.algorithm, Algorithm::Elkan | Algorithm::Drake)
        {
            // Hamerly's exact upper bounds are no fault of the codes.
            let tightened = if run.plan.algorithm == Algorithm::Hamerly { work.rows_visited } else { 0 };
            codes.review(
                Work { refereed: work.refereed.saturating_sub(tightened), ..work },
                &rows,
                centers.len(),
            );
        }
        if team.check == Check::Audit {
            assign::audit(&*run.assigner, scene, centers, &run.labels)?;
        }
        self.caches.run = Some(run);
        Ok(work)
    }

    fn run(&self) -> &Run {
        self.caches.run.as_ref().expect("the rows have been assigned")
    }

    fn current_labels(&self) -> Labels<'_> {
        Labels { labels: &self.run().labels, place: self.caches.order.get().map(|order| &*order.place) }
    }

    fn queries(&self) -> queries::Queries<'_> {
        let first_row = if let Residence::Partition(first) = self.residence { first } else { 0 };
        queries::Queries { rows: &self.rows, team: self.team, first_row }
    }
}

impl Source for Local<'_> {
    fn survey(&self) -> &Survey {
        &self.facts.survey
    }

    fn ask(&mut self, question: &Question) -> Result<Reply> {
        match question {
            Question::Assign { centers, fresh } => {
                if *fresh {
                    self.caches.end_run();
                }
                Ok(Reply { work: self.assign(centers)?, ..Reply::default() })
            }
            Question::Costliest { centers } => {
                self.assign(centers)?;
                self.queries().costliest(centers, self.current_labels())
            }
            Question::Score { centers, fingerprints } => {
                self.assign(centers)?;
                self.queries().score(centers, self.current_labels(), *fingerprints)
            }
            Question::Spread { mean } => self.queries().spread(mean),
            Question::Sample { seed, count } => self.queries().sample(*seed, *count),
            Question::Oversample { seed, rounds, step } => {
                let known = self.caches.nearest.take();
                let nearest = seed::Nearest::advance(known, *seed, rounds, self.seeder())?;
                let reply = self.queries().oversample(&nearest, *step, &self.facts.survey);
                self.caches.nearest = Some(nearest);
                reply
            }
        }
    }

    fn totals(&self) -> &Totals {
        &self.run().totals
    }

    fn totals_mut(&mut self) -> &mut Totals {
        &mut self.caches.run.as_mut().expect("the rows have been assigned").totals
    }

    fn start(&mut self, init: Init, count: usize, host: &mut dyn Host) -> Result<Centers> {
        let picks = match init {
            Init::Random => seed::draw_distinct(&self.rows, count, host, self.team)?,
            _ => self.seeder().plus_plus(count, None, host)?,
        };
        Centers::from_rows(self.team.cpu, &Rows { lengths: None, ..self.rows }, &picks)
    }

    fn members(&self, refills: &[Refill]) -> Result<Members<'_>> {
        let mut labels = crate::buffer::zeros(self.rows.len())?;
        self.current_labels().copy_to(0..self.rows.len(), &mut labels);
        Ok(Members::new(self.rows, &labels, self.options.n_clusters, refills))
    }

    fn keep_labels(&mut self) -> Result<()> {
        let kept = std::mem::take(&mut self.labels);
        let (labels, size) = (self.current_labels(), 1 << 16);
        self.team.run(
            kept.len(),
            blocks(0..kept.len(), size).zip(kept.chunks_mut(size)),
            || (),
            |(), (block, kept)| {
                labels.copy_to(block, kept);
                Ok(())
            },
        )?;
        self.labels = kept;
        Ok(())
    }
}
