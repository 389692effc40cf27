//! Products, rotary positions and attention.

use std::sync::Arc;

use ggml_rs::{Conv1dOptions, Pairing, Rope};

use super::arithmetic::{Operator, binary, norm, swiglu};
use super::bounds::Value;
use super::feeds::Source;
use super::leaves::{self, Fixed, stored_width, upload};
use super::moves::{narrow, reshape};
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
    conv1d,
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
fn matrix(w: &mut Writer, inputs: usize) -> (Arc<Stored>, usize) {
    let shape = [w.rng.pick(&[1, 3, 3, 8, 8, 13, 32]), inputs + usize::from(w.slip())];
    (w.stock.draw(w.rng, shape), w.rng.below(4))
}

fn linear(w: &mut Writer, x: usize, matrix: (Arc<Stored>, usize)) -> Option<usize> {
    w.note("linear", Some(matrix.0.dtype));
    w.step(
        "linear",
        [x],
        matrix,
        |w, [x], (matrix, _)| {
            Some(x.multiplied(x.array.linear(&matrix.values)?, &matrix.values, matrix.dtype, w.precision))
        },
        |_, [x], (stored, form)| x.linear(&stored.matrices[*form]),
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
    swiglu(w, gate, up)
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

fn conv1d(w: &mut Writer, x: usize) -> Option<usize> {
    let shape = [w.rng.range(1..8), w.rng.pick(&[1, 3, 16, 32])];
    let x = if w.shape(x).len() == 2 && w.shape(x)[1] <= 32 || w.slip() { x } else { w.operand(&shape)? };
    let [taps, stride, dilation] = [(); 3].map(|()| w.rng.range(1..4));
    let options = Conv1dOptions::default().stride(stride).dilation(dilation).padding(w.rng.below(4), w.rng.below(4));
    let options = match (w.slip(), w.rng.below(3)) {
        (true, 0) => options.stride(0),
        (true, 1) => options.dilation(0),
        (true, _) => options.taps(taps + 1),
        (false, 0) => options.taps(taps),
        (false, _) => options,
    };
    let kernel = matrix(w, taps * w.shape(x).pop()?);
    w.step(
        "conv1d",
        [x],
        (kernel, options),
        |w, [x], ((kernel, _), options)| {
            options.taps.is_none_or(|taps| taps * x.array.width() == kernel.values.width()).then_some(())?;
            let product = x.array.conv1d(&kernel.values, options.stride, options.dilation, options.padding)?;
            Some(x.multiplied(product, &kernel.values, kernel.dtype, w.precision))
        },
        |_, [x], ((stored, form), options)| x.conv1d(&stored.matrices[*form], *options),
    )
}

/// `x` if it has axes for tokens and heads, or else something that has.
fn with_heads(w: &mut Writer, x: usize) -> Option<usize> {
    let shape = [w.rng.range(1..4), w.rng.range(1..4), w.rng.pick(&[2, 6, 8, 16])];
    if w.shape(x).len() >= 3 || w.slip() { Some(x) } else { w.operand(&shape) }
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
    ];
    let (positions, _) = w.indices(tokens, 50, false);
    let step = w.step(
        "rope",
        [x],
        (positions, rotation, rope),
        |w, [x], (positions, rotation, _)| {
            let positive = [rotation.base, rotation.position_scale, rotation.gain].iter().all(|&number| number > 0.0);
            let paired = rotation.divisors.as_ref().is_none_or(|divisors| divisors.len() == rotation.dims / 2);
            (positive && paired).then(|| x.rope(w.rows(*positions), rotation, w.precision))?
        },
        |s, [x], (positions, _, rope)| x.rope(s.index(*positions), rope),
    )?;
    options.into_iter().filter(|option| option.1).for_each(|(name, _)| w.note(name, None));
    Some(step)
}

fn attend(w: &mut Writer, k: usize, v: usize) -> Option<usize> {
    let mut shape = w.shape(k);
    let tokens = shape.len().saturating_sub(3);
    let (batch, keys) = (if tokens == 1 { shape[0] } else { 1 }, shape[tokens]);
    let queries = w.rng.pick(&[1, 1, 1, 2, 3, if keys > 16 { 1 } else { 9 }]);
    let (sharing, mask_batch) = (w.rng.pick(&[1, 1, 2, 3]), w.rng.pick(&[1, batch]));
    shape[tokens] = queries;
    shape.get_mut(tokens + 1).into_iter().for_each(|heads| *heads *= sharing);
    let q = w.operand(&shape)?;

    let mask_shape = [mask_batch, queries, keys].map(|size| size + usize::from(w.slip() && w.slip()));
    let mask = w.rng.one_in(2).then(|| w.source(Source::Mask(mask_shape)));
    let usual = (shape[shape.len() - 1] as f32).sqrt().recip();
    let scale = if w.slip() { f32::NAN } else { w.rng.pick(&[usual, usual, usual, -0.125, 0.0]) };
    let step = w.step(
        "attend",
        [q, k, v],
        (mask, scale),
        |w, [q, k, v], &(mask, scale)| {
            scale.is_finite().then(|| q.attend([k, v], mask.map(|mask| w.values(mask)), scale.into(), w.precision))?
        },
        |s, [q, k, v], &(mask, scale)| q.attend(k, v, mask.map(|mask| s.mask(mask)), scale),
    )?;
    let masking = match mask {
        None => "attend with no mask",
        Some(_) if mask_batch < batch => "attend with a shared mask",
        Some(_) if batch > 1 => "attend with a mask for each sequence",
        Some(_) => "attend with one mask",
    };
    w.note(masking, None);
    w.note(if sharing > 1 { "attend with shared key heads" } else { "attend" }, None);
    Some(step)
}

fn any_attention(w: &mut Writer, x: usize) -> Option<usize> {
    let k = with_heads(w, x)?;
    let v = w.operand(&w.shape(k))?;
    attend(w, k, v)
}

/// Over a window of the last state, which has the shape of a cache, for one sequence or two.
fn cached_attention(w: &mut Writer, _: usize) -> Option<usize> {
    let mut cache = if w.rng.one_in(3) { leaves::state(w, 1) } else { leaves::write_rows(w, 1) }?;
    let mut shape = w.shape(cache);
    if shape[0].is_multiple_of(2) && w.rng.one_in(2) {
        shape.splice(..1, [2, shape[0] / 2]);
        cache = reshape(w, cache, shape.clone())?;
    }
    let capacity = shape[shape.len() - 3];
    let keys = if w.rng.one_in(2) { capacity } else { w.rng.range(1..capacity + 1) };
    let [k, v] = [(); 2].map(|()| if w.rng.one_in(2) { 0 } else { w.rng.below(capacity - keys + 1) });
    let (k, v) = (narrow(w, cache, -3, k..k + keys)?, narrow(w, cache, -3, v..v + keys)?);
    let step = attend(w, k, v)?;
    w.note("attend", Some(w.world.states[1].0));
    Some(step)
}
