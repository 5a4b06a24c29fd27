//! The centres in a sketch's form, one after another, for scoring single pairs of a row and a centre.
//!
//! A pair's score has the error of a panel's, so [`Panels`] says what it proves.

use bytemuck::cast_slice;
use fearless_simd::f32x4;

use super::{Coded, Form, Panels};
use crate::buffer::{Buffer, zeros};
use crate::error::Result;
use crate::kernel::bytes::{self, Products};
use crate::kernel::pairs::{Head, Pairing, Table};
use crate::kernel::panel::Note;
use crate::kernel::vectorized;
use crate::team::Team;

pub(crate) struct Singles {
    /// The words of a centre, padded with zeros. As many are read of a row, perhaps into the next one.
    stride: usize,
    words: Buffer<f32>,
    heads: Vec<Head>,
}

/// [`Singles`] with a block of rows, as plain slices that a loop can keep in registers.
#[derive(Clone, Copy)]
pub(crate) struct Pairs<'a> {
    rows: Table<'a, Note>,
    centers: Table<'a, Head>,
}

impl Singles {
    /// `row_words` is the stride of the sketch, which holds floats or bytes.
    pub fn new(panels: &Panels, row_words: usize, team: &Team) -> Result<Self> {
        let (count, stride) = (panels.grouping.members.len(), row_words.next_multiple_of(8));
        let (mut words, mut heads) = (Buffer::zeroed(count * stride)?, zeros(count)?);
        team.in_turn(
            4 * stride,
            words.chunks_exact_mut(stride).zip(&mut heads).enumerate(),
            |(slot, (words, head))| {
                let (panel, lane) = (slot / 16, slot % 16);
                for (word, line) in words[..row_words].iter_mut().zip(panels.lines(panel)) {
                    *word = line[lane];
                }
                let excess = || vectorized!(panels.cpu, simd => bytes::excess(simd, cast_slice(words)));
                *head = Head {
                    step: panels.heads[panel].step[lane],
                    norm: panels.heads[panel].norm[lane],
                    error: panels.errors[panel][lane],
                    excess: if panels.form == Form::Bytes { excess() } else { 0 },
                };
                Ok(())
            },
        )?;
        Ok(Self { stride, words, heads })
    }

    #[inline(always)]
    pub fn with<'a>(&'a self, coded: Coded<'a>) -> Pairs<'a> {
        let rows = Table::new(coded.words, coded.stride, self.stride, coded.notes);
        Pairs { rows, centers: Table::new(&self.words, self.stride, self.stride, &self.heads) }
    }
}

impl Pairs<'_> {
    /// The scores of four pairs, and the errors of their centres.
    #[inline(always)]
    pub fn score<S: Products, P: Pairing>(
        self,
        simd: S,
        rows: [u32; 4],
        slots: [u32; 4],
    ) -> (f32x4<S>, f32x4<S>) {
        macro_rules! look_up {
            ($table:expr, $indices:expr) => {{
                let [a, b, c, d] = $indices;
                let [a, b, c, d] = [$table.get(a), $table.get(b), $table.get(c), $table.get(d)];
                ([a.0, b.0, c.0, d.0], [a.1, b.1, c.1, d.1])
            }};
        }
        let ((rows, notes), (centers, heads)) = (look_up!(self.rows, rows), look_up!(self.centers, slots));
        let heads = Head::turn(simd, heads);
        (P::score(simd, rows, centers, notes, &heads), heads.error)
    }
}

/// Evaluates `$body`, compiled for the back end, with the type `$P` bound to the [`Pairing`] of some panels.
macro_rules! with_pairing {
    ($panels:expr, $simd:ident, $P:ident => $body:expr) => {
        if $panels.form == $crate::filter::Form::Bytes {
            type $P = $crate::kernel::pairs::Codes;
            $crate::kernel::vectorized!($panels.cpu, $simd => $body)
        } else {
            $crate::metric::with_distance!($panels.frame.metric, $P => {
                $crate::kernel::vectorized!($panels.cpu, $simd => $body)
            })
        }
    };
}
pub(crate) use with_pairing;
