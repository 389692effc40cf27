//! Convolution, pooling and interpolation.

use ggml_rs::{Conv1dOptions, Conv2dOptions, Interpolation};

use super::bounds::Value;
use super::layers::matrix;
use super::moves::{divisor, resolve};
use super::writer::{Extend, Writer};
use crate::array::Array;

pub const OPS: &[Extend] = &[conv, conv, conv, grouped_conv, grouped_conv, pool, pool, interpolate];

/// How a window moves along each axis of a signal or an image. Every number of taps is stated.
#[derive(Clone, Debug)]
struct Sweep(Vec<Conv1dOptions>);

/// The windows over an array.
struct Windows {
    /// The result's axes, but for the channels.
    outer: Vec<usize>,
    /// For each window and tap, where its channels start, unless that is in the padding.
    starts: Vec<Vec<Option<usize>>>,
}

impl Sweep {
    /// Only a signal's padding may differ between its ends.
    fn draw(w: &mut Writer, axes: usize) -> Self {
        let along = |_| {
            let [taps, stride, dilation] = [&[1, 2, 3, 3][..], &[1, 1, 2, 3], &[1, 1, 2, 3]].map(|all| w.rng.pick(all));
            let before = w.rng.below(5 - axes);
            let options = Conv1dOptions::default().taps(taps).stride(stride).dilation(dilation);
            let options = options.padding(before, if axes == 1 { w.rng.below(4) } else { before });
            match (w.slip(), w.rng.below(4)) {
                (true, 0) => options.stride(0),
                (true, 1) => options.dilation(0),
                (true, 2) => options.taps(0),
                (true, _) => options.dilation(usize::MAX),
                (false, _) => options,
            }
        };
        Self((0..axes).map(along).collect())
    }

    fn taps(&self) -> usize {
        self.0.iter().map(|along| along.taps.unwrap()).product()
    }

    fn of_image(&self) -> Conv2dOptions {
        let pair = |part: fn(Conv1dOptions) -> usize| [part(self.0[0]), part(self.0[1])];
        let options = Conv2dOptions::new(pair(|along| along.taps.unwrap())).stride(pair(|along| along.stride));
        options.dilation(pair(|along| along.dilation)).padding(pair(|along| along.padding.0))
    }

    fn over(&self, x: &Array) -> Option<Windows> {
        let first = x.rank().checked_sub(self.0.len() + 1).filter(|&batch_axes| batch_axes <= 1)?;
        let mut outer = x.shape[..first].to_vec();
        let mut pixels: Vec<_> = (0..outer.iter().product()).map(|batch: usize| vec![Some(batch)]).collect();
        for (along, &size) in self.0.iter().zip(&x.shape[first..]) {
            let Conv1dOptions { stride, dilation, padding: (before, after), .. } = *along;
            let taps = along.taps.filter(|_| dilation > 0)?;
            let span = taps.checked_sub(1)?.checked_mul(dilation)?.checked_add(1)?;
            let steps = (before + size + after).checked_sub(span)?.checked_div(stride)? + 1;
            let window = |lines: &[Option<usize>], step: usize| {
                let place = |tap: usize| (step * stride + tap * dilation).checked_sub(before).filter(|&at| at < size);
                lines.iter().flat_map(|&line| (0..taps).map(move |tap| Some(line? * size + place(tap)?))).collect()
            };
            pixels = pixels.iter().flat_map(|lines| (0..steps).map(|step| window(lines, step))).collect();
            outer.push(steps);
        }
        pixels.iter_mut().flatten().flatten().for_each(|pixel| *pixel *= x.width());
        Some(Windows { outer, starts: pixels })
    }

