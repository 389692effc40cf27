//! Matrix products, tables and convolutions.

use ggml_rs::{Conv1dOptions, DType, DeviceKind, Experts, HostTensor, Matrix, Session, Table};

use crate::array::Array;
use crate::support::{
    Rng, assert_close, check, constant, device, evaluate, host, matrix, product_tolerance, session, two_threads,
};

/// A tensor in `dtype`, and the values that ggml's scalar decoder finds in its bytes.
pub fn stored(dtype: DType, shape: [usize; 2]) -> (HostTensor, Array) {
    let tensor = host("stored", &Rng(7).array(&shape)).convert(dtype, 1).unwrap();
    let mut values = vec![0.0f32; shape[0] * shape[1]];
    let aligned: Vec<u32> = bytemuck::pod_collect_to_vec(tensor.bytes());
    // SAFETY: the type is one of ggml's, and both buffers hold `values.len()` values in whole blocks.
    unsafe {
        match (*ggml_sys::ggml_get_type_traits(crate::host::ggml_id(dtype))).to_float {
            Some(decode) => decode(aligned.as_ptr().cast(), values.as_mut_ptr(), values.len() as i64),
            None => values.copy_from_slice(bytemuck::cast_slice(&aligned)),
        }
    }
    (tensor, Array::from_f32(&shape, &values))
}

fn check_linear(session: &mut Session, dtype: DType, shape: [usize; 2], batches: &[usize]) {
    let (tensor, values) = stored(dtype, shape);
    // A matrix may be repacked and padded; a table's is always plain.
    let plain = Table::new(&device(), tensor.clone()).unwrap().as_matrix();
    let stock = Matrix::new(&device().with_stock_kernels(), tensor.clone()).unwrap();
    for (kind, matrix) in [("plain", plain), ("stock", stock), ("matrix", Matrix::new(&device(), tensor).unwrap())] {
        assert_eq!(matrix.shape(), shape);
        for &rows in batches {
            let (x, matrix) = (Rng(2).array(&[rows, shape[1]]), matrix.clone());
            let expected = x.linear(&values).unwrap();
            let actual = evaluate(session, move |g| constant(g, &x).linear(&matrix)).unwrap();
            // Activations are rounded to 8 bits, which moves each term by about 1/400 of a weight. CUDA's Q4_0 and
            // Q5_0 kernels take the zero point off afterwards, which doubles that.
            let step = if device().kind() == DeviceKind::Cuda { 0.02 } else { 0.008 };
            let rounding = step * (shape[1] as f64).sqrt() / expected.largest().max(1.0);
            let tolerance = if dtype == DType::F32 { product_tolerance() } else { rounding };
            assert_close(&actual, &expected, tolerance, (dtype, shape, kind, rows));
        }
    }
}

#[test]
fn linear_in_every_type() {
    let mut session = session();
    for &dtype in DType::WRITABLE {
        for inputs in [7, 32, 96, 256, 768].into_iter().filter(|&inputs| dtype.fitting(inputs) == dtype) {
            for outputs in [1, 8, 13, 36] {
                check_linear(&mut session, dtype, [outputs, inputs], &[1, 2, 5, 19]);
            }
        }
        check_linear(&mut session, dtype, [67, 256], &[70]);
    }
}

#[test]
fn linear_on_two_threads() {
    let mut session = two_threads();
    for dtype in [DType::F32, DType::F16, DType::Q4_0, DType::Q8_0, DType::Q4_K] {
        check_linear(&mut session, dtype, [3, 256], &[5]);
        check_linear(&mut session, dtype, [37, 256], &[1, 9]);
    }
}

#[test]
fn linear_takes_any_layout() {
    for (dtype, inputs, tolerance) in [(DType::F32, 5, product_tolerance()), (DType::Q4_0, 32, 0.02)] {
        let (tensor, values) = stored(dtype, [11, inputs]);
        let matrix = Matrix::new(&device(), tensor).unwrap();
        for shape in [&[inputs][..], &[3, inputs], &[2, 1, 3, inputs]] {
            let (x, matrix) = (Rng(1).array(shape), matrix.clone());
            check((dtype, shape), [&x], x.linear(&values), tolerance, move |[x]| x.linear(&matrix));
        }
    }
}

