//! What each pass does to a small program, for any kind of device and with no back end. `tests/wrapper` checks values.

use super::{Member, PASSES, Target};
use crate::DeviceKind::{self, Cpu, Cuda, Metal};
use crate::error::Checked;
use crate::ir::{
    Attend, Binary, CacheRows, CudaChannels, CudaConvolution, CudaKernel, CudaProduct, Gate, Node, Op, Program,
    Reduction, Rotation, Scalar, Slide, Stored, Unary, View,
};
use crate::kernels::{Isa, Packing};
use crate::quirks::Quirks;
use crate::{DType, Pairing, Result};

const PLAIN: Attend =
    Attend { scale: 1.0, soft_cap: None, has_mask: false, has_order: false, has_bias: false, has_sinks: false };

const F16: Scalar = Scalar::Float(DType::F16);

impl Program {
    fn input(&mut self, shape: &[usize]) -> View {
        self.push(Op::Input(0), vec![], shape).unwrap()
    }

    fn memory(&mut self, shape: &[usize], scalar: Scalar, edit: impl FnOnce(&mut Stored)) -> View {
        let mut stored = Stored { slot: self.nodes.len(), name: "w".into(), device: 0, packing: None, is_state: false };
        edit(&mut stored);
        self.push_typed(Op::Stored(stored), vec![], shape, scalar).unwrap()
    }

    fn weight(&mut self, shape: &[usize]) -> View {
        self.memory(shape, Scalar::F32, |_| {})
    }

    /// Three taps over all of `x`, with no padding.
    fn conv(&mut self, x: View, outputs: usize) -> Checked<View> {
        let slide = Slide { taps: 3, steps: x.shape[0] - 2, ..Slide::STILL };
        let kernel = self.weight(&[outputs, 3 * x.width()]);
        self.push(Op::Conv([Slide::STILL, slide]), vec![kernel, x.with_four_axes()], &[slide.steps, outputs])
    }

    /// One query over an F16 cache, which is written just before or not.
    fn decode(&mut self, head_size: usize, soft_cap: Option<f32>, writes: bool) -> Checked<View> {
        let q = self.input(&[1, 1, 2, head_size]);
        let mut cache = self.memory(&[8, 2 * head_size], F16, |stored| stored.is_state = true);
        if writes {
            let row = self.push_typed(Op::Input(1), vec![], &[1], Scalar::Index)?;
            cache = self.push_typed(Op::WriteRows, vec![cache, q.relabel(&[1, q.count()]), row], &cache.shape, F16)?;
        }
        let cache = cache.relabel(&[1, 8, 2, head_size]);
        self.push(Op::Attend(Attend { soft_cap, ..PLAIN }), vec![q, cache, cache], &q.shape)
    }
}

fn stock(kind: DeviceKind) -> Member {
    Member { quirks: Quirks::of(kind), is_cpu: kind == Cpu, isa: None, uses_cuda_kernels: false }
}

/// The program that `build` makes, after the passes up to and including `last`.
fn through(last: &str, devices: &[Member], build: impl FnOnce(&mut Program) -> Checked<View>) -> Result<Program> {
    let mut program = Program::new(1000);
    let result = build(&mut program).unwrap();
    program.outputs.push(result.node);
    let target = Target { devices: devices.to_vec(), first: 0, runs: &|_, _| Ok(true) };
    let count = 1 + PASSES.iter().position(|&(name, _)| name == last).unwrap();
    let mut program = PASSES[..count].iter().try_fold(program, |program, (_, pass)| pass(program, &target))?;
    program.count_readers();
    Ok(program)
}

fn computed(program: &Program) -> impl Iterator<Item = &Node> {
    program.nodes.iter().filter(|node| node.is_live() && !node.args.is_empty())
}

/// The ops that compute, by their names without parameters.
fn ops(last: &str, kind: DeviceKind, build: impl FnOnce(&mut Program) -> Checked<View>) -> String {
    let name = |node: &Node| {
        let full = match &node.op {
            Op::Unary(op) => format!("{op:?}"),
            Op::Binary(op) => format!("{op:?}"),
            Op::Kernel(kernel) => format!("our_{kernel:?}"),
            op => format!("{op:?}"),
        };
        full.split([' ', '(']).next().unwrap().to_owned()
    };
    computed(&through(last, &[stock(kind)], build).unwrap()).map(name).collect::<Vec<_>>().join(" ")
}

