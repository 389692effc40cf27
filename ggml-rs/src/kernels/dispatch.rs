//! Every kernel as one kind of node: what a graph holds of it, and how it reads its operands.

use std::fmt;
use std::sync::Arc;

use bytemuck::Pod;

use super::activation::Activation;
use super::attention::{Attention, Cached, Strided};
use super::columns::ColumnSums;
use super::delta_rule::DeltaRule;
use super::depthwise::Depthwise;
use super::join::Join;
use super::product::Product;
use super::{Function, Isa, Packing, Rows, Window, Worker, ranking};
use crate::DType;

/// The most operands that a kernel takes.
pub(crate) const MAX_OPERANDS: usize = 8;

/// Each has a dense F32 result.
#[derive(Clone)]
pub(crate) enum Kernel {
    Product(Fused),
    /// Of a packed table, by a list of indices.
    LookUp(Packing),
    Function(Isa, Function),
    /// See [`Join`].
    Join {
        widths: [usize; 2],
    },
    /// Of rows, and perhaps one row of centres.
    ColumnSums(Isa),
    /// Of queries, keys and values by head, and then the mask and the sinks that it names.
    Attention {
        isa: Option<Isa>,
        scale: f32,
        soft_cap: Option<f32>,
        has_mask: bool,
        has_sinks: bool,
    },
    /// As `Op::DeltaRule`. With a seventh operand, the states are the rows of the sixth that it lists.
    DeltaRule(Isa),
    /// As `Op::Depthwise`.
    Depthwise {
        isa: Isa,
        has_silu: bool,
    },
    /// The positions of the largest values of each row.
    TopK,
    Custom(Custom),
}

/// A product with a packed matrix. Its operands are the matrix, the input, and then each one named here, all as rows.
#[derive(Clone, Copy)]
pub(crate) struct Fused {
    pub(crate) packing: Packing,
    pub(crate) window: Window,
    pub(crate) before: Before,
    pub(crate) has_bias: bool,
    pub(crate) has_residual: bool,
}

/// What a product's input goes through.
#[derive(Clone, Copy, Debug, PartialEq)]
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

/// Fills one row of the result from dense operands.
type Fill = dyn Fn(&[&[f32]], usize, &mut [f32]) + Send + Sync;

/// A user's op.
#[derive(Clone)]
pub(crate) struct Custom {
    pub(crate) name: &'static str,
    pub(crate) fill: Arc<Fill>,
}

/// A tensor in host memory. Sizes and strides are in ggml's order, and strides count bytes.
#[derive(Clone, Copy, Default)]
pub(crate) struct Source<'d> {
    /// From its first element to its last.
    pub(crate) bytes: &'d [u8],
    pub(crate) sizes: [usize; 4],
    pub(crate) strides: [usize; 4],
    pub(crate) is_f16: bool,
}

/// What one run of a kernel works on.
pub(crate) struct Launch<'d> {
    pub(crate) operands: &'d [Source<'d>],
    /// The result's, in ggml's order.
    pub(crate) sizes: [usize; 4],
    /// Turns whole blocks of a type into as many floats as they hold.
    pub(crate) dequantize: fn(DType, &[u32], &mut [f32]),
}

impl Kernel {
    /// As a profile shows it.
    pub(crate) fn name(&self) -> String {
        match self {
            Self::Product(Fused { packing, window, .. }) => {
                format!("{} {}", if window.taps > 1 { "conv1d" } else { "linear" }, packing.dtype)
            }
            Self::LookUp(packing) => format!("look_up {}", packing.dtype),
            Self::Function(_, function) => function.name().into(),
            Self::Join { .. } => "concat".into(),
            Self::ColumnSums(_) => "column_sums".into(),
            Self::Attention { .. } => "attend".into(),
            Self::DeltaRule(_) => "delta_rule".into(),
            Self::Depthwise { .. } => "depthwise_conv1d".into(),
            Self::TopK => "top_k".into(),
            Self::Custom(custom) => custom.name.into(),
        }
    }

