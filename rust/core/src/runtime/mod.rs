//! Errors, threads, memory, and the costs by which work is cut up.
#![allow(unsafe_code)]

pub mod cost;
pub mod error;
pub mod memory;
pub mod partition;
pub mod pool;
