//! The hazards of building and computing a graph.

use ggml_rs::{Conv1dOptions, DType, Graph, HostTensor, Matrix, Rope, Table, Tensor, Weight};

use crate::support::{
    assert_fails, assert_near, counting, evaluate, filled, host, matrix, on_each_device, ramp, steps,
};

type Build = for<'g> fn(Graph<'g>) -> Tensor<'g>;

#[track_caller]
fn assert_all_fail(cases: &[(Build, &str)]) {
    on_each_device(|_, session| cases.iter().for_each(|&(build, words)| assert_fails(evaluate(session, build), words)));
}

#[test]
fn shape_mismatch() {
    assert_all_fail(&[
        (|g| ramp(g, [2]) + ramp(g, [3]), "do not broadcast"),
        (|g| ramp(g, [2, 3]).matmul(ramp(g, [2, 3])), "inner sizes 3 and 2"),
        (|g| ramp(g, [0, 2, 2]).matmul(ramp(g, [2, 2])), "empty axis"),
    ]);
    on_each_device(|device, session| {
        let (kernel, options) = (matrix(device, DType::F32, [1, 2]), Conv1dOptions::default().stride(0));
        assert_fails(evaluate(session, move |g| ramp(g, [4, 1]).conv1d(&kernel, options)), "at least 1");
    });
    assert_fails("Q4_2".parse::<DType>(), "not a supported type");
}

#[test]
fn sizes_that_overflow_or_split_a_block() {
    assert_all_fail(&[
        (|g| g.input([usize::MAX, 2]).1, "over 2147483647 values"),
        (|g| g.input([usize::MAX / 4 + 5]).1, "over 2147483647 values"), // its bytes wrap to 16
        (|g| g.input([1 << 31]).1, "over 2147483647 values"),
    ]);
    on_each_device(|_, session| assert_fails(session.state(DType::F32, [usize::MAX / 4 + 5]), "over"));
    assert_fails(HostTensor::new("ragged", DType::Q8_0, [2, 48], vec![0; 102]), "do not divide");
}

#[test]
fn views_and_offsets_past_the_end() {
    assert_all_fail(&[
        (|g| ramp(g, [2, 8]).transpose(0, 1).narrow(1, 0..8), "passes the end"),
        (|g| ramp(g, [8]).narrow(0, 4..8).narrow(0, 2..6), "passes the end"),
        (|g| ramp(g, [8]).narrow(0, usize::MAX - 1..usize::MAX), "passes the end"),
    ]);
    on_each_device(|_, session| {
        let corner = evaluate(session, |g| ramp(g, [3, 4]).transpose(0, 1).narrow(0, 2..4).narrow(1, 1..3));
        assert_eq!(corner.unwrap(), [6.0, 10.0, 7.0, 11.0]);
        let mut plan = session.plan((), |g, ()| g.input([2]).0).unwrap();
        assert_fails(plan.run(session, (), |feed, &input| feed.set(input, &[0.0; 3])), "2 values, not 3");
    });
}

/// Integers never reach arithmetic: see `misuses.rs`.
#[test]
fn types_that_the_cpu_approves_and_cannot_run() {
    type Case = (for<'g> fn(Tensor<'g>) -> Tensor<'g>, &'static [f32]);
    let cases: [Case; 6] = [
        (|x| x * 2.0, &[0.0, 2.0]),
        (|x| x.layer_norm(0.0), &[-1.0, 1.0]),
        (|x| x.softmax(), &[0.268_941, 0.731_059]),
        (|x| x.pad(0, 1, 0), &[0.0, 0.0, 1.0]),
        (|x| x.sum(0), &[1.0]),
        (|x| ramp(x.graph(), [2]) + x, &[0.0, 2.0]),
    ];
    on_each_device(|device, session| {
        for (op, expected) in cases {
            let halves = session.state(DType::F16, [2]).unwrap();
            let result =
                evaluate(session, move |g| op(g.write_rows(&halves, g.constant_indices([0, 1]), ramp(g, [2]))));
            assert_near(result, expected.to_vec(), 1e-5);
        }
        let blocks = Weight::new(device, host(DType::Q4_0, &[32], &[-8.0; 32])).unwrap();
        assert_eq!(evaluate(session, move |g| g.weight(&blocks) + 1.0).unwrap(), [-7.0; 32]);
        assert_fails(session.state(DType::BF16, [2]), "F32, F16 or Q8_0");
    });
    for name in ["I32", "Q8_1", "Q8_K"] {
        assert_fails(name.parse::<DType>(), "not a supported type");
    }
}

