//! Each mistake is an error that names the op, its operands and the line that made it.

use ggml_rs::{Conv1dOptions, DType, Device, DeviceKind, Error, Graph, Result, Rope, Table, Tensor};

use crate::support::{Rng, assert_fails, device, evaluate, host, matrix, session, weight};

fn x<'g>(g: Graph<'g>, shape: &[usize]) -> Tensor<'g> {
    g.input(shape).1
}

#[track_caller]
fn assert_blames<T>(result: Result<T>, start: &str, words: &str, line: u32) {
    let Err(error) = result else { panic!("expected an error from {start}") };
    let text = error.to_string();
    assert!(matches!(error, Error::Op { .. }) && text.starts_with(start) && text.contains(words), "{text}");
    assert!(text.contains(&format!(", at {}:{line}:", file!())), "`{text}` is not from line {line}");
}

/// Each case fits on one line, which the error must name.
macro_rules! refused {
    ($start:literal, $words:literal, |$g:ident| $body:expr) => {
        assert_blames(session().plan((), move |$g, ()| _ = $body), $start, $words, line!())
    };
}

#[test]
fn wrong_shapes() {
    refused!("add([4, 2], [3])", "do not broadcast", |g| x(g, &[4, 2]) + x(g, &[3]));
    refused!("div([2], [3])", "do not broadcast", |g| x(g, &[2]) / &weight(&Rng(1).array(&[3])));
    refused!("swiglu([2, 2], [2])", "equal", |g| x(g, &[2, 2]).swiglu(x(g, &[2])));
    refused!("snake([2], [3], [2])", "broadcast", |g| x(g, &[2]).snake(x(g, &[3]), x(g, &[2])));
    refused!("matmul([2, 3], [2, 3])", "inner sizes", |g| x(g, &[2, 3]).matmul(x(g, &[2, 3])));
    refused!("matmul([3], [3, 1])", "no axis", |g| x(g, &[3]).matmul(x(g, &[3, 1])));
    refused!("linear([4], `matrix` F32 [2, 3])", "3 inputs", |g| x(g, &[4]).linear(&matrix(&Rng(1).array(&[2, 3]))));
    refused!("reshape([6])", "[4, 2]", |g| x(g, &[6]).reshape([4, 2]));
    refused!("reshape([6])", "one to four", |g| x(g, &[6]).reshape([1, 1, 1, 1, 6]));
    refused!("split_last([6])", "pieces of 0", |g| x(g, &[6]).split_last(0));
    refused!("merge_last([6])", "no axis", |g| x(g, &[6]).merge_last());
    refused!("narrow([6])", "passes the end", |g| x(g, &[6]).narrow(0, 3..7));
    refused!("narrow([6])", "empty", |g| x(g, &[6]).narrow(0, 3..3));
    refused!("split([6])", "add up", |g| x(g, &[6]).split(0, [usize::MAX, 7]));
    refused!("permute([2, 3])", "once", |g| x(g, &[2, 3]).permute([1, 1]));
    refused!("transpose([2, 3])", "no axis -3", |g| x(g, &[2, 3]).transpose(0, -3));
    refused!("sum([2])", "no axis", |g| x(g, &[2]).sum(isize::MIN));
    refused!("expand([2])", "broadcast", |g| x(g, &[2]).expand([4]));
    refused!("concat([2, 3], [3, 3])", "only along", |g| x(g, &[2, 3]).concat(x(g, &[3, 3]), 1));
    refused!("dims([2, 3])", "3 axes", |g| x(g, &[2, 3]).dims::<3>());
    refused!("dim([2, 3])", "no axis 2", |g| x(g, &[2, 3]).dim(2));
    refused!("constant([3])", "2 values", |g| g.constant([3], &[1.0, 2.0]));
    refused!("input([2, 0])", "empty axis", |g| g.input([2, 0]));
    refused!("input([])", "one to four", |g| g.input([]));
}

