//! Steps that take values from outside the graph, and that write states.

use std::fmt;

use ggml_rs::Weight;

use super::bounds::Value;
use super::feeds::Source;
use super::moves;
use super::program::STATES;
use super::writer::{self, Extend, Writer};
use crate::array::Array;
use crate::support::{constant, host};

pub const OPS: &[Extend] =
    &[new_leaf, stored_weight, look_up, look_up, read, read, write, write, write, misuse, misuse];

/// Values, shown as their shape.
pub struct Fixed(pub Array);

impl fmt::Debug for Fixed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.shape.fmt(f)
    }
}

pub fn upload(w: &Writer, values: &Array) -> Weight {
    Weight::new(&w.stock.device, host("weight", values)).unwrap()
}

pub fn leaf(w: &mut Writer, shape: Vec<usize>) -> Option<usize> {
    match w.rng.below(5) {
        0 | 1 => {
            let source = w.source(Source::Values(shape));
            w.step(
                "input",
                [],
                source,
                |w, [], &at| Some(Value::exact(w.values(at).clone())),
                |s, [], &at| s.tensor(at),
            )
        }
        2 | 3 => {
            let values = Fixed(w.rng.array(&shape));
            w.step("constant", [], values, |_, [], x| Some(Value::exact(x.0.clone())), |s, [], x| constant(s.g, &x.0))
        }
        _ => {
            let values = w.rng.array(&shape);
            let both = (upload(w, &values), Fixed(values));
            w.step("weight", [], both, |_, [], x| Some(Value::exact(x.1.0.clone())), |s, [], x| s.g.weight(&x.0))
        }
    }
}

fn new_leaf(w: &mut Writer, _: usize) -> Option<usize> {
    let shape = writer::shape(w.rng);
    leaf(w, shape)
}

/// Rows that every type can hold, that small blocks can, and that none can.
pub fn stored_width(w: &mut Writer) -> usize {
    w.rng.pick(&[256, 256, 32, 96, 7])
}

fn stored_weight(w: &mut Writer, _: usize) -> Option<usize> {
    let shape = [1, stored_width(w)];
    let stored = w.stock.draw(w.rng, shape);
    w.note("weight", Some(stored.dtype));
    w.step("weight", [], stored, |_, [], x| Some(Value::exact(x.values.clone())), |s, [], x| s.g.weight(&x.weight))
}

fn look_up(w: &mut Writer, _: usize) -> Option<usize> {
    let (shape, count) = ([w.rng.pick(&[1, 8, 13]), stored_width(w)], w.rng.range(1..3));
    let (stored, ids) = (w.stock.draw(w.rng, shape), w.indices(count, shape[0], false));
    w.note("look_up", Some(stored.dtype));
    w.note_indices(ids.0, "look_up by computed indices");
    w.step(
        "look_up",
        [],
        (stored, ids),
        |w, [], (table, (ids, bound))| {
            w.with_rows(*ids, |ids| {
                let rows = table.values.gather(ids).filter(|_| *bound <= table.values.shape[0])?;
                Some(Value::looked_up(rows, &table.values, table.dtype, w.precision))
            })
        },
        |s, [], (stored, (ids, _))| s.g.look_up(&stored.table, s.index(*ids)),
    )
}

pub fn state(w: &mut Writer, at: usize) -> Option<usize> {
    let step =
        w.step("state", [], at, |w, [], &at| Some(w.states[at].1.clone()), |s, [], &at| s.g.state(&s.states[at]))?;
    w.note("state", Some(w.world.states[at].0));
    w.is_state(step, at, false);
    Some(step)
}

fn read(w: &mut Writer, _: usize) -> Option<usize> {
    let at = w.rng.below(STATES);
    state(w, at)
}

fn write(w: &mut Writer, _: usize) -> Option<usize> {
    let at = w.rng.below(STATES);
    write_rows(w, at)
}

