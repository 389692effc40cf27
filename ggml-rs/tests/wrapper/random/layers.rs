//! Products and rotary positions.

use std::f64::consts::TAU;
use std::sync::Arc;

use ggml_rs::{Pairing, Rope, Yarn};

use super::arithmetic::{self, Operator, binary, norm};
use super::attention::{any_attention, cached_attention};
use super::bounds::Value;
use super::delta_rule::delta_rule;
use super::leaves::{Fixed, stored_width, upload};
use super::lstm::lstm;
use super::stock::Stored;
use super::writer::{Extend, Writer};
use crate::array::{Array, Rotation};

pub const OPS: &[Extend] = &[
    any_linear,
    wide_linear,
    wide_linear,
    gated,
    matmul,
    matmul,
    linear_experts,
    lstm,
    delta_rule,
    any_rope,
    any_rope,
    any_attention,
    cached_attention,
];

/// Past the numbers of rows at which GPUs change kernels, now and then.
fn row_count(w: &mut Writer) -> usize {
    w.rng.pick(&[1, 1, 1, 1, 2, 2, 2, 3, 4, 5, 9, 17])
}

/// A matrix, and which of its forms to use.
pub fn matrix(w: &mut Writer, inputs: usize) -> (Arc<Stored>, usize) {
    let shape = [w.rng.pick(&[1, 3, 3, 8, 8, 13, 32]), inputs + usize::from(w.slip())];
    (w.stock.draw(w.rng, shape), w.rng.below(4))
}

fn linear(w: &mut Writer, x: usize, matrix: (Arc<Stored>, usize)) -> Option<usize> {
    w.note("linear", Some(matrix.0.dtype));
    let is_wide = w.rng.one_in(4);
    w.step(
        if is_wide { "linear_wide" } else { "linear" },
        [x],
        (matrix, is_wide),
        |w, [x], ((matrix, _), _)| {
            Some(x.multiplied(x.array.linear(&matrix.values)?, &matrix.values, matrix.dtype, w.precision))
        },
        |_, [x], ((stored, form), is_wide)| {
            if *is_wide { x.linear_wide(&stored.matrices[*form]) } else { x.linear(&stored.matrices[*form]) }
        },
    )
}

fn any_linear(w: &mut Writer, x: usize) -> Option<usize> {
    let matrix = matrix(w, w.shape(x).pop()?);
    linear(w, x, matrix)
}

/// Wide enough for quantised types, and perhaps with a bias that a GPU can fuse.
fn wide_linear(w: &mut Writer, _: usize) -> Option<usize> {
    let shape = [row_count(w), stored_width(w)];
    let (x, matrix) = (w.operand(&shape)?, matrix(w, shape[1]));
    let bias = if w.rng.one_in(3) { Some(w.operand(&matrix.0.values.shape[..1])?) } else { None };
    let product = linear(w, x, matrix)?;
    bias.map_or(Some(product), |bias| binary(w, Operator::Add, product, bias))
}

/// Two products of one input and their gate, which CUDA fuses.
fn gated(w: &mut Writer, x: usize) -> Option<usize> {
    let width = w.rng.pick(&[32, 256]);
    let x = if w.rng.one_in(2) { x } else { w.operand(&[1, width])? };
    let gate = matrix(w, w.shape(x).pop()?);
    let up = if w.rng.one_in(2) { gate.0.clone() } else { w.stock.draw(w.rng, gate.0.table.shape()) };
    let (gate, up) = (linear(w, x, gate.clone())?, linear(w, x, (up, gate.1))?);
    arithmetic::gate(w, gate, up)
}

