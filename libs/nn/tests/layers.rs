//! Each layer against its textbook definition. `GGML_TEST_DEVICE` names the device (default `cpu`).

use ggml_nn::{
    Conv1d, ConvTranspose1d, GatedMlp, Linear, RmsNorm, StreamingConv1d, StreamingConvTranspose1d, Streams, Tails,
};
use ggml_rs::{Checkpoint, Conv1dOptions, DType, HostTensor, Result, Session, Tensor};
use ggml_test_support::{device, rounds_operands};

fn noise(seed: usize, count: usize) -> Vec<f32> {
    (0..count).map(|at| ((seed * 1000 + at) as f32).powi(2).sin()).collect()
}

/// `weight` is `noise(1, _)` and `bias` is `noise(2, _)`.
fn checkpoint(shape: &[usize], biases: usize) -> Checkpoint {
    let weight = HostTensor::from_f32("weight", shape, &noise(1, shape.iter().product())).unwrap();
    Checkpoint::from_tensors("test", [weight, HostTensor::from_f32("bias", [biases], &noise(2, biases)).unwrap()])
        .unwrap()
}

/// Applies `layer` to `noise(3, _)`, and gives the result's rows.
fn forward(
    shape: [usize; 2],
    layer: impl for<'g> Fn(Tensor<'g>) -> Tensor<'g> + Send + 'static,
) -> Result<Vec<Vec<f32>>> {
    let mut session = Session::new(&device())?;
    let mut plan = session.plan((), move |g, ()| {
        let y = layer(g.constant(shape, &noise(3, shape[0] * shape[1])));
        (y.dims::<2>()[1], y.output())
    })?;
    let out = plan.run(&mut session, (), |_, _| {})?;
    Ok(out.get(out.io.1)?.chunks(out.io.0).map(<[f32]>::to_vec).collect())
}

#[track_caller]
fn assert_close(actual: &[Vec<f32>], expected: &[Vec<f32>], case: impl std::fmt::Debug) {
    assert_eq!((actual.len(), actual[0].len()), (expected.len(), expected[0].len()), "{case:?}");
    // GPUs multiply operands of 11 bits.
    let tolerance = if rounds_operands() { 2e-2 } else { 1e-4 };
    for (actual, expected) in actual.concat().into_iter().zip(expected.concat()) {
        assert!((actual - expected).abs() < tolerance, "{case:?}: {actual}, not {expected}");
    }
}

#[test]
fn conv1d() {
    let (time, outputs) = (11, 3);
    for case @ (inputs, taps, stride, dilation, padding) in
        [(1, 1, 1, 1, 0), (2, 1, 2, 1, 1), (2, 3, 1, 1, 1), (4, 7, 1, 3, 9), (5, 4, 2, 1, 1), (32, 2, 3, 2, 0)]
    {
        let (w, bias, x) = (noise(1, outputs * inputs * taps), noise(2, outputs), noise(3, time * inputs));
        let steps = (time + 2 * padding - dilation * (taps - 1) - 1) / stride + 1;
        let mut expected = vec![vec![0.0; outputs]; steps];
        for (step, row) in expected.iter_mut().enumerate() {
            for (at, w) in w.iter().enumerate() {
                let (output, input, tap) = (at / taps / inputs, at / taps % inputs, at % taps);
                let from = (step * stride + tap * dilation).checked_sub(padding).filter(|&from| from < time);
                row[output] += from.map_or(0.0, |from| w * x[from * inputs + input]);
            }
        }

        // Kernels stay F32, whatever the loader is asked for.
        let (shape, options) = ([outputs, inputs, taps], Conv1dOptions::default().stride(stride).dilation(dilation));
        let checkpoint = checkpoint(&shape, outputs);
        let (loader, options) = (checkpoint.loader(&device()).quantize(DType::Q4_0), options.padding(padding, padding));
        let layer = Conv1d::load_unbiased(&loader, shape, options).unwrap();
        assert_close(&forward([time, inputs], move |x| layer.forward(x)).unwrap(), &expected, case);
        expected.iter_mut().flat_map(|row| row.iter_mut().zip(&bias)).for_each(|(y, bias)| *y += bias);
        let layer = Conv1d::load(&loader, shape, options).unwrap();
        assert_close(&forward([time, inputs], move |x| layer.forward(x)).unwrap(), &expected, case);
    }
    assert_eq!(Conv1d::same(7, 3), Conv1dOptions::default().dilation(3).padding(9, 9));
}

