//! The filters' error bounds, on data whose rounding comes close to them. Each must hold, and be worth having.

use bytemuck::Zeroable;
use fearless_simd::{f32x4, f32x16, prelude::*};
use ndarray::{Array2, array, s};

use super::oracle::{self, METRICS};
use super::tools::{Compressed, centers_of, engine, noise};
use crate::Metric;
use crate::centers::Centers;
use crate::data::{Matrix, Rows};
use crate::filter::{Form, Frame, Grouping, Panels, Scene, Search, Searcher, Sketch, SketchScratch};
use crate::kernel::lanes::index_bits;
use crate::kernel::{power_of_two, vectorized};
use crate::referee::Referee;
use crate::source::Facts;
use crate::team::Team;

/// Rows and centres.
fn hard_cases(n_features: usize) -> Vec<(Array2<f64>, Array2<f64>)> {
    let (rows, centers) = (noise((20, n_features), 1.0), noise((21, n_features), 1.0));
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
    ]
}

/// Shows `check` each hard case in each form, with the distances from each row to each centre, and whether the
/// data is of the ordinary kind, on which bounds must be close.
fn for_each_case(forms: &[Form], check: impl Fn(Scene, &Centers, &[Vec<f64>], bool)) {
    let team = &Team::alone(engine());
    for (n_features, &metric) in
        [3, 64, 200].into_iter().flat_map(|width| METRICS[..4].iter().map(move |metric| (width, metric)))
    {
        for (index, (mut data, centers)) in hard_cases(n_features).into_iter().enumerate() {
            for &form in forms {
                if form == Form::Entries {
                    data.slice_mut(s![.., n_features / 8..]).fill(0.0);
                }
                let compressed = Compressed::new(data.view());
                let rows = &Rows::new(
                    if form == Form::Entries { compressed.matrix() } else { Matrix::F64(data.view()) },
                    metric,
                    None,
                );
                let applies = match form {
                    Form::Lanes => n_features <= 64,
                    Form::Bytes => metric.is_squared(),
                    Form::Entries => rows.is_sparse(),
                    Form::Referee | Form::Floats => true,
                };
                if !applies {
                    continue;
                }
                let frame = &Facts::new(rows, None, team).unwrap().frame;
                let mut centers = centers.clone();
                if form == Form::Entries && index < 3 {
                    centers.slice_mut(s![.., n_features / 8..]).fill(0.0);
                }
                let distances = |row: &[f64]| {
                    let costs =
                        centers.rows().into_iter().map(|center| oracle::cost(metric, row, &center.to_vec()));
                    costs.map(|cost| if metric.is_squared() { cost.sqrt() } else { cost } * frame.distance_scale).collect()
                };
                let distances: Vec<_> = data.rows().into_iter().map(|row| distances(&row.to_vec())).collect();
                let sketch = &Sketch::new(form, rows, frame, index % 2 * usize::MAX, team).unwrap();
                check(
                    Scene { rows, frame, sketch, team },
                    &centers_of(centers.view()),
                    &distances,
                    index == 0,
                );
            }
        }
    }
}

/// How far a bound may lie from an ordinary distance, as a share of the largest.
fn looseness(form: Form) -> f64 {
    if form == Form::Bytes { 0.03 } else { 2e-4 }
}

