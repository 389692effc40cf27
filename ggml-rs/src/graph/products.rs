//! Matrix products.

use super::elementwise::broadcast;
use super::{Op, Operand, Recording, Tensor, View};
use crate::Matrix;
use crate::error::{Checked, require};

impl<'g> Tensor<'g> {
    /// `self @ matrixᵀ`: `[.., inputs]` becomes `[.., outputs]`.
    ///
    /// For speed, back ends round `self` to about the matrix's precision.
    #[track_caller]
    pub fn linear(self, matrix: &Matrix) -> Self {
        self.graph.op("linear", [self], Some(&Described(matrix)), |r, [x]| r.linear(&x, matrix))
    }

    /// `[.., m, k] @ [.., k, n]` gives `[.., m, n]`. Leading axes broadcast.
    #[track_caller]
    pub fn matmul(self, other: impl Operand<'g>) -> Self {
        self.graph.op("matmul", [self, other.into_tensor(self.graph)], None, |r, [a, b]| {
            let (a_rows, b_rows) = (a.axis(-2)?, b.axis(-2)?);
            require!(a.width() == b.shape[b_rows], "the inner sizes {} and {} differ", a.width(), b.shape[b_rows]);
            let batch = broadcast(&a.shape[..a_rows], &b.shape[..b_rows])?;
            let shape = [&batch[..], &[a.shape[a_rows], b.width()]].concat();
            let a = r.expand(&a, &[&batch[..], &a.shape[a_rows..]].concat())?;
            let args = vec![r.aligned(&b.transpose(b_rows, b_rows + 1))?, r.aligned(&a)?];
            r.push(Op::MatMul, args, &shape)
        })
    }
}

impl Recording {
    pub(super) fn linear(&mut self, x: &View, matrix: &Matrix) -> Checked<View> {
        let [outputs, inputs] = matrix.shape();
        require!(x.width() == inputs, "the matrix takes {inputs} inputs, not {}", x.width());
        let (dense, rows) = (self.aligned(x)?, x.count() / inputs);
        let args = vec![self.stored(&matrix.storage)?, self.reshape(&dense, &[rows, inputs])?];
        let padded = self.push(Op::Linear, args, &[rows, matrix.storage.shape[0]])?;
        self.reshape(&padded.narrow(1, 0..outputs)?, &[&x.shape[..x.rank() - 1], &[outputs]].concat())
    }
}

/// A matrix as errors show it: with the shape that it was loaded with.
pub(super) struct Described<'m>(pub(super) &'m Matrix);

impl std::fmt::Debug for Described<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "`{}` {} {:?}", self.0.storage.name, self.0.dtype(), self.0.shape())
    }
}