fn linear_experts(w: &mut Writer, x: usize) -> Option<usize> {
    let (given, k) = (w.shape(x), w.rng.range(1..4));
    let mut shape = vec![row_count(w), w.rng.pick(&[1, k]), stored_width(w)];
    if w.rng.one_in(2) {
        shape.remove(1);
    }
    let x = if (2..=3).contains(&given.len()) && w.rng.one_in(3) || w.slip() { x } else { w.operand(&shape)? };
    let shape = w.shape(x);
    let k = if shape.len() == 3 && shape[1] > 1 && !w.slip() { shape[1] } else { k };
    let stack = [w.rng.pick(&[1, 4]), w.rng.pick(&[3, 8]), shape[shape.len() - 1] + usize::from(w.slip())];
    let experts = w.stock.draw_experts(w.rng, stack);
    let count = shape[0] * k + usize::from(w.slip());
    let (source, bound) = w.indices(count, stack[0], false);
    let (dtype, is_wide) = (experts.0.dtype, w.rng.one_in(4));
    let step = w.step(
        if is_wide { "linear_experts_wide" } else { "linear_experts" },
        [x],
        (experts, source, bound, w.program.sources[source].index_shape(), is_wide),
        |w, [x], ((stored, experts), source, bound, chosen, _)| {
            let ([count, outputs, inputs], tokens) = (experts.shape(), x.array.shape[0]);
            let (k, rows) = (chosen.iter().product::<usize>() / tokens, x.array.data.len() / x.array.width() / tokens);
            let is_by_token = *chosen == [tokens * k] || *chosen == [tokens, k];
            let fits = (2..=3).contains(&x.array.rank()) && x.array.width() == inputs && [1, k].contains(&rows);
            (is_by_token && fits && *bound <= count).then_some(())?;
            w.with_rows(*source, |chosen| {
                let product = Array::from_fn(&[tokens, k, outputs], |i| {
                    let row = &x.array.data[(i[0] * rows + i[1] % rows) * inputs..][..inputs];
                    let weights = &stored.values.data[(chosen[i[0] * k + i[1]] as usize * outputs + i[2]) * inputs..];
                    row.iter().zip(weights).map(|(x, weight)| x * weight).sum()
                });
                Some(x.multiplied(product, &stored.values, stored.dtype, w.precision))
            })
        },
        |s, [x], ((_, experts), source, .., is_wide)| {
            if *is_wide {
                x.linear_experts_wide(experts, s.index(*source))
            } else {
                x.linear_experts(experts, s.index(*source))
            }
        },
    )?;
    w.note("linear_experts", Some(dtype));
    w.note_indices(source, "linear_experts by computed indices");
    Some(step)
}

fn matmul(w: &mut Writer, x: usize) -> Option<usize> {
    let shape = w.shape(x);
    let batch = &shape[..shape.len().saturating_sub(2)];
    let from = w.rng.below(batch.len() + 1);
    let vary = |&size: &usize| if !w.rng.one_in(4) { size } else { 1 + usize::from(size == 1) };
    let mut other: Vec<_> = batch[from..].iter().map(vary).collect();
    other.splice(..0, (shape.len() == 2 && w.rng.one_in(3)).then_some(2));
    other.extend([shape[shape.len() - 1], if shape[shape.len() - 1] > 32 { 1 } else { row_count(w) }]);
    if w.rng.one_in(6) {
        let values = w.rng.array(&other);
        let settings = (upload(w, &values), Fixed(values));
        w.note("matmul by a weight", None);
        return w.step(
            "matmul",
            [x],
            settings,
            |w, [x], (_, values)| x.matmul(&Value::exact(values.0.clone()), w.precision),
            |_, [x], (weight, _)| x.matmul(weight),
        );
    }
    let y = w.operand(&other)?;
    w.step("matmul", [x, y], (), |w, [x, y], ()| x.matmul(y, w.precision), |_, [x, y], ()| x.matmul(y))
}

/// `x` if it has axes for tokens and heads, or else something that has.
pub fn with_heads(w: &mut Writer, x: usize) -> Option<usize> {
    let shape = [w.rng.range(1..4), w.rng.range(1..4), w.rng.pick(&[2, 6, 8, 16])];
    if w.shape(x).len() >= 3 || w.slip() { Some(x) } else { w.operand(&shape) }
}

fn yarn(w: &mut Writer) -> Yarn {
    let mut yarn = Yarn::new(w.rng.pick(&[1.0, 4.0, 32.0]), w.rng.pick(&[16, 64, 4096]));
    (yarn.beta_fast, yarn.beta_slow) = w.rng.pick(&[(32.0, 1.0), (8.0, 2.0)]);
    yarn.truncate = w.rng.one_in(2);
    if w.slip() {
        let numbers = [&mut yarn.factor, &mut yarn.beta_fast, &mut yarn.beta_slow, &mut yarn.attention_factor];
        *numbers[w.rng.below(4)] = w.rng.pick(&[0.0, f32::NAN]);
    }
    yarn
}

