//! Every kernel as one kind of node: what a graph holds of it, and how it reads its operands.

use std::fmt;
use std::slice::Iter;
use std::sync::Arc;

use bytemuck::Pod;

use super::activation::Activation;
use super::attention::{Attention, Cached, Q8Block, Strided};
use super::columns::ColumnSums;
use super::delta_rule::DeltaRule;
use super::depthwise::Depthwise;
use super::join::Join;
use super::product::Product;
use super::weighted_sum::weighted_sum;
use super::{Function, Isa, Packing, Rows, Window, Worker, experts, ranking, rounding};
use crate::DType;

/// The most operands that a kernel takes.
pub(crate) const MAX_OPERANDS: usize = 8;

/// Each has a dense F32 result.
#[derive(Clone)]
pub(crate) enum Kernel {
    Product(Fused),
    /// A product with a stack of matrices. The indices follow those, and a bias has a row for each.
    Experts(Fused),
    /// The input of a quantised product and the operands of its activation, for [`Before::Rounded`].
    Round(Packing, Before),
    /// Of `[groups, terms, width]` by `[groups, terms, 1]`.
    WeightedSum,
    /// Of a packed table, by a list of indices.
    LookUp(Packing),
    Function(Isa, Function),
    /// See [`Join`].
    Join {
        widths: [usize; 2],
    },
    /// Of rows, and perhaps one row of centres.
    ColumnSums(Isa),
    /// Of queries, keys and values by head, and then the mask, its order and the sinks that it names.
    Attention {
        isa: Option<Isa>,
        scale: f32,
        soft_cap: Option<f32>,
        has_mask: bool,
        has_order: bool,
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
    /// With `up`.
    GeGlu,
    /// The input is the result of [`Kernel::Round`].
    Rounded,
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
    /// If it is one that a state can have.
    pub(crate) dtype: Option<DType>,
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
            Self::Experts(fused) => format!("linear_experts {}", fused.packing.dtype),
            Self::Round(..) => "round".into(),
            Self::WeightedSum => "weighted_sum".into(),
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
            Self::Product(fused) => fused.bind(launch, &operands[1..]).run(worker),
            Self::Experts(fused) => {
                experts::multiply(&fused.bind(launch, &operands[2..]), operands[1].values(), worker)
            }
            Self::Round(packing, before) => {
                let activation = before.bind(&mut operands[1..].iter());
                rounding::round_all(packing, activation, operands[0].rows(), worker);
            }
            Self::WeightedSum => {
                weighted_sum(operands[0].values(), operands[1].values(), operands[0].sizes[1], width, worker)
            }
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
            Self::Attention { isa, scale, soft_cap, has_mask, has_order, has_sinks } => {
                let (mask, order) = (has_mask.then(|| operands[3].strided()), has_order.then(|| operands[4].values()));
                let sinks = has_sinks.then(|| operands[operands.len() - 1].values());
                match operands[1].dtype {
                    Some(DType::F16) => {
                        Attention { soft_cap, mask, order, sinks, ..attention::<u16>(launch, scale) }.run(isa, worker)
                    }
                    Some(DType::Q8_0) => {
                        Attention { soft_cap, mask, order, sinks, ..attention::<Q8Block>(launch, scale) }
                            .run(isa, worker)
                    }
                    _ => Attention { soft_cap, mask, order, sinks, ..attention::<f32>(launch, scale) }.run(isa, worker),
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
        let (Self::Product(fused) | Self::Experts(fused)) = *self else { return Ok(()) };
        let Fused { before, has_bias, has_residual, .. } = fused;
        if before != Before::Nothing {
            write!(f, " of {before:?}")?;
        }
        write!(f, "{}{}", if has_bias { " + bias" } else { "" }, if has_residual { " + residual" } else { "" })
    }
}

impl Fused {
    /// `operands` start with the input.
    fn bind<'d>(self, launch: &Launch<'d>, operands: &[Source<'d>]) -> Product<'d> {
        let (x, mut rest) = (operands[0].rows(), operands[1..].iter());
        let activation = self.before.bind(&mut rest);
        let bias = self.has_bias.then(|| next_rows(&mut rest).data);
        let residual = self.has_residual.then(|| next_rows(&mut rest));
        let Self { packing, window, .. } = self;
        let rows = launch.sizes.iter().product::<usize>() / packing.outputs;
        Product { packing, matrix: launch.operands[0].bytes, x, activation, window, rows, picked: None, bias, residual }
    }
}

impl Before {
    fn bind<'d>(self, operands: &mut Iter<Source<'d>>) -> Activation<'d> {
        let mut next = || next_rows(operands);
        match self {
            Self::Nothing => Activation::None,
            Self::LeakyRelu { slope } => Activation::LeakyRelu { slope },
            Self::Snake => Activation::Snake { alpha: next().data, inverse: next().data },
            Self::AffineSnake => Activation::AffineSnake {
                scale: next().data,
                shift: next().data,
                alpha: next().data,
                inverse: next().data,
            },
            Self::RmsNorm { eps } => Activation::RmsNorm { eps, gain: next().data },
            Self::SwiGlu => Activation::SwiGlu { up: next() },
            Self::GeGlu => Activation::GeGlu { up: next() },
            Self::Rounded => Activation::Rounded,
        }
    }
}

fn next_rows<'d>(operands: &mut Iter<Source<'d>>) -> Rows<'d> {
    operands.next().expect("a product has each operand that it names").rows()
}

/// With no mask, cap or sinks.
fn attention<'d, T: Cached + Pod>(launch: &Launch<'d>, scale: f32) -> Attention<'d, T> {
    let ([size, heads, queries, batch], [q, k, v]) = (launch.sizes, [0, 1, 2].map(|at| launch.operands[at]));
    Attention {
        q: q.strided(),
        keys: k.strided(),
        values: v.strided(),
        mask: None,
        order: None,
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
