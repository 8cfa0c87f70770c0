//! The rough speeds from which tasks are sized and routes are chosen.
//!
//! Times are nanoseconds on one core, fitted to measurements. They never depend on the machine or the number of
//! threads, so the route, and with it every bit of a result, depends on the problem alone.

/// Nanoseconds that one core takes for a multiply-add within a large product.
pub const FMA_NANOS: f64 = 0.03;
/// Nanoseconds that one core takes to read and pack a cell.
pub const CELL_NANOS: f64 = 0.5;
/// The same two for bytes that are multiplied as integers.
pub const BYTE_PRODUCT_NANOS: f64 = 0.005;
pub const BYTE_NANOS: f64 = 0.15;
/// The least work that repays a task of its own.
pub const TASK_NANOS: f64 = 20e3;
/// What a fit takes however small its table, for its allocations and checks.
pub const FIT_NANOS: f64 = 3e3;
/// Up to this many vectors, reading only half of a symmetric matrix is quicker than multiplying it in tiles.
pub const SYMV_VECTORS: usize = 4;

/// The time to multiply `count` vectors with a stored symmetric matrix. For few vectors, reading it takes the most.
pub fn matrix_nanos(size: usize, count: usize) -> f64 {
    let (read, vector) = if count <= SYMV_VECTORS { (0.1, 1.5 * FMA_NANOS) } else { (0.4, FMA_NANOS) };
    size as f64 * size as f64 * (read + count as f64 * vector) + 500.0
}

/// The time of the tridiagonal solver: for the reduction, the eigenvalues, and a `few` vectors or else all.
pub fn tridiagonal_nanos(size: usize, few: Option<usize>) -> f64 {
    let n = size as f64;
    let vectors = few.map_or(0.13 * n * n * n, |k| 0.06 * k as f64 * n * (n + 8.0 * k as f64));
    0.08 * n * n * n + 20.0 * n * n + vectors
}

/// The time for each of many matrices of this `size` that are solved in SIMD lanes.
pub fn lane_solve_nanos(size: f64) -> f64 {
    30.0 + size * size * (2.0 + 0.2 * size)
}

/// The time of a Lanczos step: `apply` for the product, and two passes over a basis of `rows` by `cols`.
pub fn step_nanos(apply: f64, width: usize, rows: usize, cols: usize) -> f64 {
    apply + 2.0 * (rows + 8 * width) as f64 * cols as f64 * (0.3 + width as f64 * FMA_NANOS) + 10e3
}

/// The steps that Lanczos takes for `count` pairs of a spectrum that falls as a power law.
pub fn usual_steps(count: usize, width: usize) -> f64 {
    7.0 + 3.2 * count as f64 / width as f64
}

/// The steps that it takes on the covariance of pure noise, fitted to sizes of 300 to 3,000.
pub fn flat_steps(size: usize, count: usize, width: usize) -> f64 {
    let (size, count, width) = (size as f64, count as f64, width as f64);
    libm::cbrt(size) * (8.0 * libm::pow(width, -0.4) + libm::pow(count, 0.8) / width)
}
