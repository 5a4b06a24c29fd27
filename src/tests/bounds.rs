//! The filters' error bounds, on data whose rounding comes close to them. Each must hold, and
//! be worth having.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;

use fearless_simd::{f32x4, f32x16, prelude::*};
use ndarray::{Array2, array, s};

use super::oracle::{self, raw_metrics};
use super::tools::{Compressed, centers_of, config, encoding_named, noise, score_all_by_panels, search_all};
use crate::base::power_of_two;
use crate::data::{Centers, Matrix, RowSet, Rows};
use crate::exact::Referee;
use crate::exec::{Executor, blocks};
use crate::kernel::panel::{RowMeta, index_bits};
use crate::kernel::tile::{Line, TILE};
use crate::kernel::vectorized;
use crate::metric::Metric;
use crate::search::error_bounds::quantization_error;
use crate::search::settle::drop_beaten;
use crate::search::sink::shortlist::Candidate;
use crate::search::{
    EncodeScratch, EncodedRows, Encoding, Index, Scaling, SearchContext, SearchScratch, SlotOrder,
    TileCenters,
};
use crate::source::PreparedData;

/// Rows and centres.
fn hard_cases(n_features: usize) -> Vec<(Array2<f64>, Array2<f64>)> {
    let rows = noise((20, n_features), 1.0);
    let centers = noise((21, n_features), 1.0);
    let sides = Array2::from_shape_fn((21, 1), |(row, _)| if row % 2 == 0 { 1.0 } else { -1.0 });
    // After a first column of 1, each term is just over or under half a unit in the last place of the sum.
    let rounding = |small: f64| {
        let mut rows = Array2::from_elem((20, n_features), small) * sides.slice(s![..20, ..]);
        rows.column_mut(0).assign(&sides.slice(s![..20, 0]));
        rows.row_mut(0).fill(0.0);
        (rows, &centers * 1e-12)
    };
    let mut far_centers = centers.clone();
    far_centers.row_mut(3).mapv_inplace(|value| value * 1e15);
    let mut one_outlier = &rows * 1e-33;
    one_outlier.row_mut(7).fill(1.0);
    // Codes that are exact, and that lie in the direction in which a row's 16-bit codes are off by most.
    let mut exact_codes = Array2::from_elem((21, n_features), -1000.0 / 32_760.0);
    exact_codes.column_mut(0).fill(1.0);
    let along_all = |max_code: f64| {
        Array2::from_shape_fn(
            (21, n_features),
            |(_, column)| if column == 0 { 1.0 } else { -20.0 / max_code },
        )
    };
    vec![
        (rows.clone(), centers.clone()),
        // Two tight clusters far from the origin, whose coordinates round by more than their spread.
        (&rows * 1e-7 + sides.slice(s![..20, ..]), &centers * 1e-7 + &sides),
        (&rows * 1e-3 + sides.slice(s![..20, ..]), &centers * 1e-3 + &sides),
        // Centres much shorter than rows, and much longer.
        (rows.clone(), &centers * 1e-2),
        (rows.clone(), &centers * 1e4),
        (rows.clone(), far_centers),
        (rows.clone(), rows.clone()),
        // Squares that underflow, in float32 and in float64.
        (one_outlier, &centers * 1e-33),
        (&rows * 1e-162, &centers * 1e-162),
        (&rows * 1e100 + 1e103, &centers * 1e100 + 1e103),
        rounding(1.01 * power_of_two(-12)),
        rounding(0.99 * power_of_two(-12)),
        rounding(1.01 * power_of_two(-24)),
        rounding(0.99 * power_of_two(-24)),
        (rounding(0.499 / 32_760.0).0, exact_codes),
        // The same for 8-bit codes, which reach 127, or 90 on AVX2.
        (rounding(0.499 / 127.0).0, along_all(127.0)),
        (rounding(0.499 / 90.0).0, along_all(90.0)),
    ]
}

