//! The reference: a naive array in `f64`, with each op written from its definition. `None` means invalid operands.

use std::ops::{Deref, Range};

#[derive(Clone, Debug, PartialEq)]
pub struct Array {
    pub shape: Vec<usize>,
    pub data: Vec<f64>,
}

/// An index or a shape that needs no allocation, since one is made for each value. A host tensor may have five axes.
#[derive(Clone, Copy)]
struct Coordinates([usize; 5], usize);

impl Deref for Coordinates {
    type Target = [usize];

    fn deref(&self) -> &[usize] {
        &self.0[..self.1]
    }
}

/// `index` with one coordinate replaced.
fn with(index: &[usize], axis: usize, value: usize) -> Coordinates {
    let coordinate = |at| if at == axis { value } else { index.get(at).copied().unwrap_or(0) };
    Coordinates(std::array::from_fn(coordinate), index.len())
}

fn broadcast(a: &[usize], b: &[usize]) -> Option<Vec<usize>> {
    let size = |shape: &[usize], back: usize| shape.len().checked_sub(back).map_or(1, |axis| shape[axis]);
    let pairs = (1..=a.len().max(b.len())).rev().map(|back| (size(a, back), size(b, back)));
    pairs.map(|(a, b)| (a == b || a == 1 || b == 1).then_some(a.max(b))).collect()
}

pub fn softmax(row: &[f64]) -> Vec<f64> {
    let largest = row.iter().copied().fold(f64::MIN, f64::max);
    let total: f64 = row.iter().map(|x| (x - largest).exp()).sum();
    row.iter().map(|x| (x - largest).exp() / total).collect()
}

pub fn rms_norm(row: &[f64], eps: f64) -> Vec<f64> {
    let power = row.iter().map(|x| x * x).sum::<f64>() / row.len() as f64;
    row.iter().map(|x| x / (power + eps).sqrt()).collect()
}

pub fn layer_norm(row: &[f64], eps: f64) -> Vec<f64> {
    let mean = row.iter().sum::<f64>() / row.len() as f64;
    rms_norm(&row.iter().map(|x| x - mean).collect::<Vec<_>>(), eps)
}

pub fn sigmoid(x: f64) -> f64 {
    1.0 / (1.0 + (-x).exp())
}

/// `x` times the normal distribution function, which is 1/2 plus the density times `x + x³/3 + x⁵/(3·5) + …`.
pub fn gelu(x: f64) -> f64 {
    let z = x.clamp(-8.0, 8.0);
    let terms = (1..).scan(z, |term: &mut f64, n| Some(std::mem::replace(term, *term * z * z / f64::from(2 * n + 1))));
    let series: f64 = terms.take_while(|term| term.abs() > 1e-12).sum();
    x * (0.5 + series * (-z * z / 2.0).exp() / std::f64::consts::TAU.sqrt())
}

/// The settings of [`Array::rope`].
#[derive(Clone, Debug)]
pub struct Rotation {
    pub base: f64,
    pub halves: bool,
    pub dims: usize,
    pub position_scale: f64,
    pub divisors: Option<Vec<f64>>,
    pub gain: f64,
}

impl Array {
    pub fn from_fn(shape: &[usize], mut value: impl FnMut(&[usize]) -> f64) -> Self {
        let mut index = vec![0; shape.len()];
        let data = (0..shape.iter().product()).map(|_: usize| {
            let here = value(&index);
            for (coordinate, &size) in index.iter_mut().zip(shape).rev() {
                *coordinate += 1;
                if *coordinate < size {
                    break;
                }
                *coordinate = 0;
            }
            here
        });
        Self { shape: shape.to_vec(), data: data.collect() }
    }

    pub fn from_f32(shape: &[usize], values: &[f32]) -> Self {
        assert_eq!(shape.iter().product::<usize>(), values.len());
        Self { shape: shape.to_vec(), data: values.iter().map(|&value| value.into()).collect() }
    }

    pub fn to_f32(&self) -> Vec<f32> {
        self.data.iter().map(|&value| value as f32).collect()
    }

    pub fn rank(&self) -> usize {
        self.shape.len()
    }

    pub fn width(&self) -> usize {
        self.shape[self.rank() - 1]
    }

    pub fn largest(&self) -> f64 {
        self.data.iter().fold(0.0, |largest, value| value.abs().max(largest))
    }

    /// One value. Extra leading coordinates, and those of axes of size one, are ignored, which broadcasts.
    pub fn at(&self, index: &[usize]) -> f64 {
        let axes = index[index.len() - self.rank()..].iter().zip(&self.shape);
        self.data[axes.fold(0, |flat, (&at, &size)| flat * size + if size == 1 { 0 } else { at })]
    }

