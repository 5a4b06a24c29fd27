//! Whole fits and seedings on every back end, with every bound audited.

use ndarray::{Array2, Axis, s};
use proptest::prelude::*;
use proptest::sample::select;

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use super::oracle::{self, METRICS};
use super::tools::{centers_of, config, fit_matrix, fit_source, noise, seeded, with_source};
use crate::api::call::Call;
use crate::api::kmeans::KMeans;
use crate::assign::algorithm::Algorithm::{
    Auto, Drake, Elkan, Elkan8, Hamerly, KdTree, Lloyd, PKMeans, Tiles, Verlet, Yinyang,
};
use crate::data::Matrix;
use crate::exec::{CheckMode, RuntimeConfig};
use crate::kernel::Cpu;
use crate::metric::Metric;
use crate::search::{Encoding, Index, SlotOrder};

#[derive(Clone, Copy, Debug)]
enum Kind {
    Blobs,
    Ties,
    OneUlpApart,
    Offset,
    MixedScales,
    HeavyTails,
    EdgeOfCodes,
}

const KINDS: [Kind; 7] = [
    Kind::Blobs,
    Kind::Ties,
    Kind::OneUlpApart,
    Kind::Offset,
    Kind::MixedScales,
    Kind::HeavyTails,
    Kind::EdgeOfCodes,
];

/// The first column is positive, so that no row or mean is zero.
fn rows(kind: Kind, shape: (usize, usize), rng: &mut StdRng) -> Array2<f64> {
    Array2::from_shape_fn(shape, |(row, column)| {
        let noise = rng.random_range(0.01..1.0_f64);
        let small = f64::from(rng.random_range(1..4));
        let blob = ((row % 5 + 1) * (column + 3) % 7) as f64 + noise;
        let sign = if column > 0 && rng.random() { -1.0 } else { 1.0 };
        match kind {
            Kind::Blobs => blob,
            Kind::Ties => small * sign,
            Kind::OneUlpApart => [small.next_down(), small, small.next_up()][rng.random_range(0..3)],
            Kind::Offset => blob + 1e11,
            Kind::MixedScales => blob * 1e3_f64.powi(column as i32 % 7 - 3),
            Kind::HeavyTails => sign / noise.powi(4),
            Kind::EdgeOfCodes => sign,
        }
    })
}

proptest! {
    #![proptest_config(seeded(120))]

    #[test]
    fn every_path_equals_the_oracle(
        kind in select(&KINDS[..]),
        metric in select(&METRICS[..]),
        n_features in select(&[1, 2, 3, 4, 7, 13, 16, 17, 40, 70][..]),
        k in select(&[1, 2, 5, 17, 50][..]),
        weighted: bool,
        codec in proptest::option::of(select(Vec::from_iter(Encoding::names()))),
        seed: u64,
    ) {
        let mut rng = StdRng::seed_from_u64(seed);
        let data = rows(kind, (rng.random_range(k..100), n_features), &mut rng);
        let weight = |row| if weighted && row > 0 { f64::from(rng.random_range(0..4)) * 0.3 } else { 1.0 };
        let weights: Vec<f64> = (0..data.nrows()).map(weight).collect();
        let start = data.select(Axis(0), &Vec::from_iter((0..k).map(|_| rng.random_range(0..data.nrows()))));
        let expected = oracle::lloyd(metric, data.view(), &weights, start.view(), 4);
        for cpu in Cpu::available() {
            for algorithm in [Auto, Lloyd, Hamerly, PKMeans, Elkan, Elkan8, Drake, Verlet, Yinyang, KdTree, Tiles] {
                if algorithm == KdTree && n_features > 4 {
                    continue;
                }
                let kmeans = KMeans::new(k).metric(metric).algorithm(algorithm);
                let kmeans = kmeans.start(start.view()).max_iter(4).tol(0.0);
                let config = RuntimeConfig { cpu, check: CheckMode::Audit, codec };
                let matrix = Matrix::F64(data.view());
                let fit = fit_matrix(&kmeans, config, matrix, weighted.then_some(&weights))?;
                let found = (fit.centers, bytemuck::cast_vec(fit.labels), fit.passes);
                prop_assert_eq!(&found, &expected, "{:?} on {}", algorithm, cpu.name());
            }
        }
    }
}