/// Shows `check` each hard case in each encoding, with the distances from each row to each centre, and
/// whether the data is of the ordinary kind, on which bounds must be close.
pub fn for_each_case(
    is_tested: fn(Encoding) -> bool,
    check: impl Fn(SearchContext, &Centers, &[Vec<f64>], bool),
) {
    let exec = &Executor::single_threaded(config());
    for (n_features, metric) in
        [3, 64, 200].into_iter().flat_map(|width| raw_metrics().map(move |metric| (width, metric)))
    {
        for (index, (data, centers)) in hard_cases(n_features).into_iter().enumerate() {
            let mut mostly_zero = data.clone();
            mostly_zero.slice_mut(s![.., n_features / 8..]).fill(0.0);
            let compressed = Compressed::new(mostly_zero.view());
            let [dense, sparse] =
                [Matrix::F64(data.view()), compressed.matrix()].map(|matrix| Rows::new(matrix, metric, None));
            for encoding in Encoding::all().filter(|&encoding| is_tested(encoding)) {
                let is_sparse = !(encoding.supports)(&dense);
                let (rows, data) = if is_sparse { (&sparse, &mostly_zero) } else { (&dense, &data) };
                if !(encoding.supports)(rows) {
                    continue;
                }
                let scaling = &PreparedData::new(rows, exec).unwrap().scaling;
                let mut centers = centers.clone();
                if is_sparse && index < 3 {
                    centers.slice_mut(s![.., n_features / 8..]).fill(0.0);
                }
                let distances = |row: &[f64]| {
                    let costs =
                        centers.rows().into_iter().map(|center| oracle::cost(metric, row, &center.to_vec()));
                    let root = |cost: f64| if metric.is_squared() { cost.sqrt() } else { cost };
                    costs.map(|cost| root(cost) * scaling.distance_scale).collect()
                };
                let distances: Vec<_> = data.rows().into_iter().map(|row| distances(&row.to_vec())).collect();
                let encoded_rows =
                    &EncodedRows::new(encoding, rows, scaling, index % 2 * usize::MAX, exec).unwrap();
                check(
                    SearchContext { rows, scaling, encoded_rows, exec },
                    &centers_of(centers.view()),
                    &distances,
                    index == 0,
                );
            }
        }
    }
}

/// How far a bound may lie from an ordinary distance, as a share of the largest.
fn looseness(encoding: Encoding) -> f64 {
    match encoding.name {
        "int16_tiles" => 5e-4,
        _ if encoding.is_quantized => 0.03,
        _ => 2e-4,
    }
}

#[test]
fn a_search_bounds_the_nearest_centre_and_all_others() {
    for_each_case(
        |_| true,
        |context, centers, distances, ordinary| {
            let evaluations = search_all(context, centers, |row, found| {
                let own = distances[row][found.label as usize];
                let mut ranked = distances[row].clone();
                ranked.sort_by(f64::total_cmp);
                let upper = f64::from(found.upper);
                let lower = f64::from(found.lower);
                assert!(own == ranked[0] && upper >= own && lower <= ranked[1]);
                let allowance = looseness(context.encoded_rows.encoding) * ranked[ranked.len() - 1];
                assert!(!ordinary || (upper <= own + allowance && lower >= own - allowance));
            });
            let max_referee_calls = match context.encoded_rows.encoding {
                Encoding::NONE => centers.len(),
                encoding if encoding.name == "int8_tiles" => centers.len() / 3,
                _ => 1,
            };
            assert!(!ordinary || evaluations as usize <= max_referee_calls * distances.len());
        },
    );
}

#[test]
fn a_score_bounds_its_distance_from_both_sides() {
    for_each_case(Encoding::has_panels, |context, centers, distances, ordinary| {
        score_all_by_panels(context, centers, |block, row, scores| {
            let meta = &block.rows.metas[row as usize];
            let largest = distances[row as usize].iter().copied().fold(0.0, f64::max);
            for (slot, &distance) in distances[row as usize].iter().enumerate() {
                let scores = &scores[slot / 16];
                let score = scores.0[slot % 16];
                let (lower, threshold) = vectorized!(context.exec.cpu, |simd| {
                    let four = |value| f32x4::splat(simd, value);
                    let lower = block.lower_in_panel(simd, slot / 16, scores)[slot % 16];
                    let threshold = block.thresholds(simd, &[0.0; 16], block.lower_bound(four(score))[0])[0];
                    (lower, threshold)
                });
                assert_eq!(lower, block.lower_bound_of(slot, score));
                let lower = f64::from(lower - meta.error);
                let upper = f64::from(block.upper_bound(slot, score, meta) + meta.error);
                assert!(lower <= distance && distance <= upper);
                assert!(
                    !ordinary || upper - lower <= 2.0 * looseness(context.encoded_rows.encoding) * largest
                );
                assert!(score <= threshold && (!ordinary || threshold <= score * 1.001));
                let cutoff = block.cutoff(slot, score, meta);
                let least_cutoff = upper + f64::from(meta.error);
                assert!(
                    f64::from(cutoff) >= least_cutoff
                        && (!ordinary || f64::from(cutoff) <= least_cutoff * 1.001)
                );
                if context.rows.metric.is_squared() {
                    let squared = oracle::cost(Metric::Euclidean, centers.get(slot), &context.scaling.origin);
                    let length = squared.sqrt() * context.scaling.scale;
                    let bound = f64::from(block.panels.lengths.as_flattened()[slot]);
                    assert!(bound >= length && (!ordinary || bound <= length * 1.03));
                }
            }
        });
    });
}

