//! Every kernel, on every back end, at every length and tail, against plain scalar code.

use std::array::from_fn;

use bytemuck::cast_slice;
use ndarray::{Array2, s};
use rand::prelude::*;

use super::oracle::{self, METRICS, raw_metrics};
use super::tools::{centers_of, config, score_all_by_panels, search_all};
use crate::data::{Centers, Matrix, RowReader, RowSet, Rows};
use crate::exec::{Executor, RuntimeConfig};
use crate::kernel::float64::{self, Points, padded};
use crate::kernel::int8::quantize::{offset_product, quantize_center, quantize_row};
use crate::kernel::int8::{MAX_INT8_FEATURES, PanelJob, Quad};
use crate::kernel::int16;
use crate::kernel::pairs::PairJob;
use crate::kernel::products::products;
use crate::kernel::scan::{IndexList, lookup, table_len};
use crate::kernel::tile::{Batch, CenterWords, HEADER, Line, QUANT_STEP, SQUARED_LENGTH, TILE, Visit};
use crate::kernel::{Cpu, Lookahead, vectorized};
use crate::search::{EncodedRows, Encoding, PairCenters, SearchContext};
use crate::source::PreparedData;

fn lengths() -> impl Iterator<Item = usize> {
    (1..=70).chain([127, 128, 129, 300])
}

fn random(shape: (usize, usize)) -> Array2<f64> {
    let mut rng = StdRng::seed_from_u64(shape.1 as u64);
    Array2::from_shape_simple_fn(shape, || {
        if rng.random_ratio(1, 9) { 0.0 } else { rng.random_range(-3.0..5.0) }
    })
}

#[test]
fn the_back_ends_are_those_of_the_processor() {
    let names: Vec<_> = Cpu::available().map(Cpu::name).collect();
    println!("back ends: {names:?}");
    assert_eq!(names.last(), Some(&"portable"));
    assert_eq!(names.contains(&"neon"), cfg!(target_arch = "aarch64"));
    assert_eq!(Cpu::best(Some("portable")).unwrap().name(), "portable");
}

#[test]
fn the_referee_has_the_bits_of_the_contract() {
    for (cpu, n_features) in Cpu::available().flat_map(|cpu| lengths().map(move |length| (cpu, length))) {
        let points = centers_of(random((1 + n_features % 19, n_features)).view());
        for metric in METRICS {
            let expected =
                Vec::from_iter(points.iter().map(|point| oracle::cost(metric, point, points.get(0))));
            let one_by_one = points.iter().map(|point| float64::cost(cpu, metric, point, points.get(0)));
            assert_eq!(Vec::from_iter(one_by_one), expected);
            for layout in [
                points.points().unwrap(),
                Points::Padded { values: points.values(), stride: points.stride() },
            ] {
                let mut costs = vec![0.0; padded(points.len())];
                float64::costs_to(cpu, metric, layout, points.get(0), &mut costs);
                assert_eq!(costs[..points.len()], expected);
            }
        }
    }
}

#[test]
fn rows_read_where_they_lie_cost_the_bits_of_the_contract() {
    for (cpu, n_features) in Cpu::available().flat_map(|cpu| lengths().map(move |length| (cpu, length))) {
        let exec = Executor::single_threaded(RuntimeConfig { cpu, ..config() });
        let mut narrow = random((40, n_features)).mapv(|value| value as f32);
        let centers = centers_of(narrow.mapv(f64::from).view());
        // A read that runs into the next row must not show.
        narrow.row_mut(8).fill(f32::NAN);
        let wide = narrow.mapv(f64::from);
        let list = Vec::from_iter((0..40).rev().filter(|&row| row != 8));
        let labels = Vec::from_iter(0..39);
        let columns = wide.t().as_standard_layout().into_owned();
        for (matrix, metric) in
            [Matrix::F32(narrow.view()), Matrix::F64(wide.view()), Matrix::F64(columns.t())]
                .into_iter()
                .cycle()
                .zip(METRICS)
        {
            let mut costs = [0.0; 39];
            let rows = Rows::new(matrix, metric, None);
            let outcome = RowReader::default().read(
                cpu,
                &rows,
                RowSet::List(&list),
                &mut exec.poller(),
                |part, points| {
                    float64::costs_to_own(
                        cpu,
                        metric,
                        points,
                        centers.values(),
                        &labels[part.clone()],
                        &mut costs[part],
                    );
                    Ok(())
                },
            );
            let cost = |(&row, center)| oracle::cost(metric, centers.get(row as usize), center);
            assert_eq!(
                (outcome, costs.to_vec()),
                (Ok(()), list.iter().zip(centers.iter()).map(cost).collect())
            );
        }
    }
}

