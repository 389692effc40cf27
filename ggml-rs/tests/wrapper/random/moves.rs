//! Steps that move values without changing them.

use std::ops::Range;

use super::bounds::Value;
use super::leaves::{Fixed, upload};
use super::writer::{Extend, Writer};

pub const OPS: &[Extend] = &[
    any_part, any_part, split, permute, permute, transpose, any_shape, split_last, merge_last, dim, dims, copy, expand,
    pad, concat, gather, unsqueeze,
];

/// An axis that may count from the end, or else one that no array has.
pub fn resolve(x: &Value, axis: isize) -> usize {
    usize::try_from(if axis < 0 { axis + x.array.rank() as isize } else { axis }).unwrap_or(usize::MAX)
}

/// The size of an axis, or one if there is no such axis.
fn size(shape: &[usize], axis: isize) -> usize {
    let axis = if axis < 0 { shape.len().checked_add_signed(axis) } else { Some(axis as usize) };
    axis.and_then(|axis| shape.get(axis).copied()).unwrap_or(1)
}

pub fn divisor(w: &mut Writer, number: usize) -> usize {
    w.rng.pick(&(1..=number).filter(|&size| number.is_multiple_of(size)).collect::<Vec<_>>())
}

pub fn narrow(w: &mut Writer, x: usize, axis: isize, range: Range<usize>) -> Option<usize> {
    w.step(
        "narrow",
        [x],
        (axis, range),
        |_, [x], (axis, range)| x.moved(x.array.narrow(resolve(x, *axis), range.clone())),
        |_, [x], (axis, range)| x.narrow(*axis, range.clone()),
    )
}

fn any_part(w: &mut Writer, x: usize) -> Option<usize> {
    let axis = w.axis(x);
    let size = size(&w.shape(x), axis);
    let start = w.rng.below(size).min(w.rng.below(size));
    let end = if w.slip() { w.rng.pick(&[start, size + 1, usize::MAX]) } else { w.rng.range(start..size) + 1 };
    narrow(w, x, axis, start..end)
}

fn split(w: &mut Writer, x: usize) -> Option<usize> {
    let axis = w.axis(x);
    let size = Some(size(&w.shape(x), axis)).filter(|&size| size > 1)?;
    let first = w.rng.range(1..size);
    let second = if w.slip() { w.rng.pick(&[size, usize::MAX]) } else { size - first };
    let settings = (axis, [first, second], w.rng.below(2));
    w.step(
        "split",
        [x],
        settings,
        |_, [x], &(axis, [first, second], part)| {
            let size = x.array.shape.get(resolve(x, axis)).filter(|&&size| Some(size) == first.checked_add(second))?;
            x.moved(x.array.narrow(resolve(x, axis), if part == 0 { 0..first } else { first..*size }))
        },
        |_, [x], &(axis, sizes, part)| x.split(axis, sizes)[part],
    )
}

fn permute(w: &mut Writer, x: usize) -> Option<usize> {
    let mut axes = w.rng.shuffled(w.shape(x).len());
    if w.slip() {
        axes.splice(..w.rng.below(2), [w.rng.below(5)]);
    }
    w.step("permute", [x], axes, |_, [x], axes| x.moved(x.array.permute(axes)), |_, [x], axes| x.permute(axes))
}

fn transpose(w: &mut Writer, x: usize) -> Option<usize> {
    let axes = (w.axis(x), w.axis(x));
    w.step(
        "transpose",
        [x],
        axes,
        |_, [x], &(a, b)| x.moved(x.array.transpose(resolve(x, a), resolve(x, b))),
        |_, [x], &(a, b)| x.transpose(a, b),
    )
}

pub fn reshape(w: &mut Writer, x: usize, shape: Vec<usize>) -> Option<usize> {
    w.step("reshape", [x], shape, |_, [x], shape| x.moved(x.array.reshape(shape)), |_, [x], shape| x.reshape(shape))
}

/// Now and then as one long row, which reductions take in stages.
pub fn perhaps_flat(w: &mut Writer, x: usize) -> Option<usize> {
    if w.rng.one_in(6) { reshape(w, x, vec![w.shape(x).iter().product()]) } else { Some(x) }
}

fn unsqueeze(w: &mut Writer, x: usize) -> Option<usize> {
    let rank = w.shape(x).len() + 1;
    let axes = [rank as isize, -1 - rank as isize, isize::MIN];
    let axis = if w.slip() { w.rng.pick(&axes) } else { w.rng.below(2 * rank) as isize - rank as isize };
    w.step(
        "unsqueeze",
        [x],
        axis,
        |_, [x], &axis| {
            let place = usize::try_from(if axis < 0 { axis + x.array.rank() as isize + 1 } else { axis }).ok()?;
            let (before, after) = x.array.shape.split_at_checked(place)?;
            x.moved(x.array.reshape(&[before, &[1], after].concat()))
        },
        |_, [x], &axis| x.unsqueeze(axis),
    )
}