/// Shows `check` the packed centres, each row's number, its tile, and that tile's scores for all centres.
fn score_all_by_tiles(
    context: SearchContext,
    centers: &Centers,
    mut check: impl FnMut(&TileCenters, usize, &[Line], &[Line]),
) {
    let index = Index::new(context.scaling, SlotOrder::ByNumber);
    let packed = index.search(context, centers).unwrap().tiles().unwrap();
    let (mut scratch, mut scores) = (EncodeScratch::default(), vec![Line::default(); centers.len()]);
    for rows in blocks(0..context.rows.len(), TILE) {
        let tile = context.tiles(RowSet::Range(rows.clone()), &mut scratch).unwrap();
        packed
            .score_tile(
                tile,
                &Vec::from_iter(0..centers.len() as u32),
                &mut scores,
                &mut context.exec.poller(),
            )
            .unwrap();
        rows.for_each(|row| check(packed, row, tile, &scores));
    }
}

#[test]
fn a_score_at_its_threshold_proves_a_greater_distance() {
    for_each_case(Encoding::is_tiled, |context, centers, distances, _| {
        score_all_by_tiles(context, centers, |packed, row, tile, scores| {
            for (scores, &distance) in scores.iter().zip(&distances[row]) {
                let threshold = vectorized!(context.exec.cpu, |simd| {
                    packed.bounds(simd, tile).threshold(f32x16::splat(simd, (distance as f32).next_up()))
                        [row % TILE]
                });
                assert!(scores.0[row % TILE] < threshold);
            }
        });
    });
}

#[test]
fn a_difference_of_scores_bounds_the_margin_and_is_sharper_for_short_centres() {
    let sharper = Cell::new(0);
    for_each_case(
        |encoding| encoding.is_tiled() && encoding.is_quantized,
        |context, centers, distances, _| {
            score_all_by_tiles(context, centers, |packed, row, tile, scores| {
                let lane = row % TILE;
                for (a, b) in (0..centers.len()).flat_map(|a| (0..centers.len()).map(move |b| (a, b))) {
                    let scored = [a, b].map(|center| (center as u32, scores[center].0[lane]));
                    let margin = packed.margin_by_difference(tile, lane, scored);
                    assert!(margin == 0.0 || f64::from(margin) < distances[row][b] - distances[row][a]);
                    let plain = vectorized!(context.exec.cpu, |simd| {
                        let bounds = packed.bounds(simd, tile);
                        (bounds.lower(scores[b].load(simd)) - bounds.upper(scores[a].load(simd)))[lane]
                    });
                    sharper.set(sharper.get() + usize::from(margin > 0.0 && plain <= 0.0));
                }
            });
        },
    );
    assert!(sharper.get() > 50, "{sharper:?}");
}

/// The share of the room between a filter's own value and its bound that the true distance takes up.
pub fn share_used(distance: f64, value: f32, lower: f32, upper: f32) -> f64 {
    let [value, lower, upper] = [value, lower, upper].map(f64::from);
    (distance - value) / (if distance > value { upper } else { lower } - value)
}

/// For each pair of a row and a centre, [`share_used`].
fn shares_used(context: SearchContext, centers: &Centers, distances: &[Vec<f64>]) -> Vec<f64> {
    let SearchContext { rows, scaling, exec, .. } = context;
    let root = |score: f32| if scaling.metric.is_squared() { score.max(0.0).sqrt() } else { score };
    let mut shares = Vec::new();
    for (center, values) in centers.iter().enumerate() {
        // Each centre is packed alone, so that the errors of the others do not loosen its bounds.
        let alone =
            &centers_of(Array2::from_shape_fn((1, rows.n_features()), |(_, column)| values[column]).view());
        if context.encoded_rows.encoding.is_tiled() {
            score_all_by_tiles(context, alone, |packed, row, tile, scores| {
                let (score, lane) = (scores[0].0[row % TILE], row % TILE);
                let (lower, upper) = vectorized!(exec.cpu, |simd| {
                    let bounds = packed.bounds(simd, tile);
                    (bounds.lower(scores[0].load(simd))[lane], bounds.upper(scores[0].load(simd))[lane])
                });
                shares.push(share_used(distances[row][center], root(score), lower, upper));
            });
        } else {
            score_all_by_panels(context, alone, |block, row, scores| {
                let (meta, score) = (&block.rows.metas[row as usize], scores[0].0[0]);
                let lower =
                    vectorized!(exec.cpu, |simd| block.lower_in_panel(simd, 0, &scores[0])[0]) - meta.error;
                let upper = block.upper_bound(0, score, meta) + meta.error;
                shares.push(share_used(distances[row as usize][center], root(score), lower, upper));
            });
        }
    }
    shares
}

