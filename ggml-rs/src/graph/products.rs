//! Matrix products.

use super::{Index, Operand, Recording, Tensor};
use crate::error::{Checked, require};
use crate::ir::limits::{MAX_SIDE, check_row};
use crate::ir::{Op, View, broadcast};
use crate::{Experts, Matrix};

impl<'g> Tensor<'g> {
    /// `self @ matrixᵀ`: `[.., inputs]` becomes `[.., outputs]`.
    ///
    /// For speed, back ends round `self` to about the matrix's precision.
    #[track_caller]
    pub fn linear(self, matrix: &Matrix) -> Self {
        self.graph.op("linear", [self], Some(&Described(matrix)), |r, [x]| r.linear(x, matrix))
    }

    /// As [`Self::linear`], by the `k` experts that are `chosen` for each token. It gives `[tokens, k, outputs]`.
    ///
    /// `self` is `[tokens, inputs]`, or `[tokens, k, inputs]` with a row for each choice. `chosen` is `[tokens, k]`, or
    /// a list of as many.
    #[track_caller]
    pub fn linear_experts(self, experts: &Experts, chosen: Index<'g>) -> Self {
        self.graph.op("linear_experts", [self, chosen.tensor], Some(&experts.0), |r, [x, indices]| {
            let [count, outputs, inputs] = experts.shape();
            require!([2, 3].contains(&x.rank()), "the input must be [tokens, inputs] or [tokens, k, inputs]");
            require!(x.width() == inputs, "the experts take {inputs} inputs, not {}", x.width());
            chosen.fits(count)?;
            check_size([outputs, inputs])?;
            let (tokens, rows) = (x.shape[0], indices.count());
            let k = rows / tokens;
            let is_by_token = *indices.shape == [tokens * k] || *indices.shape == [tokens, k];
            require!(is_by_token, "each of the {tokens} tokens needs as many experts");
            let by_token = r.reshape(x, &[tokens, x.count() / tokens / inputs, inputs])?;
            let by_choice = r.expand(by_token, &[tokens, k, inputs])?;
            // As one choice for each row, since back ends take it that a token's experts are distinct.
            let args =
                vec![r.stored(&experts.0)?, r.reshape(by_choice, &[rows, 1, inputs])?, indices.relabel(&[rows, 1])];
            Ok(r.push(Op::Experts, args, &[rows, 1, outputs])?.relabel(&[tokens, k, outputs]))
        })
    }

    /// `[.., m, k] @ [.., k, n]` gives `[.., m, n]`. Leading axes broadcast.
    #[track_caller]
    pub fn matmul(self, other: impl Operand<'g>) -> Self {
        self.graph.op("matmul", [self, other.into_tensor(self.graph)], None, |r, [a, b]| {
            let (a_rows, b_rows) = (a.axis(-2)?, b.axis(-2)?);
            require!(a.width() == b.shape[b_rows], "the inner sizes {} and {} differ", a.width(), b.shape[b_rows]);
            let batch = broadcast(&a.shape[..a_rows], &b.shape[..b_rows])?;
            let a = r.expand(a, &[&batch[..], &a.shape[a_rows..]].concat())?;
            let b = r.reshape(b, &b.shape.padded(a.rank()))?;
            r.matmul(a, b)
        })
    }
}

impl Recording {
    pub(super) fn linear(&mut self, x: View, matrix: &Matrix) -> Checked<View> {
        let [outputs, inputs] = matrix.shape();
        require!(x.width() == inputs, "the matrix takes {inputs} inputs, not {}", x.width());
        check_matrix(matrix)?;
        let args = vec![self.stored(&matrix.storage)?, self.flatten(x)?];
        Ok(self.push(Op::Linear, args, &[x.count() / inputs, outputs])?.relabel(&x.shape.with_last(outputs)))
    }
}

pub(super) fn check_matrix(matrix: &Matrix) -> Checked<()> {
    check_size(matrix.shape())
}

fn check_size([outputs, inputs]: [usize; 2]) -> Checked<()> {
    require!(outputs <= MAX_SIDE, "the matrix has more than {MAX_SIDE} outputs");
    check_row(inputs)
}

/// A matrix as errors show it: with the shape that it was loaded with.
pub(super) struct Described<'m>(pub(super) &'m Matrix);

impl std::fmt::Debug for Described<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "`{}` {} {:?}", self.0.storage.name, self.0.dtype(), self.0.shape())
    }
}