#[test]
fn work_follows_its_weights_and_then_its_latest_operand() {
    let program = through("place", &[stock(Cuda), stock(Cpu)], |p| {
        let (x, on_cpu) = (p.input(&[4]), p.memory(&[4], Scalar::F32, |stored| stored.device = 1));
        let x = p.unary(Unary::Exp, x)?;
        let x = p.binary(Binary::Add, x, on_cpu)?;
        p.unary(Unary::Exp, x)
    });
    assert_eq!(computed(&program.unwrap()).map(|node| node.device).collect::<Vec<_>>(), [0, 1, 1]);
}

#[test]
fn only_a_long_signal_on_a_gpu_is_stored_by_channel() {
    let unit = |steps: usize| {
        move |p: &mut Program| {
            let (x, factor) = (p.input(&[steps + 2, 4]), p.weight(&[4]));
            let x = p.conv(x, 4)?;
            let x = p.binary(Binary::Add, x, factor)?;
            p.push(Op::Snake, vec![x, factor, factor], &x.shape)
        }
    };
    // The one copy is that of the output, back to rows of channels.
    assert_eq!(ops("unroll", Cuda, unit(258)), "MatMul AddAll Add FusedSnake Copy");
    assert_eq!(ops("unroll", Cuda, unit(255)), "Gather Linear Add Snake");
    assert_eq!(ops("unroll", Metal, unit(64)), "SlidingProduct Add FusedSnake Copy");
    assert_eq!(ops("unroll", Metal, unit(63)), "Gather Linear Add Snake");
    assert_eq!(ops("unroll", Cpu, unit(258)), "Gather Linear Add Snake");
}

#[test]
fn an_lstm_has_a_product_for_each_step_and_a_limit_that_names_its_line() {
    let lstm = |steps: usize| {
        move |p: &mut Program| {
            let (matrix, inputs, start) = (p.weight(&[8, 2]), p.input(&[steps, 1, 8]), p.input(&[1, 2]));
            p.push(Op::Lstm { reverse: false }, vec![matrix, inputs, start, start], &[steps + 1, 1, 2])
        }
    };
    assert_eq!(ops("unroll", Cpu, lstm(5)).matches("Linear").count(), 5);
    let error = through("unroll", &[stock(Cpu)], lstm(1_000_000)).err().unwrap().to_string();
    assert!(error.contains("more than 500000 nodes") && error.contains(".rs:"), "{error}");
}

#[test]
fn a_product_takes_in_its_norm_bias_and_residual_unless_another_op_reads_it_first() {
    let Some(&isa) = Isa::available().first() else { return eprintln!("not run: this CPU has none of our kernels") };
    let fused = |is_read_twice: bool| {
        let program = through("fuse", &[Member { isa: Some(isa), ..stock(Cpu) }], |p| {
            let (x, row) = (p.input(&[2, 8]), p.weight(&[8]));
            let matrix =
                p.memory(&[8, 8], Scalar::F32, |stored| stored.packing = Packing::new(isa, DType::F32, [8, 8]));
            let normed = p.unary(Unary::RmsNorm { eps: 0.5 }, x)?;
            let normed = p.binary(Binary::Mul, normed, row)?;
            let product = p.push(Op::Linear, vec![matrix, normed], &[2, 8])?;
            let biased = p.binary(Binary::Add, product, row)?;
            p.binary(Binary::Add, if is_read_twice { biased } else { x }, biased)
        });
        computed(&program.unwrap()).map(|node| format!("{:?}", node.op)).collect::<Vec<_>>()
    };
    assert_eq!(fused(false), ["Kernel(linear F32 of RmsNorm { eps: 0.5 } + bias + residual)"]);
    assert_eq!(fused(true), ["Kernel(linear F32 of RmsNorm { eps: 0.5 } + bias)", "Binary(Add)"]);
}