/// A bound that no case comes near could be wrong unnoticed. docs/internals/error-bounds.md quotes what this
/// prints.
#[test]
fn the_hard_cases_come_near_each_bound() {
    let nearest = RefCell::new(BTreeMap::new());
    for_each_case(
        |encoding| encoding != Encoding::NONE,
        |context, centers, distances, _| {
            let mut nearest = nearest.borrow_mut();
            let so_far = nearest.entry(context.encoded_rows.encoding.name).or_insert(0.0);
            *so_far = shares_used(context, centers, distances).into_iter().fold(*so_far, f64::max);
        },
    );
    for name in Encoding::names() {
        let (share, at_least) =
            (nearest.borrow()[name], if encoding_named(name).is_quantized { 0.9 } else { 0.25 });
        println!("{name}: {share:.4} of the bound");
        assert!((at_least..=1.0).contains(&share), "{name}");
    }
}

#[test]
fn bounds_on_a_cost_leave_room_for_the_referees_rounding() {
    for_each_case(
        |encoding| encoding == Encoding::NONE,
        |context, centers, distances, ordinary| {
            let (scaling, mut referee): (&Scaling, _) =
                (context.scaling, Referee::new(context.rows, centers, context.exec));
            for (row, distances) in distances.iter().enumerate() {
                referee.load(row).unwrap();
                for (center, &distance) in distances.iter().enumerate() {
                    let cost = referee.cost(center).unwrap();
                    let above = f64::from(scaling.upper_bound(cost));
                    let below = f64::from(scaling.lower_bound(cost));
                    let lower_from_upper = f64::from(scaling.lower_from_upper(scaling.upper_bound(cost)));
                    let spare = distance * power_of_two(-22);
                    assert_eq!(scaling.distance(cost), distance);
                    assert!(above > distance + spare && below.max(lower_from_upper) < distance - spare);
                    assert!(!ordinary || above - below.min(lower_from_upper) < 2e-4 * distance.max(10.0));
                }
            }
        },
    );
}

#[test]
fn equal_centres_beyond_all_room_for_candidates() {
    let data = noise((256, 20), 1.0);
    let exec = &Executor::single_threaded(config());
    let mut centers = Array2::from_elem((1500, 20), 0.5);
    centers.row_mut(1400).assign(&data.row(255));
    let rows = &Rows::new(Matrix::F64(data.view()), Metric::Euclidean, None);
    let centers = centers_of(centers.view());
    let scaling = &PreparedData::new(rows, exec).unwrap().scaling;
    let context = SearchContext {
        rows,
        scaling,
        encoded_rows: &EncodedRows::uncached(encoding_named("int8"), rows).unwrap(),
        exec,
    };
    let index = Index::new(scaling, SlotOrder::Fastest);
    let list = Vec::from_iter(0..256);
    let mut referee = Referee::new(rows, &centers, exec);
    let mut judge = Referee::new(rows, &centers, exec);
    let search = index.search(context, &centers).unwrap();
    let mut unbounded = 0;
    let outcome = search.nearest(&mut SearchScratch::default(), &mut referee, 0..256, &list, |row, found| {
        let expected = judge.load(row).and_then(|()| judge.nearest()).unwrap();
        assert_eq!(found.label as usize, expected.center);
        assert!(f64::from(found.lower) <= scaling.distance(judge.runner_up(expected.center)));
        unbounded += usize::from(found.upper == f32::INFINITY);
    });
    assert!(outcome.is_ok() && unbounded > 0);
}

pub fn scaling_of(data: &Array2<f64>, metric: Metric) -> Scaling {
    PreparedData::new(
        &Rows::new(Matrix::F64(data.view()), metric, None),
        &Executor::single_threaded(config()),
    )
    .unwrap()
    .scaling
}