/// Points whose codes are at the ends of their range, or all in one pair of bytes, or anywhere.
fn awkward_point(index: usize, len: usize, rng: &mut StdRng) -> Vec<f32> {
    let value = |column: usize| match index % 6 {
        _ if column >= len => 0.0,
        0 => 1.0,
        1 => -1.0,
        2 => f32::from(column % 32 < 2),
        3 => -f32::from(column % 4 < 2),
        4 => *[-1.0, 1.0].choose(rng).unwrap(),
        _ => rng.random_range(-1.0..1.0),
    };
    (0..len.next_multiple_of(16)).map(value).collect()
}

/// Every back end, and AMX's blocking over tile operations in plain Rust.
fn int8_back_ends() -> impl Iterator<Item = Cpu> {
    Cpu::available().chain([config().cpu.with_scalar_amx()])
}

/// Encoded rows and centres, and the products of their codes.
struct Codes {
    stride: usize,
    rows: Vec<Quad>,
    centers: Vec<Vec<Quad>>,
    products: Vec<Vec<i32>>,
}

impl Codes {
    fn new(cpu: Cpu, len: usize, (n_rows, n_centers): (usize, usize), rng: &mut StdRng) -> Self {
        let (format, stride) = (cpu.int8.format(), len.next_multiple_of(16) / 4);
        // What lies beyond a row must not show in its products.
        let mut rows = vec![[-7; 4]; n_rows * stride + 12];
        let mut centers = vec![vec![[-7; 4]; format.center_words(stride)]; n_centers];
        for (index, row) in rows.chunks_exact_mut(stride).take(n_rows).enumerate() {
            let point = awkward_point(index, len, rng);
            vectorized!(cpu, |simd| quantize_row(simd, format, &point, row, &mut []));
        }
        for (index, center) in centers.iter_mut().enumerate() {
            let point = awkward_point(index, len, rng);
            vectorized!(cpu, |simd| quantize_center(simd, format, &point, center));
        }
        let product = |row: &[Quad], center: &[Quad]| -> i32 {
            let codes = row.as_flattened().iter().map(|byte| byte.wrapping_sub(format.offset as i8));
            codes.zip(center.as_flattened()).map(|(a, &b)| i32::from(a) * i32::from(b)).sum()
        };
        let of_row = |row| centers.iter().map(|center| product(row, center)).collect();
        let products = rows.chunks(stride).take(n_rows).map(of_row).collect();
        Self { stride, rows, centers, products }
    }

    fn check_panels(&self, cpu: Cpu, rows: &[u32], lanes: usize) {
        let (stride, depth) = (self.stride, self.centers[0].len());
        let lines =
            |panel: &[Vec<Quad>]| Vec::from_iter((0..depth).map(|word| from_fn(|lane| panel[lane][word])));
        let panels = &Vec::from_iter(self.centers.chunks(16).flat_map(lines));
        let products = &mut vec![[-7; 16]; self.centers.len() / 16 * lanes];
        cpu.int8.panel_products(PanelJob {
            words: &self.rows,
            stride,
            len: stride,
            rows,
            lanes,
            panels,
            depth,
            products,
            next: panels,
        });
        for (lane, &row) in rows.iter().enumerate() {
            let found = products.iter().skip(lane).step_by(lanes).flatten();
            assert!(found.eq(&self.products[row as usize]), "{stride} words of {rows:?} on {}", cpu.name());
        }
    }

