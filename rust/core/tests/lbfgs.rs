//! L-BFGS on losses whose minima are known.

use karhunen_core::Result;
use karhunen_core::linalg::lbfgs::{Lbfgs, Problem, Value};

/// A loss in a flat space, and the diagonal of a preconditioner.
struct Flat(fn(&[f64]) -> Value, Vec<f64>);

impl Problem for Flat {
    type Point = Vec<f64>;

    fn advance(&mut self, from: &Vec<f64>, step: &[f64]) -> Result<(Vec<f64>, Value)> {
        let point = Vec::from_iter(from.iter().zip(step).map(|(x, step)| x + step));
        let value = self.0(&point);
        Ok((point, value))
    }

    fn precondition(&self, _: &Vec<f64>, vector: &mut [f64]) -> Result<()> {
        vector.iter_mut().zip(&self.1).for_each(|(x, factor)| *x *= factor);
        Ok(())
    }
}

/// Σ j x_j² for j from 1, on the unit sphere.
struct Sphere;

impl Problem for Sphere {
    type Point = Vec<f64>;

    fn advance(&mut self, from: &Vec<f64>, step: &[f64]) -> Result<(Vec<f64>, Value)> {
        let moved = Vec::from_iter(from.iter().zip(step).map(|(x, step)| x + step));
        let length = moved.iter().map(|x| x * x).sum::<f64>().sqrt();
        let point = Vec::from_iter(moved.iter().map(|x| x / length));
        let loss: f64 = point.iter().zip(1..).map(|(x, j)| f64::from(j) * x * x).sum();
        let gradient = Vec::from_iter(point.iter().zip(1..).map(|(x, j)| 2.0 * (f64::from(j) - loss) * x));
        Ok((point, Value { loss, rounding: 8.0 * f64::EPSILON * loss, gradient }))
    }
}

/// The end of a search, and its count of steps. It gives up after 200.
fn minimize(mut search: Lbfgs, problem: &mut impl Problem<Point = Vec<f64>>, start: Vec<f64>) -> (Vec<f64>, usize) {
    let (mut point, mut value) = problem.advance(&start, &vec![0.0; start.len()]).unwrap();
    let mut steps = 0;
    while steps < 200
        && value.gradient.iter().any(|x| x.abs() > 1e-10)
        && search.descend(problem, &mut point, &mut value).unwrap()
    {
        steps += 1;
    }
    (point, steps)
}

#[test]
fn rosenbrocks_valley_is_followed_to_its_end() {
    let valley = |x: &[f64]| {
        let (across, along) = (x[1] - x[0] * x[0], 1.0 - x[0]);
        let gradient = vec![-400.0 * x[0] * across - 2.0 * along, 200.0 * across];
        Value { loss: 100.0 * across * across + along * along, rounding: 0.0, gradient }
    };
    let (point, steps) = minimize(Lbfgs::new(7).rescaled(), &mut Flat(valley, vec![1.0; 2]), vec![-1.2, 1.0]);
    assert!(point.iter().all(|x| (x - 1.0).abs() < 1e-8) && steps < 60, "{point:?} after {steps}");
}

#[test]
fn an_exact_preconditioner_solves_a_quadratic_in_one_step() {
    let bowl = |x: &[f64]| Value {
        loss: x[0] * x[0] + 4096.0 * x[1] * x[1],
        rounding: 0.0,
        gradient: vec![2.0 * x[0], 8192.0 * x[1]],
    };
    assert_eq!(minimize(Lbfgs::new(7), &mut Flat(bowl, vec![0.5, 1.0 / 8192.0]), vec![3.0, 5.0]), (vec![0.0; 2], 1));
}

#[test]
fn a_search_on_the_sphere_finds_the_least_eigenvector_past_the_rounding_of_the_loss() {
    let (point, steps) = minimize(Lbfgs::new(7).rescaled().within(1.0), &mut Sphere, vec![1.0; 30]);
    assert!(point[1..].iter().all(|x| x.abs() < 1e-10) && steps < 120, "{point:?} after {steps}");
}

#[test]
fn a_search_that_finds_only_nan_stays_where_it_is() {
    let cliff =
        |x: &[f64]| Value { loss: if x[0] == 1.0 { 1.0 } else { f64::NAN }, rounding: 0.0, gradient: vec![1.0] };
    assert_eq!(minimize(Lbfgs::new(7), &mut Flat(cliff, vec![1.0]), vec![1.0]), (vec![1.0], 0));
}