    pub fn map(&self, f: impl Fn(f64) -> f64) -> Self {
        Self { shape: self.shape.clone(), data: self.data.iter().copied().map(f).collect() }
    }

    pub fn map_rows(&self, f: impl Fn(&[f64]) -> Vec<f64>) -> Self {
        Self { shape: self.shape.clone(), data: self.data.chunks(self.width()).flat_map(f).collect() }
    }

    pub fn zip(&self, other: &Self, f: impl Fn(f64, f64) -> f64) -> Option<Self> {
        Some(Self::from_fn(&broadcast(&self.shape, &other.shape)?, |i| f(self.at(i), other.at(i))))
    }

    pub fn reshape(&self, shape: &[usize]) -> Option<Self> {
        let fits = shape.iter().product::<usize>() == self.data.len() && (1..=4).contains(&shape.len());
        fits.then(|| Self { shape: shape.to_vec(), data: self.data.clone() })
    }

    pub fn narrow(&self, axis: usize, range: Range<usize>) -> Option<Self> {
        (!range.is_empty() && range.end <= *self.shape.get(axis)?).then(|| {
            Self::from_fn(&with(&self.shape, axis, range.len()), |i| self.at(&with(i, axis, i[axis] + range.start)))
        })
    }

    pub fn permute(&self, axes: &[usize]) -> Option<Self> {
        let places = (0..self.rank()).map(|axis| axes.iter().position(|&from| from == axis));
        let places = places.collect::<Option<Vec<_>>>().filter(|_| axes.len() == self.rank())?;
        let shape: Vec<_> = axes.iter().map(|&axis| self.shape[axis]).collect();
        Some(Self::from_fn(&shape, |i| {
            self.at(&Coordinates(std::array::from_fn(|at| places.get(at).map_or(0, |&place| i[place])), i.len()))
        }))
    }

    pub fn transpose(&self, first: usize, second: usize) -> Option<Self> {
        let axes: Vec<_> = (0..self.rank()).collect();
        (first.max(second) < self.rank()).then(|| self.permute(&with(&with(&axes, first, second), second, first)))?
    }

    pub fn expand(&self, shape: &[usize]) -> Option<Self> {
        (shape.len() <= 4 && !shape.contains(&0) && broadcast(&self.shape, shape)? == shape)
            .then(|| Self::from_fn(shape, |i| self.at(i)))
    }

    pub fn concat(&self, other: &Self, axis: usize) -> Option<Self> {
        let (first, second) = (*self.shape.get(axis)?, *other.shape.get(axis)?);
        let value = |i: &[usize]| if i[axis] < first { self.at(i) } else { other.at(&with(i, axis, i[axis] - first)) };
        (other.rank() == self.rank() && *with(&other.shape, axis, first) == *self.shape)
            .then(|| Self::from_fn(&with(&self.shape, axis, first + second), value))
    }

    pub fn pad(&self, axis: usize, before: usize, after: usize, fill: f64) -> Option<Self> {
        let inside = before..before + self.shape.get(axis)?;
        Some(Self::from_fn(&with(&self.shape, axis, inside.end + after), |i| {
            if inside.contains(&i[axis]) { self.at(&with(i, axis, i[axis] - before)) } else { fill }
        }))
    }

    pub fn sum(&self, axis: usize) -> Option<Self> {
        let size = *self.shape.get(axis)?;
        Some(Self::from_fn(&with(&self.shape, axis, 1), |i| (0..size).map(|at| self.at(&with(i, axis, at))).sum()))
    }

    pub fn gather(&self, rows: &[u32]) -> Option<Self> {
        rows.iter()
            .all(|&row| (row as usize) < self.shape[0])
            .then(|| Self::from_fn(&with(&self.shape, 0, rows.len()), |i| self.at(&with(i, 0, rows[i[0]] as usize))))
    }

    /// A copy with `values[i]` in row `rows[i]`.
    pub fn with_rows(&self, rows: &[u32], values: &Self) -> Option<Self> {
        let usable = |(at, row): (usize, &u32)| (*row as usize) < self.shape[0] && !rows[..at].contains(row);
        let source = |i: &[usize]| rows.iter().position(|&row| row as usize == i[0]);
        (*values.shape == *with(&self.shape, 0, rows.len()) && rows.iter().enumerate().all(usable))
            .then(|| Self::from_fn(&self.shape, |i| source(i).map_or(self.at(i), |at| values.at(&with(i, 0, at)))))
    }

    pub fn matmul(&self, other: &Self) -> Option<Self> {
        let (a, b) = (self.rank().checked_sub(2)?, other.rank().checked_sub(2)?);
        let batch = broadcast(&self.shape[..a], &other.shape[..b]).filter(|_| self.width() == other.shape[b])?;
        let rows = batch.len();
        Some(Self::from_fn(&[&batch[..], &[self.shape[a], other.width()]].concat(), |i| {
            (0..self.width()).map(|k| self.at(&with(i, rows + 1, k)) * other.at(&with(i, rows, k))).sum()
        }))
    }

