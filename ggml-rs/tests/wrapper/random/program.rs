//! A random list of steps, each written twice: for the reference and for a graph.

use std::fmt;

use ggml_rs::{Conv1dOptions, DType, Graph, Input, Output, State, Table, Tensor};
use half::f16;

use crate::array::{Array, Rotation, sigmoid};
use crate::attention::rope_of;
use crate::ops::{BINARY, UNARY};
use crate::support::{Rng, constant, device, host, matrix, weight};

/// One run of the reference. It draws the inputs, for the graph to be fed.
pub struct World {
    pub arrays: Vec<Array>,
    pub states: [Array; 2],
    pub data: Vec<Data>,
    dtype: DType,
    rng: Rng,
}

pub enum Data {
    Values(Array),
    Rows(Vec<u32>),
}

impl World {
    pub fn new(rng: Rng, states: [Array; 2], dtype: DType) -> Self {
        Self { arrays: Vec::new(), states, data: Vec::new(), dtype, rng }
    }

    fn input(&mut self, draw: impl FnOnce(&mut Rng) -> Array) -> Array {
        let values = draw(&mut self.rng);
        self.data.push(Data::Values(values.clone()));
        values
    }

    /// Distinct while there are enough, and now and then out of bounds.
    fn rows(&mut self, count: usize, bound: usize) -> Option<Vec<u32>> {
        let mut rows: Vec<_> = self.rng.shuffled(bound).into_iter().cycle().take(count).map(|row| row as u32).collect();
        let wrong = self.rng.one_in(100);
        rows[0] += if wrong { bound as u32 } else { 0 };
        self.data.push(Data::Rows(rows.clone()));
        (!wrong).then_some(rows)
    }
}

/// One build of a graph.
pub struct Scope<'g> {
    pub g: Graph<'g>,
    pub states: [State; 2],
    pub tensors: Vec<Tensor<'g>>,
    pub inputs: Vec<Fed>,
}

pub enum Fed {
    Values(Input<f32>),
    Rows(Input<u32>),
    Mask(Input<bool>),
}

impl Scope<'_> {
    fn declare<I, T>(&mut self, kind: fn(I) -> Fed, (input, handle): (I, T)) -> T {
        self.inputs.push(kind(input));
        handle
    }
}

type Reference = Box<dyn Fn(&mut World) -> Option<Array> + Send + Sync>;
type Build = Box<dyn for<'g> Fn(&mut Scope<'g>) -> Tensor<'g> + Send + Sync>;

pub struct Program {
    steps: Vec<(String, Reference, Build)>,
    outputs: Vec<usize>,
    /// Whether a state is written after a view of it was taken. To use that view may be an error.
    pub may_be_stale: bool,
}

impl Program {
    pub fn random(rng: &mut Rng, states: &[Array; 2], dtype: DType) -> Self {
        let program = Self { steps: Vec::new(), outputs: Vec::new(), may_be_stale: false };
        let world = World::new(Rng(0), states.clone(), dtype);
        let mut writer = Writer { program, world, rng, viewed: [false; 2], broken: false };
        let first = shape(writer.rng);
        writer.operand(&first);
        for _ in 0..writer.rng.range(1..20) {
            writer.extend();
        }
        let (count, mut program) = (writer.world.arrays.len(), writer.program);
        program.outputs = (0..count).filter(|&step| step + 1 == count || rng.one_in(4)).collect();
        program
    }

    /// Whether every step is valid.
    pub fn evaluate(&self, world: &mut World) -> bool {
        self.steps.iter().all(|(_, reference, _)| reference(world).map(|array| world.arrays.push(array)).is_some())
    }

    pub fn build(&self, scope: &mut Scope) -> Vec<(usize, Vec<usize>, Output)> {
        let mut outputs = Vec::new();
        for (step, (.., build)) in self.steps.iter().enumerate() {
            let tensor = build(scope);
            scope.tensors.push(tensor);
            outputs.extend(self.outputs.contains(&step).then(|| (step, tensor.shape(), tensor.output())));
        }
        outputs
    }
}

impl fmt::Display for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.steps.iter().enumerate().try_for_each(|(at, (text, ..))| writeln!(f, "{at}: {text}"))
    }
}

pub fn shape(rng: &mut Rng) -> Vec<usize> {
    let mut shape: Vec<_> = (0..rng.below(4)).map(|_| rng.range(1..4)).collect();
    shape.push(rng.pick(&[1, 2, 3, 4, 6, 8, 8, 17]));
    shape
}