#[test]
fn a_search_bounds_the_nearest_centre_and_all_others() {
    for_each_case(
        &[Form::Referee, Form::Lanes, Form::Floats, Form::Bytes, Form::Entries],
        |scene, centers, distances, ordinary| {
            let (grouping, list) =
                (Search::grouping(&scene, centers).unwrap(), Vec::from_iter(0..distances.len() as u32));
            let (mut searcher, mut referee) =
                (Searcher::default(), Referee::new(scene.rows, centers, scene.team));
            let (search, mut reported) = (Search::new(scene, centers, &grouping).unwrap(), 0);
            let outcome =
                search.nearest((&mut searcher, &mut referee), 0..list.len(), &list, |row, found| {
                    let own = distances[row][found.label as usize];
                    let mut ranked = distances[row].clone();
                    ranked.sort_by(f64::total_cmp);
                    let (upper, lower) = (f64::from(found.upper), f64::from(found.lower));
                    assert!(own == ranked[0] && upper >= own && lower <= ranked[1]);
                    let room = looseness(scene.sketch.form) * ranked[ranked.len() - 1];
                    assert!(!ordinary || (upper <= own + room && lower >= own - room));
                    reported += 1;
                });
            assert_eq!((outcome, reported), (Ok(()), list.len()));
            let most_disputes = match scene.sketch.form {
                Form::Referee => centers.len(),
                Form::Bytes => centers.len() / 3,
                _ => 1,
            };
            assert!(!ordinary || referee.evaluations as usize <= most_disputes * list.len());
        },
    );
}

#[test]
fn a_score_bounds_its_distance_from_both_sides() {
    for_each_case(&[Form::Floats, Form::Bytes, Form::Entries], |scene, centers, distances, ordinary| {
        let (grouping, list) =
            (Grouping::by_index(centers.len()).unwrap(), Vec::from_iter(0..distances.len() as u32));
        let (panels, mut scratch) =
            (Panels::new(&scene, centers, &grouping).unwrap(), SketchScratch::default());
        let coded = scene.coded(0..list.len(), &list, &mut scratch).unwrap();
        let mut scores = vec![Zeroable::zeroed(); centers.len().div_ceil(16)];
        for &row in &list {
            panels.score(&coded, &[row], 0..scores.len(), &mut scores);
            let (note, largest) =
                (&coded.notes[row as usize], distances[row as usize].iter().copied().fold(0.0, f64::max));
            for (slot, &distance) in distances[row as usize].iter().enumerate() {
                let (scores, error) = (&scores[slot / 16][0], panels.errors.as_flattened()[slot]);
                let score = scores.0[slot % 16];
                let (lower, limit, reach) = vectorized!(scene.team.cpu, simd => {
                    let lower = panels.lower_in_panel(simd, slot / 16, scores)[slot % 16];
                    let limit = panels.score_limit(panels.lower(f32x16::splat(simd, score)))[0];
                    (lower, limit, panels.reaches(simd, f32x4::splat(simd, score), f32x4::splat(simd, error), [note; 4])[0])
                });
                let (lower, upper) =
                    (f64::from(lower - note.error), f64::from(panels.upper(slot, score, note) + note.error));
                assert!(lower <= distance && distance <= upper);
                assert!(!ordinary || upper - lower <= 2.0 * looseness(scene.sketch.form) * largest);
                assert!(score <= limit && (!ordinary || limit <= score * 1.001));
                assert_eq!(reach, panels.reach(slot, score, note));
                let least_reach = upper + f64::from(note.error);
                assert!(
                    f64::from(reach) >= least_reach && (!ordinary || f64::from(reach) <= least_reach * 1.001)
                );
                if scene.rows.metric.is_squared() {
                    let length = oracle::cost(Metric::Euclidean, centers.get(slot), &scene.frame.origin)
                        .sqrt()
                        * scene.frame.scale;
                    let bound = f64::from(panels.lengths.as_flattened()[slot]);
                    assert!(bound >= length && (!ordinary || bound <= length * 1.03));
                }
            }
        }
    });
}

#[test]
fn bounds_on_a_cost_leave_room_for_the_referees_rounding() {
    for_each_case(&[Form::Referee], |scene, centers, distances, ordinary| {
        let (frame, mut referee): (&Frame, _) = (scene.frame, Referee::new(scene.rows, centers, scene.team));
        for (row, distances) in distances.iter().enumerate() {
            referee.load(row).unwrap();
            for (center, &distance) in distances.iter().enumerate() {
                let cost = referee.cost(center).unwrap();
                let (above, below) = (f64::from(frame.above(cost)), f64::from(frame.below(cost)));
                let below_same = f64::from(frame.below_same(frame.above(cost)));
                let spare = distance * power_of_two(-22);
                assert_eq!(frame.distance(cost), distance);
                assert!(above > distance + spare && below.max(below_same) < distance - spare);
                assert!(!ordinary || above - below.min(below_same) < 2e-4 * distance.max(10.0));
            }
        }
    });
}

