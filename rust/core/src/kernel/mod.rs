//! SIMD loops, threads and memory, behind safe interfaces. All unsafe code of this crate is here.
//!
//! A product is three layers: `squares` reads a block of a [`table`], standardising it on the way; [`pack`] stores it in
//! a panel that [`tile`] multiplies, or [`thin`] multiplies it at once with a few vectors; [`product`], [`passes`],
//! [`scores`], [`covariance`] and [`combine`] cut the work into blocks and tasks. [`blend`] and [`dots`] multiply a
//! few vectors with long [`lines`] as those lie, and [`linear`] does the standardising around them.
#![allow(unsafe_code)]

pub mod ahead;
pub mod band;
pub mod blank;
pub mod blend;
pub mod blocks;
pub mod combine;
pub mod conditional;
pub mod covariance;
pub mod dots;
pub mod exchange;
pub mod expectation;
pub mod falloff;
pub mod gappy;
pub mod interleave;
pub mod lane_products;
pub mod lanes;
pub mod linear;
pub mod lines;
pub mod long;
pub mod matrix;
pub mod memory;
pub mod narrow;
mod operand;
pub mod pack;
pub mod pairs;
pub mod passes;
pub mod pool;
pub mod precision;
pub mod prefetch;
pub mod product;
mod registers;
pub mod rows;
pub mod scores;
pub mod simd;
pub mod sparse;
mod squares;
pub mod stack;
mod stage;
pub mod streams;
pub mod symmetric;
pub mod table;
pub mod thin;
pub mod tile;
pub mod twofold;
pub mod vector;
mod view;
