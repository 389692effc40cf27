//! Raw ggml on the strict device and the Metal emulator: they must catch what the CPU forgives, or the other tests would
//! prove nothing.

use std::process::Output;
use std::ptr::null_mut;

use ggml_rs::{Device, testing};
use ggml_sys::*;

use crate::support::{assert_near, counting, in_child};

type Raw = *mut ggml_tensor;

/// A context and a scheduler, used as a C program would use them.
struct Program {
    c: *mut ggml_context,
    backends: Vec<ggml_backend_t>,
    scheduler: ggml_backend_sched_t,
    device: ggml_backend_dev_t,
}

impl Program {
    fn new(on_strict: bool) -> Self {
        Device::cpu().unwrap(); // loads the CPU module, if it is one
        let options = ggml_strict_options { budget: 1 << 30, overcommit: false, bf16: true, compiles: true };
        // SAFETY: any options are valid.
        Self::on(on_strict.then(|| unsafe { ggml_strict_new(options) }))
    }

    fn on(gpu: Option<ggml_backend_dev_t>) -> Self {
        // SAFETY: the back ends are live and the CPU is last.
        unsafe {
            let devices: Vec<_> =
                gpu.into_iter().chain([ggml_backend_dev_by_type(GGML_BACKEND_DEVICE_TYPE_CPU)]).collect();
            let mut backends: Vec<_> =
                devices.iter().map(|&device| ggml_backend_dev_init(device, null_mut())).collect();
            let scheduler =
                ggml_backend_sched_new(backends.as_mut_ptr(), null_mut(), backends.len() as i32, 64, false, false);
            let c = ggml_init(ggml_init_params { mem_size: 1 << 20, mem_buffer: null_mut(), no_alloc: true });
            Self { c, backends, scheduler, device: devices[0] }
        }
    }

    /// A tensor for the scheduler to place on the first back end.
    fn input(&self, dtype: ggml_type, extents: &[i64]) -> Raw {
        // SAFETY: the context has room, and the tensor is new.
        unsafe {
            let tensor = ggml_new_tensor(self.c, dtype, extents.len() as i32, extents.as_ptr());
            ggml_set_input(tensor);
            ggml_backend_sched_set_tensor_backend(self.scheduler, tensor, self.backends[0]);
            tensor
        }
    }

    /// # Safety
    /// `result` is a tensor of this program, and this is its one graph.
    unsafe fn allocate(&self, result: Raw) -> *mut ggml_cgraph {
        // SAFETY: the caller's promise.
        unsafe {
            let graph = ggml_new_graph_custom(self.c, 64, false);
            ggml_build_forward_expand(graph, result);
            assert!(ggml_backend_sched_alloc_graph(self.scheduler, graph));
            graph
        }
    }

    /// # Safety
    /// `graph` is allocated, and `result` is one of its F32 tensors.
    unsafe fn compute(&self, graph: *mut ggml_cgraph, result: Raw) -> Vec<f32> {
        // SAFETY: the caller's promise.
        unsafe {
            assert_eq!(ggml_backend_sched_graph_compute(self.scheduler, graph), GGML_STATUS_SUCCESS);
            let mut values = vec![0.0f32; ggml_nelements(result) as usize];
            ggml_backend_tensor_get(result, values.as_mut_ptr().cast(), 0, ggml_nbytes(result));
            values
        }
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        // SAFETY: all are ours and idle, and the scheduler goes first.
        unsafe {
            ggml_backend_sched_free(self.scheduler);
            self.backends.iter().for_each(|&backend| ggml_backend_free(backend));
            ggml_free(self.c);
        }
    }
}

#[track_caller]
fn assert_faults(output: Output) {
    #[cfg(unix)]
    let faulted = matches!(std::os::unix::process::ExitStatusExt::signal(&output.status), Some(10 | 11)); // BUS, SEGV
    #[cfg(windows)]
    let faulted = output.status.code() == Some(0xc000_0005_u32 as i32);
    let sanitised = String::from_utf8_lossy(&output.stderr).contains("AddressSanitizer: SEGV");
    assert!(faulted || sanitised, "{output:?}");
}