#[test]
fn our_cuda_product_takes_a_few_rows_of_a_weight_with_its_norm_bias_and_residual() {
    let fused = |uses_cuda_kernels: bool, dtype: DType, rows: usize, is_state: bool| {
        let program = through("prevent fusion", &[Member { uses_cuda_kernels, ..stock(Cuda) }], |p| {
            let (x, row) = (p.input(&[rows, 32]), p.weight(&[32]));
            let matrix = p.memory(&[32, 32], Scalar::Float(dtype), |stored| stored.is_state = is_state);
            let normed = p.unary(Unary::RmsNorm { eps: 0.5 }, x)?;
            let normed = p.binary(Binary::Mul, normed, row)?;
            let product = p.push(Op::Linear, vec![matrix, normed], &[rows, 32])?;
            let biased = p.binary(Binary::Add, product, row)?;
            p.binary(Binary::Add, x, biased)
        });
        let own = |node: &Node| if let Op::Cuda(CudaKernel::Product(product)) = node.op { Some(product) } else { None };
        computed(&program.unwrap()).map(own).collect::<Vec<_>>()
    };
    for (dtype, rows) in [(DType::F16, 1), (DType::BF16, 2), (DType::Q8_0, 5), (DType::Q4_0, 32)] {
        let whole = CudaProduct { has_bias: true, has_residual: true, ..CudaProduct::new(dtype, Some(0.5)) };
        assert_eq!(fused(true, dtype, rows, false), [Some(whole)]);
    }
    assert_eq!(fused(false, DType::F16, 1, false), [None; 5]);
    assert_eq!(fused(true, DType::F32, 1, false), [None; 5]);
    assert_eq!(fused(true, DType::Q8_0, 33, false), [None; 5]);
    assert_eq!(fused(true, DType::F16, 1, true), [None; 5]);
}

#[test]
fn our_cuda_convolution_takes_a_small_product_in_f32() {
    let is_taken = |rows: usize| {
        let program = through("prevent fusion", &[Member { uses_cuda_kernels: true, ..stock(Cuda) }], |p| {
            let args = vec![p.weight(&[1024, 512]), p.input(&[rows, 512])];
            p.push(Op::Linear, args, &[rows, 1024])
        });
        computed(&program.unwrap()).all(|node| matches!(node.op, Op::Cuda(CudaKernel::Convolution(_))))
    };
    assert_eq!([16, 17, 512, 513].map(is_taken), [false, true, true, false]);
}

#[test]
fn our_cuda_product_takes_in_a_gate_only_of_its_own_halves() {
    let is_gated = |outputs: usize, starts: [usize; 2], is_read_again: bool| {
        let program = through("prevent fusion", &[Member { uses_cuda_kernels: true, ..stock(Cuda) }], |p| {
            let args = vec![p.memory(&[outputs, 32], F16, |_| {}), p.input(&[2, 32])];
            let product = p.push(Op::Linear, args, &[2, outputs])?;
            p.outputs.extend(is_read_again.then_some(product.node));
            let [gate, up] = starts.map(|start| product.narrow(1, start..start + outputs / 2));
            p.push(Op::Gated(Gate::Silu), vec![gate?, up?], &[2, outputs / 2])
        });
        computed(&program.unwrap())
            .any(|node| matches!(node.op, Op::Cuda(CudaKernel::Product(own)) if own.gate.is_some()))
    };
    assert!(is_gated(32, [0, 16], false));
    assert!(!is_gated(32, [0, 16], true) && !is_gated(32, [16, 0], false) && !is_gated(32, [0, 8], false));
    assert!(!is_gated(24, [0, 12], false));
}

#[test]
fn our_cuda_attention_reads_keys_and_values_that_lie_side_by_side() {
    let window = |row_heads: usize| {
        let program = through("prevent fusion", &[Member { uses_cuda_kernels: true, ..stock(Cuda) }], |p| {
            let (q, cache) =
                (p.input(&[2, 1, 2, 64]), p.memory(&[3, 8, row_heads, 64], F16, |own| own.is_state = true));
            let seen = cache.narrow(0, 1..3)?.narrow(1, 0..5)?;
            p.push(Op::Attend(PLAIN), vec![q, seen.narrow(2, 0..2)?, seen.narrow(2, 2..4)?], &q.shape)
        });
        let own =
            |node: &Node| if let Op::Cuda(CudaKernel::Attention(own)) = node.op { Some(own.window) } else { None };
        computed(&program.unwrap()).find_map(own)
    };
    assert_eq!([4, 5].map(window), [Some(CacheRows { first: 8, stride: 8, length: 5 }), None]);
}