#[test]
fn look_up_in_every_type() {
    let mut session = session();
    for &dtype in DType::WRITABLE {
        for width in [7, 96, 512].into_iter().filter(|&width| dtype.fitting(width) == dtype) {
            for rows in [8, 37] {
                let (tensor, values) = stored(dtype, [rows, width]);
                let ids = [rows as u32 - 1, 0, 5, 5];
                // A tied table may be packed.
                for table in [Table::new(&device(), tensor.clone()).unwrap(), Table::tied(&device(), tensor).unwrap().0]
                {
                    assert_eq!(table.shape(), [rows, width]);
                    let actual = evaluate(&mut session, move |g| g.look_up(&table, g.constant_indices(ids))).unwrap();
                    assert_close(&actual, &values.gather(&ids).unwrap(), product_tolerance(), (dtype, rows, width));
                }
            }
        }
    }
}

#[test]
fn matmul_broadcasts() {
    let pairs: [(&[usize], &[usize]); 6] = [
        (&[3, 5], &[5, 2]),
        (&[1, 1], &[1, 1]),
        (&[4, 1], &[1, 3]),
        (&[5, 16], &[2, 16, 8]),
        (&[2, 3, 2, 7], &[7, 3]),
        (&[2, 1, 2, 3], &[1, 3, 3, 4]),
    ];
    for shapes in pairs {
        let (a, b) = (Rng(1).array(shapes.0), Rng(2).array(shapes.1));
        check(shapes, [&a, &b], a.matmul(&b), product_tolerance(), |[a, b]| a.matmul(b));
    }
}

#[test]
fn conv1d() {
    let cases = [
        (1, 1, 1, (0, 0)),
        (1, 2, 1, (1, 0)),
        (3, 1, 1, (1, 1)),
        (3, 2, 3, (4, 0)),
        (4, 5, 2, (0, 3)),
        (9, 1, 1, (0, 0)),
    ];
    for case @ (taps, stride, dilation, padding) in cases {
        for channels in [1, 3] {
            let (x, kernel) = (Rng(1).array(&[9, channels]), Rng(2).array(&[5, taps * channels]));
            let options = Conv1dOptions::default().stride(stride).dilation(dilation).padding(padding.0, padding.1);
            let (expected, kernel) = (x.conv1d(&kernel, stride, dilation, padding), matrix(&kernel));
            check((case, channels), [&x], expected, product_tolerance(), move |[x]| x.conv1d(&kernel, options));
        }
    }
}

/// CUDA lays these out in a way of its own.
#[test]
fn a_residual_unit_on_a_long_signal() {
    for case @ (steps, channels, taps, dilation) in [(256, 8, 7, 9), (301, 5, 11, 1), (1000, 1, 3, 2), (515, 32, 1, 1)]
    {
        let (x, kernel) = (Rng(1).array(&[steps, channels]), Rng(2).array(&[channels, taps * channels]));
        let [alpha, inverse, bias] = [3, 4, 5].map(|seed| Rng(seed).array(&[channels]));
        let (add, times, padding) = (|a: f64, b| a + b, |a: f64, b| a * b, taps / 2 * dilation);
        let ripple = x.zip(&alpha, times).unwrap().map(|phase| phase.sin().powi(2)).zip(&inverse, times).unwrap();
        let convolved = x.zip(&ripple, add).unwrap().conv1d(&kernel, 1, dilation, (padding, padding)).unwrap();
        let expected = convolved.zip(&bias, add).unwrap().zip(&x, add);

        let ([alpha, inverse, bias], kernel) = ([&alpha, &inverse, &bias].map(crate::support::weight), matrix(&kernel));
        let options = Conv1dOptions::default().dilation(dilation).padding(padding, padding);
        check(case, [&x], expected, product_tolerance(), move |[x]| {
            x + (x.snake(&alpha, &inverse).conv1d(&kernel, options) + &bias)
        });
    }
}

