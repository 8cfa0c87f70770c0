//! The fits, one folder for each kind of data.
//!
//! [`dense`] is the ordinary fit, and imports none of the others. [`sparse`] feeds it sparse rows, [`pairwise`] a sum
//! over pairs of rows, and [`missing`] the expected moments of rows with gaps. [`batch`] makes many fits at once, and
//! [`tensor`] fits terms of rank one to an array. [`robust`] leaves out outliers, and [`mixed`] takes categories too.
//! All may import `model` and the layers below that.

pub mod batch;
pub mod dense;
pub mod missing;
pub mod mixed;
pub mod pairwise;
pub mod robust;
pub mod sparse;
pub mod tensor;