    /// Computes one thread's share.
    pub(crate) fn run(&self, launch: &Launch, worker: &mut Worker) {
        let (operands, width) = (launch.operands, launch.sizes[0]);
        match *self {
            Self::Product(fused) => fused.bind(launch).run(worker),
            Self::LookUp(packing) => {
                let mut blocks = vec![0; packing.row_bytes().div_ceil(4)];
                worker.fill_rows(width, |row, out| {
                    let index = operands[1].values::<u32>()[row] as usize;
                    packing.unpack_row(operands[0].bytes, index, bytemuck::cast_slice_mut(&mut blocks));
                    (launch.dequantize)(packing.dtype, &blocks, out);
                });
            }
            Self::Function(isa, function) => function.run(isa, operands[0].values(), worker),
            Self::Join { widths } => Join { parts: [0, 1].map(|part| operands[part].values()), widths }.run(worker),
            Self::ColumnSums(isa) => {
                ColumnSums { x: operands[0].rows(), centres: operands.get(1).map(Source::values) }.run(isa, worker);
            }
            Self::Attention { isa, scale, soft_cap, has_mask, has_sinks } => {
                let mask = has_mask.then(|| operands[3].strided());
                let sinks = has_sinks.then(|| operands[operands.len() - 1].values());
                if operands[1].is_f16 {
                    Attention { soft_cap, mask, sinks, ..attention::<u16>(launch, scale) }.run(isa, worker);
                } else {
                    Attention { soft_cap, mask, sinks, ..attention::<f32>(launch, scale) }.run(isa, worker);
                }
            }
            Self::DeltaRule(isa) => delta_rule(operands).run(isa, worker),
            Self::Depthwise { isa, has_silu } => {
                let ([channels, time, batch, _], taps) = (operands[0].sizes, operands[1].sizes[0]);
                let (x, kernel, steps) = (operands[0].strided(), operands[1].values(), time + 1 - taps);
                Depthwise { x, kernel, batch, steps, channels, taps, has_silu }.run(isa, worker);
            }
            Self::TopK => ranking::top_k(operands[0].rows(), width, worker),
            Self::Custom(ref custom) => {
                let operands: Vec<_> = operands.iter().map(Source::values).collect();
                worker.fill_rows(width, |row, out| {
                    out.fill(0.0);
                    (custom.fill)(&operands, row, out);
                });
            }
        }
    }
}

impl fmt::Debug for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name())?;
        let Self::Product(Fused { before, has_bias, has_residual, .. }) = *self else { return Ok(()) };
        if before != Before::Nothing {
            write!(f, " of {before:?}")?;
        }
        write!(f, "{}{}", if has_bias { " + bias" } else { "" }, if has_residual { " + residual" } else { "" })
    }
}

impl Fused {
    fn bind<'d>(self, launch: &Launch<'d>) -> Product<'d> {
        let mut operands = launch.operands[1..].iter();
        let mut next = || operands.next().expect("a product has each operand that it names").rows();
        let x = next();
        let activation = match self.before {
            Before::Nothing => Activation::None,
            Before::LeakyRelu { slope } => Activation::LeakyRelu { slope },
            Before::Snake => Activation::Snake { alpha: next().data, inverse: next().data },
            Before::AffineSnake => Activation::AffineSnake {
                scale: next().data,
                shift: next().data,
                alpha: next().data,
                inverse: next().data,
            },
            Before::RmsNorm { eps } => Activation::RmsNorm { eps, gain: next().data },
            Before::SwiGlu => Activation::SwiGlu { up: next() },
        };
        let (bias, residual) = (self.has_bias.then(|| next().data), self.has_residual.then(&mut next));
        let Self { packing, window, .. } = self;
        let rows = launch.sizes.iter().product::<usize>() / packing.outputs;
        Product { packing, matrix: launch.operands[0].bytes, x, activation, window, rows, bias, residual }
    }
}

/// With no mask, cap or sinks.
fn attention<'d, T: Cached + Pod>(launch: &Launch<'d>, scale: f32) -> Attention<'d, T> {
    let ([size, heads, queries, batch], [q, k, v]) = (launch.sizes, [0, 1, 2].map(|at| launch.operands[at]));
    Attention {
        q: q.strided(),
        keys: k.strided(),
        values: v.strided(),
        mask: None,
        sinks: None,
        batch,
        queries,
        heads,
        sharing: heads / k.sizes[2],
        key_count: k.sizes[1],
        size,
        scale,
        soft_cap: None,
    }
}

fn delta_rule<'d>(operands: &[Source<'d>]) -> DeltaRule<'d> {
    let ([size, heads, tokens, sequences], key_heads) = (operands[2].sizes, operands[0].sizes[1]);
    let [q, k, v] = [0, 1, 2].map(|at| operands[at].strided());
    let [log_decay, beta, states] = [3, 4, 5].map(|at| operands[at].values());
    let slots = operands.get(6).map(Source::values);
    DeltaRule { q, k, v, log_decay, beta, states, slots, sequences, tokens, heads, key_heads, size }
}

impl<'d> Source<'d> {
    fn values<T: Pod>(&self) -> &'d [T] {
        bytemuck::cast_slice(self.bytes)
    }

    /// Of F32 with two axes.
    fn rows(&self) -> Rows<'d> {
        Rows {
            data: self.values(),
            count: self.sizes[1],
            width: self.sizes[0],
            stride: self.strides[1] / size_of::<f32>(),
        }
    }

    fn strided<T: Pod>(&self) -> Strided<'d, T> {
        let strides = [3, 2, 1].map(|axis| if self.sizes[axis] == 1 { 0 } else { self.strides[axis] / size_of::<T>() });
        Strided { data: self.values(), strides }
    }
}