#[test]
fn wrong_parameters() {
    refused!("rms_norm([2])", "eps", |g| x(g, &[2]).rms_norm(-1.0));
    refused!("layer_norm([2])", "eps", |g| x(g, &[2]).layer_norm(f32::NAN));
    refused!("clamp([2])", "in order", |g| x(g, &[2]).clamp(1.0, f32::NAN));
    refused!("leaky_relu([2])", "slope", |g| x(g, &[2]).leaky_relu(f32::INFINITY));
    refused!("rope([2, 1, 3], [2])", "pairs", |g| x(g, &[2, 1, 3]).rope(g.indices(2, 9).1, &Rope::new(1e4)));
    refused!("rope([2, 1, 4], [3])", "each token", |g| x(g, &[2, 1, 4]).rope(g.indices(3, 9).1, &Rope::new(1e4)));
    refused!("rope([2, 1, 4], [2])", "positive", |g| x(g, &[2, 1, 4]).rope(g.indices(2, 9).1, &Rope::new(0.0)));
    let mut rope = Rope::new(1e4);
    rope.divisors = Some(weight(&Rng(1).array(&[1])));
    refused!("rope(", "divisors for 2 pairs", |g| x(g, &[2, 1, 4]).rope(g.indices(2, 9).1, &rope));
}

#[test]
fn wrong_convolutions() {
    let (kernel, plain) = (|| matrix(&Rng(1).array(&[2, 6])), Conv1dOptions::default());
    refused!("conv1d([5, 4], `matrix` F32 [2, 6])", "4 channels", |g| x(g, &[5, 4]).conv1d(&kernel(), plain));
    refused!("conv1d([5, 3]", "3 taps of 3", |g| x(g, &[5, 3]).conv1d(&kernel(), plain.taps(3)));
    refused!("conv1d([2, 2]", "spans 3", |g| x(g, &[2, 2]).conv1d(&kernel(), plain));
    refused!("conv1d([5, 2]", "at least 1", |g| x(g, &[5, 2]).conv1d(&kernel(), plain.stride(0)));
    refused!("conv1d([5, 2]", "spans", |g| x(g, &[5, 2]).conv1d(&kernel(), plain.dilation(usize::MAX)));
    refused!("conv1d([5, 2]", "over", |g| x(g, &[5, 2]).conv1d(&kernel(), plain.padding(usize::MAX, 1)));
}

#[test]
fn wrong_attention() {
    fn qkv<'g>(g: Graph<'g>, shapes: [[usize; 3]; 3], mask: [usize; 3], scale: f32) -> Tensor<'g> {
        let [q, k, v] = shapes.map(|shape| x(g, &shape));
        q.attend(k, v, Some(g.mask(mask).1), scale)
    }
    let (q, k) = ([2, 4, 8], [3, 2, 8]);
    let cases = [
        ([q, k, [2, 2, 8]], [1, 2, 3], 1.0, "same shape"),
        ([q, [3, 3, 8], [3, 3, 8]], [1, 2, 3], 1.0, "evenly"),
        ([q, [3, 2, 4], [3, 2, 4]], [1, 2, 3], 1.0, "head size"),
        ([q, k, k], [1, 2, 2], 1.0, "2 queries and 3 keys"),
        ([q, k, k], [2, 2, 3], 1.0, "batch of 1"),
        ([q, k, k], [1, 2, 3], f32::NAN, "scale"),
    ];
    for (shapes, mask, scale, words) in cases {
        assert_fails(evaluate(&mut session(), move |g| qkv(g, shapes, mask, scale)), words);
    }
    let uneven = evaluate(&mut session(), move |g| {
        x(g, &q).attend(x(g, &k), x(g, &k), Some(g.mask([1, 2, 3]).1.in_order(x(g, &[2]))), 1.0)
    });
    assert_fails(uneven, "equal blocks of the 3 keys");
    refused!("attend([2], [3], [4])", "three axes", |g| x(g, &[2]).attend(x(g, &[3]), x(g, &[4]), None, 1.0));
}

#[test]
fn indices_that_could_pass_the_end() {
    let table = Table::new(&device(), host("table", &Rng(1).array(&[4, 2]))).unwrap();
    refused!("look_up([1], `table` F32 [4, 2])", "only 4 rows", |g| g.look_up(&table, g.indices(1, 5).1));
    refused!("gather([4], [2])", "may reach 4", |g| x(g, &[4]).gather(g.constant_indices([0, 4])));
    refused!("indices([1])", "bound 0", |g| g.indices(1, 0));
    refused!("indices([1])", "bound", |g| g.indices(1, usize::MAX));
    refused!("constant_indices([1])", "not below", |g| g.constant_indices([u32::MAX]));
    refused!("constant_indices([0])", "empty", |g| g.constant_indices([]));
}

