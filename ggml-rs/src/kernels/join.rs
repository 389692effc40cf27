//! Concatenation, which ggml does one value at a time, and for two axes on one thread.

use super::Worker;

/// Values in one task.
const PIECE: usize = 1 << 14;

/// Two dense tensors as rows of `widths`. Each row of the result is one of the first and then one of the second.
pub(crate) struct Join<'d> {
    pub(crate) parts: [&'d [f32]; 2],
    pub(crate) widths: [usize; 2],
}

impl Join<'_> {
    /// Computes one thread's share.
    pub(crate) fn run(&self, worker: &mut Worker) {
        let (length, [first, second]) = (self.parts[0].len() + self.parts[1].len(), self.widths);
        for task in worker.tasks(length.div_ceil(PIECE)) {
            let start = task * PIECE;
            // SAFETY: the piece is this task's.
            let mut out = unsafe { worker.result(start..length.min(start + PIECE)) };
            let (mut row, mut column) = (start / (first + second), start % (first + second));
            while !out.is_empty() {
                let source = match column.checked_sub(first) {
                    None => &self.parts[0][row * first..][column..first],
                    Some(column) => &self.parts[1][row * second..][column..second],
                };
                let count = source.len().min(out.len());
                out[..count].copy_from_slice(&source[..count]);
                out = &mut out[count..];
                (row, column) = if column < first { (row, first) } else { (row + 1, 0) };
            }
        }
    }
}
