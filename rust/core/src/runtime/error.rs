//! What can go wrong, in the words that the user will read.

/// The result of anything that can fail.
pub type Result<T> = std::result::Result<T, Error>;

/// A failure. Each message names the cause and, where there is one, the remedy.
#[derive(Debug, Clone, PartialEq)]
pub enum Error {
    /// A cell holds NaN (`missing`) or infinity. The caller words it, for only the caller knows the columns' names.
    NotFinite { row: usize, column: usize, missing: bool },
    /// An argument that cannot be used.
    Invalid(String),
    /// A request that does not fit in memory.
    Memory(String),
    /// An iteration that ended without meeting its check.
    Convergence(String),
    /// The hook of [`crate::runtime::pool::on_interrupt`] asked to stop.
    Interrupted,
}

/// Returns an [`Error::Invalid`] with the formatted message unless the condition holds.
macro_rules! require {
    ($condition:expr, $($message:tt)+) => {
        let holds: bool = $condition;
        if !holds {
            return Err($crate::Error::Invalid(format!($($message)+)));
        }
    };
}
pub(crate) use require;