/// Each operand fits in F16, and their sum does not.
#[test]
fn sums_pass_the_range_of_f16() {
    let mut session = session();
    for dtype in [DType::F16, DType::Q8_0, DType::Q4_0, DType::Q4_K] {
        let tensor = HostTensor::from_f32("eights", [64, 1024], &[8.0; 64 * 1024]).unwrap().convert(dtype, 1).unwrap();
        let matrix = Matrix::new(&device(), tensor).unwrap();
        for rows in [1, 8, 33, 600] {
            let matrix = matrix.clone();
            let sums = evaluate(&mut session, move |g| g.constant([1], &[32.0]).expand([rows, 1024]).linear(&matrix));
            assert_close(&sums.unwrap(), &Array::from_fn(&[rows, 64], |_| 262_144.0), 5e-3, (dtype, rows));
        }
    }
}

/// A block's minimum times the sum of its inputs is -4,096 × 64, though each of them fits F16.
#[test]
fn a_block_s_minimum_times_its_inputs_may_pass_the_range_of_f16() {
    let mut session = Session::new(&device()).unwrap();
    for dtype in [DType::Q4_1, DType::Q5_1] {
        let tensor = HostTensor::from_f32("large", [64, 256], &[-4096.0; 64 * 256]).unwrap().convert(dtype, 1).unwrap();
        let matrix = Matrix::new(&device(), tensor).unwrap();
        for rows in [1, 8, 33] {
            let matrix = matrix.clone();
            let sums = evaluate(&mut session, move |g| g.constant([1], &[2.0]).expand([rows, 256]).linear(&matrix));
            assert_close(&sums.unwrap(), &Array::from_fn(&[rows, 64], |_| -2_097_152.0), 5e-3, (dtype, rows));
        }
    }
}

/// Rows of every size in one batch, each held to its own. The largest are positive, so that the sums of their blocks are too.
#[test]
fn wide_products_pass_the_range_of_f16() {
    const SIZES: [f64; 5] = [1e6, 1.0, 1e-6, 0.0, 1e9];
    for device in [device(), device().with_stock_kernels()] {
        let mut session = Session::new(&device).unwrap();
        for dtype in [DType::F32, DType::F16, DType::BF16, DType::Q8_0, DType::Q5_1, DType::Q4_K] {
            let (tensor, values) = stored(dtype, [32, 256]);
            let matrix = Matrix::new(&device, tensor.clone()).unwrap();
            let experts = Experts::new(&device, tensor.reshape([2, 16, 256]).unwrap()).unwrap();
            for rows in [1, 5, 40] {
                let (matrix, experts) = (matrix.clone(), experts.clone());
                let sizes = Array::from_fn(&[rows, 1], |i| SIZES[i[0] % SIZES.len()]);
                let plain = Rng(2)
                    .array(&[rows, 256])
                    .zip(&sizes, |x, size| if size > 1.0 { x.abs() } else { x * f64::from(size > 0.0) })
                    .unwrap();
                let x = plain.zip(&sizes, |x, size| x * size).unwrap();
                let actual = evaluate(&mut session, move |g| {
                    let (x, chosen) = (constant(g, &x), g.constant([2], &[1.0, 0.0]).expand([rows, 2]).top_k(2).1);
                    x.linear_wide(&matrix).concat(x.linear_experts_wide(&experts, chosen).merge_last(), 1)
                });
                let actual = actual.unwrap().zip(&sizes, |y, size| if size > 0.0 { y / size } else { y }).unwrap();
                let expected = plain.linear(&values).unwrap();
                let step = if device.kind() == DeviceKind::Cuda { 0.02 } else { 0.008 };
                let tolerance =
                    if dtype == DType::F32 { product_tolerance() } else { step * 16.0 / expected.largest() };
                assert_close(&actual, &expected.concat(&expected, 1).unwrap(), tolerance, (dtype, rows));
            }
        }
    }
}