pub fn write_rows(w: &mut Writer, at: usize) -> Option<usize> {
    let mut shape = w.world.states[at].1.array.shape.clone();
    let (capacity, count) = (shape[0], w.rng.range(1..shape[0] + 1));
    shape[0] = count;
    let (values, (rows, bound)) = (w.operand(&shape)?, w.indices(count, capacity, true));
    if matches!(w.program.sources[rows], Source::Rows { .. }) && bound < count {
        // No run could feed such indices.
        return None;
    }
    if matches!(w.program.sources[rows], Source::Computed { .. }) {
        // Nothing shows that they are distinct.
        return w.step(
            "write_rows",
            [values],
            (at, rows),
            |_, _, _| None,
            |s, [values], &(at, rows)| s.g.write_rows(&s.states[at], s.index(rows), values),
        );
    }
    let step = w.step(
        "write_rows",
        [values],
        (at, rows, bound),
        |w, [values], &(at, rows, bound)| {
            let (dtype, old) = &w.states[at];
            let (new, capacity) = (values.stored_as(*dtype), old.array.shape[0]);
            let array = old.array.with_rows(w.rows(rows), &new.array).filter(|_| bound <= capacity)?;
            let kept = if new.array.shape[0] < capacity { old.slack } else { 0.0 };
            w.states[at].1 = Value::new(array, new.slack.max(kept));
            Some(w.states[at].1.clone())
        },
        |s, [values], &(at, rows, _)| values.graph().write_rows(&s.states[at], s.index(rows), values),
    )?;
    if let Source::Rows { written, .. } = &mut w.program.sources[rows] {
        *written = true;
    }
    w.note("write_rows", Some(w.world.states[at].0));
    w.note("graph", None);
    w.is_state(step, at, true);
    Some(step)
}

/// Steps that are invalid whatever the graph holds.
fn misuse(w: &mut Writer, _: usize) -> Option<usize> {
    w.slip().then_some(())?;
    let shape = w.rng.pick(&[&[][..], &[2, 0], &[1; 5], &[1 << 16, 1 << 15], &[usize::MAX, 2]]).to_vec();
    let source = match w.rng.below(12) {
        0 => Source::Values(shape),
        1 => {
            let (count, bound) = w.rng.pick(&[(0, 1), (1, 0), (1, 1 << 31), (1 << 31, 1)]);
            Source::Rows { count, bound, written: false }
        }
        2 => Source::FixedRows(w.rng.pick(&[vec![], vec![0, i32::MAX as u32], vec![u32::MAX]])),
        3 => Source::Mask(w.rng.pick(&[[1, 0, 1], [1, 1 << 16, 1 << 15]])),
        4 => {
            let shape = if w.rng.one_in(2) { shape } else { vec![3] };
            return w.step("constant", [], shape, |_, [], _| None, |s, [], shape| s.g.constant(shape, &[0.0; 2]));
        }
        5 => {
            let state = w.stock.foreign_state.clone();
            return w.step("state", [], state, |_, [], _| None, |s, [], state| s.g.state(state));
        }
        6 => {
            let weight = w.stock.foreign_weight.clone()?;
            return w.step("weight", [], weight, |_, [], _| None, |s, [], weight| s.g.weight(weight));
        }
        _ => return use_after_write(w),
    };
    w.step(
        source.op(),
        [],
        source,
        |_, [], _| None,
        |s, [], source| {
            source.declare(s.g);
            s.g.constant([1], &[0.0])
        },
    )
}

fn use_after_write(w: &mut Writer) -> Option<usize> {
    let at = w.rng.below(STATES);
    let whole = state(w, at)?;
    let view = moves::narrow(w, whole, 0, 0..1)?;
    write_rows(w, at)?;
    match w.rng.below(5) {
        0 | 2 => w.step("copy", [view], (), |_, _, ()| None, |_, [x], ()| x.copy()),
        1 => w.step("add", [view], (), |_, _, ()| None, |_, [x], ()| x + x),
        _ => w.step(
            "output",
            [view],
            (),
            |_, _, ()| None,
            |_, [x], ()| {
                x.output();
                x
            },
        ),
    }
}
