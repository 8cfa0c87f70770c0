//! The rough speeds from which tasks are sized and routes are chosen.

/// Nanoseconds that one core takes for a multiply-add within a large product.
pub const FMA_NANOS: f64 = 0.03;
/// Nanoseconds that one core takes to read and pack a cell.
pub const CELL_NANOS: f64 = 0.5;
/// The least work that repays a task of its own.
pub const TASK_NANOS: f64 = 20e3;