    /// `kernel` is `[outputs, taps * inputs / groups]`.
    fn convolve(&self, x: &Array, kernel: &Array, groups: usize) -> Option<Array> {
        let (&[outputs, width], inputs) = (&kernel.shape[..], x.width().checked_div(groups)?) else { return None };
        (inputs * groups == x.width() && outputs.is_multiple_of(groups) && width == self.taps() * inputs)
            .then_some(())?;
        Some(self.over(x)?.map(outputs, |starts, output| {
            let (row, group) = (&kernel.data[output * width..][..width], output / (outputs / groups));
            let tap = |(weights, start): (&[f64], &Option<usize>)| {
                let channels = &x.data[(*start)? + group * inputs..];
                Some(weights.iter().zip(channels).map(|(weight, x)| weight * x).sum::<f64>())
            };
            row.chunks(inputs).zip(starts).filter_map(tap).sum()
        }))
    }
}

impl Windows {
    fn map(&self, channels: usize, value: impl Fn(&[Option<usize>], usize) -> f64) -> Array {
        let data = self.starts.iter().flat_map(|starts| (0..channels).map(|channel| value(starts, channel))).collect();
        Array { shape: [&self.outer[..], &[channels]].concat(), data }
    }
}

/// A signal or an image, and its number of axes between the batch and the channels.
fn input(w: &mut Writer, x: usize) -> Option<(usize, usize)> {
    let (axes, given) = (w.rng.range(1..3), w.shape(x));
    if (axes + 1..=axes + 2).contains(&given.len()) && given[given.len() - 1] <= 32 && w.rng.one_in(2) || w.slip() {
        return Some((x, axes));
    }
    let mut shape = Vec::from_iter(w.rng.one_in(3).then(|| w.rng.range(1..3)));
    shape.extend((0..axes).map(|_| w.rng.range(1..if axes == 1 { 8 } else { 5 })));
    shape.push(w.rng.pick(if axes == 1 { &[1, 3, 16, 32] } else { &[1, 3, 4, 8] }));
    Some((w.operand(&shape)?, axes))
}

fn conv(w: &mut Writer, x: usize) -> Option<usize> {
    let (x, axes) = input(w, x)?;
    let mut sweep = Sweep::draw(w, axes);
    let channels = w.shape(x).pop()?;
    let kernel = matrix(w, sweep.taps().max(1) * channels);
    let is_inferred = axes == 1 && kernel.0.values.width().is_multiple_of(channels) && w.rng.one_in(2);
    if is_inferred {
        sweep.0[0].taps = Some(kernel.0.values.width() / channels);
    }
    let step = w.step(
        if axes == 1 { "conv1d" } else { "conv2d" },
        [x],
        (kernel, sweep, is_inferred),
        |w, [x], ((kernel, _), sweep, _)| {
            let product = sweep.convolve(&x.array, &kernel.values, 1)?;
            Some(x.multiplied(product, &kernel.values, kernel.dtype, w.precision))
        },
        |_, [x], ((stored, form), sweep, is_inferred)| match sweep.0[..] {
            [mut options] => {
                options.taps = options.taps.filter(|_| !is_inferred);
                x.conv1d(&stored.matrices[*form], options)
            }
            _ => x.conv2d(&stored.matrices[*form], sweep.of_image()),
        },
    )?;
    if w.shape(x).len() == axes + 2 && w.shape(x)[0] > 1 {
        w.note(if axes == 1 { "conv1d of a batch" } else { "conv2d of a batch" }, None);
    }
    Some(step)
}

fn grouped_conv(w: &mut Writer, x: usize) -> Option<usize> {
    let (x, axes) = input(w, x)?;
    let (sweep, channels) = (Sweep::draw(w, axes), w.shape(x).pop()?);
    let groups = divisor(w, channels);
    let shape = [groups * w.rng.pick(&[1, 1, 2, 3]), sweep.taps().max(1) * channels / groups];
    let kernel = w.operand(&shape)?;
    let groups = if w.slip() { w.rng.pick(&[0, groups + 1]) } else { groups };
    let step = w.step(
        if axes == 1 { "grouped_conv1d" } else { "grouped_conv2d" },
        [x, kernel],
        (sweep, groups),
        |w, [x, kernel], (sweep, groups)| {
            Some(kernel.times(x, sweep.convolve(&x.array, &kernel.array, *groups)?, w.precision))
        },
        |_, [x, kernel], (sweep, groups)| match sweep.0[..] {
            [options] => x.grouped_conv1d(kernel, *groups, options),
            _ => x.grouped_conv2d(kernel, *groups, sweep.of_image()),
        },
    )?;
    w.note(
        if [channels, shape[0]] == [groups; 2] { "a depthwise convolution" } else { "a convolution in groups" },
        None,
    );
    Some(step)
}