#[test]
fn overflowing_sizes() {
    refused!("input(", "over 2147483647 values", |g| g.input([1 << 16, 1 << 15]));
    refused!("input(", "over", |g| g.input([usize::MAX / 4 + 2, 4]));
    refused!("mask(", "over", |g| g.mask([usize::MAX; 3]));
    refused!("pad([2])", "over", |g| x(g, &[2]).pad(0, usize::MAX, usize::MAX));
    refused!("expand([1])", "over", |g| x(g, &[1]).expand([usize::MAX, usize::MAX]));
    refused!("add(", "over", |g| x(g, &[1 << 16, 1]) + x(g, &[1 << 16]));
    refused!("matmul(", "over", |g| x(g, &[1 << 16, 1]).matmul(x(g, &[1, 1 << 16])));
    refused!("concat(", "over", |g| x(g, &[1 << 30]).concat(x(g, &[1 << 30]), 0));
    refused!("constant_indices(", "over", |g| g.constant_indices(std::iter::repeat(0)));
    assert_fails(session().state(DType::F32, [usize::MAX, 2]), "over");
    assert_fails(session().state(DType::Q4_0, [2, 32]), "F32, F16 or Q8_0");
    assert_fails(session().state(DType::Q8_0, [32]), "rows of whole blocks");
    assert_fails(session().state(DType::Q8_0, [2, 2, 16]), "rows of whole blocks");
}

#[test]
fn the_first_mistake_is_kept() {
    let plan = session().plan((), |g, ()| {
        let wrong = x(g, &[6]).reshape([5]);
        assert_eq!((wrong.dims(), wrong.dim(7), wrong.shape()), ([1, 1], 1, vec![1]));
        wrong.narrow(3, 4..9).attend(wrong, wrong, None, 1.0).split(0, [1, 2])[1].output()
    });
    assert_blames(plan, "reshape([6])", "[5]", line!() - 4);
}

#[test]
fn wrong_feeds_compute_nothing() {
    let mut session = session();
    let state = session.state(DType::F32, [3]).unwrap();
    let (written, declared) = (state.clone(), line!() + 2);
    let plan = session.plan((), move |g, ()| {
        let ((values, x), (rows, index), (mask, _)) = (g.input([2]), g.indices(2, 3), g.mask([1, 2, 2]));
        (values, rows, mask, g.write_rows(&written, index, x).output())
    });
    let mut plan = plan.unwrap();
    let mut run = |values: &[f32], rows: &[u32], mask: Option<[bool; 4]>| {
        let out = plan.run(&mut session, (), |feed, io| {
            feed.set(io.0, values);
            feed.set(io.1, rows);
            mask.inspect(|mask| feed.set(io.2, mask));
        })?;
        Ok(out.get(out.io.3)?.to_vec())
    };
    let (line, open) = (line!() - 6, Some([true; 4]));
    assert_eq!(run(&[1.0, 2.0], &[0, 1], open).unwrap(), [1.0, 2.0, 0.0]);
    assert_blames(run(&[9.0], &[0, 1], open), "set(input [2])", "2 values, not 1", line);
    assert_blames(run(&[9.0; 2], &[0, 3], open), "set(input [2])", "index 3 at position 1", line + 1);
    assert_blames(run(&[9.0; 2], &[1, 1], open), "set(input [2])", "row 1 would be written twice", line + 1);
    assert_blames(run(&[9.0; 2], &[0, 1], Some([true, false, false, false])), "set(", "row 1 of the mask", line + 2);
    assert_blames(run(&[9.0; 2], &[0, 1], None), "input(", "not set", declared);
    assert_eq!(evaluate(&mut session, move |g| g.state(&state)).unwrap().data, [1.0, 2.0, 0.0]);
}