#[test]
fn our_cuda_kernels_take_a_long_signal_s_norm_snake_and_convolution() {
    let program = through("prevent fusion", &[Member { uses_cuda_kernels: true, ..stock(Cuda) }], |p| {
        let (x, row) = (p.input(&[300, 4]), p.weight(&[4]));
        let normed = p.unary(Unary::LayerNorm { eps: 0.5 }, x.transpose(0, 1))?;
        let scaled = p.binary(Binary::Mul, normed.transpose(0, 1), row)?;
        let shifted = p.binary(Binary::Add, scaled, row)?;
        let activated = p.push(Op::Snake, vec![shifted, row, row], &x.shape)?;
        let y = p.conv(activated, 4)?;
        let biased = p.binary(Binary::Add, y, row)?;
        let sum = p.binary(Binary::Add, x.narrow(0, 1..299)?, biased)?;
        let activated = p.push(Op::Snake, vec![sum, row, row], &sum.shape)?;
        p.binary(Binary::Add, activated, row)
    });
    let own = |node: &Node| if let Op::Cuda(kernel) = node.op { Some(kernel) } else { None };
    let slide = Slide { taps: 3, steps: 298, ..Slide::STILL };
    let convolution =
        CudaKernel::Convolution(CudaConvolution { slide, has_bias: true, has_residual: true, has_snake: true });
    let channels = CudaChannels { eps: Some(0.5), has_scale: true, has_shift: true, slope: None, has_snake: true };
    let expected = [Some(CudaKernel::Channels(channels)), Some(convolution), None];
    assert_eq!(computed(&program.unwrap()).map(own).collect::<Vec<_>>(), expected);
}

#[test]
fn our_cuda_attention_takes_in_rope_and_the_writes_unless_another_op_reads_them() {
    let fused = |key_base: f32, reads_keys: bool| {
        let program = through("prevent fusion", &[Member { uses_cuda_kernels: true, ..stock(Cuda) }], |p| {
            let (qkv, indices) = (p.input(&[2, 6, 64]), p.push_typed(Op::Input(1), vec![], &[2], Scalar::Index)?);
            let mut rotated = |heads, base| {
                let rotation = Rotation { dims: 64, pairing: Pairing::Halves, base, position_scale: 1.0, gain: 1.0 };
                let x = qkv.narrow(1, heads)?;
                p.push(Op::Rope(rotation), vec![x, indices], &x.shape)
            };
            let (q, k) = (rotated(0..4, 1e4)?, rotated(4..5, key_base)?);
            let mut args = vec![q.relabel(&[2, 1, 4, 64])];
            for new in [k, qkv.narrow(1, 5..6)?] {
                let (cache, new) = (p.memory(&[30, 64], F16, |stored| stored.is_state = true), p.flatten(new)?);
                let written = p.push_typed(Op::WriteRows, vec![cache, new, indices], &cache.shape, F16)?;
                args.push(written.relabel(&[3, 10, 1, 64]).narrow(0, 1..3)?.narrow(1, 0..7)?);
            }
            if reads_keys {
                let copy = p.copy(args[1])?;
                p.outputs.push(copy.node);
            }
            p.push(Op::Attend(PLAIN), args, &[2, 1, 4, 64])
        });
        let program = program.unwrap();
        let Op::Cuda(CudaKernel::Attention(own)) = program.nodes[program.outputs[usize::from(reads_keys)]].op else {
            panic!("{program}")
        };
        assert_eq!(own.window, CacheRows { first: 10, stride: 10, length: 7 });
        (computed(&program).count(), [own.rope.is_some(), own.appends, own.rotates_new_keys])
    };
    assert_eq!(fused(1e4, false), (1, [true, true, true]));
    assert_eq!(fused(5e5, false), (2, [true, true, false]));
    assert_eq!(fused(1e4, true), (5, [true, false, false]));
}

