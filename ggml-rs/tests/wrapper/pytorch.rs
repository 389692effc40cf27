//! Ops against PyTorch, transformers and gguf, on the cases of `tests/oracles/make_op_cases.py`.

use std::sync::LazyLock;

use ggml_rs::{
    Checkpoint, Conv1dOptions, Conv2dOptions, DType, Experts, HostTensor, Interpolation, Lstm, LstmState, Matrix, Rope,
    Table, Tensor, Yarn,
};

use crate::array::Array;
use crate::host::values;
use crate::support::{
    Rng, assert_close, assert_fails, check, constant, device, evaluate, host, matrix, product_tolerance, session,
    weight,
};

fn stored(name: &str) -> Array {
    static CASES: LazyLock<Checkpoint> = LazyLock::new(|| {
        Checkpoint::open(concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/fixtures/ops.safetensors")).unwrap()
    });
    values(&CASES.read(name).unwrap())
}

/// Gives `op` the case's first `N` operands, in every layout.
#[track_caller]
fn case<const N: usize>(
    name: &str,
    tolerance: f64,
    op: impl for<'g> Fn([Tensor<'g>; N]) -> Tensor<'g> + Clone + Send + 'static,
) {
    let operands: [_; N] = std::array::from_fn(|at| stored(&format!("{name}.{at}")));
    check(name, operands.each_ref(), stored(name), tolerance, op);
}

fn stack<'g>(parts: &[Tensor<'g>]) -> Tensor<'g> {
    parts.iter().map(|part| part.unsqueeze(0)).reduce(|all, part| all.concat(part, 0)).unwrap()
}

#[test]
fn reductions_and_functions() {
    case("mean", 1e-6, |[x]| x.mean(1));
    case("max", 0.0, |[x]| x.max(-2));
    case("long max", 0.0, |[x]| x.max(-1));
    case("maximum", 0.0, |[a, b]| a.maximum(b));
    case("cumsum", 0.0, |[x]| x.cumsum(0));
    case("log_softmax", 1e-6, |[x]| (x * 40.0).log_softmax());
    case("softplus", 1e-6, |[x]| (x * 8.0).softplus());
    case("gelu_tanh", 2e-6, |[x]| x.gelu_tanh());
    case("geglu", 2e-6, |[gate, up]| gate.geglu(up));
    case("group_norm", 1e-5, |[x]| x.group_norm(2, 0.25));
    case("numbers first", 1e-6, |[x]| (1.0 - x) * (2.0 / x) + (3.0 + 0.5 * x));
    case("unsqueeze", 0.0, |[x]| x.unsqueeze(-2).unsqueeze(0));
    case("whole powers", 1e-6, |[x]| {
        stack(&[(x / 4.0).powf(7.0), (x.abs() + 1.0).powf(-3.0), x.powf(0.0), x.powf(1.0)])
    });
    case("other powers", 1e-5, |[x]| stack(&[x.abs().powf(0.5), x.abs().powf(1.3), (x.abs() + 1.0).powf(-0.5)]));
}

#[test]
fn rankings() {
    case("argmax", 0.0, |[x]| x.argmax(1).float());
    case("top_k", 0.0, |[x]| {
        let (values, positions) = x.top_k(5);
        values.concat(positions.float(), -1)
    });
    case("take_along_last", 0.0, |[x, y]| x.take_along_last(y.top_k(3).1));
}

#[test]
fn a_mixture_of_experts() {
    let [up, down] = ["mixture.2", "mixture.3"].map(|name| Experts::new(&device(), host(name, &stored(name))).unwrap());
    case("mixture", product_tolerance(), move |[x, scores]| {
        let (weights, chosen) = scores.top_k(2);
        let outputs = x.linear_experts(&up, chosen).relu().linear_experts(&down, chosen);
        (outputs * weights.softmax().unsqueeze(-1)).sum(1).reshape([5, 8])
    });
}

#[test]
fn convolutions() {
    let (tolerance, along) = (product_tolerance(), Conv1dOptions::default());
    let kernel = matrix(&stored("conv1d.1"));
    case("conv1d", tolerance, move |[x]| x.conv1d(&kernel, along.stride(2).dilation(2).padding(3, 3)));
    case("grouped_conv1d", tolerance, move |[x, kernel]| x.grouped_conv1d(kernel, 2, along.padding(1, 1)));
    case("depthwise conv1d", tolerance, move |[x, kernel]| x.grouped_conv1d(kernel, 4, along.dilation(2)));

    let kernel = matrix(&stored("conv2d.1"));
    let options = Conv2dOptions::new([3, 2]).stride([2, 1]).dilation([1, 2]).padding([1, 2]);
    case("conv2d", tolerance, move |[x]| x.conv2d(&kernel, options));
    let kernel = matrix(&stored("pointwise conv2d.1"));
    case("pointwise conv2d", tolerance, move |[x]| x.conv2d(&kernel, Conv2dOptions::new([1, 1])));
    let options = Conv2dOptions::new([2, 3]).stride([2, 2]).padding([1, 1]);
    case("grouped_conv2d", tolerance, move |[x, kernel]| x.grouped_conv2d(kernel, 2, options));
}