fn any_shape(w: &mut Writer, x: usize) -> Option<usize> {
    let (mut left, mut shape) = (w.shape(x).iter().product::<usize>(), Vec::new());
    for _ in 0..if w.slip() { 4 } else { w.rng.below(4) } {
        shape.push(divisor(w, left));
        left /= shape[shape.len() - 1];
    }
    shape.push(if w.slip() { w.rng.pick(&[0, left + 1]) } else { left });
    reshape(w, x, shape)
}

fn split_last(w: &mut Writer, x: usize) -> Option<usize> {
    let width = size(&w.shape(x), -1);
    let piece = if w.slip() { w.rng.pick(&[0, width + 1]) } else { divisor(w, width) };
    w.step(
        "split_last",
        [x],
        piece,
        |_, [x], &piece| {
            let (width, outer) = x.array.shape.split_last()?;
            x.moved(x.array.reshape(&[outer, &[width.checked_div(piece)?, piece]].concat()))
        },
        |_, [x], &piece| x.split_last(piece),
    )
}

fn merge_last(w: &mut Writer, x: usize) -> Option<usize> {
    w.step(
        "merge_last",
        [x],
        (),
        |_, [x], ()| {
            let (outer, [rows, width]) = x.array.shape.split_last_chunk()?;
            x.moved(x.array.reshape(&[outer, &[rows * width]].concat()))
        },
        |_, [x], ()| x.merge_last(),
    )
}

/// A size shows in the shape that is made of it.
fn dim(w: &mut Writer, x: usize) -> Option<usize> {
    let settings = (w.axis(x), w.shape(x).iter().product::<usize>());
    w.step(
        "dim",
        [x],
        settings,
        |_, [x], &(axis, count)| {
            let size = *x.array.shape.get(resolve(x, axis))?;
            x.moved(x.array.reshape(&[size, count / size]))
        },
        |_, [x], &(axis, count)| x.reshape([x.dim(axis), count / x.dim(axis)]),
    )
}

fn dims(w: &mut Writer, x: usize) -> Option<usize> {
    w.step(
        "dims",
        [x],
        (),
        |_, [x], ()| {
            <[usize; 3]>::try_from(&x.array.shape[..]).ok().and_then(|[a, b, c]| x.moved(x.array.reshape(&[c, a, b])))
        },
        |_, [x], ()| {
            let [a, b, c] = x.dims();
            x.reshape([c, a, b])
        },
    )
}

fn copy(w: &mut Writer, x: usize) -> Option<usize> {
    w.step("copy", [x], (), |_, [x], ()| Some(x.clone()), |_, [x], ()| x.copy())
}

fn expand(w: &mut Writer, x: usize) -> Option<usize> {
    let mut shape = w.shape(x);
    for size in &mut shape {
        if *size == 1 || w.slip() {
            *size += w.rng.below(3);
        }
    }
    shape.splice(..0, w.rng.one_in(2).then(|| w.rng.range(1..3)));
    w.step("expand", [x], shape, |_, [x], shape| x.moved(x.array.expand(shape)), |_, [x], shape| x.expand(shape))
}

fn pad(w: &mut Writer, x: usize) -> Option<usize> {
    let settings = (w.axis(x), w.rng.below(3), if w.slip() { usize::MAX } else { w.rng.below(3) });
    w.step(
        "pad",
        [x],
        settings,
        |_, [x], &(axis, before, after)| {
            x.moved((after < usize::MAX).then(|| x.array.pad(resolve(x, axis), before, after, 0.0))?)
        },
        |_, [x], &(axis, before, after)| x.pad(axis, before, after),
    )
}

fn concat(w: &mut Writer, x: usize) -> Option<usize> {
    let (axis, mut shape) = (w.axis(x), w.shape(x));
    let joined = axis.rem_euclid(shape.len() as isize) as usize;
    shape[joined] = w.rng.range(1..4);
    if w.rng.one_in(6) {
        let values = w.rng.array(&shape);
        let settings = (axis, upload(w, &values), Fixed(values));
        w.note("concat of a weight", None);
        return w.step(
            "concat",
            [x],
            settings,
            |_, [x], (axis, _, values)| x.moved(x.array.concat(&values.0, resolve(x, *axis))),
            |_, [x], (axis, weight, _)| x.concat(weight, *axis),
        );
    }
    let y = w.operand(&shape)?;
    w.step(
        "concat",
        [x, y],
        axis,
        |_, [x, y], &axis| Some(Value::new(x.array.concat(&y.array, resolve(x, axis))?, x.slack.max(y.slack))),
        |_, [x, y], &axis| x.concat(y, axis),
    )
}

fn gather(w: &mut Writer, x: usize) -> Option<usize> {
    let count = w.rng.range(1..4);
    let rows = w.indices(count, w.shape(x)[0], false);
    let step = w.step(
        "gather",
        [x],
        rows,
        |w, [x], &(rows, bound)| {
            w.with_rows(rows, |rows| x.moved(x.array.gather(rows).filter(|_| bound <= x.array.shape[0])))
        },
        |s, [x], &(rows, _)| x.gather(s.index(rows)),
    )?;
    w.note_indices(rows.0, "gather by computed indices");
    Some(step)
}