#[test]
fn strides_and_parameters_that_the_cpu_approves_and_cannot_run() {
    fn turned(g: Graph<'_>) -> Tensor<'_> {
        ramp(g, [2, 2]).transpose(0, 1) // 0, 2, 1, 3
    }
    on_each_device(|_, session| {
        assert_near(evaluate(session, |g| turned(g).matmul(turned(g))), [2.0, 6.0, 3.0, 11.0], 0.0);
        assert_near(evaluate(session, |g| turned(g) + ramp(g, [2])), [0.0, 3.0, 1.0, 4.0], 0.0);
        assert_near(evaluate(session, |g| turned(g).sin()), [0.0, 2.0, 1.0, 3.0].map(f32::sin), 1e-6);
        assert_near(evaluate(session, |g| turned(g).rms_norm(0.0)), [0.0, 2.0, 0.2, 1.8].map(f32::sqrt), 1e-6);
    });
    fn rotate(g: Graph<'_>, dims: usize) -> Tensor<'_> {
        let mut rope = Rope::new(1e4);
        rope.dims = Some(dims);
        ramp(g, [1, 1, 4]).rope(g.constant_indices([0]), &rope)
    }
    assert_all_fail(&[
        (|g| ramp(g, [2]).rms_norm(-1.0), "eps is -1"),
        (|g| rotate(g, 3), "cannot rotate 3"),
        (|g| rotate(g, 6), "cannot rotate 6"),
    ]);
}

#[test]
fn attention_with_values_or_mask_shorter_than_keys() {
    fn attend(g: Graph<'_>, values: usize, mask: usize) -> Tensor<'_> {
        ramp(g, [1, 1, 64]).attend(ramp(g, [5, 1, 64]), ramp(g, [values, 1, 64]), Some(g.mask([1, 1, mask]).1), 1.0)
    }
    assert_all_fail(&[(|g| attend(g, 4, 5), "same shape"), (|g| attend(g, 5, 4), "5 keys")]);
    on_each_device(|_, session| {
        let halves = session.state(DType::F16, [1, 1, 64]).unwrap();
        let with_f16_queries = evaluate(session, move |g| {
            let x = g.write_rows(&halves, g.constant_indices([0]), ramp(g, [1, 1, 64]));
            x.attend(x, x, None, 1.0)
        });
        assert_near(with_f16_queries, counting(64), 1e-6);
    });
}

/// ggml's own convolution mixes a batch up with the channels. Ours is a gather and a product, and has no batch.
#[test]
fn convolution_of_a_batch() {
    on_each_device(|device, session| {
        let kernel = Matrix::new(device, host(DType::F32, &[2, 4], &counting(8))).unwrap();
        let (same, options) = (kernel.clone(), Conv1dOptions::default());
        let batch = evaluate(session, move |g| ramp(g, [2, 3, 2]).conv1d(&same, options));
        assert_eq!(batch.unwrap(), [14.0, 38.0, 26.0, 82.0, 50.0, 170.0, 62.0, 214.0]);
        assert_eq!(
            evaluate(session, move |g| ramp(g, [3, 2]).conv1d(&kernel, options)).unwrap(),
            [14.0, 38.0, 26.0, 82.0]
        );
    });
}

#[test]
fn row_index_out_of_range() {
    assert_all_fail(&[(|g| ramp(g, [4]).gather(g.constant_indices([4])), "only 4 rows")]);
    on_each_device(|device, session| {
        let (table, state) =
            (Table::new(device, steps(DType::F32, [4, 1])).unwrap(), session.state(DType::F32, [4, 1]));
        let state = state.unwrap();
        let plan = session.plan(4, move |g, bound| {
            let (input, rows) = g.indices(1, bound);
            (input, g.write_rows(&state, rows, g.look_up(&table, rows)).output())
        });
        let mut plan = plan.unwrap();
        let mut run = |bound, row| {
            let out = plan.run(session, bound, |feed, io| feed.set(io.0, &[row]))?;
            Ok(out.get(out.io.1)?.to_vec())
        };
        assert_fails(run(5, 0), "only 4 rows");
        assert_fails(run(4, 4), "not below 4");
        assert_fails(run(4, u32::MAX), "not below 4");
        assert_eq!(run(4, 3).unwrap(), [0.0, 0.0, 0.0, 3.0]);
    });
}

#[test]
fn nan() {
    on_each_device(|_, session| {
        let through = evaluate(session, |g| g.constant([2], &[f32::NAN, 1.0]).silu().rms_norm(0.0).softmax());
        assert!(through.unwrap().iter().all(|value| value.is_nan()));
        let mut plan = session.plan((), |g, ()| g.mask([1, 1, 2]).0).unwrap();
        assert_fails(plan.run(session, (), |feed, &mask| feed.set(mask, &[false; 2])), "hides every key");
    });
    for &dtype in DType::WRITABLE.iter().filter(|dtype| dtype.is_quantized()) {
        assert_fails(host(DType::F32, &[256], &[f32::NAN; 256]).convert(dtype, 1), "NaN");
    }
}

#[test]
fn quantising_ragged_rows_or_without_an_importance_matrix() {
    assert_fails(steps(DType::F32, [2, 48]).convert(DType::Q8_0, 1), "do not divide");
    assert_fails("IQ2_XXS".parse::<DType>(), "not a supported type");
    on_each_device(|device, session| {
        for &dtype in DType::WRITABLE {
            let table = Table::new(device, steps(dtype, [3, 256])).unwrap();
            assert_near(evaluate(session, move |g| g.look_up(&table, g.constant_indices([2]))), [2.0; 256], 0.02);
        }
    });
}

/// Each attention makes many tensors, and the second graph has far more than the scheduler was made for.
#[test]
fn context_graph_or_scheduler_full() {
    on_each_device(|_, session| {
        let plan = session.plan(1, |g, depth: usize| {
            let v = filled(g, [2, 2, 3], 5.0).narrow(0, 1..2);
            (0..depth).fold(v, |q, _| q.attend(v, v, None, 1.0).abs()).output()
        });
        let mut plan = plan.unwrap();
        let out = plan.run(session, 500, |_, _| {}).unwrap();
        assert_eq!(out.get(*out.io).unwrap(), [5.0; 6]);
        assert_fails(plan.run(session, 50_000, |_, _| {}), "more than 50000 nodes");
    });
}

#[test]
fn deep_graph() {
    on_each_device(|_, session| {
        std::thread::scope(|scope| {
            let chain = || evaluate(session, |g| (0..40_000).fold(ramp(g, [1]), |x, _| x + 1.0));
            let thread = std::thread::Builder::new().stack_size(512 << 10).spawn_scoped(scope, chain).unwrap();
            assert_eq!(thread.join().unwrap().unwrap(), [40_000.0]);
        });
    });
}

/// A matrix has no views and no rows to look up: see `misuses.rs`.
#[test]
fn repack_buffer() {
    on_each_device(|device, session| {
        let device = &device.clone().with_stock_kernels();
        for dtype in [DType::F32, DType::Q8_0, DType::Q4_0, DType::Q4_K, DType::IQ4_NL] {
            for rows in [63, 64] {
                let (table, head) = Table::tied(device, steps(dtype, [rows, 256])).unwrap();
                let plain = matrix(device, dtype, [rows, 256]);
                for w in [head, plain] {
                    let table = table.clone();
                    let product = evaluate(session, move |g| g.look_up(&table, g.constant_indices([1])).linear(&w));
                    assert_near(product, counting(rows).iter().map(|row| row * 256.0), 0.02);
                }
            }
        }
    });
}