struct Writer<'r> {
    program: Program,
    world: World,
    rng: &'r mut Rng,
    viewed: [bool; 2],
    /// Whether an invalid step was kept, which ends the program.
    broken: bool,
}

/// Adds a step that owns copies of the listed variables, and gives its number if it is valid.
macro_rules! step {
    ($writer:ident, $name:literal, [$($used:ident),*], |$w:ident| $reference:expr, |$s:ident| $build:expr) => {
        $writer.push(
            format!("{} {:?}", $name, ($(&$used,)*)),
            { $(let $used = $used.to_owned();)* Box::new(move |$w| { let _ = ($(&$used,)*); $reference }) },
            { $(let $used = $used.to_owned();)* Box::new(move |$s| { let _ = ($(&$used,)*); $build }) },
        )
    };
}

impl Writer<'_> {
    /// Most invalid steps are dropped, or few graphs would run.
    fn push(&mut self, text: String, reference: Reference, build: Build) -> Option<usize> {
        match reference(&mut self.world).filter(|_| !self.broken) {
            Some(array) if array.data.len() <= 600 => {
                self.program.steps.push((format!("{text} gives {:?}", array.shape), reference, build));
                self.world.arrays.push(array);
                return Some(self.world.arrays.len() - 1);
            }
            None if !self.broken && self.rng.one_in(25) => {
                self.program.steps.push((text, reference, build));
                self.broken = true;
            }
            _ => {}
        }
        None
    }

    /// A tensor that almost always has `shape`: an earlier one if possible, or a view of a new leaf.
    fn operand(&mut self, shape: &[usize]) -> Option<usize> {
        let mut shape = shape.to_vec();
        if self.rng.one_in(20) {
            let axis = self.rng.below(shape.len());
            shape[axis] += 1;
        }
        let holds = |array: &Array| array.rank() == shape.len() && array.shape.iter().zip(&shape).all(|(a, b)| a >= b);
        let earlier: Vec<_> = (0..self.world.arrays.len()).filter(|&at| holds(&self.world.arrays[at])).collect();
        let mut x = if earlier.is_empty() || self.rng.one_in(4) {
            let wider: Vec<_> = shape.iter().map(|size| size + usize::from(self.rng.one_in(4))).collect();
            self.leaf(wider)?
        } else {
            self.rng.pick(&earlier)
        };
        for (axis, size) in shape.into_iter().enumerate() {
            let spare = self.world.arrays[x].shape[axis] - size;
            if spare > 0 {
                let start = self.rng.below(spare + 1);
                x = self.narrow(x, axis, start, start + size)?;
            }
        }
        Some(x)
    }

    fn leaf(&mut self, shape: Vec<usize>) -> Option<usize> {
        let values = self.rng.array(&shape);
        let (text, copy) = (format!("leaf {shape:?}"), values.clone());
        match self.rng.below(3) {
            0 => self.push(text, Box::new(move |_| Some(copy.clone())), Box::new(move |s| constant(s.g, &values))),
            1 => {
                self.push(text, Box::new(move |_| Some(copy.clone())), Box::new(move |s| s.g.weight(&weight(&values))))
            }
            _ => step!(self, "input", [shape], |w| Some(w.input(|rng| rng.array(&shape))), |s| s
                .declare(Fed::Values, s.g.input(&shape))),
        }
    }

    fn narrow(&mut self, x: usize, axis: usize, start: usize, end: usize) -> Option<usize> {
        step!(self, "narrow", [x, axis, start, end], |w| w.arrays[x].narrow(axis, start..end), |s| s.tensors[x]
            .narrow(axis as isize, start..end))
    }

    fn extend(&mut self) -> Option<usize> {
        let count = self.world.arrays.len();
        let x = count.checked_sub(1)? - self.rng.below(count).min(self.rng.below(count));
        let shape = self.world.arrays[x].shape.clone();
        match self.rng.below(4) {
            0 => self.movement(x, shape),
            1 => self.arithmetic(x, shape),
            2 => self.layer(x, shape),
            _ if self.rng.one_in(2) => self.state(),
            _ => self.movement(x, shape),
        }
    }

    /// Now and then one that does not exist.
    fn axis(&mut self, shape: &[usize]) -> usize {
        if self.rng.one_in(20) { shape.len() } else { self.rng.below(shape.len()) }
    }

    fn movement(&mut self, x: usize, mut shape: Vec<usize>) -> Option<usize> {
        let (axis, a, b) = (self.axis(&shape), self.rng.below(3), self.rng.below(3));
        match self.rng.below(9) {
            0 | 1 => self.narrow(x, axis, a, shape.get(axis).unwrap_or(&1) + 1 - b.min(2)),
            2 => {
                let axes = self.rng.shuffled(shape.len());
                step!(self, "permute", [x, axes], |w| w.arrays[x].permute(&axes), |s| s.tensors[x].permute(&axes))
            }
            3 => step!(self, "transpose", [x, axis, a], |w| w.arrays[x].transpose(axis, a), |s| s.tensors[x]
                .transpose(axis as isize, a as isize)),
            4 => {
                let (mut left, mut shape) = (shape.iter().product::<usize>(), Vec::new());
                for _ in 0..self.rng.below(5) {
                    shape.push(self.rng.pick(&(1..=left).filter(|size| left % size == 0).collect::<Vec<_>>()));
                    left /= shape[shape.len() - 1];
                }
                shape.push(left);
                step!(self, "reshape", [x, shape], |w| w.arrays[x].reshape(&shape), |s| s.tensors[x].reshape(&shape))
            }
            5 => {
                shape.iter_mut().filter(|size| **size == 1).for_each(|size| *size += a);
                shape.splice(..0, (b > 0).then_some(b));
                step!(self, "expand", [x, shape], |w| w.arrays[x].expand(&shape), |s| s.tensors[x].expand(&shape))
            }
            6 => step!(self, "pad", [x, axis, a, b], |w| w.arrays[x].pad(axis, a, b, 0.0), |s| s.tensors[x].pad(
                axis as isize,
                a,
                b
            )),
            7 => {
                shape.get_mut(axis).into_iter().for_each(|size| *size = a + 1);
                let y = self.operand(&shape)?;
                step!(self, "concat", [x, y, axis], |w| w.arrays[x].concat(&w.arrays[y], axis), |s| s.tensors[x]
                    .concat(s.tensors[y], axis as isize))
            }
            _ => {
                let (count, bound) = (a + 1, shape[0]);
                step!(
                    self,
                    "gather",
                    [x, count, bound],
                    |w| w.rows(count, bound).and_then(|rows| w.arrays[x].gather(&rows)),
                    |s| {
                        let rows = s.declare(Fed::Rows, s.g.indices(count, bound));
                        s.tensors[x].gather(rows)
                    }
                )
            }
        }
    }

    fn arithmetic(&mut self, x: usize, shape: Vec<usize>) -> Option<usize> {
        let choice = self.rng.below(10);
        if choice < 4 {
            let (name, op, reference) = self.rng.pick(UNARY);
            return step!(self, "unary", [x, name], |w| Some(reference(&w.arrays[x])), |s| op(s.tensors[x]));
        } else if choice == 4 {
            let axis = self.axis(&shape);
            return step!(self, "sum", [x, axis], |w| w.arrays[x].sum(axis), |s| s.tensors[x].sum(axis as isize));
        } else if choice == 5 {
            let y = self.operand(&shape)?;
            let gated = |x: &Array, y: &Array| x.zip(y, |x, y| x * sigmoid(x) * y).filter(|_| x.shape == y.shape);
            return step!(self, "swiglu", [x, y], |w| gated(&w.arrays[x], &w.arrays[y]), |s| s.tensors[x]
                .swiglu(s.tensors[y]));
        }
        let from = self.rng.below(shape.len());
        let other: Vec<_> = shape[from..].iter().map(|&size| if self.rng.one_in(4) { 1 } else { size }).collect();
        let y = self.operand(&other)?;
        let (x, y) = if self.rng.one_in(2) { (x, y) } else { (y, x) };
        let extra: [crate::ops::Binary; 2] = [
            ("div", |a, b| a / (b.abs() + 1.0), |a, b| a / (b.abs() + 1.0)),
            ("snake", |a, b| a.snake(b, b), |a, b| a + (a * b).sin().powi(2) * b),
        ];
        let (name, op, reference) = self.rng.pick(&[&BINARY[..3], &extra].concat());
        step!(self, "binary", [name, x, y], |w| w.arrays[x].zip(&w.arrays[y], reference), |s| op(
            s.tensors[x],
            s.tensors[y]
        ))
    }

    fn layer(&mut self, x: usize, shape: Vec<usize>) -> Option<usize> {
        let (width, size) = (shape[shape.len() - 1], self.rng.range(1..6));
        match self.rng.below(7) {
            0 => {
                let inputs = width + usize::from(self.rng.one_in(20));
                let values = self.rng.array(&[size, inputs]);
                let stored = matrix(&values);
                step!(self, "linear", [x, size], |w| w.arrays[x].linear(&values), |s| s.tensors[x].linear(&stored))
            }
            1 => {
                let batch = &shape[..shape.len().saturating_sub(2)];
                let from = self.rng.below(batch.len() + 1);
                let y = self.operand(&[&batch[from..], &[width, size]].concat())?;
                step!(self, "matmul", [x, y], |w| w.arrays[x].matmul(&w.arrays[y]), |s| s.tensors[x]
                    .matmul(s.tensors[y]))
            }
            2 => {
                let [taps, stride, dilation] = [(); 3].map(|()| self.rng.range(1..4));
                let (values, padding) = (self.rng.array(&[size, taps * width]), (self.rng.below(4), self.rng.below(4)));
                let options = Conv1dOptions::default().stride(stride).dilation(dilation).padding(padding.0, padding.1);
                let kernel = matrix(&values);
                step!(
                    self,
                    "conv1d",
                    [x, taps, options],
                    |w| w.arrays[x].conv1d(&values, stride, dilation, padding),
                    |s| s.tensors[x].conv1d(&kernel, options)
                )
            }
            3 => {
                let (tokens, dims) = (shape[shape.len().saturating_sub(3)], self.rng.pick(&[width, 2, 4]));
                let divisors = (dims > 1 && self.rng.one_in(2)).then(|| vec![2.0; dims / 2]);
                let rotation = Rotation {
                    base: 100.0,
                    halves: self.rng.one_in(2),
                    dims,
                    position_scale: 1.0,
                    divisors,
                    gain: 1.0,
                };
                let rope = rope_of(&rotation);
                step!(
                    self,
                    "rope",
                    [x, rotation],
                    |w| w.rows(tokens, 20).and_then(|rows| w.arrays[x].rope(&rows, &rotation)),
                    |s| {
                        let positions = s.declare(Fed::Rows, s.g.indices(tokens, 20));
                        s.tensors[x].rope(positions, &rope)
                    }
                )
            }
            4 => {
                let values = self.rng.array(&[5, width]);
                let table = Table::new(&device(), host("table", &values).convert(DType::F16, 1).unwrap()).unwrap();
                step!(self, "look_up", [size], |w| values.gather(&w.rows(size, 5)?), |s| {
                    let ids = s.declare(Fed::Rows, s.g.indices(size, 5));
                    s.g.look_up(&table, ids)
                })
            }
            _ => self.attention(x, shape),
        }
    }

    fn attention(&mut self, k: usize, mut shape: Vec<usize>) -> Option<usize> {
        let (tokens, v) = (shape.len().checked_sub(3)?, self.operand(&shape)?);
        let batch = if tokens == 1 && self.rng.one_in(2) { shape[0] } else { 1 };
        let (queries, keys) = (self.rng.range(1..4), shape[tokens]);
        (shape[tokens], shape[tokens + 1]) = (queries, shape[tokens + 1] * self.rng.range(1..3));
        let (q, mask) = (self.operand(&shape)?, self.rng.one_in(2).then_some([batch, queries, keys]));
        let reference = move |w: &mut World| {
            let mask = mask.map(|shape| w.input(|rng| rng.mask(shape)));
            w.arrays[q].attend(&w.arrays[k], &w.arrays[v], mask.as_ref(), 0.25)
        };
        step!(self, "attend", [q, k, v, mask], |w| reference(w), |s| {
            let mask = mask.map(|shape| s.declare(Fed::Mask, s.g.mask(shape)));
            s.tensors[q].attend(s.tensors[k], s.tensors[v], mask, 0.25)
        })
    }

    fn state(&mut self) -> Option<usize> {
        let at = self.rng.below(2);
        if self.rng.one_in(2) {
            self.viewed[at] = true;
            return step!(self, "state", [at], |w| Some(w.states[at].clone()), |s| s.g.state(&s.states[at]));
        }
        let mut shape = self.world.states[at].shape.clone();
        let (bound, count) = (shape[0], self.rng.range(1..shape[0] + 2));
        shape[0] = count;
        let x = self.operand(&shape)?;
        self.program.may_be_stale |= std::mem::replace(&mut self.viewed[at], true);
        let reference = move |w: &mut World| {
            let rounded = w.arrays[x].map(|x| if w.dtype == DType::F16 { f16::from_f64(x).to_f64() } else { x });
            let rows = w.rows(count, bound)?;
            w.states[at] = w.states[at].with_rows(&rows, &rounded)?;
            Some(w.states[at].clone())
        };
        step!(self, "write_rows", [at, x, count], |w| reference(w), |s| {
            let rows = s.declare(Fed::Rows, s.g.indices(count, bound));
            s.g.write_rows(&s.states[at], rows, s.tensors[x])
        })
    }
}
