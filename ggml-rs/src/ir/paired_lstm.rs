//! The workspace of [`Op::PairedLstm`](super::Op::PairedLstm): `[time + 2, 2, BLOCKS * size]`.
//!
//! Each step of each direction has a slot of [`ROWS`] rows, each with a block of `size` values for every gate. The first row
//! starts as the input's share of the gates. The others are zeros but for the two blocks named here, which a product
//! leaves as they are because those rows have no output. The first and last slots are zeros.

/// From this many rows, Metal adds to an F32 product as it writes it.
pub(crate) const ROWS: usize = 6;
pub(crate) const BLOCKS: usize = 4 * ROWS;

/// The input gate, which the forget gate follows.
pub(crate) const INPUT: usize = 0;
/// The sigmoid of twice the candidate.
pub(crate) const CANDIDATE: usize = 2;
/// The output gate, and then the step's output.
pub(crate) const OUTPUT: usize = 3;
pub(crate) const MINUS_ONE: usize = 6;
/// The cell before the step.
pub(crate) const CELL: usize = 8;