#[test]
fn our_cuda_attention_reads_a_cache_early_only_if_nothing_has_written_it() {
    let program = through("prevent fusion", &[Member { uses_cuda_kernels: true, ..stock(Cuda) }], |p| {
        let (q, row) = (p.input(&[1, 1, 1, 64]), p.push_typed(Op::Input(1), vec![], &[1], Scalar::Index)?);
        let mut states = [(); 4].map(|()| p.memory(&[8, 64], F16, |stored| stored.is_state = true));
        // The keys' state, the values', and which are written first.
        let steps = [(0, 1, &[][..]), (0, 1, &[0, 1]), (2, 3, &[]), (2, 1, &[]), (2, 3, &[3])];
        steps.into_iter().try_fold(q, |q, (keys, values, written)| {
            for &at in written {
                states[at] = p.push_typed(Op::WriteRows, vec![states[at], q.relabel(&[1, 64]), row], &[8, 64], F16)?;
            }
            let [k, v] = [keys, values].map(|at: usize| states[at].relabel(&[1, 8, 1, 64]));
            p.push(Op::Attend(PLAIN), vec![q, k, v], &q.shape)
        })
    });
    let own =
        |node: &Node| if let Op::Cuda(CudaKernel::Attention(own)) = node.op { Some(own.follows_write) } else { None };
    assert_eq!(computed(&program.unwrap()).filter_map(own).collect::<Vec<_>>(), [false, true, false, true, true]);
}

#[test]
fn a_write_that_is_a_barrier_for_ggml_s_attention_stays() {
    let program = through("prevent fusion", &[Member { uses_cuda_kernels: true, ..stock(Cuda) }], |p| {
        let (q, row) = (p.input(&[1, 1, 1, 64]), p.push_typed(Op::Input(1), vec![], &[1], Scalar::Index)?);
        let [k, v] = [(); 2].map(|()| {
            let cache = p.memory(&[8, 64], F16, |stored| stored.is_state = true);
            let written = p.push_typed(Op::WriteRows, vec![cache, q.relabel(&[1, 64]), row], &cache.shape, F16);
            written.unwrap().relabel(&[1, 8, 1, 64])
        });
        let capped = p.decode(128, Some(30.0), false)?;
        p.outputs.push(capped.node);
        p.push(Op::Attend(PLAIN), vec![q, k, v], &q.shape)
    });
    let program = program.unwrap();
    let ops: Vec<_> = computed(&program).map(|node| &node.op).collect();
    assert!(matches!(ops[..], [Op::WriteRows, Op::WriteRows, Op::FlashAttend(_), Op::Cuda(_)]), "{program}");
}

#[test]
fn our_cuda_lstm_gets_a_dense_state_whatever_later_passes_make_of_it() {
    let program = through("prevent fusion", &[Member { uses_cuda_kernels: true, ..stock(Cuda) }], |p| {
        let (matrix, inputs, terms) = (p.weight(&[32, 8]), p.input(&[5, 2, 32]), p.input(&[3, 2, 8]));
        let start = p.reduce(Reduction::Sum, terms, 0)?.relabel(&[2, 8]);
        p.push(Op::Lstm { reverse: false }, vec![matrix, inputs, start, start], &[6, 2, 8])
    });
    let program = program.unwrap();
    let lstm = &program.nodes[program.outputs[0]];
    assert!(matches!(lstm.op, Op::Cuda(_)) && lstm.args.iter().all(View::is_dense), "{program}");
}

#[test]
fn ranking_is_our_kernel_on_the_cpu_and_ggml_s_on_a_gpu() {
    let top = |k| {
        move |p: &mut Program| {
            let x = p.input(&[3, 100]);
            p.push(Op::TopK, vec![x], &[3, k])
        }
    };
    assert_eq!(ops("kernels", Cpu, top(4)), "our_top_k");
    assert_eq!(ops("kernels", Metal, top(4)), "Clamp Argsort Copy");
    assert_eq!(ops("kernels", Metal, top(1)), "Argmax Copy");
}

#[test]
fn a_gpu_s_running_sum_has_up_to_512_rows_or_a_multiple_that_fits_a_grid() {
    for rows in [512, 513, 1024, 70_001, 300_032] {
        let program = through("split", &[stock(Metal)], |p| {
            let x = p.input(&[rows, 3]);
            p.unary(Unary::Cumsum, x)
        });
        let program = program.unwrap();
        let sums = computed(&program).filter(|node| matches!(node.op, Op::Unary(Unary::Cumsum)));
        let parts: Vec<_> = sums.map(|node| node.shape[0]).collect();
        let fits = |&part: &usize| part <= 512 || (part % 512 == 0 && part < 65_536);
        assert!(parts.iter().sum::<usize>() == rows && parts.iter().all(fits), "{parts:?}");
    }
}

