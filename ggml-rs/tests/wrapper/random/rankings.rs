//! Indices that the graph computes, and the steps that only read or use indices.

use std::iter::zip;

use super::bounds::{Precision, Value};
use super::feeds::{Handle, Source};
use super::moves::{perhaps_flat, resolve};
use super::writer::{Extend, Writer};
use crate::array::Array;

pub const OPS: &[Extend] = &[any_argmax, any_top_k, take_along_last, float];

/// What computed positions are held to: each names a value that could have its rank.
#[derive(Clone, Debug)]
pub struct Ranking {
    /// One for each row of positions.
    rows: Vec<Vec<f64>>,
    /// Two values this close may swap. Infinite if nothing is known of them.
    near: f64,
    /// Whether only one answer is right.
    is_certain: bool,
    is_sharp: bool,
}

/// The positions in `row`, largest value first, and equal values in their order.
fn order(row: &[f64]) -> Vec<usize> {
    let mut order: Vec<_> = (0..row.len()).collect();
    order.sort_by(|&a, &b| (row[b] + 0.0).total_cmp(&(row[a] + 0.0)));
    order
}

impl Ranking {
    /// The first `k` positions in each row of `x`, as an array of `shape`.
    fn positions(x: &Value, k: usize, shape: &[usize], precision: Precision) -> Value {
        let rows: Vec<_> = x.array.data.chunks(x.array.width()).map(<[f64]>::to_vec).collect();
        let (orders, near): (Vec<_>, _) = (rows.iter().map(|row| order(row)).collect(), 2.0 * x.slack + 1e-30);
        let is_clear = |(row, order): (&Vec<f64>, &Vec<usize>)| {
            order.windows(2).take(k).all(|pair| row[pair[0]] - row[pair[1]] > near)
        };
        let is_certain = (x.slack == 0.0 && precision.keeps_ties_in_order()) || zip(&rows, &orders).all(is_clear);
        let data = orders.iter().flat_map(|order| &order[..k]).map(|&position| position as f64).collect();
        Value {
            array: Array { shape: shape.to_vec(), data },
            slack: if is_certain { 0.0 } else { f64::INFINITY },
            ranking: Some(Self { rows, near, is_certain, is_sharp: x.is_sharp() }),
        }
    }

    pub fn is_sharp(&self) -> bool {
        self.is_sharp
    }

    /// The place of a position that no right answer has. Even among NaNs, each must exist.
    pub fn mismatch(&self, actual: &Array, expected: &Array) -> Option<usize> {
        let k = actual.data.len() / self.rows.len();
        (0..actual.data.len()).find(|&at| {
            let (row, position, best) = (&self.rows[at / k], actual.data[at], expected.data[at]);
            if position.fract() != 0.0 || !(0.0..row.len() as f64).contains(&position) {
                return true;
            }
            let is_repeated = actual.data[at - at % k..at].contains(&position);
            let is_far = (row[position as usize] - row[best as usize]).abs() > self.near;
            self.near.is_finite() && (is_repeated || is_far || (self.is_certain && position != best))
        })
    }
}

/// Gives the step of the positions as floats. Their source is then the program's last.
fn argmax(w: &mut Writer, x: usize, axis: isize) -> Option<usize> {
    let step = w.step(
        "argmax",
        [x],
        (axis, w.program.sources.len()),
        |w, [x], &(axis, _)| {
            let (axis, mut shape) = (resolve(x, axis), x.array.shape.clone());
            *shape.get_mut(axis)? = 1;
            let axes: Vec<_> = (0..shape.len()).filter(|&other| other != axis).chain([axis]).collect();
            Some(Ranking::positions(&x.moved(x.array.permute(&axes))?, 1, &shape, w.precision))
        },
        |s, [x], &(axis, source)| {
            let positions = x.argmax(axis);
            s.hold(source, Handle::Index(positions));
            positions.float()
        },
    )?;
    let shape = w.shape(x);
    w.is_source(step, shape[axis.rem_euclid(shape.len() as isize) as usize]);
    Some(step)
}

