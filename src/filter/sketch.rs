//! The rows in the form that a filter reads. As many as the budget allows are kept; the others are
//! coded again whenever they are needed, to the same bits.

use std::ops::Range;

use fearless_simd::Simd;

use super::frame::coordinate;
use super::{Frame, Scene};
use crate::buffer::{Buffer, reserve, room};
use crate::data::{Entry, Pick, Rows, Tile, Values};
use crate::error::Result;
use crate::kernel::bytes::{self, Products};
use crate::kernel::lanes::TILE;
use crate::kernel::panel::Note;
use crate::kernel::vectorized;
use crate::team::{Team, blocks};

/// The words past a row that scoring a single pair may read, and multiply by zero.
const OVERREAD: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub(crate) enum Form {
    /// No filter: every distance is the referee's.
    Referee,
    /// Float32, for a row per lane.
    Lanes,
    /// Float32, for a centre per lane.
    Floats,
    /// 8-bit codes.
    Bytes,
    /// The non-zeros of sparse rows.
    Entries,
}

impl Form {
    /// The 32-bit words of a row.
    pub fn stride(self, n_features: usize) -> usize {
        match self {
            Self::Referee | Self::Entries => 0,
            Self::Lanes if n_features <= 2 => n_features,
            Self::Lanes => n_features.next_multiple_of(4),
            Self::Floats => n_features.next_multiple_of(16),
            Self::Bytes => n_features.next_multiple_of(16) / 4,
        }
    }

    fn notes_per_row(self) -> usize {
        usize::from(matches!(self, Self::Floats | Self::Bytes))
    }

    fn rows_within(self, rows: &Rows, budget: usize) -> usize {
        budget.checked_div(self.bytes_per_row(rows.n_features())).unwrap_or(0).min(rows.len())
    }

    /// The words of `n_rows` rows, with those that a kernel may read past them.
    fn words(self, n_rows: usize, n_features: usize) -> usize {
        let n_rows = if self == Self::Lanes { n_rows.next_multiple_of(TILE) } else { n_rows };
        n_rows * self.stride(n_features) + OVERREAD
    }

    pub fn bytes_per_row(self, n_features: usize) -> usize {
        4 * self.stride(n_features) + size_of::<Note>() * self.notes_per_row()
    }
}

pub(crate) struct Sketch {
    pub form: Form,
    /// The relative error of the root of a score.
    pub relative: f32,
    stride: usize,
    kept: usize,
    words: Buffer<f32>,
    notes: Buffer<Note>,
}

/// A block of rows, numbered from the block's start.
#[derive(Clone, Copy)]
pub(crate) struct Coded<'a> {
    pub stride: usize,
    pub words: &'a [f32],
    pub notes: &'a [Note],
    entries: &'a [Entry],
    spans: &'a [[usize; 2]],
}

impl<'a> Coded<'a> {
    #[inline(always)]
    pub fn row(&self, row: u32) -> &'a [f32] {
        &self.words[row as usize * self.stride..][..self.stride]
    }

    #[inline(always)]
    pub fn entries(&self, row: u32) -> &'a [Entry] {
        let [start, end] = self.spans[row as usize];
        &self.entries[start..end]
    }
}

#[derive(Default)]
pub(crate) struct SketchScratch {
    encoder: Encoder,
    words: Vec<f32>,
    notes: Vec<Note>,
    entries: Vec<Entry>,
    spans: Vec<[usize; 2]>,
}

impl Sketch {
    /// A sketch that keeps as many rows as fit in `budget` bytes.
    pub fn new(form: Form, rows: &Rows, frame: &Frame, budget: usize, team: &Team) -> Result<Self> {
        let relative = match form {
            Form::Entries => 2.0 * expansion_error(rows.longest_row()),
            _ => frame.slack.relative,
        };
        let stride = form.stride(rows.n_features());
        let kept = form.rows_within(rows, budget);
        let mut words = Buffer::zeroed(form.words(kept, rows.n_features()))?;
        let mut notes = Buffer::zeroed(kept * form.notes_per_row())?;
        if kept > 0 {
            // A task of about a huge page keeps two threads from waiting on the same page fault.
            let size = ((1 << 19) / stride).min(kept.div_ceil(8)).max(1);
            let notes = notes.chunks_mut(size).chain(std::iter::repeat_with(Default::default));
            let tasks = blocks(0..kept, size).zip(words.chunks_mut(size * stride).zip(notes));
            team.run(rows.size(), tasks, Encoder::default, |encoder, (block, (words, notes))| {
                let job = Job { form, team, rows, frame, first: block.start };
                encoder.encode(&job, Pick::Range(0..block.len()), words, notes)
            })?;
        }
        Ok(Self { form, relative: relative.min(0.25), stride, kept, words, notes })
    }

