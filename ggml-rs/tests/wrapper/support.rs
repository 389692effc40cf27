//! Devices, seeded data and a harness that gives an op its operands in every memory layout.

use std::fmt::Debug;
use std::ops::Range;

pub use ggml_rs::testing::device;
use ggml_rs::{DType, DeviceKind, Graph, HostTensor, Matrix, Result, Session, State, Tensor, Weight};

use crate::array::Array;

pub fn session() -> Session {
    Session::new(&device()).unwrap()
}

pub fn two_threads() -> Session {
    Session::new(&device().with_threads(2)).unwrap()
}

/// The tolerance for F32 products, which GPUs compute from operands of 11 bits.
pub fn product_tolerance() -> f64 {
    if device().kind() == DeviceKind::Cpu { 1e-5 } else { 5e-3 }
}

/// SplitMix64.
pub struct Rng(pub u64);

impl Rng {
    pub fn below(&mut self, bound: usize) -> usize {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let z = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let z = (z ^ (z >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        ((z ^ (z >> 31)) % bound as u64) as usize
    }

    pub fn range(&mut self, range: Range<usize>) -> usize {
        range.start + self.below(range.len())
    }

    pub fn one_in(&mut self, count: usize) -> bool {
        self.below(count) == 0
    }

    pub fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())].clone()
    }

    pub fn shuffled(&mut self, count: usize) -> Vec<usize> {
        let mut order: Vec<_> = (0..count).collect();
        (1..count).for_each(|at| order.swap(at, self.below(at + 1)));
        order
    }

    /// Values between -1 and 1 that are never zero, and that F16 holds exactly.
    pub fn array(&mut self, shape: &[usize]) -> Array {
        Array::from_fn(shape, |_| (self.below(256) as f64 - 127.5) / 128.0)
    }

    /// A mask in which each query sees at least one key.
    pub fn mask(&mut self, shape: [usize; 3]) -> Array {
        Array::from_fn(&shape, |i| f64::from(i[2] == (i[0] + i[1]) % shape[2] || self.one_in(2)))
    }
}

pub fn visible(mask: &Array) -> Vec<bool> {
    mask.data.iter().map(|&value| value != 0.0).collect()
}

pub fn host(name: &str, array: &Array) -> HostTensor {
    HostTensor::from_f32(name, &array.shape, &array.to_f32()).unwrap()
}

pub fn weight(array: &Array) -> Weight {
    Weight::new(&device(), host("weight", array)).unwrap()
}

pub fn matrix(array: &Array) -> Matrix {
    Matrix::new(&device(), host("matrix", array)).unwrap()
}

pub fn constant<'g>(g: Graph<'g>, array: &Array) -> Tensor<'g> {
    g.constant(&array.shape, &array.to_f32())
}

/// Runs a graph that has no inputs.
pub fn evaluate(
    session: &mut Session,
    build: impl for<'g> Fn(Graph<'g>) -> Tensor<'g> + Send + 'static,
) -> Result<Array> {
    let mut plan = session.plan((), move |g, ()| {
        let result = build(g);
        (result.shape(), result.output())
    })?;
    let out = plan.run(session, (), |_, _| {})?;
    Ok(Array::from_f32(&out.io.0, out.get(out.io.1)?))
}

/// No value may be off by more than `tolerance` times the largest expected one, or times 1 if that is more.
#[track_caller]
pub fn assert_close(actual: &Array, expected: &Array, tolerance: f64, case: impl Debug) {
    assert_eq!(actual.shape, expected.shape, "{case:?}");
    let limit = tolerance * expected.largest().max(1.0);
    for (at, (actual, expected)) in actual.data.iter().zip(&expected.data).enumerate() {
        assert!((actual - expected).abs() <= limit, "{case:?}: value {at} is {actual}, not {expected}");
    }
}

#[track_caller]
pub fn assert_fails<T>(result: Result<T>, words: &str) {
    let Err(error) = result else { panic!("expected an error with `{words}`") };
    assert!(error.to_string().contains(words), "`{error}` lacks `{words}`");
}

/// Where an operand's values lie.
#[derive(Clone, Copy, Debug)]
pub struct Layout {
    /// In a state of this type, or else in a constant.
    state: Option<DType>,
    /// This many leading axes have other values on both sides.
    margins: usize,
    /// The axes are stored in reverse order.
    reversed: bool,
}

impl Layout {
    pub const ALL: [Self; 9] = [
        Self { state: None, margins: 0, reversed: false },
        Self { state: None, margins: 1, reversed: false },
        Self { state: None, margins: 4, reversed: false },
        Self { state: None, margins: 0, reversed: true },
        Self { state: Some(DType::F32), margins: 2, reversed: false },
        Self { state: Some(DType::F16), margins: 0, reversed: false },
        Self { state: Some(DType::F16), margins: 2, reversed: false },
        Self { state: Some(DType::F16), margins: 4, reversed: false },
        Self { state: Some(DType::F16), margins: 4, reversed: true },
    ];

    pub fn is_f16(self) -> bool {
        self.state == Some(DType::F16)
    }

    pub fn place(self, session: &mut Session, array: &Array) -> Placed {
        let mut axes: Vec<_> = (0..array.rank()).collect();
        if self.reversed {
            axes.reverse();
        }
        let inner = array.permute(&axes).unwrap();
        let kept = inner.shape[..self.margins.min(array.rank())].to_vec();
        let stored = (0..kept.len()).fold(inner, |stored, axis| stored.pad(axis, 1, 1, 999.0).unwrap());
        let state = self.state.map(|dtype| session.state(dtype, &stored.shape).unwrap());
        Placed { stored, state, kept, axes }
    }
}

pub struct Placed {
    stored: Array,
    state: Option<State>,
    kept: Vec<usize>,
    axes: Vec<usize>,
}

impl Placed {
    pub fn tensor<'g>(&self, g: Graph<'g>) -> Tensor<'g> {
        let mut x = constant(g, &self.stored);
        if let Some(state) = &self.state {
            x = g.write_rows(state, g.constant_indices(0..state.shape()[0] as u32), x);
        }
        let sizes = self.kept.iter().zip(0..);
        sizes.fold(x, |x, (size, axis)| x.narrow(axis, 1..1 + size)).permute(&self.axes)
    }
}

/// Compares `op` with `expected`, with the operands in every pair of layouts: one for the first, one for the others.
#[track_caller]
pub fn check<const N: usize>(
    case: impl Debug,
    operands: [&Array; N],
    expected: impl Into<Option<Array>>,
    tolerance: f64,
    op: impl for<'g> Fn([Tensor<'g>; N]) -> Tensor<'g> + Clone + Send + 'static,
) {
    let (mut session, expected) = (session(), expected.into().expect("the reference refuses these operands"));
    for first in Layout::ALL {
        for &others in &Layout::ALL[..if N == 1 { 1 } else { Layout::ALL.len() }] {
            let placed: [_; N] =
                std::array::from_fn(|at| if at == 0 { first } else { others }.place(&mut session, operands[at]));
            let op = op.clone();
            let actual = evaluate(&mut session, move |g| op(placed.each_ref().map(|operand| operand.tensor(g))));
            assert_close(&actual.unwrap(), &expected, tolerance, (&case, first, others));
        }
    }
}
