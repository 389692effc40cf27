//! Squares three numbers with each of two ggmls. Built by `beside-whisper.sh`.

use std::ffi::CStr;

use ggml_rs::{Device, Result, Session};
use whisper_rs::whisper_rs_sys as theirs;

const VALUES: [f32; 3] = [1.0, 2.0, 3.0];

fn with_ours() -> Result<Vec<f32>> {
    let mut session = Session::new(&Device::best()?)?;
    let mut plan = session.plan((), |g, ()| {
        let (input, x) = g.input([3]);
        (input, (x * x).output())
    })?;
    let out = plan.run(&mut session, (), |feed, &(input, _)| feed.set(input, &VALUES))?;
    Ok(out.get(out.io.1)?.to_vec())
}

fn with_theirs() -> Vec<f32> {
    // SAFETY: the context has room for two tensors of three values and a graph, and is freed last.
    unsafe {
        let memory = theirs::ggml_init_params { mem_size: 1 << 20, mem_buffer: std::ptr::null_mut(), no_alloc: false };
        let context = theirs::ggml_init(memory);
        let x = theirs::ggml_new_tensor_1d(context, theirs::ggml_type_GGML_TYPE_F32, 3);
        (*x).data.cast::<[f32; 3]>().write(VALUES);
        let (graph, y) = (theirs::ggml_new_graph(context), theirs::ggml_mul(context, x, x));
        theirs::ggml_build_forward_expand(graph, y);
        theirs::ggml_graph_compute_with_ctx(context, graph, 1);
        let squares = (*y).data.cast::<[f32; 3]>().read();
        theirs::ggml_free(context);
        squares.to_vec()
    }
}

fn main() -> Result<()> {
    assert!(whisper_rs::print_system_info().contains("CPU"));
    for _ in 0..2 {
        assert_eq!(with_ours()?, [1.0, 4.0, 9.0]);
        assert_eq!(with_theirs(), [1.0, 4.0, 9.0]);
    }
    // SAFETY: both return a static, terminated string.
    let (ours, theirs) = unsafe { (CStr::from_ptr(ggml_sys::ggml_version()), CStr::from_ptr(theirs::ggml_version())) };
    assert_ne!(ours, theirs, "the linker gave both crates one ggml");
    println!("ggml {ours:?} and whisper-rs's ggml {theirs:?} both compute in one program");
    Ok(())
}
