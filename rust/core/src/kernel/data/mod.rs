//! Matrices, views, and the tables of users where they lie.

pub mod blank;
pub mod copy;
pub mod matrix;
pub mod stack;
pub mod standardized;
pub mod table;
pub mod view;