#[test]
fn conv_transpose1d() {
    for case @ (time, inputs, outputs, taps, stride, padding) in [
        (1, 1, 1, 1, 1, 0),
        (5, 2, 3, 3, 1, 1),
        (5, 3, 2, 4, 2, 1),
        (4, 2, 1, 16, 8, 4),
        (4, 3, 3, 7, 3, 0),
        (6, 2, 2, 5, 5, 4),
        (1, 2, 3, 10, 5, 3),
    ] {
        let (w, x) = (noise(1, inputs * outputs * taps), noise(3, time * inputs));
        let mut full = vec![noise(2, outputs); (time - 1) * stride + taps];
        for step in 0..time {
            for (at, w) in w.iter().enumerate() {
                let (input, output, tap) = (at / taps / outputs, at / taps % outputs, at % taps);
                full[step * stride + tap][output] += w * x[step * inputs + input];
            }
        }
        let shape = [inputs, outputs, taps];
        let layer =
            ConvTranspose1d::load(&checkpoint(&shape, outputs).loader(&device()), shape, stride, padding).unwrap();
        let actual = forward([time, inputs], move |x| layer.forward(x)).unwrap();
        assert_close(&actual, &full[padding..full.len() - padding], case);
    }
}

#[test]
fn wrong_convolutions_are_errors() {
    let (shape, checkpoint) = ([4, 4, 2], checkpoint(&[4, 4, 2], 4));
    let loader = checkpoint.loader(&device());
    for (stride, padding) in [(0, 0), (3, 0), (1, 2)] {
        assert!(ConvTranspose1d::load(&loader, shape, stride, padding).unwrap_err().to_string().contains("2 taps"));
    }
    // Two channels divide the kernel's width as well as four do.
    let plain = Conv1d::load(&loader, shape, Conv1dOptions::default()).unwrap();
    let transposed = ConvTranspose1d::load(&loader, shape, 1, 0).unwrap();
    for result in [forward([9, 2], move |x| plain.forward(x)), forward([9, 2], move |x| transposed.forward(x))] {
        let error = result.unwrap_err().to_string();
        assert!(error.contains("2 taps of 2 channels") && error.contains(file!()), "{error}");
    }
}

#[test]
fn rms_norm() {
    let layer = RmsNorm::load(&checkpoint(&[5], 1).loader(&device()), 5, 0.1).unwrap();
    let normalise = |row: &[f32]| {
        let rms = (row.iter().map(|x| x * x).sum::<f32>() / 5.0 + 0.1).sqrt();
        row.iter().zip(noise(1, 5)).map(|(x, gain)| x / rms * gain).collect()
    };
    let expected: Vec<_> = noise(3, 15).chunks(5).map(normalise).collect();
    assert_close(&forward([3, 5], move |x| layer.forward(x)).unwrap(), &expected, "rms_norm");
}

#[test]
fn gated_mlp() {
    let matrix = |shape| checkpoint(&shape as &[usize; 2], 1).loader(&device()).matrix("weight", shape).unwrap();
    let layer = GatedMlp::new(matrix([6, 4]), matrix([4, 3]));
    let times = |rows: usize, x: &[f32]| -> Vec<f32> {
        noise(1, rows * x.len()).chunks(x.len()).map(|row| row.iter().zip(x).map(|(w, x)| w * x).sum()).collect()
    };
    let apply = |x: &[f32]| {
        let both = times(6, x);
        times(4, &[0, 1, 2].map(|at| both[at] / (1.0 + (-both[at]).exp()) * both[3 + at]))
    };
    let expected: Vec<_> = noise(3, 8).chunks(4).map(apply).collect();
    assert_close(&forward([2, 4], move |x| layer.forward(x)).unwrap(), &expected, "gated_mlp");
}

#[test]
fn fused_layers_of_different_types_lie_side_by_side() {
    let layer = |seed, dtype, has_bias: bool| {
        let weight = HostTensor::from_f32("weight", [2, 4], &eighths(seed, 8))?.convert(dtype, 1)?;
        Ok((weight, has_bias.then(|| HostTensor::from_f32("bias", [2], &[1.0; 2])).transpose()?))
    };
    let parts = [(DType::F32, true), (DType::F32, true), (DType::F16, true), (DType::F16, false)];
    let linear =
        Linear::fused(&device(), parts.iter().enumerate().map(|(at, part)| layer(at, part.0, part.1))).unwrap();
    assert_eq!(linear.matrices().map(|matrix| matrix.shape()[0]).collect::<Vec<_>>(), [4, 2, 2]);

    let output = |x: &[f32], at: usize| {
        let product: f32 = eighths(at / 2, 8)[at % 2 * 4..].iter().zip(x).map(|(w, x)| w * x).sum();
        product + f32::from(parts[at / 2].1)
    };
    let expected: Vec<_> = eighths(9, 12).chunks(4).map(|x| (0..8).map(|at| output(x, at)).collect()).collect();
    let same = linear.clone();
    let actual = forward([3, 4], move |x| same.forward(x.graph().constant([3, 4], &eighths(9, 12)))).unwrap();
    assert_close(&actual, &expected, "whole");
    let error = forward([3, 4], move |x| linear.forward_split(x, [5, 3])[0]).unwrap_err().to_string();
    assert!(error.contains("0..5") && error.contains(file!()), "{error}");
    assert!(Linear::fused(&device(), []).is_err());
}

