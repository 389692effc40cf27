//! Shapes and layouts that a GPU back end accepts and then aborts on or gets wrong, unless the wrapper steers it clear.

use ggml_rs::{Conv1dOptions, DType, Matrix, Rope, Table, Tensor};

use crate::array::{Array, Rotation, layer_norm, rms_norm, sigmoid, softmax};
use crate::support::{
    Layout, Rng, assert_close, assert_fails, constant, device, evaluate, host, matrix, product_tolerance, session,
    visible, weight,
};

/// More than CUDA's and Vulkan's 65,535 blocks along an axis, and than the 32,767 matrices of Metal's batches.
const LONG: usize = 66_001;

/// More than 65,535 of Vulkan's smallest tiles.
const VERY_LONG: usize = 2_100_001;

/// GPUs approximate functions such as the sine.
const FUNCTION_TOLERANCE: f64 = 1e-3;

#[track_caller]
fn compare<const N: usize>(
    case: impl std::fmt::Debug,
    operands: [&Array; N],
    expected: impl Into<Option<Array>>,
    tolerance: f64,
    op: impl for<'g> Fn([Tensor<'g>; N]) -> Tensor<'g> + Send + 'static,
) {
    let operands = operands.map(Array::clone);
    let actual = evaluate(&mut session(), move |g| op(operands.each_ref().map(|operand| constant(g, operand))));
    assert_close(&actual.unwrap(), &expected.into().unwrap(), tolerance, case);
}

/// Four axes, of which each in turn is long.
fn long_shapes() -> impl Iterator<Item = [usize; 4]> {
    [[LONG, 1, 1, 2], [1, LONG, 1, 2], [2, 1, LONG, 2], [1, 1, 2, LONG], [300, 300, 1, 2]].into_iter()
}

#[test]
fn norms_and_softmax_along_long_axes() {
    for shape in long_shapes() {
        let (x, gain) = (Rng(1).array(&shape), Rng(2).array(&shape[3..]));
        let normed = x.map_rows(|row| rms_norm(row, 0.25)).zip(&gain, |x, gain| x * gain);
        compare(("rms_norm", shape), [&x, &gain], normed, 1e-4, |[x, gain]| x.rms_norm(0.25) * gain);
        compare(("layer_norm", shape), [&x], x.map_rows(|row| layer_norm(row, 0.25)), 1e-4, |[x]| x.layer_norm(0.25));
        let width = x.width() as f64;
        let scaled = x.map_rows(softmax).map(|x| x * width);
        compare(("softmax", shape), [&x], scaled, 1e-4, move |[x]| x.softmax() * width as f32);
        compare(("sum", shape), [&x], x.sum(3), 1e-5, |[x]| x.sum(3));
    }
}

#[test]
fn arithmetic_along_long_axes() {
    for shape in long_shapes() {
        let (x, column) = (Rng(1).array(&shape), Rng(2).array(&[&shape[..3], &[1]].concat()));
        let row = Rng(3).array(&shape[3..]);
        let mixed = column.zip(&row, |a, b| a - b).unwrap().zip(&x, |a, x| a * x.tanh() + 1.0);
        compare(("broadcast", shape), [&x, &column, &row], mixed, FUNCTION_TOLERANCE, |[x, a, b]| {
            (a - b) * x.tanh() + 1.0
        });
        compare(("swiglu", shape), [&x], x.map(|x| x * sigmoid(x) * x), 1e-5, |[x]| x.swiglu(x));
    }
}

#[test]
fn copies_along_long_axes() {
    for shape in long_shapes() {
        let x = Rng(1).array(&shape);
        for axis in 0..4 {
            let at = axis as isize;
            compare(("concat", shape, axis), [&x], x.concat(&x, axis), 0.0, move |[x]| x.concat(x, at));
            compare(("pad", shape, axis), [&x], x.pad(axis, 1, 0, 0.0), 0.0, move |[x]| x.pad(at, 1, 0));
            compare(("transpose", shape, axis), [&x], x.transpose(axis, 3), 0.0, move |[x]| x.transpose(at, 3));
        }
    }
}

