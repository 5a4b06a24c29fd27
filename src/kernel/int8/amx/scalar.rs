//! The tile operations in plain Rust, for the tests.

use bytemuck::cast;

use super::{TILE_ROWS, TileUnit, panel_products, suits_tiles};
use crate::kernel::int8::loops::{self, Dot, Scalar};
use crate::kernel::int8::{Format, Instructions, Quad, Quads};

pub(in crate::kernel) static SCALAR_AMX: Instructions = Instructions {
    format: Format::UNSIGNED,
    is_available: || true,
    panels: |job| match suits_tiles(&job) {
        true => panel_products(&mut Registers([[[[-1; 4]; 16]; TILE_ROWS]; 8]), job),
        false => loops::panel_products::<_, 1, 1, 1>(Scalar::<true>, job),
    },
    pairs: |job, products| loops::pair_products(Scalar::<true>, job, products),
};

struct Registers([[Quads; TILE_ROWS]; 8]);

impl TileUnit for Registers {
    fn load<const TILE: u8>(&mut self, words: &[Quad], stride: usize) {
        for (index, row) in self.0[usize::from(TILE)].iter_mut().enumerate() {
            row.copy_from_slice(&words[index * stride..][..16]);
        }
    }

    fn add_products<const SUMS: u8, const ROWS: u8, const CENTERS: u8>(&mut self) {
        let [sums, rows, centers] = self.0.get_disjoint_mut([SUMS, ROWS, CENTERS].map(usize::from)).unwrap();
        for (sums, row) in sums.iter_mut().zip(rows) {
            for (&word, &line) in row.iter().zip(&*centers) {
                *sums = cast(Scalar::<true>.add_products(cast(*sums), [word; 16], line));
            }
        }
    }

    fn store<const TILE: u8>(&mut self, sums: &mut [Quads; TILE_ROWS]) {
        *sums = self.0[usize::from(TILE)];
    }
}