    /// Whether [`new`](Self::new) would make this sketch again from the same rows.
    pub fn serves(&self, form: Form, rows: &Rows, budget: usize) -> bool {
        self.form == form && self.kept == form.rows_within(rows, budget)
    }

    pub(super) fn block<'a>(
        &'a self,
        scene: &Scene,
        block: Range<usize>,
        needed: &[u32],
        scratch: &'a mut SketchScratch,
    ) -> Result<Coded<'a>> {
        let (stride, Scene { rows, frame, team, .. }) = (self.stride, scene);
        if block.end <= self.kept {
            let notes = self.notes.get(block.clone()).unwrap_or_default();
            return Ok(Coded {
                stride,
                words: &self.words[block.start * stride..],
                notes,
                entries: &[],
                spans: &[],
            });
        }
        let SketchScratch { encoder, words, notes, entries, spans } = scratch;
        let (words, notes) =
            (room(words, self.form.words(block.len(), rows.n_features()))?, room(notes, block.len())?);
        if self.form == Form::Entries {
            let spans = room(spans, block.len())?;
            entries.clear();
            for row in needed.iter().map(|&row| row as usize) {
                let start = entries.len();
                rows.push_entries(block.start + row, entries)?;
                (spans[row], notes[row]) = ([start, entries.len()], note_entries(frame, &entries[start..]));
            }
        } else {
            let pick =
                if needed.len() == block.len() { Pick::Range(0..block.len()) } else { Pick::List(needed) };
            encoder.encode(
                &Job { form: self.form, team, rows, frame, first: block.start },
                pick,
                words,
                notes,
            )?;
        }
        Ok(Coded { stride, words, notes, entries, spans })
    }
}

/// The rounding of |x|^2 + |c|^2 - 2 x.c, as a share of |x|^2 + |c|^2, when the product adds `terms` floats.
fn expansion_error(terms: usize) -> f32 {
    (terms as f32 + 4.0) * f32::EPSILON
}

/// With that share g, and |c|^2 <= 2 |x|^2 + 2 d^2, a score is off by at most 3 g |x|^2 + 2 g d^2. Lowering
/// the row's norm by more than the first part leaves an error upwards that is relative only.
#[inline(always)]
fn expanded_note(squared_length: f32, terms: usize, error: f32) -> Note {
    let lowering = 4.0 * expansion_error(terms) * squared_length;
    Note { factor: 0.0, norm: squared_length - lowering, fuzz: 2.0 * lowering, error }
}

fn note_entries(frame: &Frame, entries: &[Entry]) -> Note {
    let placed = entries.iter().map(|entry| f64::from((entry.value * frame.scale) as f32));
    let (size, squares) =
        placed.fold((0.0, 0.0), |(size, squares), value| (size + value.abs(), squares + value * value));
    expanded_note(squares as f32, entries.len(), frame.slack.error(size as f32))
}

/// How far a coded point may lie from the real one, whose placed form was coded.
#[inline(always)]
pub(super) fn coding_error<S: Simd>(simd: S, frame: &Frame, placed: &[f32], summary: &bytes::Summary) -> f32 {
    summary.squared_error.sqrt() * (1.0 + frame.slack.relative) + frame.error(simd, placed)
}

struct Job<'a> {
    form: Form,
    team: &'a Team<'a>,
    rows: &'a Rows<'a>,
    frame: &'a Frame,
    first: usize,
}

#[derive(Default)]
struct Encoder {
    list: Vec<u32>,
    places: Vec<u32>,
    values: Vec<f64>,
    placed: Vec<f32>,
}

impl Encoder {
    /// Codes the rows `job.first + pick`, each to its own place in `words` and `notes`.
    fn encode(&mut self, job: &Job, pick: Pick, words: &mut [f32], notes: &mut [Note]) -> Result<()> {
        let Job { team, rows, first, .. } = *job;
        let mut pace = team.pace();
        let placed = room(
            &mut self.placed,
            if job.form == Form::Bytes { 4 * job.form.stride(rows.n_features()) } else { 0 },
        )?;
        for part in blocks(0..pick.len(), Tile::capacity(rows.n_features())) {
            pace.spend(part.len() * rows.n_features())?;
            self.places.clear();
            reserve(&mut self.places, part.len())?;
            let source = match &pick {
                Pick::Range(_) => {
                    self.places.extend(part.start as u32..part.end as u32);
                    Pick::Range(first + part.start..first + part.end)
                }
                Pick::List(list) => {
                    self.places.extend_from_slice(&list[part]);
                    self.list.clear();
                    reserve(&mut self.list, self.places.len())?;
                    self.list.extend(self.places.iter().map(|row| row + first as u32));
                    Pick::List(&self.list)
                }
            };
            match rows.read_floats(team.cpu, source, &mut self.values)? {
                Values::F64(values) => job.encode(values, &self.places, placed, words, notes),
                Values::F32(values) => job.encode(values, &self.places, placed, words, notes),
            }
        }
        Ok(())
    }
}

