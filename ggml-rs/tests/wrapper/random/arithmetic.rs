//! Element-wise steps and norms, alone and in the chains that back ends fuse.

use std::f64::consts::PI;
use std::fmt;
use std::ops::{Add, Div, Mul, Sub};

use ggml_rs::Tensor;

use super::bounds::Value;
use super::leaves::{Fixed, upload};
use super::writer::{Extend, Writer};
use crate::array::{Array, gelu, sigmoid};

pub const OPS: &[Extend] = &[
    any_function,
    any_function,
    any_function,
    any_function,
    leaky_relu,
    clamp,
    softmax,
    any_norm,
    any_norm,
    powf,
    maximum,
    number_first,
    any_binary,
    any_binary,
    any_binary,
    with_weight,
    with_number,
    any_gate,
    snake,
    chain,
    chain,
];

#[derive(Clone, Copy)]
struct Function(&'static str, for<'g> fn(Tensor<'g>) -> Tensor<'g>, fn(f64) -> f64);

impl fmt::Debug for Function {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("nothing")
    }
}

/// The first four are exact, but for rounding.
const FUNCTIONS: &[Function] = &[
    Function("abs", |x| x.abs(), f64::abs),
    Function("neg", |x| -x, |x| -x),
    Function("relu", |x| x.relu(), |x| x.max(0.0)),
    Function("square", |x| x.square(), |x| x * x),
    Function("cos", |x| x.cos(), f64::cos),
    Function("elu", |x| x.elu(), |x| if x > 0.0 { x } else { x.exp_m1() }),
    Function("exp", |x| x.exp(), f64::exp),
    Function("gelu", |x| x.gelu(), gelu),
    Function("gelu_tanh", |x| x.gelu_tanh(), gelu_tanh),
    Function("log", |x| x.log(), f64::ln),
    Function("sigmoid", |x| x.sigmoid(), sigmoid),
    Function("silu", |x| x.silu(), silu),
    Function("sin", |x| x.sin(), f64::sin),
    Function("softplus", |x| x.softplus(), |x| x.exp().ln_1p()),
    Function("sqrt", |x| x.sqrt(), f64::sqrt),
    Function("tanh", |x| x.tanh(), f64::tanh),
];

fn silu(x: f64) -> f64 {
    x * sigmoid(x)
}

fn gelu_tanh(x: f64) -> f64 {
    x / 2.0 * (1.0 + ((2.0 / PI).sqrt() * (x + 0.044715 * x.powi(3))).tanh())
}

fn function(w: &mut Writer, name: &str, x: usize) -> Option<usize> {
    let at = FUNCTIONS.iter().position(|function| function.0 == name).unwrap();
    w.step(
        FUNCTIONS[at].0,
        [x],
        (FUNCTIONS[at], at >= 4),
        |w, [x], (function, rough)| Some(x.map(if *rough { w.precision.function() } else { 0.0 }, function.2)),
        |_, [x], (function, _)| function.1(x),
    )
}

/// Most often `x` made positive, as a logarithm, a root or a divisor wants it. The rest show that NaN harms nothing.
fn positive(w: &mut Writer, x: usize) -> Option<usize> {
    if w.rng.one_in(12) {
        return Some(x);
    }
    let magnitude = function(w, "abs", x)?;
    number(w, Operator::Add, magnitude, 0.5)
}

fn any_function(w: &mut Writer, x: usize) -> Option<usize> {
    let name = w.rng.pick(FUNCTIONS).0;
    let x = if matches!(name, "log" | "sqrt") { positive(w, x)? } else { x };
    function(w, name, x)
}

fn leaky_relu(w: &mut Writer, x: usize) -> Option<usize> {
    let slope = if w.slip() { w.rng.pick(&[f32::NAN, f32::INFINITY]) } else { w.rng.pick(&[0.1, 0.0, -0.5, 2.0]) };
    w.step(
        "leaky_relu",
        [x],
        slope,
        |_, [x], &slope| slope.is_finite().then(|| x.map(0.0, |x| if x > 0.0 { x } else { x * f64::from(slope) })),
        |_, [x], &slope| x.leaky_relu(slope),
    )
}

fn clamp(w: &mut Writer, x: usize) -> Option<usize> {
    let low = if w.slip() { w.rng.pick(&[f32::NAN, f32::MAX]) } else { w.rng.pick(&[-0.25, 0.5, f32::NEG_INFINITY]) };
    let limits = (low, w.rng.pick(&[0.5, 0.75, f32::INFINITY]));
    w.step(
        "clamp",
        [x],
        limits,
        |_, [x], &(low, high)| (low <= high).then(|| x.map(0.0, |x| x.clamp(low.into(), high.into()))),
        |_, [x], &(low, high)| x.clamp(low, high),
    )
}

