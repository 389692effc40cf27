//! Steps that combine the values along an axis, and ops of the caller's own.

use ggml_rs::Tensor;

use super::arithmetic::epsilon;
use super::bounds::Value;
use super::moves::{divisor, perhaps_flat, resolve};
use super::writer::{self, Extend, Writer};
use crate::array::Array;

pub const OPS: &[Extend] = &[along_an_axis, along_an_axis, along_an_axis, log_softmax, group_norm, any_custom];

fn along_an_axis(w: &mut Writer, x: usize) -> Option<usize> {
    let x = perhaps_flat(w, x)?;
    let axis = w.axis(x);
    match w.rng.below(4) {
        0 => w.step("sum", [x], axis, |_, [x], &axis| x.sum(resolve(x, axis)), |_, [x], &axis| x.sum(axis)),
        1 => w.step("mean", [x], axis, |_, [x], &axis| x.mean(resolve(x, axis)), |_, [x], &axis| x.mean(axis)),
        2 => w.step("max", [x], axis, |_, [x], &axis| x.max(resolve(x, axis)), |_, [x], &axis| x.max(axis)),
        _ => w.step("cumsum", [x], axis, |_, [x], &axis| x.cumsum(resolve(x, axis)), |_, [x], &axis| x.cumsum(axis)),
    }
}

fn log_softmax(w: &mut Writer, x: usize) -> Option<usize> {
    w.step("log_softmax", [x], (), |w, [x], ()| Some(x.log_softmax(w.precision)), |_, [x], ()| x.log_softmax())
}

fn group_norm(w: &mut Writer, x: usize) -> Option<usize> {
    let channels = w.shape(x).pop()?;
    let groups = if w.slip() { w.rng.pick(&[0, channels + 1]) } else { divisor(w, channels) };
    let settings = (groups, epsilon(w));
    w.step(
        "group_norm",
        [x],
        settings,
        |_, [x], &(groups, eps)| {
            let (Array { shape, data }, channels) = (&x.array, x.array.width());
            (shape.len() > 1 && channels.is_multiple_of(groups) && (0.0..f32::INFINITY).contains(&eps)).then_some(())?;
            let batch = if shape.len() == 2 { 1 } else { shape[0] };
            let mut places: Vec<_> = (0..data.len()).collect();
            places.sort_by_key(|at| (at / (data.len() / batch), at % channels / (channels / groups)));
            let by_group = Array {
                shape: vec![batch * groups, data.len() / batch / groups],
                data: places.iter().map(|&at| data[at]).collect(),
            };
            let (normed, mut result) = (x.moved(Some(by_group))?.norm(true, eps.into()), x.array.clone());
            places.iter().zip(&normed.array.data).for_each(|(&at, &value)| result.data[at] = value);
            normed.moved(Some(result))
        },
        |_, [x], &(groups, eps)| x.group_norm(groups, eps),
    )
}

fn any_custom(w: &mut Writer, x: usize) -> Option<usize> {
    let (shape, other) = (writer::shape(w.rng), writer::shape(w.rng));
    match (w.slip(), w.rng.below(4)) {
        (true, 0) => custom(w, [x; 9], shape),
        (true, wrong) => custom(w, [x], [&[][..], &[2, 0], &[1; 5]][wrong - 1].to_vec()),
        (false, 0) => custom(w, [], shape),
        (false, 1) => custom(w, [x], shape),
        (false, 2) => w.operand(&other).and_then(|y| custom(w, [x, y], shape)),
        (false, _) => w.operand(&other).and_then(|y| custom(w, [x, y, y, x, x, y, x, y], shape)),
    }
}

/// Each value is a sum of one from each operand, so it shows their order, and that the result starts as zeros.
fn custom<const N: usize>(w: &mut Writer, operands: [usize; N], shape: Vec<usize>) -> Option<usize> {
    fn term<T: Copy>(operand: &[T], number: usize, at: usize) -> T {
        operand[(7 * at + number) % operand.len()]
    }
    fn fill<const N: usize>(operands: [&[f32]; N], row: usize, out: &mut [f32]) {
        for (at, out) in (row * out.len()..).zip(out) {
            *out += row as f32 / 8.0 + (0..N).map(|number| term(operands[number], number, at)).sum::<f32>();
        }
    }
    w.step(
        "custom",
        operands,
        shape,
        |_, operands, shape| {
            (N <= 8 && (1..=4).contains(&shape.len()) && !shape.contains(&0)).then_some(())?;
            let terms = |at| (0..N).map(|number| term(&operands[number].array.data, number, at)).sum::<f64>();
            let values = (0..shape.iter().product()).map(|at| (at / shape[shape.len() - 1]) as f64 / 8.0 + terms(at));
            Some(Value::summed(Array { shape: shape.clone(), data: values.collect() }, &operands))
        },
        |s, operands: [Tensor; N], shape| s.g.custom("custom", operands, shape, fill::<N>),
    )
}