/// Larger coordinates could overflow a sum of squares, and smaller ones would sink below the error's floor.
#[test]
fn scaling_brings_the_farthest_row_to_two_to_the_25() {
    for [first, second] in
        [[0.0, 3.0], [0.0, -3.0], [1e9, 1e9 + 5.0], [1e9, 1e9 - 5.0], [1e9, -1e9], [-1e-90, 1e-90]]
    {
        let scaling = scaling_of(&array![[first], [second]], Metric::Euclidean);
        let mut scaled = [0.0];
        scaling.apply(&[second], &mut scaled);
        assert!(
            (power_of_two(24)..=power_of_two(25)).contains(&scaled[0].abs().into()),
            "{first} and {second}"
        );
    }
}

#[test]
fn float32_proves_nothing_of_a_million_terms() {
    assert_eq!([(1 << 20) - 17, (1 << 20) - 16].map(Scaling::supports_width), [true, false]);
}

/// A term divides by its coordinates, so one that float32 cannot hold in full spoils it.
#[test]
fn canberra_trusts_no_coordinate_near_underflow() {
    for scale in [1e-60, 1.0, 1e60] {
        let scaling = |small: f64, metric| scaling_of(&array![[scale], [small * scale]], metric);
        let trusted =
            [1e-9, 1e-46].map(|small| scaling(small, Metric::Canberra).error_bound.absolute.is_finite());
        assert_eq!(trusted, [true, false]);
        let fits = |center: f64, metric| scaling(0.5, metric).apply_to_center(&[center * scale], &mut [0.0]);
        assert_eq!(
            [0.0, 1e-9, 1e-46, 1e20].map(|center| fits(center, Metric::Canberra)),
            [true, true, false, false]
        );
        assert!(fits(1e-46, Metric::Manhattan));
    }
}

#[test]
fn an_index_in_a_score_spoils_no_more_than_is_allowed_for() {
    for count in [1, 2, 5, 16, 1000] {
        let (mask, index_error) = index_bits(count);
        let next_clean_score = f32::from_bits((1.0_f32.to_bits() | mask as u32) + 1);
        assert!(mask as usize >= count - 1);
        assert_eq!(index_error, next_clean_score - 1.0);
    }
}

/// Rounding seldom comes near this bound and the next, so each is held to what its proof needs.
#[test]
fn row_metadata_covers_the_rounding_of_the_expanded_square() {
    let data = Array2::from_shape_fn((1, 1000), |(_, column)| if column < 60 { 0.5 } else { 0.0 });
    let (compressed, exec) = (Compressed::new(data.view()), &Executor::single_threaded(config()));
    let rows = &Rows::new(compressed.matrix(), Metric::Euclidean, None);
    let scaling = &PreparedData::new(rows, exec).unwrap().scaling;
    let encoded_rows = &EncodedRows::uncached(encoding_named("sparse"), rows).unwrap();
    let mut meta = RowMeta::default();
    let context = SearchContext { rows, scaling, encoded_rows, exec };
    score_all_by_panels(context, &centers_of(data.view()), |block, _, _| meta = block.rows.metas[0]);
    let l1_norm = 30.0 * scaling.scale as f32;
    let squares = l1_norm * l1_norm / 60.0;
    let rounding = 3.0 * 64.0 * f32::EPSILON;
    assert!(
        meta.squared_length <= squares * (1.0 - rounding)
            && meta.squared_length + meta.rounding_slack >= squares * (1.0 + rounding)
    );
    assert!(meta.error >= l1_norm * 2.0 * f32::EPSILON);
}

#[test]
fn the_quantization_error_covers_the_rounding_of_its_own_sum() {
    let scaling = scaling_of(&noise((2, 4096), 1.0), Metric::Euclidean);
    let error = quantization_error(fearless_simd::Fallback::new(), &scaling, &[0.0; 16], 1e12);
    assert!(error >= 1e6 * (1.0 + 4096.0 * f32::EPSILON));
}

/// Centres at -3 and 7 on a line, and a row that is encoded at 1. Within an error of 1, it may tie at 2.
#[test]
fn a_candidate_is_dropped_only_if_the_rows_error_cannot_make_a_tie() {
    for unit in [1.0 / 64.0, 1.0, 64.0] {
        let lengths = [3.0 * unit, 7.0 * unit];
        let left = |error: f32| {
            let candidate = |slot, distance: f32| Candidate {
                slot,
                lower: distance * unit,
                cutoff: (distance + 2.0 * error) * unit,
                rest_of_group: 0.0,
            };
            let mut candidates = vec![candidate(1, 6.0), candidate(0, 4.0)];
            drop_beaten(&lengths, error * unit, &mut candidates, 0);
            Vec::from_iter(candidates.iter().map(|candidate| candidate.slot))
        };
        assert_eq!((left(1.0), left(0.99)), (vec![1, 0], vec![0]));
    }
}