fn pool(w: &mut Writer, x: usize) -> Option<usize> {
    let (x, axes) = input(w, x)?;
    let (mut sweep, is_max) = (Sweep::draw(w, axes), w.rng.one_in(2));
    for along in &mut sweep.0 {
        let padding = if w.slip() { along.padding.0 } else { along.padding.0.min(along.taps? / 2) };
        *along = along.dilation(1).padding(padding, padding);
    }
    w.step(
        [["avg_pool1d", "max_pool1d"], ["avg_pool2d", "max_pool2d"]][axes - 1][usize::from(is_max)],
        [x],
        (sweep, is_max),
        |_, [x], (sweep, is_max)| {
            sweep.0.iter().all(|along| Some(2 * along.padding.0) <= along.taps).then_some(())?;
            let pooled = sweep.over(&x.array)?.map(x.array.width(), |starts, channel| {
                let values = starts.iter().flatten().map(|start| x.array.data[start + channel]);
                if *is_max { values.fold(f64::MIN, f64::max) } else { values.sum::<f64>() / starts.len() as f64 }
            });
            if *is_max { x.moved(Some(pooled)) } else { Some(x.averaged(pooled, sweep.taps())) }
        },
        |_, [x], (sweep, is_max)| {
            if let [Conv1dOptions { taps: Some(size), stride, padding: (padding, _), .. }] = sweep.0[..] {
                return if *is_max { x.max_pool1d(size, stride, padding) } else { x.avg_pool1d(size, stride, padding) };
            }
            let Conv2dOptions { size, stride, padding, .. } = sweep.of_image();
            if *is_max { x.max_pool2d(size, stride, padding) } else { x.avg_pool2d(size, stride, padding) }
        },
    )
}

fn interpolate(w: &mut Writer, x: usize) -> Option<usize> {
    let size = if w.slip() { w.rng.pick(&[0, usize::MAX]) } else { w.rng.range(1..8) };
    let (feature, mode) = w.rng.pick(&[
        ("interpolate to the nearest", Interpolation::Nearest),
        ("interpolate on a line", Interpolation::Linear),
        ("interpolate with aligned corners", Interpolation::LinearAligned),
    ]);
    let settings = (w.axis(x), size, mode);
    let step = w.step(
        "interpolate",
        [x],
        settings,
        |_, [x], &(axis, size, mode)| interpolated(x, resolve(x, axis), size, mode),
        |_, [x], &(axis, size, mode)| x.interpolate(axis, size, mode),
    )?;
    w.note(feature, None);
    Some(step)
}

/// Each new value is a sum of all the old ones, weighted by a tent around its place.
fn interpolated(x: &Value, axis: usize, size: usize, mode: Interpolation) -> Option<Value> {
    let old = *x.array.shape.get(axis).filter(|_| (1..usize::MAX).contains(&size))?;
    let weights = Array::from_fn(&[size, old], |i| {
        let (at, old, new) = (i[0] as f64, old as f64, size as f64);
        let place = match mode {
            Interpolation::Nearest => (at * old / new).floor(),
            Interpolation::Linear => ((at + 0.5) * old / new - 0.5).clamp(0.0, old - 1.0),
            _ if size == 1 => 0.0,
            _ => at * (old - 1.0) / (new - 1.0),
        };
        (1.0 - (place - i[1] as f64).abs()).max(0.0)
    });
    let last = x.array.rank() - 1;
    let array = x.array.transpose(axis, last)?.linear(&weights)?.transpose(axis, last)?;
    if mode == Interpolation::Nearest { x.moved(Some(array)) } else { Some(x.averaged(array, 2)) }
}
