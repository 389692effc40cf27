//! Arithmetic, activations and norms.

use std::ops::{Add, Div, Mul, Neg, Sub};

use super::limits::MAX_GRID;
use super::{Binary, Op, Operand, Recording, Tensor, Unary, View};
use crate::Weight;
use crate::error::{Checked, require};

macro_rules! unary_methods {
    ($($name:ident => $op:ident, $doc:literal;)+) => {$(
        #[doc = $doc]
        #[track_caller]
        pub fn $name(self) -> Self {
            self.unary(stringify!($name), Unary::$op)
        }
    )+};
}

impl<'g> Tensor<'g> {
    unary_methods! {
        abs => Abs, "The absolute value.";
        cos => Cos, "The cosine.";
        elu => Elu, "`x` where it is positive, and `exp(x) - 1` elsewhere.";
        exp => Exp, "The exponential.";
        gelu => Gelu, "GELU in its exact form, with the error function.";
        log => Log, "The natural logarithm.";
        relu => Relu, "`max(x, 0)`.";
        sigmoid => Sigmoid, "`1 / (1 + exp(-x))`.";
        silu => Silu, "`x * sigmoid(x)`.";
        sin => Sin, "The sine.";
        softmax => Softmax, "Softmax along the last axis.";
        sqrt => Sqrt, "The square root.";
        square => Square, "`x * x`.";
        tanh => Tanh, "The hyperbolic tangent.";
    }

    /// `x` where it is positive, and `slope * x` elsewhere.
    #[track_caller]
    pub fn leaky_relu(self, slope: f32) -> Self {
        self.unary("leaky_relu", Unary::LeakyRelu { slope })
    }

    /// Holds each value between `low` and `high`.
    #[track_caller]
    pub fn clamp(self, low: f32, high: f32) -> Self {
        self.unary("clamp", Unary::Clamp { low, high })
    }

    /// `x / sqrt(mean(x²) + eps)` along the last axis. Multiply by the gain next, and back ends fuse the two.
    #[track_caller]
    pub fn rms_norm(self, eps: f32) -> Self {
        self.unary("rms_norm", Unary::RmsNorm { eps })
    }

    /// `(x - mean(x)) / sqrt(variance(x) + eps)` along the last axis.
    #[track_caller]
    pub fn layer_norm(self, eps: f32) -> Self {
        self.unary("layer_norm", Unary::LayerNorm { eps })
    }

    /// `silu(self) * up`, in one op.
    #[track_caller]
    pub fn swiglu(self, up: Self) -> Self {
        self.graph.op("swiglu", [self, up], None, |r, [gate, up]| {
            require!(gate.shape == up.shape, "the shapes must be equal");
            let args = vec![r.rows(&gate, gate.width())?, r.rows(&up, up.width())?];
            let rows = args[0].shape.clone();
            Ok(View::whole(r.push(Op::SwiGlu, args, &rows)?.node, &gate.shape))
        })
    }

    /// The sum along one axis, which stays with size one.
    #[track_caller]
    pub fn sum(self, axis: isize) -> Self {
        self.graph.op("sum", [self], None, |r, [x]| {
            let (axis, last) = (x.axis(axis)?, x.rank() - 1);
            if let Some(isa) =
                r.device.kernels.filter(|_| r.is_on_cpu() && (axis, last) == (0, 1) && x.has_dense_rows())
            {
                let args = vec![r.rows(&x, x.width())?];
                return r.push(Op::ColumnSums(isa), args, &[1, x.width()]);
            }
            let x = r.dense(&x.transpose(axis, last))?;
            let shape = [&x.shape[..last], &[1]].concat();
            Ok(r.push(Op::Sum, vec![x], &shape)?.transpose(axis, last))
        })
    }

    /// The snake activation `x + sin²(alpha * x) * inverse`. The caller keeps `inverse` as `1 / alpha`, or near it.
    #[track_caller]
    pub fn snake(self, alpha: impl Operand<'g>, inverse: impl Operand<'g>) -> Self {
        let operands = [self, alpha.into_tensor(self.graph), inverse.into_tensor(self.graph)];
        self.graph.op("snake", operands, None, |r, [x, alpha, inverse]| {
            if let Some(result) = r.snake_by_channel([&x, &alpha, &inverse])? {
                return Ok(result);
            }
            let phase = r.binary(Binary::Mul, &x, &alpha)?;
            let sine = r.unary(Unary::Sin, &phase)?;
            let wave = r.unary(Unary::Square, &sine)?;
            let ripple = r.binary(Binary::Mul, &wave, &inverse)?;
            r.binary(Binary::Add, &x, &ripple)
        })
    }

    #[track_caller]
    fn unary(self, name: &'static str, op: Unary) -> Self {
        self.graph.op(name, [self], None, |r, [x]| r.unary(op, &x))
    }
}

