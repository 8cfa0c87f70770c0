//! What every other layer runs on. It imports no other folder, and may use unsafe code.
//!
//! - [`error`]: the failures that a call can end with.
//! - [`pool`]: parallel loops, and stopping on Ctrl-C. `workers` has their threads.
//! - [`record`]: the times of a call's tasks, for the benchmarks.
//! - [`memory`]: allocation that fails with an error, within the limit that `capacity` finds.
//! - [`buffer`]: the aligned memory of a matrix.
//! - [`cost`] and [`partition`]: the estimated times by which work is cut into tasks, and the cuts.
#![allow(unsafe_code)]

pub mod buffer;
mod capacity;
pub mod cost;
pub mod error;
pub mod memory;
pub mod partition;
pub mod pool;
pub mod record;
mod workers;