    fn check_pairs(&self, cpu: Cpu, rows: &[u32], centers: &[u32]) {
        let center_lines = self.stride.div_ceil(16);
        let lines = self.centers.iter().flat_map(|center| &center.as_chunks().0[..center_lines]);
        let center_words = &Vec::from_iter(lines.copied());
        let job = PairJob {
            row_words: &self.rows,
            row_stride: self.stride,
            center_words,
            center_lines,
            rows,
            centers,
        };
        let mut products = vec![0; rows.len()];
        cpu.int8.pair_products(job, &mut products);
        for ((&row, &center), product) in rows.iter().zip(centers).zip(products) {
            let offset = offset_product(cpu.int8.format(), &self.centers[center as usize][..self.stride]);
            assert_eq!(product - offset, self.products[row as usize][center as usize], "{}", cpu.name());
        }
    }
}

/// The rows are consecutive or scattered, and fill a batch or any part of one. The widths end anywhere in a
/// cache line, and the longer ones take several of AMX's gathered parts.
#[test]
fn int8_products_are_exact() {
    let rng = &mut StdRng::seed_from_u64(0);
    for cpu in int8_back_ends() {
        let widths =
            (1..=20).map(|words| 16 * words - words % 3).chain([1024, 1040, 2200, MAX_INT8_FEATURES]);
        for (index, len) in widths.enumerate() {
            let n_centers = if len == MAX_INT8_FEATURES { 16 } else { 16 * (1 + index % 9) };
            let codes = Codes::new(cpu, len, (18, n_centers), rng);
            let scattered = Vec::from_iter((0..18).rev().filter(|row| row % 9 != 4));
            codes.check_panels(cpu, &Vec::from_iter(2..18), 16);
            codes.check_panels(cpu, &scattered, 16);
            codes.check_panels(cpu, &scattered[..1 + index % 16], 16);
            codes.check_panels(cpu, &[17], 1);
            let rows = Vec::from_iter((0..36 + index as u32 % 4).map(|pair| 17 - pair / 6));
            codes.check_pairs(cpu, &rows, &Vec::from_iter((0..rows.len() as u32).map(|pair| pair % 6 + 9)));
        }
    }
}

/// The sum over chunks, in 64 bits, which show any overflow of 32.
fn int16_product(row: &[[i16; 2]], center: &[f32]) -> f64 {
    let center: &[i16] = cast_slice(&center[HEADER..]);
    row.as_flattened().iter().zip(center).map(|(&a, &b)| i64::from(a) * i64::from(b)).sum::<i64>() as f64
}