/// The sum of an input and a constant that was written straight into host memory.
fn sum_with_unbuffered_constant(on_strict: bool) -> Vec<f32> {
    let (program, mut constant) = (Program::new(on_strict), [10.0f32, 20.0, 30.0]);
    // SAFETY: every pointer is live and every size right. A device that wants a buffer crashes, which is the point.
    unsafe {
        let (x, c) = (program.input(GGML_TYPE_F32, &[3]), ggml_new_tensor_1d(program.c, GGML_TYPE_F32, 3));
        (*c).data = constant.as_mut_ptr().cast();
        let sum = ggml_add(program.c, x, c);
        let graph = program.allocate(sum);
        ggml_backend_tensor_set(x, counting(3).as_ptr().cast(), 0, 12);
        println!("computing");
        program.compute(graph, sum)
    }
}

#[test]
fn a_tensor_with_data_and_no_buffer_is_right_on_the_cpu_and_crashes_the_strict_device() {
    let output = in_child("strict", || _ = sum_with_unbuffered_constant(true)).unwrap();
    assert!(String::from_utf8_lossy(&output.stdout).contains("computing"), "{output:?}");
    assert_faults(output);
    assert_eq!(sum_with_unbuffered_constant(false), [10.0, 21.0, 32.0]);
}

#[test]
fn the_host_cannot_touch_device_memory() {
    let write_in_place = |on_strict| {
        let program = Program::new(on_strict);
        // SAFETY: the tensor is allocated, so on the CPU its data is one float. The strict device is meant to fault.
        unsafe {
            let x = program.input(GGML_TYPE_F32, &[1]);
            let square = ggml_sqr(program.c, x);
            let graph = program.allocate(square);
            (*x).data.cast::<f32>().write_volatile(3.0);
            program.compute(graph, square)
        }
    };
    assert_faults(in_child("strict", || _ = write_in_place(true)).unwrap());
    assert_eq!(write_in_place(false), [9.0]);
}

#[test]
fn memory_that_was_never_set_is_nan_and_an_unreserved_graph_counts_as_a_replan() {
    let program = Program::new(true);
    // SAFETY: a valid graph, allocated once.
    unsafe {
        let copy = ggml_cont(program.c, program.input(GGML_TYPE_F32, &[5]));
        assert!(program.compute(program.allocate(copy), copy).iter().all(|value| value.is_nan()));
        assert_eq!(ggml_strict_count(program.device).replans, 1);
    }
}

type Build = fn(&Program) -> Raw;

fn floats(p: &Program, extents: &[i64]) -> Raw {
    p.input(GGML_TYPE_F32, extents)
}