/// Each frequency becomes a blend of itself and of itself over the factor, along a ramp between two pairs.
fn with_yarn(rotation: &Rotation, yarn: Yarn) -> Option<Rotation> {
    let numbers = [yarn.factor, yarn.beta_fast, yarn.beta_slow, yarn.attention_factor].map(f64::from);
    let [factor, fast, slow, gain] = numbers.iter().all(|&number| number > 0.0).then_some(numbers)?;
    let dims = rotation.dims as f64;
    let [low, high] =
        [fast, slow].map(|turns| dims / 2.0 * (yarn.original_context as f64 / turns / TAU).log(rotation.base));
    let [low, high] = if yarn.truncate { [low.floor(), high.ceil()] } else { [low, high] };
    let (low, high) = (low.max(0.0), high.min(dims - 1.0));
    let divisor = |pair: usize| {
        let ramp = ((pair as f64 - low) / if low == high { 0.001 } else { high - low }).clamp(0.0, 1.0);
        rotation.divisors.as_ref().map_or(1.0, |given| given[pair]) / (ramp / factor + (1.0 - ramp))
    };
    let divisors = Some((0..rotation.dims / 2).map(divisor).collect());
    Some(Rotation { divisors, gain: rotation.gain * gain, ..rotation.clone() })
}

fn any_rope(w: &mut Writer, x: usize) -> Option<usize> {
    let mut x = with_heads(w, x)?;
    if w.rng.one_in(4) {
        // GPUs fuse these with the rotation.
        let (gain, normed) = (w.operand(&[w.shape(x).pop()?])?, norm(w, x, false)?);
        x = binary(w, Operator::Mul, normed, gain)?;
    }
    let shape = w.shape(x);
    let (tokens, width) = (shape[shape.len().saturating_sub(3)] + usize::from(w.slip()), shape[shape.len() - 1]);

    let mut rope = Rope::new(w.rng.pick(&[100.0, 1e4]));
    rope.pairing = w.rng.pick(&[Pairing::Halves, Pairing::Neighbours]);
    rope.dims =
        if w.slip() { Some(w.rng.pick(&[0, 1, width + 2])) } else { w.rng.pick(&[None, None, Some(2), Some(4)]) };
    (rope.position_scale, rope.gain) = (w.rng.pick(&[1.0, 0.25]), w.rng.pick(&[1.0, 1.25]));
    if w.slip() {
        *[&mut rope.base, &mut rope.position_scale, &mut rope.gain][w.rng.below(3)] = w.rng.pick(&[0.0, f32::NAN]);
    }
    let dims = rope.dims.unwrap_or(width);
    let pairs = (dims / 2).max(1) + usize::from(w.slip());
    let divisors = w.rng.one_in(2).then(|| Array::from_fn(&[pairs], |i| 1.0 + i[0] as f64 / 2.0));
    rope.divisors = divisors.as_ref().map(|divisors| upload(w, divisors));
    rope.yarn = w.rng.one_in(3).then(|| yarn(w));
    let rotation = Rotation {
        base: rope.base.into(),
        halves: rope.pairing == Pairing::Halves,
        dims,
        position_scale: rope.position_scale.into(),
        divisors: divisors.map(|divisors| divisors.data),
        gain: rope.gain.into(),
    };
    let options = [
        ("rope by halves", rotation.halves),
        ("rope by neighbours", !rotation.halves),
        ("rope of part of a head", dims < width),
        ("rope with divisors", rope.divisors.is_some()),
        ("rope with a position scale", rope.position_scale != 1.0),
        ("rope with a gain", rope.gain != 1.0),
        ("rope with YaRN", rope.yarn.is_some()),
    ];
    let (positions, _) = w.indices(tokens, 50, false);
    let step = w.step(
        "rope",
        [x],
        (positions, rotation, rope),
        |w, [x], (positions, rotation, rope)| {
            let positive = [rotation.base, rotation.position_scale, rotation.gain].iter().all(|&number| number > 0.0);
            let paired = rotation.divisors.as_ref().is_none_or(|divisors| divisors.len() == rotation.dims / 2);
            (positive && paired).then_some(())?;
            let rotation = rope.yarn.map_or(Some(rotation.clone()), |yarn| with_yarn(rotation, yarn))?;
            w.with_rows(*positions, |positions| x.rope(positions, &rotation, w.precision))
        },
        |s, [x], (positions, _, rope)| x.rope(s.index(*positions), rope),
    )?;
    w.note_all(options);
    w.note_indices(positions, "rope by computed indices");
    Some(step)
}