#[test]
fn many_rows_are_picked_and_written() {
    let x = Rng(1).array(&[LONG, 32]);
    let reversed = || (0..LONG as u32).rev();
    let expected = x.gather(&reversed().collect::<Vec<_>>()).unwrap();
    compare("gather", [&x], expected.clone(), 0.0, move |[x]| x.gather(x.graph().constant_indices(reversed())));

    let mut session = session();
    let (state, values) = (session.state(DType::F16, [LONG, 32]).unwrap(), x.clone());
    let written =
        evaluate(&mut session, move |g| g.write_rows(&state, g.constant_indices(reversed()), constant(g, &values)));
    assert_close(&written.unwrap(), &expected, 0.0, "write_rows");

    let table = Table::new(&device(), host("table", &x).convert(DType::Q8_0, 1).unwrap()).unwrap();
    let found = evaluate(&mut session, move |g| g.look_up(&table, g.constant_indices(reversed())));
    assert_close(&found.unwrap(), &expected, 6e-3, "look_up");
}

#[test]
fn rope_along_long_axes() {
    let rotation = Rotation { base: 100.0, halves: true, dims: 2, position_scale: 1.0, divisors: None, gain: 1.0 };
    for shape in long_shapes().filter(|shape| shape[3] == 2) {
        let (x, positions) = (Rng(1).array(&shape), (0..shape[1] as u32).map(|token| 1 + token % 3));
        let expected = x.map_rows(|row| rms_norm(row, 0.25)).zip(&x, |a, b| a * b).unwrap();
        let expected = expected.rope(&positions.clone().collect::<Vec<_>>(), &rotation);
        compare(shape, [&x], expected, FUNCTION_TOLERANCE, move |[x]| {
            (x.rms_norm(0.25) * x).rope(x.graph().constant_indices(positions.clone()), &Rope::new(100.0))
        });
    }
}

#[test]
fn products_of_many_matrices() {
    let pairs: [(&[usize], &[usize]); 6] = [
        (&[LONG, 1, 2], &[LONG, 2, 3]),
        (&[LONG, 2, 3], &[3, 2]),
        (&[2, 2], &[LONG, 1, 2, 2]),
        (&[2, LONG, 1, 2], &[2, 1, 2, 1]),
        (&[VERY_LONG, 1], &[1, 2]),
        (&[2, 1], &[1, VERY_LONG]),
    ];
    for shapes in pairs {
        let (a, b) = (Rng(1).array(shapes.0), Rng(2).array(shapes.1));
        compare(shapes, [&a, &b], a.matmul(&b), product_tolerance(), |[a, b]| a.matmul(b));
    }
}

#[test]
fn products_of_many_rows() {
    let (x, kernel) = (Rng(1).array(&[VERY_LONG, 1]), Rng(2).array(&[2, 2]));
    let (expected, kernel) = (x.conv1d(&kernel, 1, 1, (1, 0)), matrix(&kernel));
    let options = Conv1dOptions::default().padding(1, 0);
    compare("conv1d", [&x], expected, product_tolerance(), move |[x]| x.conv1d(&kernel, options));

    for (rows, outputs) in [(LONG, 3), (1, LONG), (9, LONG)] {
        let x = Rng(1).array(&[rows, 32]);
        let tensor = host("matrix", &Rng(2).array(&[outputs, 32])).convert(DType::Q4_0, 1).unwrap();
        let expected = x.linear(&Array::from_f32(tensor.shape(), &tensor.to_f32().unwrap()));
        let stored = Matrix::new(&device(), tensor).unwrap();
        compare(("linear", rows, outputs), [&x], expected, 0.02, move |[x]| x.linear(&stored));
    }
}

