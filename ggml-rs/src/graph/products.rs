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

    /// As [`Self::linear`], for an input that may pass the range of F16, to which many of ggml's products round it.
    ///
    /// Our own kernels take it at no cost. For others each row is scaled before and after, in five more ops.
    #[track_caller]
    pub fn linear_wide(self, matrix: &Matrix) -> Self {
        self.graph.op("linear_wide", [self], Some(&Described(matrix)), |r, [x]| r.linear(x, matrix).map(|y| r.widen(y)))
    }

    /// As [`Self::linear`], by the `k` experts that are `chosen` for each token. It gives `[tokens, k, outputs]`.
    ///
    /// `self` is `[tokens, inputs]`, or `[tokens, k, inputs]` with a row for each choice. `chosen` is `[tokens, k]`, or
    /// a list of as many. It is fastest if it comes from [`Self::top_k`].
    #[track_caller]
    pub fn linear_experts(self, experts: &Experts, chosen: Index<'g>) -> Self {
        self.graph.op("linear_experts", [self, chosen.tensor], Some(&experts.0), |r, [x, indices]| {
            r.linear_experts(x, experts, chosen, indices)
        })
    }

    /// As [`Self::linear_experts`], for an input as in [`Self::linear_wide`].
    #[track_caller]
    pub fn linear_experts_wide(self, experts: &Experts, chosen: Index<'g>) -> Self {
        self.graph.op("linear_experts_wide", [self, chosen.tensor], Some(&experts.0), |r, [x, indices]| {
            r.linear_experts(x, experts, chosen, indices).map(|y| r.widen(y))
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

    fn linear_experts(&mut self, x: View, experts: &Experts, chosen: Index, indices: View) -> Checked<View> {
        let [count, outputs, inputs] = experts.shape();
        require!([2, 3].contains(&x.rank()), "the input must be [tokens, inputs] or [tokens, k, inputs]");
        require!(x.width() == inputs, "the experts take {inputs} inputs, not {}", x.width());
        chosen.fits(count)?;
        check_size([outputs, inputs])?;
        let (tokens, k) = (x.shape[0], indices.count() / x.shape[0]);
        let is_by_token = *indices.shape == [tokens * k] || *indices.shape == [tokens, k];
        require!(is_by_token, "each of the {tokens} tokens needs as many experts");
        let x = self.reshape(x, &[tokens, x.count() / tokens / inputs, inputs])?;
        require!([1, k].contains(&x.shape[1]), "each token needs one row, or one for each of its {k} experts");

        // Computed indices are a cast of rankings, and so are distinct within each of its rows.
        let are_distinct = matches!(self.op(indices), Op::Copy) && *self.nodes[indices.node].shape == [tokens, k];
        let (matrices, indices) = (self.stored(&experts.0)?, indices.relabel(&[tokens, k]));
        if are_distinct {
            self.push(Op::Experts, vec![matrices, x, indices], &[tokens, k, outputs])
        } else {
            self.experts_one_by_one(matrices, x, indices)
        }
    }

    /// Marks the product that was just recorded.
    fn widen(&mut self, product: View) -> View {
        let op = &mut self.nodes[product.node].op;
        *op = Op::Wide(Box::new(op.clone()));
        product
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
