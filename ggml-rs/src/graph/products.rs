//! Matrix products.

use super::elementwise::broadcast;
use super::limits::{MAX_BATCH, MAX_SIDE, check_row};
use super::{Fused, Op, Operand, Recording, Tensor, View};
use crate::Matrix;
use crate::dtype::check_shape;
use crate::error::{Checked, require};
use crate::kernels::Window;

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
            let a = r.expand(&a, &[&batch[..], &a.shape[a_rows..]].concat())?;
            let b = r.reshape(&b, &[&[1, 1][..a.rank() - b.rank()], &b.shape].concat())?;
            r.matmul(&a, &b)
        })
    }
}

impl Recording {
    /// `a` has the whole batch, and `b` as many axes.
    pub(super) fn matmul(&mut self, a: &View, b: &View) -> Checked<View> {
        let (rows, columns) = (a.rank() - 2, a.rank() - 1);
        let shape = [&a.shape[..columns], &[b.width()]].concat();
        check_shape(&shape)?;
        let too_long = |&axis: &usize| shape[axis] > if axis < rows { MAX_BATCH } else { MAX_SIDE };
        if let Some(axis) = (0..shape.len()).find(too_long) {
            return self.by_halves(shape[axis], axis, |r, half| {
                let a = if axis == columns { a.clone() } else { half.of(a, axis)? };
                let b = if axis == rows { b.clone() } else { half.of(b, axis)? };
                r.matmul(&a, &b)
            });
        }
        let b = b.transpose(rows, columns);
        let args = vec![if self.is_read_past(&b) { self.copy(&b)? } else { self.aligned(&b)? }, self.aligned(a)?];
        self.push(Op::MatMul, args, &shape)
    }

    /// Whether a product with the rows of `view` would read beyond a weight or a state, which may end its buffer. Metal
    /// reads rows of F32 and F16 in pairs, and ignores one that lies past the last.
    pub(super) fn is_read_past(&self, view: &View) -> bool {
        let node = &self.nodes[view.node];
        let is_stored = matches!(node.op, Op::Stored(_) | Op::WriteRows);
        is_stored && !self.is_on_cpu() && view.end_in_groups_of(2) > node.shape.iter().product()
    }

    pub(super) fn linear(&mut self, x: &View, matrix: &Matrix) -> Checked<View> {
        let [outputs, inputs] = matrix.shape();
        require!(x.width() == inputs, "the matrix takes {inputs} inputs, not {}", x.width());
        check_matrix(matrix)?;
        let (count, shape) = (x.count() / inputs, [&x.shape[..x.rank() - 1], &[outputs]].concat());
        if matrix.storage.packing.is_some() {
            return Ok(View::whole(self.packed_product(x, matrix, Window::ONE_ROW, count)?.node, &shape));
        }
        let dense = self.aligned(x)?;
        let rows = self.reshape(&dense, &[count, inputs])?;
        let product = if count > MAX_SIDE {
            self.by_halves(count, 0, |r, half| r.linear(&half.of(&rows, 0)?, matrix))?
        } else {
            let args = vec![self.stored(&matrix.storage)?, rows];
            self.push(Op::Linear, args, &[count, matrix.storage.shape[0]])?.narrow(1, 0..outputs)?
        };
        self.reshape(&product, &shape)
    }

    /// `[rows, outputs]`, by a matrix that is packed, and that `window` suits.
    pub(super) fn packed_product(&mut self, x: &View, matrix: &Matrix, window: Window, rows: usize) -> Checked<View> {
        let args = vec![self.stored(&matrix.storage)?, self.rows(x, x.width())?];
        self.push(Op::Product(Fused::plain(window)), args, &[rows, matrix.shape()[0]])
    }
}

pub(super) fn check_matrix(matrix: &Matrix) -> Checked<()> {
    let [outputs, inputs] = matrix.shape();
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
