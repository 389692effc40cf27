//! Rewrites a recorded graph, step by step, into one that its devices can run as it stands.

mod attention;
mod cuda_attention;
mod cuda_fuse;
mod dequantise;
mod expand;
mod fuse;
mod kernels;
mod layout;
mod legalise;
mod mixture;
mod paired_lstm;
mod place;
mod prevent_fusion;
mod range;
mod rewrite;
mod split;
#[cfg(test)]
mod tests;
mod unroll;

use std::io::Write;
use std::sync::LazyLock;

use self::rewrite::rewrite;
use crate::Result;
use crate::ir::{Node, Program};
use crate::kernels::Isa;
use crate::quirks::Quirks;

/// All that the passes know of a session's devices.
pub(crate) struct Target<'t> {
    /// With the CPU last.
    pub(crate) devices: Vec<Member>,
    /// The one for work that nothing ties to another.
    pub(crate) first: usize,
    /// Whether its device has a kernel for a node, whose arguments are in the program.
    pub(crate) runs: &'t dyn Fn(&Program, &Node) -> Result<bool>,
}

#[derive(Clone, Copy)]
pub(crate) struct Member {
    pub(crate) quirks: Quirks,
    pub(crate) is_cpu: bool,
    /// The instruction set of our own kernels, if it uses them.
    pub(crate) isa: Option<Isa>,
    pub(crate) uses_cuda_kernels: bool,
}

type Pass = fn(Program, &Target) -> Result<Program>;

const PASSES: [(&str, Pass); 14] = [
    ("place", place::run),
    ("dequantise", dequantise::run),
    ("range", range::run),
    ("layout", |program, target| rewrite(program, target, layout::rule)),
    ("paired LSTM", |program, target| rewrite(program, target, paired_lstm::rule)),
    ("unroll", |program, target| rewrite(program, target, unroll::rule)),
    ("fuse", |program, target| rewrite(program, target, fuse::rule)),
    ("expand", |program, target| rewrite(program, target, expand::rule)),
    ("split", |program, target| rewrite(program, target, split::rule)),
    ("mixture", |program, target| rewrite(program, target, mixture::rule)),
    ("attention", attention::run),
    ("kernels", |program, target| rewrite(program, target, kernels::rule)),
    ("legalise", |program, target| rewrite(program, target, legalise::rule)),
    ("prevent fusion", |program, target| rewrite(program, target, prevent_fusion::rule)),
];

pub(crate) fn run(recorded: Program, target: &Target) -> Result<Program> {
    dump("as recorded", "", &recorded);
    PASSES.iter().try_fold(recorded, |program, (name, pass)| {
        pass(program, target).inspect(|rewritten| dump("after ", name, rewritten))
    })
}

fn dump(stage: &str, pass: &str, program: &Program) {
    static WANTED: LazyLock<bool> =
        LazyLock::new(|| std::env::var_os("GGML_RS_DUMP").is_some_and(|value| !value.is_empty() && value != "0"));
    if *WANTED {
        let text = format!("== {} nodes {stage}{pass}\n{program}", program.nodes.len());
        let _ = std::io::stderr().write_all(text.as_bytes());
    }
}