impl Job<'_> {
    fn encode<T: Copy + Into<f64>>(
        &self,
        values: &[T],
        places: &[u32],
        placed: &mut [f32],
        words: &mut [f32],
        notes: &mut [Note],
    ) {
        let (&Self { form, frame, .. }, n_features) = (self, self.rows.n_features());
        let stride = form.stride(n_features);
        vectorized!(self.team.cpu, simd => match (form, stride) {
            (Form::Lanes, 1) => place_rows::<T, 1>(frame, values, n_features, places, words),
            (Form::Lanes, 2) => place_rows::<T, 2>(frame, values, n_features, places, words),
            (Form::Lanes, 4) => place_rows::<T, 4>(frame, values, n_features, places, words),
            (Form::Lanes, 8) => place_rows::<T, 8>(frame, values, n_features, places, words),
            (Form::Lanes, 12) => place_rows::<T, 12>(frame, values, n_features, places, words),
            (Form::Lanes, 16) => place_rows::<T, 16>(frame, values, n_features, places, words),
            (Form::Lanes, _) => for (&row, values) in places.iter().zip(values.chunks_exact(n_features)) {
                frame.place(values, &mut words[row as usize * stride..]);
            },
            _ => for (&row, values) in places.iter().zip(values.chunks_exact(n_features)) {
                let words = &mut words[row as usize * stride..][..stride];
                notes[row as usize] = if form == Form::Bytes {
                    frame.place(values, placed);
                    code_row(simd, frame, placed, words)
                } else {
                    frame.place(values, words);
                    Note { error: frame.error(simd, words), ..Note::default() }
                };
            },
        });
    }
}

/// A fixed width needs no loop. It reads on into the next row, whose values land in words that no one reads.
#[inline(always)]
fn place_rows<T: Copy + Into<f64>, const WIDTH: usize>(
    frame: &Frame,
    values: &[T],
    n_features: usize,
    places: &[u32],
    words: &mut [f32],
) {
    let (words, scale) = (words.as_chunks_mut::<WIDTH>().0, frame.scale);
    let origin: [f64; WIDTH] = std::array::from_fn(|feature| frame.origin[feature]);
    for (index, &row) in places.iter().enumerate() {
        let values = &values[index * n_features..];
        match values.first_chunk::<WIDTH>() {
            Some(&values) => {
                let mut placed = [0.0; WIDTH];
                for feature in 0..WIDTH {
                    placed[feature] = coordinate(values[feature].into(), origin[feature], scale);
                }
                words[row as usize] = placed;
            }
            None => frame.place(values, &mut words[row as usize]),
        }
    }
}

#[inline(always)]
fn code_row<S: Products>(simd: S, frame: &Frame, placed: &[f32], words: &mut [f32]) -> Note {
    let summary = bytes::code_row(simd, placed, bytemuck::cast_slice_mut(words));
    let error = coding_error(simd, frame, placed, &summary);
    Note { factor: -2.0 * summary.step, ..expanded_note(summary.squared_length, 0, error) }
}

/// Rounding seldom comes near these bounds, so each is held to what its proof needs.
#[cfg(test)]
mod tests {
    use super::*;
    use crate::tests::bounds::frame_of;
    use crate::tests::tools::noise;

    #[test]
    fn a_note_covers_the_rounding_of_the_expanded_square() {
        let frame = frame_of(&noise((2, 100), 1.0), crate::Metric::Euclidean);
        let entries = Vec::from_iter((0..60).map(|column| Entry { column, value: 0.5 }));
        let (note, size) = (note_entries(&frame, &entries), 30.0 * frame.scale as f32);
        let (squares, rounding) = (size * size / 60.0, 3.0 * 64.0 * f32::EPSILON);
        assert!(
            note.norm <= squares * (1.0 - rounding) && note.norm + note.fuzz >= squares * (1.0 + rounding)
        );
        assert!(note.error >= size * 2.0 * f32::EPSILON);
    }

    #[test]
    fn a_coding_error_covers_the_rounding_of_its_own_sum() {
        let frame = frame_of(&noise((2, 4096), 1.0), crate::Metric::Euclidean);
        let summary = bytes::Summary { step: 1.0, squared_length: 0.0, squared_error: 1e12 };
        let error = coding_error(fearless_simd::Fallback::new(), &frame, &[0.0; 16], &summary);
        assert!(error >= 1e6 * (1.0 + 4096.0 * f32::EPSILON));
    }
}