/// As [`argmax`], and perhaps with a step for the values, which do not depend on how ties fall.
fn top_k(w: &mut Writer, x: usize, k: usize) -> Option<usize> {
    let settings = (k, w.program.sources.len());
    let step = w.step(
        "top_k",
        [x],
        settings,
        |w, [x], &(k, _)| {
            let (&width, outer) = x.array.shape.split_last()?;
            (1..=width).contains(&k).then(|| Ranking::positions(x, k, &[outer, &[k]].concat(), w.precision))
        },
        |s, [x], &(k, source)| {
            let (values, positions) = x.top_k(k);
            s.hold(source, Handle::Ranked(values, positions));
            positions.float()
        },
    )?;
    w.is_source(step, w.shape(x).pop()?);
    if w.rng.one_in(2) {
        w.note("the values of top_k", None);
        w.step(
            "top_k",
            [x],
            settings,
            |_, [x], &(k, _)| {
                let sorted = x.array.map_rows(|row| order(row).into_iter().map(|at| row[at]).collect());
                x.moved(sorted.narrow(sorted.rank() - 1, 0..k))
            },
            |s, _, &(_, source)| s.tensor(source),
        );
    }
    Some(step)
}

fn any_argmax(w: &mut Writer, x: usize) -> Option<usize> {
    let x = perhaps_flat(w, x)?;
    let axis = w.axis(x);
    argmax(w, x, axis)
}

fn any_top_k(w: &mut Writer, x: usize) -> Option<usize> {
    let x = perhaps_flat(w, x)?;
    let width = w.shape(x).pop()?;
    let k = if w.slip() { w.rng.pick(&[0, width + 1, usize::MAX]) } else { w.rng.pick(&[1, 2, 3, width]).min(width) };
    top_k(w, x, k)
}

/// A source of `count` computed indices below `bound`.
pub fn computed(w: &mut Writer, count: usize, bound: usize) -> Option<usize> {
    let width = bound.min(17);
    let choices: Vec<_> = (1..=width).filter(|&k| count.is_multiple_of(k)).collect();
    match w.rng.below(4) {
        0 => w.operand(&[width, count]).and_then(|x| argmax(w, x, 0)),
        1 => w.operand(&[count, width]).and_then(|x| argmax(w, x, -1)),
        _ => {
            let k = w.rng.pick(&choices);
            w.operand(&[count / k, width]).and_then(|x| top_k(w, x, k))
        }
    }?;
    Some(w.program.sources.len() - 1)
}

fn take_along_last(w: &mut Writer, x: usize) -> Option<usize> {
    let shape = w.shape(x);
    let (&width, outer) = shape.split_last()?;
    let k = w.rng.range(1..4);
    let (source, bound) = if w.rng.one_in(2) {
        let scores = w.operand(&shape)?;
        top_k(w, scores, k.min(width))?;
        (w.program.sources.len() - 1, w.shape(scores).pop()?)
    } else {
        let count = outer.iter().product::<usize>() * k + usize::from(w.slip());
        w.indices(count, width, false)
    };
    let step = w.step(
        "take_along_last",
        [x],
        (source, bound, w.program.sources[source].index_shape()),
        |w, [x], (source, bound, given)| {
            let (&width, outer) = x.array.shape.split_last()?;
            let (rows, count) = (x.array.data.len() / width, given.iter().product::<usize>());
            let is_by_row = if given.len() == 1 { count.is_multiple_of(rows) } else { given.split_last()?.1 == outer };
            (is_by_row && *bound <= width).then_some(())?;
            w.with_rows(*source, |positions| {
                let k = count / rows;
                let pick = |(at, &position): (usize, &u32)| x.array.data[at / k * width + position as usize];
                let data = positions.iter().enumerate().map(pick).collect();
                x.moved(Some(Array { shape: [outer, &[k]].concat(), data }))
            })
        },
        |s, [x], (source, ..)| x.take_along_last(s.index(*source)),
    )?;
    w.note_indices(source, "take_along_last by computed indices");
    Some(step)
}

/// The count and the shape show in the result's.
fn float(w: &mut Writer, _: usize) -> Option<usize> {
    if w.slip() {
        let too_many = Source::Rows { count: 1, bound: (1 << 24) + 1, written: false };
        return w.step("float", [], too_many, |_, [], _| None, |s, [], rows| rows.declare(s.g).1.index().float());
    }
    let count = w.rng.range(1..7);
    let (source, _) = w.indices(count, 40, false);
    w.note("count", None);
    w.step(
        "float",
        [],
        (source, w.program.sources[source].index_shape().pop()?),
        |w, [], &(source, width)| {
            w.with_rows(source, |rows| {
                let data = rows.iter().map(|&row| row.into()).collect();
                Some(Value::exact(Array { shape: vec![rows.len() / width, width], data }))
            })
        },
        |s, [], &(source, _)| {
            let index = s.index(source);
            let width = index.shape().pop().unwrap();
            index.float().reshape([index.count() / width, width])
        },
    )
}