#[test]
fn wrong_uses_of_a_state() {
    type Misuse = for<'g> fn(Graph<'g>, &ggml_rs::State) -> Tensor<'g>;
    fn write<'g>(g: Graph<'g>, state: &ggml_rs::State) -> Tensor<'g> {
        g.write_rows(state, g.constant_indices([0]), x(g, &[1, 2]))
    }
    let cases: [(Misuse, &str); 7] = [
        (|g, s| g.state(s) + write(g, s), "written since"),
        (|g, s| g.state(s).transpose(0, 1).narrow(0, 0..1).concat(write(g, s).reshape([2, 3]), 0), "written since"),
        (|g, s| (write(g, s), write(g, s)).0, "written since"),
        (|g, s| g.write_rows(s, g.constant_indices([1, 1]), x(g, &[2, 2])), "twice"),
        (|g, s| g.write_rows(s, g.constant_indices([3]), x(g, &[1, 2])), "only 3 rows"),
        (|g, s| g.write_rows(s, g.constant_indices([0]), x(g, &[2, 2])), "one index for each row"),
        (|g, s| g.write_rows(s, g.constant_indices([0]), x(g, &[1, 3])), "shape"),
    ];
    for dtype in [DType::F32, DType::F16] {
        for (misuse, words) in cases {
            let mut session = session();
            let state = session.state(dtype, [3, 2]).unwrap();
            assert_fails(evaluate(&mut session, move |g| misuse(g, &state)), words);
        }
    }
}

#[test]
fn handles_of_another_graph_or_session() {
    let (mut first, mut second) = (session(), session());
    let mut plan = first.plan(2, |g, size| (g.input([size]).0, g.constant([1], &[1.0]).output())).unwrap();
    let old = *plan.run(&mut first, 1, |feed, io| feed.set(io.0, &[0.0])).unwrap().io;
    assert_blames(plan.run(&mut first, 2, |feed, _| feed.set(old.0, &[0.0])), "set(", "another graph", line!());
    let out = plan.run(&mut first, 2, |feed, io| feed.set(io.0, &[0.0; 2])).unwrap();
    assert_blames(out.get(old.1), "get(", "another graph", line!());
    assert_fails(plan.run(&mut second, 2, |_, _| {}), "another session");

    let state = first.state(DType::F32, [1]).unwrap();
    assert_fails(second.clear(&state), "another session");
    refused!("state(`state` F32 [1])", "another session", |g| g.state(&state));
}

#[test]
fn a_graph_that_no_machine_can_hold() {
    let mut session = session();
    let plan = session.plan(1, |g, size: usize| {
        (0..2000).map(|_| g.constant([1], &[2.0]).expand([size]).square().output()).collect::<Vec<_>>()[0]
    });
    let mut plan = plan.unwrap();
    let error = plan.run(&mut session, i32::MAX as usize, |_, _| {}).unwrap_err();
    assert!(matches!(error, Error::OutOfMemory { .. } | Error::Backend { .. }), "{error}");
    assert!(plan.stats().compute_bytes < 1 << 20, "{:?}", plan.stats());
    let out = plan.run(&mut session, 3, |_, _| {}).unwrap();
    assert_eq!(out.get(*out.io).unwrap(), [4.0; 3]);
    assert_fails(device().check_room("a model", u64::MAX), "a model needs 16.00 EiB");
}

#[test]
fn the_node_limit() {
    refused!("neg([1])", "more than 50000 nodes", |g| (0..50_000).fold(x(g, &[1]), |x, _| -x));
}

#[test]
fn devices_are_listed_and_picked() {
    let all = Device::all().unwrap();
    assert!(all.is_sorted_by_key(Device::kind));
    assert_eq!(all.last().unwrap().kind(), DeviceKind::Cpu);
    assert_eq!(Device::named("AUTO").unwrap().name(), Device::best().unwrap().name());
    assert_eq!(Device::named("cpu").unwrap().with_threads(0).threads(), 1);
    assert_eq!(device().with_threads(usize::MAX).threads(), std::thread::available_parallelism().unwrap().get());
    assert_fails(Device::named("abacus"), "no abacus device");
    assert_fails(Device::named("abacus"), "CPU (");
}
