//! Folds the cheap ops on either side of our own products into them, and those before a sum of columns into that.
//!
//! An activation is then computed as the product reads its input, and a bias and a residual as it writes its result.
//! Nodes keep their places, and those that nothing reads any more are never lowered.

use super::{Binary, Node, Op, Recording, Unary, View};
use crate::kernels::Window;

/// A product with a packed matrix. Its arguments are the matrix, the input, and then each operand named here in turn,
/// all as rows.
#[derive(Clone, Copy)]
pub(crate) struct Fused {
    pub(crate) window: Window,
    pub(crate) before: Before,
    pub(crate) has_bias: bool,
    pub(crate) has_residual: bool,
}

impl Fused {
    pub(super) fn plain(window: Window) -> Self {
        Self { window, before: Before::Nothing, has_bias: false, has_residual: false }
    }
}

/// What the input goes through.
#[derive(Clone, Copy)]
pub(crate) enum Before {
    Nothing,
    LeakyRelu {
        slope: f32,
    },
    /// With `alpha` and `inverse`.
    Snake,
    /// With the scale and the shift that come first, then as [`Self::Snake`].
    AffineSnake,
    /// With a gain.
    RmsNorm {
        eps: f32,
    },
    /// With `up`.
    SwiGlu,
}

impl Recording {
    pub(super) fn fuse_products(&mut self) {
        let (needed, mut uses) = (self.needed(), vec![0; self.nodes.len()]);
        let readers = self.nodes.iter().zip(&needed).filter(|(_, needed)| **needed);
        let args = readers.flat_map(|(node, _)| node.args.iter().map(|arg| arg.node));
        args.chain(self.outputs.iter().copied()).for_each(|node| uses[node] += 1);

        for at in (0..self.nodes.len()).filter(|&at| needed[at]) {
            if let Some(args) = self.squared_distances(&self.nodes[at]) {
                self.nodes[at].args = args;
            }
            let (node, args) = (&self.nodes[at], &self.nodes[at].args);
            let fused = match node.op {
                Op::Product(fused) => self.activation(&args[1]).map(|(before, operands)| {
                    (Fused { before, ..fused }, [args[0].clone()].into_iter().chain(operands).collect())
                }),
                Op::Binary(Binary::Add) => {
                    [0, 1].into_iter().filter(|&side| uses[args[side].node] == 1).find_map(|side| {
                        self.product_plus(&args[side], &args[1 - side]).filter(|_| args[side].shape == node.shape)
                    })
                }
                _ => None,
            };
            if let Some((fused, args)) = fused {
                (self.nodes[at].op, self.nodes[at].args) = (Op::Product(fused), args);
            }
        }
    }

    /// The op and arguments of the node that `view` is all of, in order.
    ///
    /// `None` too if it reads a state, which may have been written by the time that a later node would read it instead.
    fn movable(&self, view: &View) -> Option<(&Op, &[View])> {
        let node = &self.nodes[view.node];
        let is_whole = view.is_dense() && view.count() == node.shape.iter().product::<usize>();
        (is_whole && node.args.iter().all(|arg| self.nodes[arg.node].state.is_none())).then_some((&node.op, &node.args))
    }

    /// How the rows `x` were made, and from which operands.
    fn activation(&self, x: &View) -> Option<(Before, Vec<View>)> {
        let rows = |view: &View| as_rows(view, x.count() / x.width(), x.width());
        let row = |view: &View| as_rows(view, 1, x.width()).filter(|_| view.width() == x.width());
        // Each step must keep the shape, or it broadcast its operand.
        let step = |view: &View| self.movable(view).filter(|_| self.nodes[view.node].shape.last() == Some(&x.width()));
        match self.movable(x)? {
            (&Op::Unary(Unary::LeakyRelu { slope }), [input]) => {
                Some((Before::LeakyRelu { slope }, vec![rows(input)?]))
            }
            (Op::SwiGlu, [gate, up]) => Some((Before::SwiGlu, vec![rows(gate)?, rows(up)?])),
            (Op::Binary(Binary::Mul), [normed, gain]) if normed.width() == x.width() => {
                let (&Op::Unary(Unary::RmsNorm { eps }), [input]) = step(normed)? else { return None };
                Some((Before::RmsNorm { eps }, vec![rows(input)?, row(gain)?]))
            }
            (Op::Binary(Binary::Add), [input, ripple]) if input.shape == ripple.shape => {
                let (Op::Binary(Binary::Mul), [wave, inverse]) = step(ripple)? else { return None };
                let (Op::Unary(Unary::Square), [sine]) = step(wave)? else { return None };
                let (Op::Unary(Unary::Sin), [phase]) = step(sine)? else { return None };
                let (Op::Binary(Binary::Mul), [same, alpha]) = step(phase)? else { return None };
                let factors = (same == input).then_some([row(alpha)?, row(inverse)?])?;
                let affine = || {
                    let (Op::Binary(Binary::Add), [scaled, shift]) = step(input)? else { return None };
                    let (Op::Binary(Binary::Mul), [plain, scale]) = step(scaled)? else { return None };
                    Some(vec![rows(plain)?, row(scale)?, row(shift)?])
                };
                let (before, mut operands) = match affine() {
                    Some(operands) => (Before::AffineSnake, operands),
                    None => (Before::Snake, vec![rows(input)?]),
                };
                operands.extend(factors);
                Some((before, operands))
            }
            _ => None,
        }
    }

    /// The rows and the centres, if `node` sums the columns of `(rows - centres)²`.
    fn squared_distances(&self, node: &Node) -> Option<Vec<View>> {
        let (Op::ColumnSums(_), [x]) = (&node.op, &node.args[..]) else { return None };
        let step = |view: &View| self.movable(view).filter(|_| self.nodes[view.node].shape == x.shape);
        let (Op::Unary(Unary::Square), [distances]) = step(x)? else { return None };
        let (Op::Binary(Binary::Sub), [rows, centres]) = step(distances)? else { return None };
        let centres = as_rows(centres, 1, x.width()).filter(|_| centres.width() == x.width())?;
        Some(vec![as_rows(rows, x.shape[0], x.width())?, centres])
    }

    /// The product that gives `product + other`.
    fn product_plus(&self, product: &View, other: &View) -> Option<(Fused, Vec<View>)> {
        let (&Op::Product(mut fused), args) = self.movable(product)? else { return None };
        let outputs = args[0].shape[0];
        let is_bias = !fused.has_bias && [product.width(), other.width(), other.count()] == [outputs; 3];
        let other = match fused.has_residual {
            true => return None,
            false if is_bias => as_rows(other, 1, outputs)?,
            false => as_rows(other, product.count() / outputs, outputs)?,
        };
        (fused.has_bias, fused.has_residual) = (fused.has_bias || is_bias, !is_bias);
        Some((fused, [args, &[other]].concat()))
    }
}

/// `view` as `[count, width]` with no gap within a row, if it has that many values and needs no copy.
fn as_rows(view: &View, count: usize, width: usize) -> Option<View> {
    view.reshape(&[count, width]).ok().flatten().filter(View::has_dense_rows)
}
