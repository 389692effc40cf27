//! Arithmetic, activations and norms.

use std::ops::{Add, Div, Mul, Neg, Sub};

use super::{Operand, Tensor};
use crate::Weight;
use crate::error::{Checked, require};
use crate::ir::{Binary, Gate, Op, Reduction, Unary, broadcast};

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
        gelu_tanh => GeluTanh, "GELU in its approximation with `tanh`.";
        log => Log, "The natural logarithm.";
        relu => Relu, "`max(x, 0)`.";
        sigmoid => Sigmoid, "`1 / (1 + exp(-x))`.";
        silu => Silu, "`x * sigmoid(x)`.";
        sin => Sin, "The sine.";
        softmax => Softmax, "Softmax along the last axis.";
        softplus => Softplus, "`log(1 + exp(x))`.";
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

    /// Normalises each of `groups` of neighbouring channels as [`Self::layer_norm`] does, over all places.
    ///
    /// Channels are last: `[time, channels]`, `[batch, time, channels]` or `[batch, height, width, channels]`.
    #[track_caller]
    pub fn group_norm(self, groups: usize, eps: f32) -> Self {
        self.graph.op("group_norm", [self], None, |r, [x]| {
            require!(x.rank() >= 2, "the input must be [time, channels], or a batch of signals or images");
            require!(x.width().is_multiple_of(groups), "{} channels do not divide into {groups} groups", x.width());
            check(Unary::LayerNorm { eps })?;
            let batch = if x.rank() == 2 { 1 } else { x.shape[0] };
            let by_place = r.reshape(x, &[batch, x.count() / batch / x.width(), groups, x.width() / groups])?;
            let by_group = by_place.transpose(1, 2);
            let rows = r.reshape(by_group, &[batch * groups, x.count() / batch / groups])?;
            let normed = r.unary(Unary::LayerNorm { eps }, rows)?;
            r.reshape(normed.relabel(&by_group.shape).transpose(1, 2), &x.shape)
        })
    }

    /// Each value to the power of `exponent`. A negative value gives NaN unless the exponent is whole.
    #[track_caller]
    pub fn powf(self, exponent: f32) -> Self {
        self.graph.op("powf", [self], None, |r, [x]| {
            require!(exponent.abs() <= 16_777_216.0, "the exponent {exponent} is not between -2²⁴ and 2²⁴");
            if exponent == 0.0 {
                return r.full(&x.shape, 1.0);
            } else if exponent == 0.5 {
                return r.unary(Unary::Sqrt, x);
            } else if exponent.fract() != 0.0 {
                return r.chain(x, &[Unary::Log, Unary::times(exponent), Unary::Exp]);
            }
            // Square and multiply, from the highest bit down.
            let (one, whole) = (r.floats(&[1], &[1.0])?, exponent.abs() as u32);
            let base = if exponent < 0.0 { r.binary(Binary::Div, one, x)? } else { x };
            let mut power = if whole == 1 { r.copy(base)? } else { base };
            for bit in (0..whole.ilog2()).rev() {
                power = r.unary(Unary::Square, power)?;
                if whole >> bit & 1 == 1 {
                    power = r.binary(Binary::Mul, power, base)?;
                }
            }
            Ok(power)
        })
    }

    /// The larger of each two values, broadcast as in NumPy.
    #[track_caller]
    pub fn maximum(self, other: impl Operand<'g>) -> Self {
        self.graph.op("maximum", [self, other.into_tensor(self.graph)], None, |r, [a, b]| {
            let shape = broadcast(&a.shape, &b.shape)?;
            let [a, b] = [a, b].map(|x| r.expand(x, &shape).and_then(|x| r.reshape(x, &[1, x.count()])));
            let both = r.concat(a?, b?, 0)?;
            Ok(r.reduce(Reduction::Max, both, 0)?.relabel(&shape))
        })
    }

    /// `silu(self) * up`, in one op.
    #[track_caller]
    pub fn swiglu(self, up: Self) -> Self {
        self.gated("swiglu", Gate::Silu, up)
    }

    /// `gelu_tanh(self) * up`, in one op.
    #[track_caller]
    pub fn geglu(self, up: Self) -> Self {
        self.gated("geglu", Gate::GeluTanh, up)
    }

    /// The snake activation `x + sin²(alpha * x) * inverse`. The caller keeps `inverse` as `1 / alpha`, or near it.
    #[track_caller]
    pub fn snake(self, alpha: impl Operand<'g>, inverse: impl Operand<'g>) -> Self {
        let operands = [self, alpha.into_tensor(self.graph), inverse.into_tensor(self.graph)];
        self.graph.op("snake", operands, None, |r, [x, alpha, inverse]| {
            let shape = broadcast(&broadcast(&x.shape, &alpha.shape)?, &inverse.shape)?;
            let args = vec![r.expand(x, &shape)?, alpha, inverse];
            r.push(Op::Snake, args, &shape)
        })
    }

    #[track_caller]
    fn gated(self, name: &'static str, activation: Gate, up: Self) -> Self {
        self.graph.op(name, [self, up], None, |r, [gate, up]| {
            require!(gate.shape == up.shape, "the shapes must be equal");
            let args = vec![r.flatten(gate)?, r.flatten(up)?];
            let rows = args[0].shape;
            Ok(r.push(Op::Gated(activation), args, &rows)?.relabel(&gate.shape))
        })
    }

    #[track_caller]
    fn unary(self, name: &'static str, op: Unary) -> Self {
        self.graph.op(name, [self], None, |r, [x]| check(op).and_then(|()| r.unary(op, x)))
    }
}

fn check(op: Unary) -> Checked<()> {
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
        _ => {}
    }
    Ok(())
}

macro_rules! operators {
    ($($operator:ident $method:ident, |$number:ident| $affine:expr;)+) => {$(
        impl<'g> $operator for Tensor<'g> {
            type Output = Self;

            #[track_caller]
            fn $method(self, other: Self) -> Self {
                self.graph.op(stringify!($method), [self, other], None, |r, [a, b]| r.binary(Binary::$operator, a, b))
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

macro_rules! numbers_first {
    ($($operator:ident $method:ident, |$number:ident, $x:ident| $result:expr;)+) => {$(
        impl<'g> $operator<Tensor<'g>> for f32 {
            type Output = Tensor<'g>;

            #[track_caller]
            fn $method(self, $x: Tensor<'g>) -> Tensor<'g> {
                let $number = self;
                $result
            }
        }
    )+};
}

numbers_first! {
    Add add, |number, x| x + number;
    Sub sub, |number, x| x.unary("sub", Unary::Affine { scale: -1.0, shift: number });
    Mul mul, |number, x| x * number;
    Div div, |number, x| x.graph.constant([1], &[number]) / x;
}

impl Neg for Tensor<'_> {
    type Output = Self;

    #[track_caller]
    fn neg(self) -> Self {
        self.unary("neg", Unary::times(-1.0))
    }
}
