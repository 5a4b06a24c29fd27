//! 16-bit products in 512 bits, on processors with AVX-512 from before Ice Lake.
//!
//! They lack some of the instructions that the `avx512` back end needs, so all else runs as AVX2.
#![allow(unsafe_code)]

use std::arch::x86_64::*;

use bytemuck::cast;
use fearless_simd::{Avx2, i32x16, prelude::*};

use super::Codes;
use crate::kernel::tile::{Batch, CenterWords, Line, score_batch};

/// Proves that the processor has AVX-512BW.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Skylake(());

impl Skylake {
    pub fn detect() -> Option<Self> {
        (is_x86_feature_detected!("avx512f") && is_x86_feature_detected!("avx512bw")).then_some(Self(()))
    }

    pub fn score(
        self,
        simd: Avx2,
        batch: Batch,
        centers: CenterWords,
        scores: &mut [Line],
        lowest: &mut [[Line; 2]],
    ) {
        // SAFETY: `self` proves AVX-512F and AVX-512BW, and `simd` the other features.
        unsafe { score(simd, batch, centers, scores, lowest) }
    }
}

#[target_feature(
    enable = "avx512f,avx512bw,avx2,bmi1,bmi2,cmpxchg16b,f16c,fma,fxsr,lzcnt,movbe,popcnt,xsave"
)]
fn score(simd: Avx2, batch: Batch, centers: CenterWords, scores: &mut [Line], lowest: &mut [[Line; 2]]) {
    let add = |totals, rows: &Line, center: f32| {
        _mm512_add_epi32(totals, _mm512_madd_epi16(cast(*rows), _mm512_set1_epi32(cast(center))))
    };
    let finish = |totals: __m512i| i32x16::load_array(simd, cast(totals));
    score_batch::<_, 8, true>(
        simd,
        Codes { zero: _mm512_setzero_si512(), add, finish },
        batch,
        centers,
        scores,
        lowest,
    );
}