impl Recording {
    fn unary(&mut self, op: Unary, x: &View) -> Checked<View> {
        match op {
            Unary::LayerNorm { eps } | Unary::RmsNorm { eps } => {
                require!(eps.is_finite() && eps >= 0.0, "eps is {eps}, but must be finite and not negative");
            }
            Unary::Clamp { low, high } => {
                require!(low <= high, "the limits {low} and {high} are not in order");
            }
            Unary::LeakyRelu { slope } => {
                require!(slope.is_finite(), "the slope is {slope}");
            }
            Unary::Square if self.is_sine_of_scaled_rows(x) => return self.binary(Binary::Mul, x, x),
            _ => {}
        }
        let by_rows = matches!(op, Unary::Softmax | Unary::LayerNorm { .. } | Unary::RmsNorm { .. });
        if by_rows && x.shape[..x.rank() - 1].iter().any(|&size| size > MAX_GRID) {
            let rows = self.rows(x, x.width())?;
            let joined = self.by_halves(rows.shape[0], 0, |r, half| r.unary(op, &half.of(&rows, 0)?))?;
            return Ok(View::whole(joined.node, &x.shape));
        }
        let args = vec![if by_rows { self.aligned(x)? } else { self.dense(x)? }];
        self.push(Op::Unary(op), args, &x.shape)
    }

    /// Whether squaring `x` would continue the form of snake that GPUs fuse, which has one factor for each row. CUDA
    /// may then write over the factors while it reads them, and Vulkan aborts on views and on many rows.
    fn is_sine_of_scaled_rows(&self, x: &View) -> bool {
        let sine = &self.nodes[x.node];
        matches!(sine.op, Op::Unary(Unary::Sin)) && {
            let phase = &self.nodes[sine.args[0].node];
            matches!(phase.op, Op::Binary(Binary::Mul)) && phase.args[1].width() == 1
        }
    }

    fn binary(&mut self, op: Binary, a: &View, b: &View) -> Checked<View> {
        let by_channel = self.binary_by_channel(op, [a, b], &broadcast(&a.shape, &b.shape)?)?;
        by_channel.map_or_else(|| self.binary_in_order(op, a, b), Ok)
    }

    /// Broadcasts as NumPy does. ggml itself repeats only its second operand.
    pub(super) fn binary_in_order(&mut self, op: Binary, a: &View, b: &View) -> Checked<View> {
        let shape = broadcast(&a.shape, &b.shape)?;
        let commutes = matches!(op, Binary::Add | Binary::Mul);
        let (a, b) = if commutes && b.count() > a.count() { (b, a) } else { (a, b) };
        let a = self.expand(a, &shape)?;
        // Vulkan fuses a norm, its gain and a rope without looking at where the gain starts.
        let is_norm = |x: &View| matches!(self.nodes[x.node].op, Op::Unary(Unary::RmsNorm { .. }));
        let prepare = if op == Binary::Mul && (is_norm(&a) || is_norm(b)) { Self::aligned } else { Self::ordered };
        let args = vec![prepare(self, &a)?, prepare(self, b)?];
        self.push(Op::Binary(op), args, &shape)
    }
}

/// The shape that both broadcast to.
pub(super) fn broadcast(a: &[usize], b: &[usize]) -> Checked<Vec<usize>> {
    let (long, short) = if a.len() >= b.len() { (a, b) } else { (b, a) };
    let mut shape = long.to_vec();
    for (size, &other) in shape.iter_mut().rev().zip(short.iter().rev()) {
        require!(*size == other || *size == 1 || other == 1, "sizes {size} and {other} do not broadcast");
        *size = other.max(*size);
    }
    Ok(shape)
}

macro_rules! operators {
    ($($operator:ident $method:ident, |$number:ident| $affine:expr;)+) => {$(
        impl<'g> $operator for Tensor<'g> {
            type Output = Self;

            #[track_caller]
            fn $method(self, other: Self) -> Self {
                self.graph.op(stringify!($method), [self, other], None, |r, [a, b]| r.binary(Binary::$operator, &a, &b))
            }
        }

        impl<'g> $operator<&Weight> for Tensor<'g> {
            type Output = Self;

            #[track_caller]
            fn $method(self, other: &Weight) -> Self {
                $operator::$method(self, self.graph.weight(other))
            }
        }

        impl<'g> $operator<f32> for Tensor<'g> {
            type Output = Self;

            #[track_caller]
            fn $method(self, $number: f32) -> Self {
                let (scale, shift) = $affine;
                self.unary(stringify!($method), Unary::Affine { scale, shift })
            }
        }
    )+};
}

operators! {
    Add add, |number| (1.0, number);
    Sub sub, |number| (1.0, -number);
    Mul mul, |number| (number, 0.0);
    Div div, |number| (number.recip(), 0.0);
}

impl Neg for Tensor<'_> {
    type Output = Self;

    #[track_caller]
    fn neg(self) -> Self {
        self.unary("neg", Unary::Affine { scale: -1.0, shift: 0.0 })
    }
}
