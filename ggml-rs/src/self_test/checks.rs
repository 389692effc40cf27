//! The self-test's graphs.

use crate::{
    Conv1dOptions, DType, Experts, Graph, HostTensor, Matrix, Pairing, Result, Rope, Session, Table, Tensor, Weight,
};

type Compute = Box<dyn Fn(&mut Session) -> Result<Vec<f32>>>;

pub(super) struct Check {
    pub(super) name: String,
    /// The largest error that passes, as a fraction of the largest expected value.
    pub(super) limit: f32,
    /// The right result. Without one, the CPU's serves.
    pub(super) known: Option<Vec<f32>>,
    pub(super) compute: Compute,
}

/// A few roundings in F32.
const ARITHMETIC: f32 = 1e-5;
/// GPUs approximate functions, and multiply in F16 or TF32.
const HALF: f32 = 4e-3;
/// Back ends round the input of a product with a coarse matrix, each in its own way.
const COARSE: f32 = 2e-2;

/// Ops on two tensors of `[6, 4, 32]`.
type Op = for<'g> fn(Tensor<'g>, Tensor<'g>) -> Tensor<'g>;

const OPS: &[(&str, f32, Op)] = &[
    ("add, subtract, multiply", ARITHMETIC, |x, y| (x + y) * y - x),
    ("divide", ARITHMETIC, |x, y| x / (y.abs() + 1.0)),
    ("broadcast", ARITHMETIC, |x, y| x.narrow(2, 0..1) * y.narrow(0, 1..2)),
    ("sum", ARITHMETIC, |x, y| x.sum(-1) + y.sum(0)),
    ("relu, leaky_relu, clamp", ARITHMETIC, |x, y| x.relu() + y.leaky_relu(0.1) - (-x).clamp(-0.2, 0.3)),
    ("square, sqrt", HALF, |x, y| (x.square() + y.square()).sqrt()),
    ("exp, log", HALF, |x, y| (x.exp() + y.exp()).log()),
    ("sin, cos", HALF, |x, y| (x * 3.0).sin() + (y * 3.0).cos()),
    ("sigmoid, tanh", HALF, |x, y| (x * 3.0).sigmoid() + (y * 3.0).tanh()),
    ("elu, gelu, silu", HALF, |x, y| x.elu() + y.gelu() + (x * 3.0).silu()),
    ("gelu_tanh, softplus", HALF, |x, y| x.gelu_tanh() + (y * 3.0).softplus()),
    ("swiglu, geglu", HALF, |x, y| x.swiglu(y) + y.geglu(x)),
    ("max, maximum", 0.0, |x, y| x.max(1).maximum(y)),
    ("cumsum", ARITHMETIC, |x, _| x.cumsum(-1)),
    ("top_k", 0.0, |x, _| x.top_k(5).0),
    ("argmax", 0.0, |x, _| x.take_along_last(x.argmax(-1))),
    ("snake", HALF, |x, y| x.snake(y.narrow(0, 0..1), y)),
    ("softmax", HALF, |x, _| (x * 4.0).softmax()),
    ("rms_norm with a gain", HALF, |x, y| x.rms_norm(1e-5) * y),
    ("layer_norm with a gain and a bias", HALF, |x, y| x.layer_norm(1e-5) * y + x),
    ("a norm plus a number", HALF, |x, _| x.rms_norm(1e-5) + 1.0),
    ("views at odd offsets", ARITHMETIC, |x, y| x.narrow(2, 1..9) + y.narrow(2, 3..11)),
    ("permute, reshape", 0.0, |x, _| x.permute([2, 0, 1]).reshape([8, 96]).transpose(0, 1)),
    ("expand, concat, pad", 0.0, |x, y| x.narrow(1, 2..3).expand([6, 4, 32]).concat(y, 1).pad(2, 1, 2)),
    ("gather", 0.0, |x, _| x.gather(x.graph().constant_indices([5, 0, 5]))),
    ("matmul", HALF, |x, y| x.matmul(y.transpose(1, 2))),
    ("rope by halves", HALF, |x, _| x.rope(x.graph().constant_indices([0, 1, 2, 30, 7, 99]), &Rope::new(1e4))),
    ("rope by neighbours, of half a head", HALF, |x, _| {
        let rope = Rope { pairing: Pairing::Neighbours, dims: Some(16), ..Rope::new(1e4) };
        x.rope(x.graph().constant_indices(0..6), &rope)
    }),
    ("delta_rule", HALF, |x, y| {
        let (keys, gates) = (y.unsqueeze(0) * 0.2, x.mean(-1).reshape([1, 6, 4]).abs());
        let state = y.narrow(0, 0..1).unsqueeze(2).expand([1, 4, 32, 32]);
        let (outputs, end) = x.unsqueeze(0).delta_rule(keys, x.unsqueeze(0), -gates, gates, state);
        outputs.concat(end.transpose(1, 2), 1)
    }),
    ("attention in F32", HALF, |x, y| x.attend(y.narrow(1, 0..2), y.narrow(1, 2..4), None, 0.5)),
];