#[test]
fn int16_scores_are_those_of_exact_products() {
    let mut rng = StdRng::seed_from_u64(0);
    for (cpu, len) in Cpu::available().flat_map(|cpu| lengths().chain([1000]).map(move |len| (cpu, len))) {
        let points = Vec::from_iter((0..TILE).map(|index| awkward_point(index, len, &mut rng)));
        let features =
            (0..len.next_multiple_of(2)).map(|feature| Line(from_fn(|lane| points[lane][feature])));
        let features = Vec::from_iter(features);
        let mut tile = vec![Line::default(); HEADER + features.len() / 2];
        let stride = HEADER + points[0].len() / 2;
        let mut words = vec![0.0; TILE * stride];
        vectorized!(cpu, |simd| {
            int16::quantize_tile(simd, &features, 1.0, &mut tile, &mut Lookahead::idle());
            for (point, words) in points.iter().zip(words.chunks_mut(stride)) {
                int16::quantize_center(simd, point, words);
            }
        });
        let centers = CenterWords { words: &words, stride };
        let candidates = &Vec::from_iter((0..1 + len as u32 % 16).rev());
        // A pair of visits, and one alone.
        let visits = &[Visit { tile: 0, ahead: 0, start: 0, end: candidates.len() as u32 }; 3];
        let mut scores = vec![Line::default(); 3 * candidates.len()];
        let mut lowest = [[Line::default(); 2]; 3];
        int16::score(
            cpu,
            Batch { tiles: &tile, stride: tile.len(), visits, candidates },
            centers,
            &mut scores,
            &mut lowest,
        );
        for (lane, point) in points.iter().enumerate() {
            let codes =
                Vec::from_iter(tile[HEADER..].iter().map(|line| bytemuck::cast::<_, [i16; 2]>(line.0[lane])));
            let step = f64::from(tile[QUANT_STEP].0[lane]);
            for (&code, &value) in codes.as_flattened().iter().zip(point) {
                assert!((f64::from(code) - f64::from(value) / step).abs() <= 0.504);
            }
            for (&center, scores) in candidates.iter().cycle().zip(&scores) {
                let center = centers.get(center);
                let lengths = f64::from(tile[SQUARED_LENGTH].0[lane]) + f64::from(center[SQUARED_LENGTH]);
                let expected = lengths + step * f64::from(center[QUANT_STEP]) * int16_product(&codes, center);
                assert!(
                    (f64::from(scores.0[lane]) - expected).abs() <= 1e-6 * lengths,
                    "{len} on {}",
                    cpu.name()
                );
            }
            let mut ranked =
                Vec::from_iter(scores[..candidates.len()].iter().map(|line| line.0[lane]).chain([f32::MAX]));
            ranked.sort_by(f32::total_cmp);
            assert!(lowest.iter().all(|two| two.map(|line| line.0[lane]) == ranked[..2]));
        }
    }
}

/// Shows `check` a search context in each encoding, with centres and the true distances from
/// each row to them.
fn for_each_context(is_tested: fn(Encoding) -> bool, check: impl Fn(SearchContext, &Centers, &[Vec<f64>])) {
    for (cpu, n_features) in Cpu::available().flat_map(|cpu| lengths().map(move |length| (cpu, length))) {
        let n_rows = 1 + n_features % 37;
        let exec = &Executor::single_threaded(RuntimeConfig { cpu, ..config() });
        let points = random((n_rows + 1 + n_features * 7 % 67, n_features));
        let data = points.slice(s![..n_rows, ..]);
        let centers = points.slice(s![n_rows.., ..]);
        let centers = centers_of(centers);
        for metric in raw_metrics() {
            let rows = &Rows::new(Matrix::F64(data), metric, None);
            let scaling = &PreparedData::new(rows, exec).unwrap().scaling;
            let distances = |row: &[f64]| {
                centers.iter().map(|center| scaling.distance(oracle::cost(metric, row, center))).collect()
            };
            let distances: Vec<_> = data.rows().into_iter().map(|row| distances(&row.to_vec())).collect();
            for encoding in
                Encoding::all().filter(|&encoding| is_tested(encoding) && (encoding.supports)(rows))
            {
                let encoded_rows =
                    &EncodedRows::new(encoding, rows, scaling, n_features % 2 * usize::MAX, exec).unwrap();
                check(SearchContext { rows, scaling, encoded_rows, exec }, &centers, &distances);
            }
        }
    }
}

#[test]
fn every_search_finds_the_nearest_centre_and_true_bounds() {
    for_each_context(
        |_| true,
        |context, centers, distances| {
            search_all(context, centers, |row, found| {
                let mut ranked: Vec<(f64, u32)> = distances[row].iter().copied().zip(0..).collect();
                ranked.sort_by(|a, b| a.0.total_cmp(&b.0));
                assert_eq!(found.label, ranked[0].1);
                assert!(f64::from(found.upper) >= ranked[0].0);
                assert!(ranked.get(1).is_none_or(|second| f64::from(found.lower) <= second.0));
            });
        },
    );
}