#[test]
fn pooling_and_interpolation() {
    case("max_pool1d", 0.0, |[x]| x.max_pool1d(4, 3, 2));
    case("avg_pool1d", 1e-6, |[x]| x.avg_pool1d(4, 3, 2));
    case("max_pool2d", 0.0, |[x]| x.max_pool2d([3, 2], [2, 1], [1, 0]));
    case("avg_pool2d", 1e-6, |[x]| x.avg_pool2d([3, 2], [2, 1], [1, 0]));
    case("nearest", 0.0, |[x]| x.interpolate(1, 16, Interpolation::Nearest).interpolate(2, 4, Interpolation::Nearest));
    case("bilinear", 1e-6, |[x]| x.interpolate(1, 5, Interpolation::Linear).interpolate(-2, 13, Interpolation::Linear));
    case("aligned", 1e-6, |[x]| x.interpolate(1, 25, Interpolation::LinearAligned));
}

#[test]
fn lstms() {
    for (name, reverse) in [("lstm", false), ("reverse lstm", true)] {
        let operand = |at: usize| stored(&format!("{name}.{at}"));
        let [input, hidden, bias] = [1, 2, 3].map(|at| operand(at).map(|x| x / 8.0));
        let lstm = Lstm { input: matrix(&input), hidden: matrix(&hidden), bias: weight(&bias), reverse };
        let start = reverse.then(|| [operand(4), operand(5)]);
        case(name, product_tolerance(), move |[x]| {
            let g = x.graph();
            let start =
                start.as_ref().map(|[hidden, cell]| LstmState { hidden: constant(g, hidden), cell: constant(g, cell) });
            let (outputs, end) = x.lstm(&lstm, start);
            outputs.concat(end.hidden.unsqueeze(-2), -2).concat(end.cell.unsqueeze(-2), -2)
        });
    }
}

#[test]
fn a_delta_net() {
    case("unpadded depthwise conv1d", 1e-6, |[x, kernel]| x.grouped_conv1d(kernel, 20, Conv1dOptions::default()));
    case("delta_rule", 1e-5, |[q, k, v, decay, beta, state]| {
        let (outputs, end) = (q / 16.0).delta_rule(k / 16.0, v, decay.abs() / -8.0, beta.sigmoid(), state);
        outputs.merge_last().merge_last().concat(end.merge_last().merge_last(), 1)
    });
}

#[test]
fn yarn() {
    let mut other = Yarn::new(8.0, 256);
    (other.truncate, other.beta_fast, other.attention_factor) = (false, 16.0, 1.5);
    for (name, yarn) in [("yarn", Yarn::new(8.0, 256)), ("untruncated yarn", other)] {
        let mut rope = Rope::new(1e4);
        rope.yarn = Some(yarn);
        // An angle of 700 has an error of 4e-5 in F32, here and in the reference.
        case(name, 3e-4, move |[x]| x.rope(x.graph().constant_indices([0, 3, 90, 700]), &rope));
    }
}

#[test]
fn types_that_are_only_read() {
    const COPIES: usize = 11;
    let mut session = session();
    for &dtype in DType::READ_ONLY {
        let bytes: Vec<_> = stored(&format!("{dtype}.0")).data.iter().map(|&byte| byte as u8).collect();
        let expected = Array { shape: vec![3 * COPIES, 256], data: stored(&dtype.to_string()).data.repeat(COPIES) };
        let tensor = HostTensor::new("w", dtype, &expected.shape, bytes.repeat(COPIES)).unwrap();
        assert_close(&values(&tensor), &expected, 1e-6, dtype);
        assert_fails(host("w", &expected).convert(dtype, 1), "can be read, but not made");
        assert_fails(dtype.to_string().parse::<DType>(), "not a supported type");

        let table = Table::new(&device(), tensor.clone()).unwrap();
        let rows = evaluate(&mut session, move |g| g.look_up(&table, g.constant_indices([32, 1]))).unwrap();
        assert_close(&rows, &expected.gather(&[32, 1]).unwrap(), 1e-3, dtype);

        let matrix = Matrix::new(&device(), tensor.clone()).unwrap();
        let experts = Experts::new(&device(), tensor.reshape([COPIES, 3, 256]).unwrap()).unwrap();
        for rows in [1, 5, 40] {
            let (x, matrix, experts) = (Rng(2).array(&[rows, 256]), matrix.clone(), experts.clone());
            let product = x.linear(&expected).unwrap();
            // Every expert is the first three rows.
            let product = product.concat(&product.narrow(1, 0..3).unwrap(), 1).unwrap();
            let actual = evaluate(&mut session, move |g| {
                let (x, chosen) = (constant(g, &x), g.constant_indices((0..rows).map(|row| (row % COPIES) as u32)));
                x.linear(&matrix).concat(x.linear_experts(&experts, chosen).merge_last(), 1)
            });
            // As for the other types: activations are rounded to 8 bits.
            assert_close(&actual.unwrap(), &product, 0.02 * 16.0 / product.largest().max(1.0), (dtype, rows));
        }
    }
}