    pub fn linear(&self, matrix: &Self) -> Option<Self> {
        let dot = |a: &[f64], b: &[f64]| a.iter().zip(b).map(|(a, b)| a * b).sum();
        let rows = self.data.chunks(self.width());
        let data = rows.flat_map(|x| matrix.data.chunks(matrix.width()).map(move |row| dot(x, row))).collect();
        let shape = with(&self.shape, self.rank() - 1, matrix.shape[0]).to_vec();
        (self.width() == matrix.width()).then_some(Self { shape, data })
    }

    /// `kernel` is `[outputs, taps * inputs]`.
    pub fn conv1d(&self, kernel: &Self, stride: usize, dilation: usize, padding: (usize, usize)) -> Option<Self> {
        let (inputs, x) = (self.width(), self.pad(0, padding.0, padding.1, 0.0)?);
        if self.rank() != 2 || !kernel.width().is_multiple_of(inputs) || stride == 0 || dilation == 0 {
            return None;
        }
        let steps = x.shape[0].checked_sub((kernel.width() / inputs - 1) * dilation + 1)? / stride + 1;
        Some(Self::from_fn(&[steps, kernel.shape[0]], |i| {
            let term = |j| kernel.at(&[i[1], j]) * x.at(&[i[0] * stride + j / inputs * dilation, j % inputs]);
            (0..kernel.width()).map(term).sum()
        }))
    }

    pub fn rope(&self, positions: &[u32], rotation: &Rotation) -> Option<Self> {
        let Rotation { base, halves, dims, position_scale, ref divisors, gain } = *rotation;
        let (tokens, last) = (self.rank().checked_sub(3)?, self.rank() - 1);
        let pairs_up = dims.is_multiple_of(2) && self.width().is_multiple_of(2) && (2..=self.width()).contains(&dims);
        (pairs_up && self.shape[tokens] == positions.len()).then(|| {
            Self::from_fn(&self.shape, |i| {
                if i[last] >= dims {
                    return self.at(i);
                }
                let pair = if halves { i[last] % (dims / 2) } else { i[last] / 2 };
                let (first, second) = if halves { (pair, pair + dims / 2) } else { (2 * pair, 2 * pair + 1) };
                let divisor = divisors.as_ref().map_or(1.0, |divisors| divisors[pair]);
                let frequency = base.powf(-2.0 * pair as f64 / dims as f64) / divisor;
                let (sin, cos) = (f64::from(positions[i[tokens]]) * position_scale * frequency).sin_cos();
                let (x, y) = (self.at(&with(i, last, first)), self.at(&with(i, last, second)));
                gain * if i[last] == first { x * cos - y * sin } else { x * sin + y * cos }
            })
        })
    }

    /// `mask` is `[batch or 1, queries, keys]`, and zero where a key is hidden.
    pub fn attend(&self, keys: &Self, values: &Self, mask: Option<&Self>, scale: f64) -> Option<Self> {
        let four = |x: &Self| <[usize; 4]>::try_from([&[1][..4 - x.rank().max(3)], &x.shape].concat()).ok();
        let ([batch, queries, heads, width], [key_batch, count, kv_heads, key_width]) = (four(self)?, four(keys)?);
        let agree =
            self.rank() == keys.rank() && keys.shape == values.shape && (batch, width) == (key_batch, key_width);
        let covers = |mask: &Self| [1, batch].contains(&mask.shape[0]) && mask.shape[1..] == [queries, count];
        if !agree || !heads.is_multiple_of(kv_heads) || !mask.is_none_or(covers) {
            return None;
        }
        let mut data = Vec::new();
        for (row, query) in self.data.chunks(width).enumerate() {
            let (b, q, shared) = (row / heads / queries, row / heads % queries, row % heads / (heads / kv_heads));
            let visible = (0..count).filter(|&k| mask.is_none_or(|mask| mask.at(&[b, q, k]) != 0.0));
            let starts: Vec<_> = visible.map(|k| ((b * count + k) * kv_heads + shared) * width).collect();
            let score = |&start: &usize| scale * query.iter().zip(&keys.data[start..]).map(|(q, k)| q * k).sum::<f64>();
            let weights = softmax(&starts.iter().map(score).collect::<Vec<_>>());
            let mixed = |d| starts.iter().zip(&weights).map(|(start, w)| w * values.data[start + d]).sum::<f64>();
            data.extend((0..width).map(mixed));
        }
        Some(Self { shape: self.shape.clone(), data })
    }
}