#[test]
fn equal_centres_beyond_all_room_for_contenders() {
    let (data, team) = (noise((256, 20), 1.0), &Team::alone(engine()));
    let mut centers = Array2::from_elem((1500, 20), 0.5);
    centers.row_mut(1400).assign(&data.row(255));
    let (rows, centers) =
        (&Rows::new(Matrix::F64(data.view()), Metric::Euclidean, None), centers_of(centers.view()));
    let frame = &Facts::new(rows, None, team).unwrap().frame;
    let scene = Scene { rows, frame, sketch: &Sketch::new(Form::Bytes, rows, frame, 0, team).unwrap(), team };
    let (grouping, list) = (Search::grouping(&scene, &centers).unwrap(), Vec::from_iter(0..256));
    let (mut referee, mut judge) = (Referee::new(rows, &centers, team), Referee::new(rows, &centers, team));
    let search = Search::new(scene, &centers, &grouping).unwrap();
    let mut unbounded = 0;
    let outcome = search.nearest((&mut Searcher::default(), &mut referee), 0..256, &list, |row, found| {
        let expected = judge.load(row).and_then(|()| judge.nearest()).unwrap();
        assert_eq!(found.label as usize, expected.center);
        assert!(f64::from(found.lower) <= frame.distance(judge.runner_up(expected.center)));
        unbounded += usize::from(found.upper == f32::INFINITY);
    });
    assert!(outcome.is_ok() && unbounded > 0);
}

pub fn frame_of(data: &Array2<f64>, metric: Metric) -> Frame {
    Facts::new(&Rows::new(Matrix::F64(data.view()), metric, None), None, &Team::alone(engine()))
        .unwrap()
        .frame
}

/// Larger coordinates could overflow a sum of squares, and smaller ones would sink below the error's floor.
#[test]
fn a_frame_brings_the_farthest_row_to_two_to_the_25() {
    for [first, second] in
        [[0.0, 3.0], [0.0, -3.0], [1e9, 1e9 + 5.0], [1e9, 1e9 - 5.0], [1e9, -1e9], [-1e-90, 1e-90]]
    {
        let (frame, mut placed) = (frame_of(&array![[first], [second]], Metric::Euclidean), [0.0]);
        frame.place(&[second], &mut placed);
        assert!(
            (power_of_two(24)..=power_of_two(25)).contains(&placed[0].abs().into()),
            "{first} and {second}"
        );
    }
}

#[test]
fn float32_proves_nothing_of_a_million_terms() {
    assert_eq!([(1 << 20) - 17, (1 << 20) - 16].map(Frame::bounds_errors), [true, false]);
}

/// A term divides by its coordinates, so one that float32 cannot hold in full spoils it.
#[test]
fn canberra_trusts_no_coordinate_near_underflow() {
    for scale in [1e-60, 1.0, 1e60] {
        let frame = |small: f64, metric| frame_of(&array![[scale], [small * scale]], metric);
        let trusted = [1e-9, 1e-46].map(|small| frame(small, Metric::Canberra).slack.absolute.is_finite());
        assert_eq!(trusted, [true, false]);
        let fits = |center: f64, metric| frame(0.5, metric).place_center(&[center * scale], &mut [0.0]);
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
        let (mask, spoiled) = index_bits(count);
        let next_clean_score = f32::from_bits((1.0_f32.to_bits() | mask as u32) + 1);
        assert!(mask as usize >= count - 1);
        assert_eq!(spoiled, next_clean_score - 1.0);
    }
}
