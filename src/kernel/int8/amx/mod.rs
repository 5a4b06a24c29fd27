//! 8-bit products with Intel's Advanced Matrix Extensions.
//!
//! AMX has eight *tile registers* of 16 rows and 64 bytes each. One instruction multiplies 64 codes of 16
//! rows with those of 16 centres, and the layout that it wants for the centres is that of a panel.
//!
//! The blocking is written over the three operations of [`TileUnit`]. `hardware` has the instructions, and
//! `scalar` has the same in plain Rust, so that the tests cover the blocking on every processor.

#[cfg(all(target_arch = "x86_64", target_os = "linux"))]
pub(in crate::kernel) mod hardware;
#[cfg(test)]
pub(in crate::kernel) mod scalar;

use std::mem::MaybeUninit;

use bytemuck::{cast_slice, cast_slice_mut};

use super::{PanelJob, Quad, Quads};

/// The rows of a tile register. It is also the number of words in each.
const TILE_ROWS: usize = 16;
/// Rows that are not consecutive are copied this many words at a time, which takes 16 kB.
const GATHERED_WORDS: usize = 256;

/// The operations on tile registers, which are named by their numbers.
trait TileUnit {
    /// `tile[row] = words[row * stride..][..16]`
    fn load<const TILE: u8>(&mut self, words: &[Quad], stride: usize);

    /// `sums[r][c] += sum over w in 0..16, byte in 0..4 of unsigned(rows[r][w][byte]) * centers[w][c][byte]`
    fn add_products<const SUMS: u8, const ROWS: u8, const CENTERS: u8>(&mut self);

    fn store<const TILE: u8>(&mut self, sums: &mut [Quads; TILE_ROWS]);
}

/// Whether a job has room for a whole tile of products, and enough rows to be worth one.
fn suits_tiles(job: &PanelJob) -> bool {
    job.lanes == TILE_ROWS && job.rows.len() >= 4
}

/// A tile is loaded from rows that lie a fixed distance apart. So any other rows are gathered first.
#[inline(always)]
fn panel_products(unit: &mut impl TileUnit, mut job: PanelJob) {
    // Beyond a row's own words, the centres' codes are zero.
    let len = job.len.next_multiple_of(16);
    let first_row = job.rows[0];
    if job.rows.iter().copied().eq(first_row..first_row + TILE_ROWS as u32) {
        let (words, stride) = (&job.words[first_row as usize * job.stride..], job.stride);
        return add_part(unit, Part { words, stride, first: 0, len }, &mut job);
    }
    #[repr(align(64))]
    struct Aligned([MaybeUninit<Quads>; GATHERED_WORDS]);
    let mut buffer = Aligned([MaybeUninit::uninit(); GATHERED_WORDS]);
    for first in (0..len).step_by(GATHERED_WORDS) {
        let len = GATHERED_WORDS.min(len - first);
        let lines = &mut buffer.0[..len];
        for (index, lines) in lines.chunks_exact_mut(len / 16).enumerate() {
            let row = job.rows[index.min(job.rows.len() - 1)] as usize;
            let words = job.words[row * job.stride + first..][..len].as_chunks().0;
            lines.iter_mut().zip(words).for_each(|(line, &words)| _ = line.write(words));
        }
        #[allow(unsafe_code)]
        // SAFETY: `len` is a multiple of 16, so the loop has written all 16 times `len / 16` lines.
        let lines: &[Quads] = unsafe { std::slice::from_raw_parts(lines.as_ptr().cast(), len) };
        add_part(unit, Part { words: lines.as_flattened(), stride: len, first, len }, &mut job);
    }
}

/// The words `first..first + len` of sixteen rows, which lie `stride` apart in `words`.
#[derive(Clone, Copy)]
struct Part<'a> {
    words: &'a [Quad],
    stride: usize,
    first: usize,
    len: usize,
}

/// Adds a part of the rows' products with all panels.
#[inline(always)]
fn add_part(unit: &mut impl TileUnit, part: Part, job: &mut PanelJob) {
    let products = cast_slice_mut::<_, Quads>(job.products).as_chunks_mut().0;
    for (panels, products) in job.panels.chunks(4 * job.depth).zip(products.chunks_mut(4)) {
        match products.len() {
            1 => add_block::<1>(unit, part, panels, products),
            2 => add_block::<2>(unit, part, panels, products),
            3 => add_block::<3>(unit, part, panels, products),
            _ => add_block::<4>(unit, part, panels, products),
        }
    }
}

/// The same for `P` panels, whose sums are in the registers 0 to 3. Register 4 holds the rows. The centres
/// take turns in the registers 5 to 7, so that one can be loaded while another is multiplied.
#[inline(always)]
fn add_block<const P: usize>(
    unit: &mut impl TileUnit,
    part: Part,
    panels: &[Quads],
    products: &mut [[Quads; TILE_ROWS]],
) {
    let depth = panels.len() / P;
    macro_rules! for_each_panel {
        (|$panel:ident, $register:ident| $body:expr) => {
            for_each_panel!(|$panel, $register| $body, (0, 5), (1, 6), (2, 7), (3, 5))
        };
        (|$panel:ident, $register:ident| $body:expr, $(($number:literal, $centers:literal)),*) => {$(
            if $number < P {
                const $panel: u8 = $number;
                #[allow(dead_code, reason = "only the products need it")]
                const $register: u8 = $centers;
                $body;
            }
        )*};
    }
    let lines = |panel: u8, first: usize| panels[usize::from(panel) * depth + first..].as_flattened();
    // The first part starts each row's sums from the panel's last line, which holds its corrections.
    for_each_panel!(|PANEL, CENTERS| match part.first {
        0 => unit.load::<PANEL>(lines(PANEL, depth - 1), 0),
        _ => unit.load::<PANEL>(cast_slice(&products[usize::from(PANEL)]), 16),
    });
    for word in (0..part.len).step_by(16) {
        unit.load::<4>(&part.words[word..], part.stride);
        for_each_panel!(|PANEL, CENTERS| {
            unit.load::<CENTERS>(lines(PANEL, part.first + word), 16);
            unit.add_products::<PANEL, 4, CENTERS>();
        });
    }
    for_each_panel!(|PANEL, CENTERS| unit.store::<PANEL>(&mut products[usize::from(PANEL)]));
}