#[test]
fn seeding_and_threads_equal_the_referee_alone() {
    let mut rng = StdRng::seed_from_u64(0);
    for (kind, (n_features, k)) in
        KINDS.into_iter().zip([(70, 60), (2, 64), (13, 9), (3, 12), (40, 20), (90, 40), (100, 33)])
    {
        let data = rows(kind, (2500, n_features), &mut rng).mapv(|value| value as f32);
        let fit = |cpu, check, codec, n_threads| {
            let kmeans = KMeans::new(k).max_iter(6).n_threads(n_threads);
            fit_matrix(&kmeans, RuntimeConfig { cpu, check, codec }, Matrix::F32(data.view()), None).unwrap()
        };
        let expected = fit(Cpu::best(None).unwrap(), CheckMode::Referee, None, 1);
        for (cpu, n_threads) in Cpu::available().zip([2, 1].into_iter().cycle()) {
            assert_eq!(fit(cpu, CheckMode::Off, None, n_threads), expected, "{kind:?} on {}", cpu.name());
        }
        assert_eq!(fit(config().cpu, CheckMode::Simulate, None, 37), expected, "{kind:?} on 37 threads");
        for codec in Encoding::names() {
            assert_eq!(fit(config().cpu, CheckMode::Off, Some(codec), 2), expected, "{kind:?} with {codec}");
        }
    }
}

/// Half gaps need 128 rows to a centre, and tightening 64 centres, which the cases above never have.
#[test]
fn hamerlys_half_gaps_and_tightening_equal_the_oracle() {
    let mut rng = StdRng::seed_from_u64(0);
    let config = RuntimeConfig { check: CheckMode::Audit, ..config() };
    for (kind, metric) in KINDS.into_iter().zip(METRICS.into_iter().cycle()) {
        for (n_rows, n_features, k) in [(700, 2, 5), (150, 70, 64)] {
            let data = rows(kind, (n_rows, n_features), &mut rng);
            let start = data.select(Axis(0), &Vec::from_iter(0..k));
            let kmeans = KMeans::new(k).metric(metric).algorithm(Hamerly).start(start.view());
            let fit =
                fit_matrix(&kmeans.max_iter(4).tol(0.0), config, Matrix::F64(data.view()), None).unwrap();
            let expected = oracle::lloyd(metric, data.view(), &vec![1.0; n_rows], start.view(), 4);
            assert_eq!((fit.centers, bytemuck::cast_vec(fit.labels), fit.passes), expected, "{kind:?}");
        }
    }
}

/// 128 centres make tiles sort their rows before the second pass, which then has its margins from the gaps.
#[test]
fn tiles_sorted_by_label_equal_the_referee_alone() {
    let mut rng = StdRng::seed_from_u64(0);
    let cpus = Vec::from_iter(Cpu::available());
    for (index, (kind, metric)) in KINDS.into_iter().zip(METRICS.into_iter().cycle()).enumerate() {
        let data = rows(kind, (1500, [70, 3, 12][index % 3]), &mut rng);
        let kmeans = KMeans::new(128).metric(metric).algorithm(Tiles).max_iter(4).tol(0.0);
        let kmeans = kmeans.start((data.select(Axis(0), &Vec::from_iter(0..128)) * 1.01).view());
        let fit = |check| {
            let config = RuntimeConfig { cpu: cpus[index % cpus.len()], check, codec: None };
            Call { config, ..kmeans.call()? }.with_source(Matrix::F64(data.view()), None, |source| {
                Ok((fit_source(&kmeans, source)?, source.diagnostics().unwrap().sorted_by_label))
            })
        };
        assert_eq!(fit(CheckMode::Audit).unwrap(), (fit(CheckMode::Referee).unwrap().0, true), "{kind:?}");
    }
}

/// The rows suit neither layout's codes, and are many and wide enough for the timed trial.
#[test]
fn a_pinned_codec_is_neither_timed_nor_dropped() {
    let mut data = rows(Kind::Blobs, (4096, 64), &mut StdRng::seed_from_u64(0));
    data.column_mut(0).mapv_inplace(|value| value.floor() * 1e5);
    let kmeans = KMeans::new(128).start(data.select(Axis(0), &Vec::from_iter(0..128)).view()).max_iter(2);
    let chosen = |codec| {
        let call = Call { config: RuntimeConfig { codec, ..config() }, ..kmeans.call().unwrap() };
        let encoding = call.with_source(Matrix::F64(data.view()), None, |source| {
            fit_source(&kmeans, source)?;
            Ok(source.diagnostics().unwrap().encoding)
        });
        encoding.unwrap()
    };
    assert!(!chosen(None).is_quantized);
    for name in Encoding::names().filter(|&name| name != "sparse") {
        assert_eq!(chosen(Some(name)).name, name);
    }
}

#[test]
fn zero_rows_under_cosine_count_against_no_codec() {
    let mut data = noise((600, 40), 1.0);
    let lengths = data.map_axis(Axis(1), |row| row.dot(&row).sqrt()).insert_axis(Axis(1));
    let centers = &centers_of((&data / &lengths).slice(s![..30, ..]));
    data.slice_mut(s![300.., ..]).fill(0.0);
    let encoding = with_source(&KMeans::new(30).metric(Metric::Cosine), Matrix::F64(data.view()), |source| {
        let index = &Index::new(source.scaling, SlotOrder::ByNumber);
        Ok(source.seeder().search(index, centers)?.context.encoded_rows.encoding)
    });
    assert!(encoding.unwrap().is_quantized);
}