/// `sizes` are the batch, queries, keys, heads, key heads and head size. Two layers share the mask, and read an F16 cache.
fn check_attention(sizes: [usize; 6], mask: &Array) {
    let [batch, queries, keys, heads, kv_heads, width] = sizes;
    let (mut rng, mut session) = (Rng(1), session());
    let (q, kv) = (rng.array(&[batch, queries, heads, width]), rng.array(&[batch, keys, kv_heads, width]));
    let expected = q.attend(&kv, &kv, Some(mask), 0.5).unwrap();
    let (cache, shape) = (Layout::ALL[5].place(&mut session, &kv), [mask.shape[0], queries, keys]);
    let plan = session.plan((), move |g, ()| {
        // What lies after the mask hides everything, in case it is taken for the next sequence's.
        let ((input, mask), (q, kv)) = (g.mask(shape), (constant(g, &q), cache.tensor(g)));
        let (neighbour, other) = g.mask(shape);
        (input, neighbour, [mask, mask, other].map(|mask| q.attend(kv, kv, Some(mask), 0.5).output()))
    });
    let mut plan = plan.unwrap();
    let out = plan.run(&mut session, (), |feed, &(input, neighbour, _)| {
        feed.set(input, &visible(mask));
        feed.set(neighbour, &(0..mask.data.len()).map(|at| at % keys == 0).collect::<Vec<_>>());
    });
    let out = out.unwrap();
    for &output in &out.io.2[..2] {
        assert_close(&Array::from_f32(&expected.shape, out.get(output).unwrap()), &expected, 5e-3, (sizes, shape));
    }
}

#[test]
fn attention_with_many_sequences_heads_or_queries() {
    // Every GPU has a fused kernel for heads of 40, and none for heads of 2.
    for width in [2, 40] {
        for [batch, queries, heads, kv_heads] in
            [[LONG, 1, 1, 1], [300, 1, 220, 2], [1, 1, LONG, 1], [1, 1, 66_006, 3], [1, LONG, 1, 1]]
        {
            check_attention([batch, queries, 2, heads, kv_heads, width], &Rng(2).mask([batch, queries, 2]));
        }
    }
    check_attention([2, LONG, 3, 1, 1, 2], &Rng(2).mask([2, LONG, 3]));
    check_attention([LONG, 2, 3, 1, 1, 2], &Rng(2).mask([1, 2, 3]));
}

/// CUDA skips the blocks of 256 keys that a mask hides, and looks for them in a mask for each sequence.
#[test]
fn sequences_share_a_mask_over_whole_blocks_of_keys() {
    for [batch, mask_batch, queries] in [[2, 1, 1], [3, 1, 5], [2, 2, 1], [2, 1, 64]] {
        let last_keys = Array::from_fn(&[mask_batch, queries, 512], |i| f64::from(i[2] > 500 + i[0]));
        check_attention([batch, queries, 512, 4, 2, 64], &last_keys);
    }
    check_attention([1, 1025, 256, 1, 1, 64], &Rng(2).mask([1, 1025, 256]));
}

/// CUDA copies a view as whole transposed matrices if two of its strides fit.
#[test]
fn views_that_resemble_a_transpose() {
    let x = Rng(1).array(&[2, 3, 4]);
    let expected = x.narrow(2, 0..2).unwrap().permute(&[1, 2, 0]);
    compare("copy", [&x], expected, 0.0, |[x]| x.narrow(2, 0..2).permute([1, 2, 0]));

    let (q, kv) = (Rng(1).array(&[1, 3, 8]), Rng(2).array(&[2, 3, 16]));
    let [k, v] = [8..16, 0..8].map(|half| kv.narrow(2, half).unwrap());
    compare("attend", [&q, &kv], q.attend(&k, &v, None, 0.5), product_tolerance(), |[q, kv]| {
        q.attend(kv.narrow(2, 8..16), kv.narrow(2, 0..8), None, 0.5)
    });
}