/// Graphs whose results follow from the ops' definitions.
type Known = (&'static str, f32, for<'g> fn(Graph<'g>) -> Tensor<'g>, &'static [f32]);

const KNOWN: &[Known] = &[
    ("upload and download", 0.0, |g| g.constant([3], &[1.0, -2.0, 0.5]).copy(), &[1.0, -2.0, 0.5]),
    ("2x + 1", 0.0, |g| g.constant([3], &[1.0, -2.0, 0.5]) * 2.0 + 1.0, &[3.0, -3.0, 2.0]),
    ("a 2 by 2 product", HALF, |g| pairs(g).matmul(pairs(g)), &[7.0, 10.0, 15.0, 22.0]),
    ("softmax of logarithms", HALF, |g| pairs(g).log().softmax(), &[1.0 / 3.0, 2.0 / 3.0, 3.0 / 7.0, 4.0 / 7.0]),
    ("rms_norm of 1 and 7", HALF, |g| g.constant([2], &[1.0, 7.0]).rms_norm(0.0), &[0.2, 1.4]),
    (
        "attention to equal keys",
        HALF,
        |g| {
            g.constant([1, 1, 2], &[1.0; 2]).attend(
                g.constant([2, 1, 2], &[1.0; 4]),
                pairs(g).reshape([2, 1, 2]),
                None,
                1.0,
            )
        },
        &[2.0, 3.0],
    ),
];

fn pairs(g: Graph<'_>) -> Tensor<'_> {
    g.constant([2, 2], &[1.0, 2.0, 3.0, 4.0])
}

pub(super) fn all() -> Vec<Check> {
    let mut checks = Vec::new();
    let mut add = |name: String, limit, known, compute: Compute| checks.push(Check { name, limit, known, compute });
    for &(name, limit, build, known) in KNOWN {
        add(name.into(), limit, Some(known.to_vec()), Box::new(move |session| evaluate(session, build)));
    }
    for dtype in [DType::F32, DType::F16] {
        let known = Some(vec![0.0, 0.0, 5.0, 1.0, 0.0, 5.0, 0.0, 0.0, 0.0]);
        add(format!("write and clear an {dtype} state"), 0.0, known, Box::new(move |session| state(session, dtype)));
    }
    let known = Some(vec![4.0, 4.0, 4.0, 1600.0, 1.0]);
    add("change a plan's key".into(), ARITHMETIC, known, Box::new(replan));

    for &(name, limit, op) in OPS {
        let compute = move |session: &mut Session| {
            evaluate(session, move |g| op(noise(g, 1, &[6, 4, 32]), noise(g, 2, &[6, 4, 32])))
        };
        add(name.into(), limit, None, Box::new(compute));
    }
    add("experts in Q8_0".into(), COARSE, None, Box::new(experts));
    add("conv1d with a bias".into(), HALF, None, Box::new(convolve));
    for &dtype in DType::WRITABLE {
        let limit = if dtype == DType::F32 { HALF } else { COARSE };
        add(
            format!("linear in {dtype}: 1, 4 and 40 rows"),
            limit,
            None,
            Box::new(move |session| linear(session, dtype)),
        );
        add(format!("look_up in {dtype}"), HALF, None, Box::new(move |session| look_up(session, dtype)));
    }
    for (batch, size) in [(1, 64), (2, 128), (1, 24)] {
        let name = format!("F16 cache: batch {batch}, heads of {size}");
        add(name, COARSE, None, Box::new(move |session| decode(session, batch, size)));
    }
    checks
}

/// Scattered values between -1 and 1.
fn values(seed: u32, shape: &[usize]) -> Vec<f32> {
    let states =
        std::iter::successors(Some(seed), |state| Some(state.wrapping_mul(747_796_405).wrapping_add(2_891_336_453)));
    states.skip(2).take(shape.iter().product()).map(|state| (state >> 24) as f32 / 128.0 - 1.0).collect()
}

fn noise<'g>(g: Graph<'g>, seed: u32, shape: &[usize]) -> Tensor<'g> {
    g.constant(shape, &values(seed, shape))
}

fn stored(dtype: DType, shape: &[usize]) -> Result<HostTensor> {
    HostTensor::from_f32("self-test", shape, &values(3, shape))?.convert(dtype, 1)
}

fn evaluate(
    session: &mut Session,
    build: impl for<'g> Fn(Graph<'g>) -> Tensor<'g> + Send + 'static,
) -> Result<Vec<f32>> {
    let mut plan = session.plan((), move |g, ()| build(g).output())?;
    let outputs = plan.run(session, (), |_, _| {})?;
    Ok(outputs.get(*outputs.io)?.to_vec())
}

