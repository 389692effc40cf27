//! Gives the remaining ops that we compute better than ggml to our own kernels.

use super::rewrite::{Replacement, Rewriter};
use crate::ir::{Node, Op, Unary};
use crate::kernels::{Function, Kernel};

pub(super) fn rule(r: &mut Rewriter, node: &Node) -> Replacement {
    choose(r, node).map(|kernel| r.push(Op::Kernel(kernel), node.args.clone(), &node.shape)).transpose()
}

fn choose(r: &Rewriter, node: &Node) -> Option<Kernel> {
    let isa = r.member().isa;
    let function = |function| Some(Kernel::Function(isa?, function));
    match node.op {
        Op::Gather => r.packing(node.args[0]).map(Kernel::LookUp),
        Op::TopK => Some(Kernel::TopK),
        Op::Concat { axis } => {
            isa.and(Some(Kernel::Join { widths: [0, 1].map(|part| node.args[part].shape[axis..].iter().product()) }))
        }
        Op::Unary(Unary::Elu) => function(Function::Elu),
        Op::Unary(Unary::Gelu) => function(Function::Gelu),
        Op::Unary(Unary::GeluTanh) => function(Function::GeluTanh),
        Op::Unary(Unary::Sigmoid) => function(Function::Sigmoid),
        Op::Unary(Unary::Tanh) => function(Function::Tanh),
        _ => None,
    }
}
