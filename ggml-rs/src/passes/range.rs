//! Scales each row of a wide product's input into the range of F16, unless its kernel keeps that of F32.

use super::Target;
use super::rewrite::{Rewriter, rewrite};
use crate::error::Checked;
use crate::ir::{Binary, Node, Op, Program, Reduction, Scalar, Unary, View};
use crate::{DType, Result};

/// What a scaled row's magnitudes add up to. That bounds the sum of a block, which Q8_1 keeps in F16, and with weights below
/// 16 the sum of a product, which ggml keeps in F16 on Arm.
const TOTAL: f32 = 4096.0;

pub(super) fn run(program: Program, target: &Target) -> Result<Program> {
    if !program.nodes.iter().any(|node| matches!(node.op, Op::Wide(_))) {
        return Ok(program);
    }
    rewrite(program, target, |r, node| match &node.op {
        Op::Wide(product) => within_range(r, node, Op::clone(product)).map(Some),
        _ => Ok(None),
    })
}

fn within_range(r: &mut Rewriter, node: &Node, product: Op) -> Checked<View> {
    let (mut args, [matrix, x]) = (node.args.clone(), [node.args[0], node.args[1]]);
    let keeps_range = r.packing(matrix).is_some()
        || (r.member().uses_cuda_kernels && r.cuda_product_type(matrix, x).is_some())
        || (r.quirks().keeps_range_of_matrices && matches!(r.scalar(matrix), Scalar::Float(DType::F32 | DType::BF16)));
    if keeps_range {
        return r.push(product, args, &node.shape);
    }
    let magnitudes = r.unary(Unary::Abs, x)?;
    let sums = r.reduce(Reduction::Sum, magnitudes, x.rank() - 1)?;
    // The shift keeps a row of zeros from becoming NaN.
    let scales = r.unary(Unary::Affine { scale: TOTAL.recip(), shift: 1e-30 }, sums)?;
    args[1] = r.binary(Binary::Div, x, scales)?;
    let scaled = r.push(product, args, &node.shape)?;
    r.binary(Binary::Mul, scaled, scales)
}
