//! The contract, as plainly as it can be written.

use ndarray::{Array2, ArrayView2};
use num_rational::BigRational;
use num_traits::{ToPrimitive, Zero};

use crate::metric::Metric;

pub const METRICS: [Metric; 5] =
    [Metric::Euclidean, Metric::Manhattan, Metric::Chebyshev, Metric::Canberra, Metric::Cosine];

/// The metrics that see rows as they are given.
pub fn raw_metrics() -> impl Iterator<Item = Metric> {
    METRICS.into_iter().filter(|&metric| metric != Metric::Cosine)
}

pub fn cost(metric: Metric, a: &[f64], b: &[f64]) -> f64 {
    let join = |a: f64, b: f64| if metric == Metric::Chebyshev { a.max(b) } else { a + b };
    let mut lanes = [0.0; 8];
    for (column, (x, c)) in a.iter().zip(b).enumerate() {
        let term = match metric {
            Metric::Manhattan | Metric::Chebyshev => (x - c).abs(),
            Metric::Canberra if x == c => 0.0,
            Metric::Canberra => (x - c).abs() / (x.abs() + c.abs()),
            _ => (x - c) * (x - c),
        };
        lanes[column % 8] = join(lanes[column % 8], term);
    }
    let [a, b, c, d, e, f, g, h] = lanes;
    join(join(join(a, e), join(c, g)), join(join(b, f), join(d, h)))
        / if metric == Metric::Cosine { 2.0 } else { 1.0 }
}

pub fn unit(metric: Metric, point: Vec<f64>) -> Vec<f64> {
    let length = cost(Metric::Euclidean, &point, &vec![0.0; point.len()]).sqrt();
    if metric == Metric::Cosine { point.iter().map(|value| value / length).collect() } else { point }
}

fn points(metric: Metric, array: ArrayView2<f64>) -> Vec<Vec<f64>> {
    array.rows().into_iter().map(|row| unit(metric, row.to_vec())).collect()
}

fn assign(metric: Metric, rows: &[Vec<f64>], centers: &[Vec<f64>]) -> Vec<(usize, f64)> {
    let costs = |row| centers.iter().map(move |center| cost(metric, row, center)).enumerate();
    rows.iter().map(|row| costs(row).min_by(|a, b| a.1.total_cmp(&b.1)).unwrap()).collect()
}

fn mean(rows: &[Vec<f64>], weights: &[f64], members: &[usize]) -> Vec<f64> {
    let exact = |value: f64| BigRational::from_float(value).unwrap();
    let sum = |term: &dyn Fn(usize) -> BigRational| {
        members.iter().fold(BigRational::zero(), |sum, &row| sum + term(row))
    };
    let weight = sum(&|row| exact(weights[row]));
    let column = |column: usize| sum(&|row| exact(weights[row]) * exact(rows[row][column])) / &weight;
    (0..rows[0].len()).map(|index| column(index).to_f64().unwrap()).collect()
}

/// The centres and labels after at most `passes`, and the passes taken. Under cosine, nothing may be zero.
pub fn lloyd(
    metric: Metric,
    data: ArrayView2<f64>,
    weights: &[f64],
    start: ArrayView2<f64>,
    passes: usize,
) -> (Array2<f64>, Vec<i32>, usize) {
    let rows = points(metric, data);
    let mut states = vec![points(metric, start)];
    while states.len() <= passes && !states[..states.len() - 1].contains(&states[states.len() - 1]) {
        let mut centers = states[states.len() - 1].clone();
        let found = assign(metric, &rows, &centers);
        let mut members = vec![Vec::new(); centers.len()];
        let mut active: Vec<usize> = (0..rows.len()).filter(|&row| weights[row] > 0.0).collect();
        active.iter().for_each(|&row| members[found[row].0].push(row));
        active.sort_by(|&a, &b| found[b].1.total_cmp(&found[a].1));
        let mut costliest = active.into_iter().filter(|&row| found[row].1 > 0.0);
        for cluster in 0..centers.len() {
            if members[cluster].is_empty()
                && let Some(row) = costliest.find(|&row| members[found[row].0].len() > 1)
            {
                members[found[row].0].retain(|&member| member != row);
                members[cluster].push(row);
            }
        }
        for (center, members) in centers.iter_mut().zip(&members).filter(|(_, members)| !members.is_empty()) {
            *center = unit(metric, mean(&rows, weights, members));
        }
        states.push(centers);
    }
    let centers = &states[states.len() - 1];
    let labels = assign(metric, &rows, centers).iter().map(|&(label, _)| label as i32).collect();
    (Array2::from_shape_vec(start.dim(), centers.concat()).unwrap(), labels, states.len() - 1)
}