/// Noise that F16 holds exactly, as ggml's F16 product rounds its input.
fn eighths(seed: usize, count: usize) -> Vec<f32> {
    noise(seed, count).into_iter().map(|value| (value * 8.0).round() / 8.0).collect()
}

/// Feeds `noise(3, _)` to one stream in `runs` runs of `shape`, and gives the rows of all results.
fn stream(
    tails: &Tails,
    runs: usize,
    [time, inputs]: [usize; 2],
    layer: impl for<'g> Fn(Tensor<'g>, Streams<'g, '_>) -> Tensor<'g> + Send + 'static,
) -> Result<Vec<Vec<f32>>> {
    let mut session = Session::new(&device())?;
    let tails = tails.allocate(&mut session, 1)?;
    let mut plan = session.plan((), move |g, ()| {
        let (input, x) = g.input([1, time, inputs]);
        let row = g.constant_indices([0]);
        let is_first = g.constant([1, 1, 1], &[0.0]);
        let y = layer(x, Streams { tails: &tails, read_rows: row, written_rows: row, is_first });
        (input, y.dim(-1), y.output())
    })?;
    let mut rows = Vec::new();
    for values in noise(3, runs * time * inputs).chunks(time * inputs) {
        let out = plan.run(&mut session, (), |feed, io| feed.set(io.0, values))?;
        rows.extend(out.get(out.io.2)?.chunks(out.io.1).map(<[f32]>::to_vec));
    }
    Ok(rows)
}

/// Mimi's parity tests cover only its own kernels, of one stride or two.
#[test]
fn streaming_convolutions_of_any_stride() {
    let (runs, time, inputs, outputs) = (3, 6, 2, 3);
    let x = noise(3, runs * time * inputs);
    for case @ (taps, stride) in [(1, 1), (2, 2), (7, 3), (9, 1)] {
        let mut plain = vec![noise(2, outputs); runs * time / stride];
        let mut transposed = vec![noise(2, outputs); runs * time * stride + taps];
        for (at, w) in noise(1, inputs * outputs * taps).into_iter().enumerate() {
            let (pair, tap) = (at / taps, at % taps);
            for (step, row) in plain.iter_mut().enumerate() {
                let from = ((step + 1) * stride + tap).checked_sub(taps);
                row[pair / inputs] += from.map_or(0.0, |from| w * x[from * inputs + pair % inputs]);
            }
            for step in 0..runs * time {
                transposed[step * stride + tap][pair % outputs] += w * x[step * inputs + pair / outputs];
            }
        }

        let (shape, mut tails) = ([outputs, inputs, taps], Tails::default());
        let layer =
            StreamingConv1d::load(&checkpoint(&shape, outputs).loader(&device()), &mut tails, shape, stride).unwrap();
        let actual = stream(&tails, runs, [time, inputs], move |x, streams| layer.forward(x, streams)).unwrap();
        assert_close(&actual, &plain, case);

        let shape = [inputs, outputs, taps];
        let stored = checkpoint(&shape, outputs);
        let layer = StreamingConvTranspose1d::load(&stored.loader(&device()), &mut tails, shape, stride).unwrap();
        let actual = stream(&tails, runs, [time, inputs], move |x, streams| layer.forward(x, streams)).unwrap();
        assert_close(&actual, &transposed[..runs * time * stride], case);
    }
}

#[test]
fn wrong_streaming_convolutions_are_errors() {
    let (shape, checkpoint) = ([4, 4, 2], checkpoint(&[4, 4, 2], 4));
    let load = |stride| StreamingConv1d::load(&checkpoint.loader(&device()), &mut Tails::default(), shape, stride);
    for stride in [0, 3] {
        assert!(load(stride).unwrap_err().to_string().contains("2 taps"));
    }
    let layer = load(1).unwrap();
    let without_its_tail = stream(&Tails::default(), 1, [6, 4], move |x, streams| layer.forward(x, streams));
    assert!(without_its_tail.unwrap_err().to_string().contains(file!()));
}