fn powf(w: &mut Writer, x: usize) -> Option<usize> {
    let exponent: f32 = if w.slip() {
        w.rng.pick(&[f32::NAN, f32::NEG_INFINITY, 3e7])
    } else {
        w.rng.pick(&[0.0, 1.0, 2.0, 3.0, 6.0, -1.0, -2.0, -5.0, 0.5, -0.5, 1.5, 2.25])
    };
    let x = if exponent < 0.0 || exponent.fract() != 0.0 { positive(w, x)? } else { x };
    w.step(
        "powf",
        [x],
        exponent,
        |w, [x], &exponent| (exponent.abs() <= 16_777_216.0).then(|| x.powf(exponent.into(), w.precision)),
        |_, [x], &exponent| x.powf(exponent),
    )
}

fn maximum(w: &mut Writer, x: usize) -> Option<usize> {
    let y = partner(w, x)?;
    w.step(
        "maximum",
        [x, y],
        (),
        |_, [x, y], ()| Some(Value::new(x.array.zip(&y.array, f64::max)?, x.slack.max(y.slack))),
        |_, [x, y], ()| x.maximum(y),
    )
}

fn softmax(w: &mut Writer, x: usize) -> Option<usize> {
    w.step("softmax", [x], (), |w, [x], ()| Some(x.softmax(w.precision)), |_, [x], ()| x.softmax())
}

pub fn epsilon(w: &mut Writer) -> f32 {
    if w.slip() { w.rng.pick(&[-1.0, f32::NAN, f32::INFINITY]) } else { w.rng.pick(&[0.25, 0.25, 1e-2, 1e-5, 0.0]) }
}

pub fn norm(w: &mut Writer, x: usize, centred: bool) -> Option<usize> {
    let eps = epsilon(w);
    w.step(
        if centred { "layer_norm" } else { "rms_norm" },
        [x],
        (centred, eps),
        |_, [x], &(centred, eps)| (0.0..f32::INFINITY).contains(&eps).then(|| x.norm(centred, eps.into())),
        |_, [x], &(centred, eps)| if centred { x.layer_norm(eps) } else { x.rms_norm(eps) },
    )
}