#[test]
#[ignore = "needs GGML_TEST_DEVICE=metal-emulator"]
fn what_metal_asserts_on_or_gets_wrong_shows_on_the_emulator() {
    fn attention(p: &Program, queries: [i64; 3]) -> Raw {
        let kv = floats(p, &[queries[0], 1]);
        // SAFETY: the head sizes agree, and one key head serves any number.
        unsafe { ggml_flash_attn_ext(p.c, floats(p, &queries), kv, kv, null_mut(), 1.0, 0.0, 0.0) }
    }
    // SAFETY: each graph is one that ggml's constructors accept.
    let cases: [(&str, Build); 7] = unsafe {
        [
            ("nothing", |p| ggml_norm(p.c, attention(p, [32, 2, 2]), 0.0)),
            ("many matrices", |p| ggml_mul_mat(p.c, floats(p, &[1]), floats(p, &[1, 1, 65537]))),
            ("a head size with no kernel", |p| attention(p, [320, 1, 1])),
            ("many queries", |p| attention(p, [32, 65536, 1])),
            ("a shift after a norm", |p| ggml_scale_bias(p.c, ggml_norm(p.c, floats(p, &[3]), 0.0), 1.0, 1.0)),
            ("a norm times itself", |p| {
                let normed = ggml_rms_norm(p.c, floats(p, &[3]), 0.0);
                ggml_mul(p.c, normed, normed)
            }),
            ("a sum that takes a step again", |p| {
                let sum = ggml_add(p.c, floats(p, &[3]), floats(p, &[3]));
                ggml_add(p.c, ggml_add(p.c, sum, floats(p, &[3])), sum)
            }),
        ]
    };
    assert_eq!(testing::device_name(), testing::METAL_EMULATOR);
    for (fault, build) in cases {
        // SAFETY: the result and the inputs are F32, and allocated before they are set.
        let compute = |gpu| unsafe {
            let program = Program::on(gpu);
            let result = build(&program);
            let (graph, mut tensor) = (program.allocate(result), ggml_get_first_tensor(program.c));
            while !tensor.is_null() {
                if (*tensor).op == GGML_OP_NONE {
                    let values: Vec<f32> = (1..=ggml_nelements(tensor)).map(|at| (at % 7) as f32).collect();
                    ggml_backend_tensor_set(tensor, values.as_ptr().cast(), 0, ggml_nbytes(tensor));
                }
                tensor = ggml_get_next_tensor(program.c, tensor);
            }
            program.compute(graph, result)
        };
        let compare = || {
            testing::device();
            let expected = compute(None);
            println!("the CPU is done");
            // SAFETY: the name is terminated, and the emulator is listed by now.
            assert_near(Ok(compute(Some(unsafe { ggml_backend_dev_by_name(c"MTL0".as_ptr()) }))), expected, 1e-2);
        };
        let Some(output) = in_child(fault, compare) else { continue };
        assert!(String::from_utf8_lossy(&output.stdout).contains("the CPU is done"), "{fault}: {output:?}");
        assert_eq!(output.status.success(), fault == "nothing", "{fault}: {output:?}");
    }
}

#[test]
fn what_the_emulator_forgives_aborts_the_strict_device_with_the_reason() {
    // SAFETY: each graph is one that ggml's constructors accept.
    let cases: [(&str, Build); 5] = unsafe {
        [
            ("multiple of four", |p| ggml_sin(p.c, ggml_view_1d(p.c, floats(p, &[9]), 8, 4))),
            ("room after a matrix", |p| {
                let matrix = ggml_new_tensor_2d(p.c, GGML_TYPE_F32, 32, 3);
                let buffer = ggml_backend_alloc_ctx_tensors(p.c, p.backends[0]);
                ggml_backend_buffer_set_usage(buffer, GGML_BACKEND_BUFFER_USAGE_WEIGHTS);
                ggml_mul_mat(p.c, matrix, floats(p, &[32]))
            }),
            ("room after a computed matrix", |p| ggml_mul_mat(p.c, floats(p, &[32, 3]), floats(p, &[32]))),
            ("named once", |p| {
                ggml_set_rows(p.c, floats(p, &[1, 2]), floats(p, &[1, 2]), p.input(GGML_TYPE_I32, &[2]))
            }),
            ("apart from its sources", |p| {
                let x = floats(p, &[3]);
                ggml_cpy(p.c, ggml_view_1d(p.c, x, 2, 0), ggml_view_1d(p.c, x, 2, 4))
            }),
        ]
    };
    for (reason, build) in cases {
        let run = || {
            let program = Program::new(true);
            let result = build(&program);
            // SAFETY: the result is F32, and the device stops before it reads an index that was never set.
            unsafe { program.compute(program.allocate(result), result) };
        };
        let Some(output) = in_child(reason, run) else { continue };
        assert!(!output.status.success() && String::from_utf8_lossy(&output.stderr).contains(reason), "{output:?}");
    }
}