#[test]
fn a_long_maximum_is_taken_in_stages() {
    let max = |p: &mut Program| {
        let x = p.input(&[2, 60_000]);
        p.reduce(Reduction::Max, x, 1)
    };
    assert_eq!(ops("expand", Cuda, max), "Affine MaxPool MaxPool Affine");
}

#[test]
fn a_few_dozen_rows_meet_an_f16_matrix_in_groups() {
    let shape_of_product = |kind, rows| {
        let program = through("expand", &[stock(kind)], |p| {
            let (matrix, x) = (p.memory(&[32, 64], F16, |_| {}), p.input(&[rows, 64]));
            p.push(Op::Linear, vec![matrix, x], &[rows, 32])
        });
        computed(&program.unwrap()).find(|node| matches!(node.op, Op::Linear)).unwrap().shape.to_vec()
    };
    assert_eq!(shape_of_product(Cuda, 32), [2, 16, 32]);
    assert_eq!(shape_of_product(Cuda, 35), [3, 12, 32]);
    assert_eq!(shape_of_product(Cuda, 16), [16, 32]);
    assert_eq!(shape_of_product(Metal, 32), [32, 32]);
}

#[test]
fn only_a_gpu_computes_by_halves() {
    let softmax = |p: &mut Program| {
        let x = p.input(&[140_000, 2]);
        p.unary(Unary::Softmax, x)
    };
    assert_eq!(ops("split", Metal, softmax), "Softmax Softmax Concat Softmax Softmax Concat Concat");
    assert_eq!(ops("split", Cpu, softmax), "Softmax");
}

#[test]
fn attention_takes_the_best_kernel_that_is_right() {
    let chosen = |kind, head_size, cap| ops("attention", kind, |p| p.decode(head_size, cap, true));
    assert_eq!(chosen(Cpu, 64, Some(50.0)), "WriteRows our_attend");
    assert_eq!(chosen(Metal, 64, Some(50.0)), "WriteRows FlashAttend");
    assert_eq!(chosen(Cuda, 128, Some(50.0)), "WriteRows FlashAttend");
    assert_eq!(chosen(Cuda, 64, Some(50.0)), "WriteRows Linear Affine Tanh AttentionSoftmax Copy Linear Copy");
    assert_eq!(chosen(Metal, 320, None), "WriteRows Linear AttentionSoftmax Copy Linear Copy");
}

#[test]
fn queries_are_copied_unless_a_write_comes_between() {
    assert_eq!(ops("prevent fusion", Cuda, |p| p.decode(64, None, false)), "Copy FlashAttend");
    assert_eq!(ops("prevent fusion", Cuda, |p| p.decode(64, None, true)), "WriteRows FlashAttend");
    assert_eq!(ops("prevent fusion", Metal, |p| p.decode(64, None, false)), "FlashAttend");
}

#[test]
fn a_view_is_copied_only_for_a_device_that_cannot_read_it() {
    let sum_from = |start: usize| {
        move |p: &mut Program| {
            let x = p.input(&[2, 12]).narrow(1, start..start + 4)?;
            let y = p.input(&[2, 4]);
            p.binary(Binary::Add, x, y)
        }
    };
    assert_eq!(ops("legalise", Metal, sum_from(1)), "Copy Add");
    assert_eq!(ops("legalise", Metal, sum_from(4)), "Add");
    assert_eq!(ops("legalise", Cpu, sum_from(1)), "Add");
}

#[test]
fn an_alias_ends_only_the_fusions_that_go_wrong() {
    let after_norm = |shift| {
        move |p: &mut Program| {
            let x = p.input(&[2, 4]);
            p.chain(x, &[Unary::RmsNorm { eps: 0.0 }, Unary::Affine { scale: 2.0, shift }])
        }
    };
    assert_eq!(ops("prevent fusion", Metal, after_norm(1.0)), "RmsNorm Alias Affine");
    assert_eq!(ops("prevent fusion", Metal, after_norm(0.0)), "RmsNorm Affine");
    assert_eq!(ops("prevent fusion", Cpu, after_norm(1.0)), "RmsNorm Affine");
}