fn any_norm(w: &mut Writer, x: usize) -> Option<usize> {
    let centred = w.rng.one_in(2);
    norm(w, x, centred)
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Operator {
    Add,
    Sub,
    Mul,
    Div,
}

impl Operator {
    const ALL: [Self; 4] = [Self::Add, Self::Sub, Self::Mul, Self::Div];

    /// The op, and the features of taking a weight, a number, and a number first.
    fn names(self) -> [&'static str; 4] {
        match self {
            Self::Add => ["add", "add by a weight", "add by a number", "add with a number first"],
            Self::Sub => ["sub", "sub by a weight", "sub by a number", "sub with a number first"],
            Self::Mul => ["mul", "mul by a weight", "mul by a number", "mul with a number first"],
            Self::Div => ["div", "div by a weight", "div by a number", "div with a number first"],
        }
    }

    fn apply<A, B, C>(self, a: A, b: B) -> C
    where
        A: Add<B, Output = C> + Sub<B, Output = C> + Mul<B, Output = C> + Div<B, Output = C>,
    {
        match self {
            Self::Add => a + b,
            Self::Sub => a - b,
            Self::Mul => a * b,
            Self::Div => a / b,
        }
    }

    fn evaluate(self, a: &Value, b: &Value) -> Option<Value> {
        if self == Self::Div { a.divided(b) } else { a.zip(b, |a, b| self.apply(a, b)) }
    }
}

pub fn binary(w: &mut Writer, operator: Operator, x: usize, y: usize) -> Option<usize> {
    w.step(operator.names()[0], [x, y], operator, |_, [x, y], op| op.evaluate(x, y), |_, [x, y], op| op.apply(x, y))
}

/// A shape that broadcasts with that of `x`, and may be the larger along some axes.
fn partner_shape(w: &mut Writer, x: usize) -> Vec<usize> {
    let shape = w.shape(x);
    let from = w.rng.below(shape.len()).min(w.rng.below(shape.len()));
    let vary = |&size: &usize| if !w.rng.one_in(5) { size } else { 1 + usize::from(size == 1) };
    shape[from..].iter().map(vary).collect()
}

fn partner(w: &mut Writer, x: usize) -> Option<usize> {
    let shape = partner_shape(w, x);
    w.operand(&shape)
}

fn any_binary(w: &mut Writer, x: usize) -> Option<usize> {
    let (operator, y) = (w.rng.pick(&Operator::ALL), partner(w, x)?);
    let (x, y) = if w.rng.one_in(2) { (x, y) } else { (y, x) };
    let y = if operator == Operator::Div { positive(w, y)? } else { y };
    binary(w, operator, x, y)
}

fn with_weight(w: &mut Writer, x: usize) -> Option<usize> {
    let (operator, shape) = (w.rng.pick(&Operator::ALL), partner_shape(w, x));
    let values = w.rng.array(&shape).map(|x| x + x.signum() / 2.0);
    let settings = (operator, upload(w, &values), Fixed(values));
    w.note(operator.names()[1], None);
    w.step(
        operator.names()[0],
        [x],
        settings,
        |_, [x], (op, _, values)| op.evaluate(x, &Value::exact(values.0.clone())),
        |_, [x], (op, weight, _)| op.apply(x, weight),
    )
}

fn number(w: &mut Writer, operator: Operator, x: usize, number: f32) -> Option<usize> {
    w.note(operator.names()[2], None);
    w.step(
        operator.names()[0],
        [x],
        (operator, number),
        |_, [x], &(op, number)| Some(x.map(2e-7, |x| op.apply(x, f64::from(number)))),
        |_, [x], &(op, number)| op.apply(x, number),
    )
}

fn with_number(w: &mut Writer, x: usize) -> Option<usize> {
    let (operator, value) = (w.rng.pick(&Operator::ALL), w.rng.pick(&[1.0, -1.5, 0.3, 3.0]));
    number(w, operator, x, value)
}

fn number_first(w: &mut Writer, x: usize) -> Option<usize> {
    let (operator, number) = (w.rng.pick(&Operator::ALL), w.rng.pick(&[1.0f32, -1.5, 0.3, 3.0]));
    let x = if operator == Operator::Div { positive(w, x)? } else { x };
    w.note(operator.names()[3], None);
    w.step(
        operator.names()[0],
        [x],
        (number, operator),
        |_, [x], &(number, op)| op.evaluate(&Value::exact(Array::from_f32(&[1], &[number])), x),
        |_, [x], &(number, op)| op.apply(number, x),
    )
}

/// SwiGLU or GeGLU.
pub fn gate(w: &mut Writer, gate: usize, up: usize) -> Option<usize> {
    let is_gelu = w.rng.one_in(3);
    w.step(
        if is_gelu { "geglu" } else { "swiglu" },
        [gate, up],
        is_gelu,
        |w, [gate, up], &is_gelu| {
            let opened = gate.map(w.precision.function(), if is_gelu { gelu_tanh } else { silu });
            opened.zip(up, f64::mul).filter(|_| gate.array.shape == up.array.shape)
        },
        |_, [gate, up], &is_gelu| if is_gelu { gate.geglu(up) } else { gate.swiglu(up) },
    )
}

fn any_gate(w: &mut Writer, x: usize) -> Option<usize> {
    let up = w.operand(&w.shape(x))?;
    gate(w, x, up)
}

fn snake(w: &mut Writer, x: usize) -> Option<usize> {
    let shape = partner_shape(w, x);
    let operands = [x, w.operand(&shape)?, w.operand(&shape)?];
    w.step(
        "snake",
        operands,
        (),
        |w, [x, alpha, inverse], ()| {
            let wave = x.zip(alpha, f64::mul)?.map(w.precision.function(), f64::sin).map(0.0, |sine| sine * sine);
            x.zip(&wave.zip(inverse, f64::mul)?, f64::add)
        },
        |_, [x, alpha, inverse], ()| x.snake(alpha, inverse),
    )
}

/// Ops in a row, as back ends fuse them. The other operands are made first, or are steps of the chain itself.
fn chain(w: &mut Writer, x: usize) -> Option<usize> {
    let links = w.rng.pick(&[
        &["norm", "mul"][..],
        &["norm", "mul", "add"],
        &["norm", "mul", "add", "mul"],
        &["norm", "number"],
        &["add", "add", "add"],
        &["mul", "mul"],
        &["silu", "mul"],
        &["sigmoid", "mul"],
        &["softplus", "mul"],
        &["relu", "square"],
        &["number", "tanh", "number"],
        &["mul", "sin", "square", "mul", "add"],
    ]);
    let shape = partner_shape(w, x);
    let (mut others, mut last) = (vec![x, w.operand(&shape)?, w.operand(&shape)?], x);
    for &link in links {
        let other = w.rng.pick(&others);
        let (a, b) = if w.rng.one_in(4) { (other, last) } else { (last, other) };
        last = match link {
            "norm" => any_norm(w, last),
            "number" => with_number(w, last),
            "add" => binary(w, Operator::Add, a, b),
            "mul" => binary(w, Operator::Mul, a, b),
            name => function(w, name, last),
        }?;
        others.push(last);
    }
    Some(last)
}