#[test]
fn panels_and_pairs_bound_every_distance_closely() {
    for_each_context(Encoding::has_panels, |context, centers, distances| {
        let mut pair_centers = None;
        score_all_by_panels(context, centers, |block, row, scores| {
            let pair_centers =
                pair_centers.get_or_insert_with(|| PairCenters::new(&context, block.panels).unwrap());
            assert_eq!(pair_centers.is_some(), context.encoded_rows.encoding.scores_pairs());
            let meta = &block.rows.metas[row as usize];
            for (slot, &distance) in distances[row as usize].iter().enumerate() {
                let paired = pair_centers.as_ref().map(|pair_centers| {
                    // The pair takes each place in a whole four and in the rest, among pairs of any row.
                    let (mut rows, mut slots, mut scores) = ([row / 2; 7], [0; 7], [0.0; 7]);
                    let len = 1 + slot % 7;
                    let place = row as usize % len;
                    (rows[place], slots[place]) = (row, slot as u32);
                    pair_centers.score(block, &rows[..len], &slots[..len], &mut scores[..len]);
                    scores[place]
                });
                for score in paired.into_iter().chain([scores[slot / 16].0[slot % 16]]) {
                    let excess = f64::from(block.upper_bound(slot, score, meta) + meta.error) - distance;
                    let error = f64::from(
                        block.panels.errors.as_flattened()[slot] + meta.error + meta.rounding_slack.sqrt(),
                    );
                    assert!((0.0..=2.0 * error + 1e-3 * distance).contains(&excess));
                }
            }
        });
    });
}

/// Points are read without a bounds check each.
#[test]
fn pairs_past_the_last_row_or_centre_are_refused() {
    let is_accepted = |rows: &[u32], centers: &[u32]| {
        let (row_words, center_words) = (&[0_u32; 28], &[[0; 16]; 3]);
        let job = PairJob { row_words, row_stride: 12, center_words, center_lines: 1, rows, centers };
        std::panic::catch_unwind(|| job.for_each_four(&mut vec![0; rows.len()], |_, _| [1; 4])).is_ok()
    };
    assert!(is_accepted(&[], &[]) && is_accepted(&[1; 5], &[2; 5]));
    for place in 0..5 {
        let only = |number| from_fn::<_, 5, _>(|pair| if pair == place { number } else { 0 });
        assert!(!is_accepted(&only(2), &[0; 5]) && !is_accepted(&[0; 5], &only(3)));
    }
}

#[test]
fn scans_look_up_and_list() {
    for cpu in Cpu::available() {
        for count in 1..70 {
            let table: Vec<f32> = (0..table_len(count)).map(|index| index as f32 + 0.5).collect();
            let indices: [u32; 16] = from_fn(|lane| ((lane * 7 + 3) % count) as u32);
            let found: [f32; 16] = vectorized!(cpu, |simd| lookup(simd, &table, &indices).into());
            assert_eq!(found, indices.map(|index| table[index as usize]));
        }
        let mut list = IndexList::default();
        for bits in 0..=u16::MAX {
            list.reset(16).unwrap();
            vectorized!(cpu, |simd| list.push_bits(simd, 100, bits));
            assert!(list.iter().copied().eq((100..116).filter(|row| bits >> (row - 100) & 1 == 1)));
        }
    }
}

#[test]
fn products_are_the_dot_products_of_all_pairs() {
    for (cpu, n_features) in
        Cpu::available().flat_map(|cpu| [1, 7, 191, 192, 193, 400].map(|length| (cpu, length)))
    {
        for (n_rows, n_points) in [(1, 1), (6, 8), (7, 9), (17, 24)] {
            // Small integers have exact products, fused or not.
            let data = random((n_rows + n_points, n_features)).round();
            let (rows, points) = data.view().split_at(ndarray::Axis(0), n_rows);
            let (mut panels, mut found) = (Vec::new(), vec![[f64::NAN; 8]; n_rows * n_points.div_ceil(8)]);
            float64::transpose(points.as_slice().unwrap(), n_features, n_features, &mut panels).unwrap();
            products(cpu, rows.as_slice().unwrap(), &panels, n_features, &mut found);
            for (found, expected) in found.chunks(n_points.div_ceil(8)).zip(rows.dot(&points.t()).rows()) {
                assert_eq!(found.as_flattened()[..n_points], expected.to_vec());
            }
        }
    }
}