/// The state after one write, after another, and once cleared.
fn state(session: &mut Session, dtype: DType) -> Result<Vec<f32>> {
    let (state, mut seen) = (session.state(dtype, [3, 1])?, Vec::new());
    for (row, value) in [(2, 5.0), (0, 1.0)] {
        let state = state.clone();
        seen.extend(evaluate(session, move |g| {
            g.write_rows(&state, g.constant_indices([row]), g.constant([1, 1], &[value]))
        })?);
    }
    session.clear(&state)?;
    seen.extend(evaluate(session, move |g| g.state(&state))?);
    Ok(seen)
}

/// The first `n` odd numbers add up to `n²`. One key repeats, as CUDA then replays its graph, and one outgrows the plan.
fn replan(session: &mut Session) -> Result<Vec<f32>> {
    let mut plan = session.plan(2, |g, count: usize| {
        let (input, x) = g.input([count]);
        (input, (x * 2.0 + 1.0).sum(0).output())
    })?;
    let mut sums = Vec::new();
    for count in [2, 2, 2, 40, 1] {
        let numbers: Vec<_> = (0..count).map(|number| number as f32).collect();
        let outputs = plan.run(session, count, |feed, &(input, _)| feed.set(input, &numbers))?;
        sums.extend(outputs.get(outputs.io.1)?);
    }
    Ok(sums)
}

fn convolve(session: &mut Session) -> Result<Vec<f32>> {
    let kernel = Matrix::new(session.device(), stored(DType::F32, &[24, 3 * 16])?)?;
    let bias = Weight::new(session.device(), stored(DType::F32, &[24])?)?;
    let options = Conv1dOptions::default().dilation(2).padding(2, 2);
    evaluate(session, move |g| noise(g, 1, &[50, 16]).conv1d(&kernel, options) + &bias)
}

/// GPUs have one kernel for a row, one for a few and one for many.
fn linear(session: &mut Session, dtype: DType) -> Result<Vec<f32>> {
    let matrix = Matrix::new(session.device(), stored(dtype, &[64, 256])?)?;
    evaluate(session, move |g| {
        let [one, few, many] = [1, 4, 40].map(|rows| noise(g, 1, &[rows, 256]).linear(&matrix));
        one.concat(few, 0).concat(many, 0)
    })
}

fn experts(session: &mut Session) -> Result<Vec<f32>> {
    let experts = Experts::new(session.device(), stored(DType::Q8_0, &[4, 64, 256])?)?;
    evaluate(session, move |g| {
        let chosen = |tokens| g.constant_indices((0..2 * tokens as u32).map(|choice| choice * 3 % 4));
        let [one, many] = [1, 40].map(|tokens| noise(g, 1, &[tokens, 256]).linear_experts(&experts, chosen(tokens)));
        let (scores, best) = noise(g, 2, &[40, 4]).top_k(2);
        let mixed = (noise(g, 1, &[40, 256]).linear_experts_wide(&experts, best) * scores.unsqueeze(-1)).sum(1);
        one.concat(many.concat(mixed.expand([40, 2, 64]), 0), 0)
    })
}

fn look_up(session: &mut Session, dtype: DType) -> Result<Vec<f32>> {
    let table = Table::new(session.device(), stored(dtype, &[9, 256])?)?;
    evaluate(session, move |g| g.look_up(&table, g.constant_indices([8, 0, 3])))
}

/// A prompt and then single tokens, with grouped key heads and one causal mask for all sequences.
fn decode(session: &mut Session, batch: usize, size: usize) -> Result<Vec<f32>> {
    const WINDOW: usize = 256;
    let cache = session.state(DType::F16, [batch * WINDOW, 2, size])?;
    let mut plan = session.plan(20, move |g, tokens: usize| {
        let (input, q) = g.input([batch, tokens, 4, size]);
        let ((slots, rows), (visible, mask)) = (g.indices(batch * tokens, batch * WINDOW), g.mask([1, tokens, WINDOW]));
        let new = (q.narrow(2, 0..2) * q.narrow(2, 2..4) * 2.0).reshape([batch * tokens, 2, size]);
        let kv = g.write_rows(&cache, rows, new).reshape([batch, WINDOW, 2, size]);
        (input, slots, visible, q.attend(kv, kv, Some(mask), 0.25).output())
    })?;
    let mut mixed = Vec::new();
    for positions in [0..20, 20..21, 21..22, 22..23] {
        let slots = (0..batch).flat_map(|sequence| positions.clone().map(move |at| (sequence * WINDOW + at) as u32));
        let causal = positions.clone().flat_map(|at| (0..WINDOW).map(move |key| key <= at));
        let outputs = plan.run(session, positions.len(), |feed, io| {
            feed.set(io.0, &values(positions.start as u32, &[batch, positions.len(), 4, size]));
            feed.set(io.1, &slots.collect::<Vec<_>>());
            feed.set(io.2, &causal.collect::<Vec<_>>());
        })?;
        mixed.extend(outputs.get(outputs.io.3)?);
    }
    Ok(mixed)
}
