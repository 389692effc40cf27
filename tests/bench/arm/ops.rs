//! Runs each op whose name contains the argument, on one thread, for `trace.c` to count.
//!
//! `GGML_RS_KERNELS` decides whose kernels run. An op's name is printed before the run that counts, and an empty line after.
//! With `--defaults` it only prints the types of matrix that get our kernels.

use ggml_rs::{Conv1dOptions, DType, Device, Graph, HostTensor, Matrix, Profile, Result, Session, Tensor};
use ggml_sys as sys;

const TYPES: [DType; 11] = {
    use DType::*;
    [F32, F16, BF16, Q4_0, Q4_1, Q5_0, Q5_1, Q8_0, Q4_K, Q5_K, Q6_K]
};
/// A linear layer's inputs and outputs.
const WIDTH: usize = 1024;

const KEYS: usize = 256;
const HEADS: usize = 8;
const KEY_HEADS: usize = 2;
const HEAD_SIZE: usize = 128;

type Function = for<'g> fn(Tensor<'g>) -> Tensor<'g>;

const FUNCTIONS: [(&str, Function); 7] = [
    ("elu", |x| x.elu()),
    ("gelu", |x| x.gelu()),
    ("gelu_tanh", |x| x.gelu_tanh()),
    ("sigmoid", |x| x.sigmoid()),
    ("tanh", |x| x.tanh()),
    ("concat", |x| x.concat(x, 1)),
    ("sum", |x| x.sum(0)),
];

fn main() -> Result<()> {
    let (device, filter) = (Device::cpu()?.with_threads(1), std::env::args().nth(1).unwrap_or_default());
    if filter == "--defaults" {
        return print_our_types(&device);
    }
    let wanted = |name: String| name.contains(&filter).then_some(name);
    for dtype in TYPES {
        for rows in [1, 4, 16] {
            let Some(name) = wanted(format!("linear {dtype}, {rows}")) else { continue };
            let matrix = matrix(&device, dtype, [WIDTH, WIDTH])?;
            count_op(&name, Session::new(&device)?, move |g| constant(g, &[rows, WIDTH]).linear(&matrix))?;
        }
    }
    for (dtype, taps) in [(DType::F32, 3), (DType::F32, 7), (DType::F16, 3), (DType::F16, 7)] {
        let Some(name) = wanted(format!("conv1d {dtype}, {taps}")) else { continue };
        let matrix = matrix(&device, dtype, [128, taps * 128])?;
        let options = Conv1dOptions::default().padding(taps / 2, taps / 2);
        count_op(&name, Session::new(&device)?, move |g| constant(g, &[144, 128]).conv1d(&matrix, options))?;
    }
    for queries in [1, 64] {
        let Some(name) = wanted(format!("attend, {queries}")) else { continue };
        // The wrapper never gives ggml so few queries.
        if queries == 1 && std::env::var("GGML_RS_KERNELS").is_ok_and(|named| named == "off") {
            count_stock_attention(&name);
        } else {
            count_attention(&name, &device, queries)?;
        }
    }
    for (name, function) in FUNCTIONS {
        let Some(name) = wanted(name.into()) else { continue };
        count_op(&name, Session::new(&device)?, move |g| function(constant(g, &[128, 256])))?;
    }
    Ok(())
}

fn print_our_types(device: &Device) -> Result<()> {
    for dtype in TYPES {
        let (matrix, mut session) = (matrix(device, dtype, [16, WIDTH])?, Session::new(device)?);
        let (ran, profile) = Profile::record(|| {
            let mut plan = session.plan((), move |g, ()| constant(g, &[1, WIDTH]).linear(&matrix).output())?;
            plan.run(&mut session, (), |_, _| {}).map(drop)
        });
        ran?;
        if profile.ops().iter().any(|op| op.0 == format!("linear {dtype}")) {
            println!("{dtype}");
        }
    }
    Ok(())
}

/// Spread evenly between -2 and 2, in no order.
fn values(count: usize) -> Vec<f32> {
    (0..count as u32).map(|at| (at.wrapping_mul(at).wrapping_mul(2_654_435_761) >> 16) as f32 / 16384.0 - 2.0).collect()
}

fn constant<'g>(g: Graph<'g>, shape: &[usize]) -> Tensor<'g> {
    g.constant(shape, &values(shape.iter().product()))
}

/// All its rows are alike, as quantising is slow under emulation.
fn matrix(device: &Device, dtype: DType, shape @ [outputs, inputs]: [usize; 2]) -> Result<Matrix> {
    let row = HostTensor::from_f32("w", [1, inputs], &values(inputs))?.convert(dtype, 1)?;
    Matrix::new(device, HostTensor::new("w", dtype, shape, row.bytes().repeat(outputs))?)
}

/// The first run allocates, so the second counts.
fn count<T>(name: &str, mut run: impl FnMut() -> T) -> T {
    run();
    println!("{name}");
    let outcome = run();
    println!();
    outcome
}

fn count_op(name: &str, mut session: Session, op: impl Fn(Graph) -> Tensor + Send + 'static) -> Result<()> {
    let mut plan = session.plan((), move |g, ()| op(g).output())?;
    count(name, || plan.run(&mut session, (), |_, _| {}).map(drop))
}

fn count_attention(name: &str, device: &Device, queries: usize) -> Result<()> {
    let (mut session, shape) = (Session::new(device)?, [KEYS, KEY_HEADS, HEAD_SIZE]);
    let cache = session.state(DType::F16, shape)?;
    let written = cache.clone();
    let fill = session.plan((), move |g, ()| {
        let _ = g.write_rows(&written, g.constant_indices(0..KEYS as u32), constant(g, &shape));
    });
    fill?.run(&mut session, (), |_, _| {})?;
    count_op(name, session, move |g| {
        constant(g, &[queries, HEADS, HEAD_SIZE]).attend(g.state(&cache), g.state(&cache), None, 0.1)
    })
}

/// As [`count_attention`] for one query, by ggml's own interface.
fn count_stock_attention(name: &str) {
    let q = values(HEADS * HEAD_SIZE);
    let cache: Vec<_> = values(KEYS * KEY_HEADS * HEAD_SIZE).into_iter().map(half::f16::from_f32).collect();
    let parameters = sys::ggml_init_params { mem_size: 16 << 20, mem_buffer: std::ptr::null_mut(), no_alloc: false };
    // SAFETY: the context has room for the tensors, the graph and two runs' scratch memory, and is freed last. Each
    // tensor holds as many values as are copied to it.
    unsafe {
        let context = sys::ggml_init(parameters);
        let queries = sys::ggml_new_tensor_3d(context, sys::GGML_TYPE_F32, HEAD_SIZE as i64, 1, HEADS as i64);
        let keys =
            sys::ggml_new_tensor_3d(context, sys::GGML_TYPE_F16, HEAD_SIZE as i64, KEYS as i64, KEY_HEADS as i64);
        std::ptr::copy(q.as_ptr(), (*queries).data.cast(), q.len());
        std::ptr::copy(cache.as_ptr(), (*keys).data.cast(), cache.len());
        let graph = sys::ggml_new_graph(context);
        let result = sys::ggml_flash_attn_ext(context, queries, keys, keys, std::ptr::null_mut(), 0.1, 0.0, 0.0);
        sys::ggml_build_forward_expand(graph, result);
        assert_eq!(count(name, || sys::ggml_graph_compute_with_ctx(context, graph, 1)), sys::GGML_STATUS_SUCCESS);
        sys::ggml_free(context);
    }
}