/// Vulkan binds some operands only at multiples of up to 256 bytes, and Metal loads 16 bytes at a time.
#[test]
fn views_that_start_anywhere() {
    let (flat, weights) = (Rng(1).array(&[200]), Rng(2).array(&[8, 8]));
    for start in [1, 2, 4, 8, 16, 32, 64] {
        let x = flat.narrow(0, start..start + 32).unwrap().reshape(&[2, 2, 8]).unwrap();
        let rotation = Rotation { base: 100.0, halves: true, dims: 8, position_scale: 1.0, divisors: None, gain: 1.0 };
        let rotated = x.map_rows(|row| rms_norm(row, 0.25)).zip(&x, |a, b| a * b).unwrap().rope(&[1, 2], &rotation);
        let parts = [x.linear(&weights), Some(x.map_rows(softmax)), x.attend(&x, &x, None, 0.5), rotated];
        let expected = parts.into_iter().flatten().reduce(|all, part| all.concat(&part, 0).unwrap());
        let stored = matrix(&weights);
        compare(start, [&flat], expected, product_tolerance(), move |[flat]| {
            let x = flat.narrow(0, start..start + 32).reshape([2, 2, 8]);
            let rotated = (x.rms_norm(0.25) * x).rope(x.graph().constant_indices([1, 2]), &Rope::new(100.0));
            x.linear(&stored).concat(x.softmax(), 0).concat(x.attend(x, x, None, 0.5), 0).concat(rotated, 0)
        });
    }
}

/// Metal's products read rows in pairs, and a weight may be the last thing in its buffer.
#[test]
fn products_with_the_last_rows_of_a_weight() {
    let (x, row) = (Rng(1).array(&[1, 1, 1, 256]), Rng(2).array(&[1, 1, 1, 256]));
    let [first, second] = [(); 2].map(|()| weight(&row));
    compare("attend", [&x], row.clone(), product_tolerance(), move |[x]| {
        x.attend(x.graph().weight(&first), x.graph().weight(&first), None, 0.1)
    });
    compare("matmul", [&x], x.linear(&row.reshape(&[1, 256]).unwrap()), product_tolerance(), move |[x]| {
        x.matmul(x.graph().weight(&second).transpose(2, 3))
    });
}

/// GPUs would fuse this form, whose factors are computed, and so are free for its result to overwrite.
#[test]
fn snake_with_a_factor_for_each_row() {
    for shape in [[LONG, 1], [LONG, 3], [5, 300]] {
        let (x, alpha) = (Rng(1).array(&shape), Rng(2).array(&[shape[0], 1]));
        let expected = x.zip(&alpha, |x, alpha| x + (2.0 * alpha * x).sin().powi(2) * alpha);
        compare(shape, [&x, &alpha], expected, FUNCTION_TOLERANCE, |[x, alpha]| x.snake(alpha * 2.0, alpha));
    }
}

#[test]
fn endless_views_and_constants_are_errors() {
    let mut session = session();
    let views = session.plan((), |g, ()| (0..600_000).fold(g.input([2, 2]).1, |x, _| x.transpose(0, 1)).output());
    assert_fails(views, "more than 500000 ops and views");
    let endless = session.plan((), |g, ()| g.constant_indices(std::iter::from_fn(|| Some(0))).count());
    assert_fails(endless, "bytes of constants");
}

#[test]
fn what_no_gpu_can_take_is_an_error() {
    let mut session = session();
    let mut fails = |words, build: for<'g> fn(Tensor<'g>) -> Tensor<'g>| {
        assert_fails(session.plan((), move |g, ()| build(g.constant([1], &[1.0])).output()), words);
    };
    fails("at most 33553920", |one| one.expand([1, 1 << 25]).gather(one.graph().constant_indices([0])));
    fails("at most 33553920", |one| {
        one.expand([1, 1, 1 << 25]).rope(one.graph().constant_indices([0]), &Rope::new(9.0))
    });
    fails("at most 2097120 keys", |one| {
        let keys = one.expand([VERY_LONG, 1, 1]);
        one.expand([1, 1, 1]).attend(keys, keys, None, 1.0)
    });
    let tall = matrix(&Array::from_fn(&[VERY_LONG, 1], |_| 0.0));
    assert_fails(evaluate(&mut session, move |g| g.constant([1], &[1.0]).linear(&tall)), "more than 2097120 outputs");
}
