//! Rows in this process.

use std::sync::Arc;

use super::caches::{Arrangement, Run};
use super::{Caches, Facts, Question, Reply, SketchSlot, Source, queries};
use crate::assign::{self, Drift, Pass, Plan, Shape};
use crate::buffer::{Buffer, zeros};
use crate::centers::Centers;
use crate::data::{Order, Pick, Rows, Survey};
use crate::engine::Check;
use crate::error::Result;
use crate::filter::{CodeReview, Form, LEAST_BUDGET, Scene};
use crate::fit::Host;
use crate::history::Work;
use crate::kernel::exact::FEW_FEATURES;
use crate::options::Options;
use crate::price::Labels;
use crate::seed::{self, Seeder};
use crate::team::{Team, blocks};
use crate::update::{Grid, Medians, Members, Refills, SharedTotals, Totals, UNLABELLED};
use crate::{Algorithm, Init};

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
    /// The bytes for codes and bounds, once the filters have the working space that wide rows need.
    fn budget(&self) -> usize {
        self.whole_budget() - self.caches.codes.working_space(&self.rows, self.team).unwrap_or(0)
    }

    fn whole_budget(&self) -> usize {
        let own = if self.residence == Residence::Memory { self.rows.matrix.bytes() } else { 0 };
        self.options.max_memory.unwrap_or(own.max(LEAST_BUDGET) + BUDGET_PER_ROW * self.rows.len())
    }

    /// Drops the run, before new work under these options.
    fn start_afresh(&mut self) {
        self.caches.end_run();
        self.caches.codes.budget = self.whole_budget();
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
        self.start_afresh();
        let (budget, Caches { codes, sketch, .. }) = (Shape::sketch_share(self.budget()), &mut *self.caches);
        Seeder { rows: &self.rows, frame: &self.facts.frame, team: self.team, codes, sketch, budget }
    }

    /// The encoded reply to an encoded question from another process.
    #[cfg(any(test, feature = "python"))]
    pub fn answer(&mut self, question: &[u8]) -> Result<Vec<u8>> {
        let question = crate::wire::decode(question)?;
        let mut reply = self.ask(&question)?;
        if !matches!(question, Question::Assign { .. }) {
            return crate::wire::encode(&reply);
        }
        // The reply borrows the totals, which may be too large to copy.
        let none = Totals::new(self.totals().grid.clone(), 0)?;
        reply.totals = Some(std::mem::replace(self.totals_mut(), none));
        reply.algorithm = self.path().map(|path| path.algorithm);
        let bytes = crate::wire::encode(&reply);
        *self.totals_mut() = reply.totals.expect("they were just put there");
        bytes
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
            panel_form: codes.panel_form(&rows, self.team),
        };
        Plan::new(
            if self.team.check == Check::Referee { Algorithm::Lloyd } else { self.options.algorithm },
            shape,
        )
    }

    fn begin_run(&mut self, centers: &Centers) -> Result<Run> {
        self.start_afresh();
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
            plan.assigner(|| self.options.width(&self.facts.survey) * self.facts.frame.distance_scale)?;
        self.arrange(Arrangement { folded, spatial: plan.algorithm == Algorithm::KdTree })?;
        let mut labels = Buffer::zeroed(n_rows.next_multiple_of(32))?;
        self.team.fill(&mut labels[..n_rows], |_| UNLABELLED)?;
        let mut totals = Totals::new(Grid::new(&self.facts.survey), n_clusters)?;
        // One wide row could fault in hundreds of huge pages at once. Here that can be interrupted.
        self.team.fill(&mut totals.records, |_| 0)?;
        Ok(Run { plan, assigner, labels, totals, centers: None })
    }

    /// Brings the labels and totals to `centers`. A failure drops the run, which may be half done.
    fn assign(&mut self, centers: &Arc<Centers>) -> Result<Work> {
        let mut run = match self.caches.run.take() {
            Some(run) => run,
            None => self.begin_run(centers)?,
        };
        let mut before = run.centers.replace(centers.clone());
        if let Some(before) = &before
            && (Arc::ptr_eq(before, centers) || before.equals(centers, self.team)?)
        {
            self.caches.run = Some(run);
            return Ok(Work::default());
        }
        let Caches { codes, sketch, order, .. } = &mut *self.caches;
        let (rows, frame, team) = (Order::apply(order.get(), self.rows), &self.facts.frame, self.team);
        if run.plan.form == Form::Bytes && codes.panel_form(&rows, team) != Form::Bytes {
            // Bounds on the coded rows say nothing of the new form.
            (run.plan.form, before) = (Form::Floats, None);
        }
        let sketch = sketch.get(run.plan.form, &rows, frame, run.plan.sketch_budget, team)?;
        let scene = Scene { rows: &rows, frame, sketch, team };
        let drift = before.map(|before| Drift::between(&scene, &before, centers)).transpose()?;
        let totals =
            SharedTotals::new(&mut run.totals, order.get().and_then(|order| order.copies.as_deref()))?;
        let work =
            run.assigner.assign(&Pass { scene, centers, drift: drift.as_ref(), totals }, &mut run.labels)?;
        if run.plan.form == Form::Bytes && !matches!(run.plan.algorithm, Algorithm::Elkan | Algorithm::Drake)
        {
            // Hamerly's exact upper bounds are no fault of the codes.
            let tightened = if run.plan.algorithm == Algorithm::Hamerly { work.rows_visited } else { 0 };
            codes.review(
                Work { refereed: work.refereed.saturating_sub(tightened), ..work },
                &rows,
                CodeReview::patience_in_passes(centers.len()),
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

    fn copy_labels(&self, copy: &mut [u32]) -> Result<()> {
        let (labels, size) = (self.current_labels(), 1 << 16);
        let (work, tasks) = (copy.len(), blocks(0..copy.len(), size).zip(copy.chunks_mut(size)));
        self.team.run(
            work,
            tasks,
            || (),
            |(), (block, copy)| {
                labels.copy_to(block, copy);
                Ok(())
            },
        )?;
        Ok(())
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

    fn check_algorithm(&mut self) -> Result<()> {
        if self.options.algorithm == Algorithm::Auto {
            return Ok(());
        }
        self.start_afresh();
        if !self.caches.order.is_folded_as(false) {
            self.arrange(Arrangement::default())?;
        }
        self.plan()?.assigner(|| 1.0).map(drop)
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
            Question::Oversample { seed, candidates, step } => {
                let known = self.caches.nearest.take();
                let n_clusters = self.options.n_clusters;
                let nearest = seed::Nearest::advance(known, *seed, candidates, n_clusters, self.seeder())?;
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
        Centers::from_rows(&Rows { lengths: None, ..self.rows }, Pick::List(&picks), self.team)
    }

    fn medians(&self, refills: &Refills) -> Result<Medians<'_>> {
        let mut labels = zeros(self.rows.len())?;
        self.copy_labels(&mut labels)?;
        refills.iter().for_each(|(chosen, to)| labels[chosen.row as usize] = to as u32);
        let members = Members::new(&self.rows, &labels, self.options.n_clusters, self.team)?;
        Ok(Medians { rows: self.rows, members, budget: self.run().plan.spare_bytes() })
    }

    fn keep_labels(&mut self) -> Result<()> {
        let kept = std::mem::take(&mut self.labels);
        self.copy_labels(kept)?;
        self.labels = kept;
        Ok(())
    }
}
