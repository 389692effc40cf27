//! What each of ggml's back ends gets wrong, or does slowly, in the pinned version.
//!
//! Each field names the source that needs it, under ggml's `src/`, and a test that runs its workaround. A workaround
//! that costs little is on for every GPU, so that the strict device runs it too. `vendor/README.md` says how to retire one.

use crate::DeviceKind;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Quirks {
    /// Ops are accepted with more blocks of threads than a grid holds, and then abort. See `crate::ir::limits`.
    /// Source: `ggml-vulkan/ggml-vulkan-common.h`, `maxComputeWorkGroupCount`. Test: `products_of_many_matrices`.
    pub(crate) short_grids: bool,
    /// Padding starts a block for each row, along an axis of the grid that holds 65,535.
    /// Source: `ggml-cuda/pad.cu`, `gridDim`. Test: `copies_along_long_axes`.
    pub(crate) pads_few_rows: bool,
    /// Rows that divide by four are loaded four values at a time, wherever they start.
    /// Source: `ggml-metal/ggml-metal-device.cpp`, `is_c4`. Test: `rows_loaded_in_fours_from_an_odd_address`.
    pub(crate) loads_in_fours: bool,
    /// The bytes that an operand of a product or a softmax must start on.
    /// Source: `ggml-vulkan/ggml-vulkan.cpp`, `minStorageBufferOffsetAlignment`. Test: `views_that_start_anywhere`.
    pub(crate) alignment: usize,
    /// A product reads a matrix's rows in groups of up to 16, even past the last.
    /// Source: `ggml-metal/kernels/mul_mv.metal`, `kernel_mul_mv_t_t_impl`. Test: `a_product_reads_rows_past_a_matrix_s_last`.
    pub(crate) reads_past_rows: bool,
    /// Float rows of at least 32 values are read in pairs, also those of a computed matrix, which has no spare rows.
    /// Source: `ggml-metal/ggml-metal-device.cpp`, `ggml_metal_library_get_pipeline_mul_mv`. Test: `attention_over_long_sequences`.
    pub(crate) reads_rows_in_pairs: bool,
    /// A copy looks at two strides, and takes the view for a stack of whole transposed matrices.
    /// Source: `ggml-cuda/cpy.cu`, `can_be_transposed`. Test: `views_that_resemble_a_transpose`.
    pub(crate) mistakes_transposes: bool,
    /// A copy converts F16 only along dense rows.
    /// Source: `ggml-cpu/ops.cpp`, `ggml_compute_forward_dup_flt`. Test: `attention_in_every_layout`.
    pub(crate) converts_only_dense_rows: bool,
    /// RoPE takes no gap between one sequence and the next.
    /// Source: `ggml-cuda/ggml-cuda.cu`, `GGML_OP_ROPE_BACK`. Test: `rope_in_both_pairings`.
    pub(crate) rope_takes_no_gap: bool,
    /// RoPE reads a divisor for every pair of the head, even those that do not rotate. Any device may leave it to the CPU.
    /// Source: `ggml-cpu/ops.cpp`, `ggml_rope_cache_init`. Test: `rope_of_a_small_part_reads_no_divisor_past_the_end`.
    pub(crate) rope_reads_all_divisors: bool,
    /// The maximum of a window starts at the lowest finite number, so it is never minus infinity.
    /// Source: `ggml-cpu/ops.cpp`, `ggml_compute_forward_pool_2d`. Test: `maxima_keep_infinities`.
    pub(crate) pools_from_lowest_finite: bool,
    /// The longest row whose running sum is certain not to abort.
    /// Source: `ggml-metal/ggml-metal-ops.cpp`, `ggml_metal_op_cumsum`. Test: `running_sums_and_rankings_along_long_axes`.
    pub(crate) longest_cumsum: usize,
    /// A running sum of over 512 rows goes on to a multiple of 512, past the end of its result.
    /// Source: `ggml-vulkan/vulkan-shaders/cumsum.comp`, `gl_WorkGroupID.y * 512`. Test: `running_sums_and_rankings_along_long_axes`.
    pub(crate) sums_past_rows: bool,
    /// The tokens that a product with experts can list in shared memory.
    /// Source: `ggml-cuda/mmid.cu`, `mm_ids_helper`. Test: `experts_of_many_rows`.
    pub(crate) most_expert_rows: usize,
    /// A product with experts has kernels only for some numbers of choices.
    /// Source: `ggml-metal/kernels/mul_mm.metal`, `kernel_mul_mm_id_map0`. Test: `any_number_of_experts_is_chosen`.
    pub(crate) has_few_expert_counts: bool,
    /// Whether a product with an F32 or BF16 matrix takes an input beyond 65,504. With other types none need.
    /// Source: `ggml-metal/kernels/mul_mm.metal`, `kernel_mul_mm_f32_f32`. Test: `wide_products_pass_the_range_of_f16`.
    pub(crate) keeps_range_of_matrices: bool,
    /// GELU with `tanh` is read from a table of F16.
    /// Source: `ggml-cpu/vec.h`, `GGML_GELU_FP16`. Test: `reductions_and_functions`.
    pub(crate) gelu_table: bool,
    /// The delta rule is accepted for head sizes that have no kernel, and Metal counts its tokens in 16 bits.
    /// Source: `ggml-cuda/gated_delta_net.cu`, `launch_gated_delta_net`. Test: `the_delta_rule_at_any_size`.
    pub(crate) has_few_delta_rules: bool,

    /// With under 64 queries, attention sums F16 values in F16, and with one in an order that follows the threads.
    /// Source: `ggml-cpu/ops.cpp`, `ggml_compute_forward_flash_attn_ext_f16_one_chunk`. Test: `a_long_f16_cache_is_summed_in_f32`.
    pub(crate) attention_sums_in_f16: bool,
    /// Fused attention rounds F32 keys and values to F16.
    /// Source: `ggml-cuda/fattn-common.cuh`, `need_f16_K`. Test: `attention_in_every_layout`.
    pub(crate) attention_rounds_f32: bool,
    /// Head sizes 320 and 576 are accepted, and have kernels only with shorter values.
    /// Source: `ggml-metal/ggml-metal-device.m`, `GGML_OP_FLASH_ATTN_EXT`. Test: `attention_of_sizes_that_have_no_kernel`.
    pub(crate) lacks_odd_head_sizes: bool,
    /// Each head of values is read in groups of 64, so the last is read past its end. This is the room that it needs.
    /// Source: `ggml-metal/kernels/fa_common.metal`, `PV8`. Test: `attention_reads_no_value_past_the_last`.
    pub(crate) room_after_values: usize,
    /// A soft cap is accepted for any head size, and compiled only for 128 and 256.
    /// Source: `ggml-cuda/fattn-vec.cuh`, `use_logit_softcap`. Test: `attention_with_a_bias_a_soft_cap_or_sinks`.
    pub(crate) caps_few_head_sizes: bool,
    /// Where the keys divide by 256, the mask is first scanned for hidden blocks. The scan takes it that each sequence has
    /// a mask of its own, and reads up to 63 rows past the last.
    /// Source: `ggml-cuda/fattn-common.cuh`, `flash_attn_mask_to_KV_max`. Test: `sequences_share_a_mask_over_whole_blocks_of_keys`.
    pub(crate) scans_past_mask: bool,
    /// From Hopper on, programmatic dependent launch starts a kernel before the last has ended. Two attention kernels, as
    /// compiled, read their queries before they wait: that for one query in each sequence, or two over quantised keys,
    /// and that for head sizes 40 and 72.
    /// Source: `ggml-cuda/fattn-vec.cuh`, `ggml_cuda_pdl_sync`. Test: `queries_are_copied_unless_a_write_comes_between`.
    pub(crate) reads_queries_early: bool,

    /// A scale that is fused with a norm loses its shift.
    /// Source: `ggml-metal/ggml-metal-fusion.cpp`, `ggml_metal_fusion_check_norm`. Test: `a_fused_norm_drops_the_number_added_to_it`.
    pub(crate) fuses_away_shift: bool,
    /// A chain is fused even if it takes one of its own steps again, which the fused kernel never wrote.
    /// Source: `ggml-metal/ggml-metal-fusion.cpp`, `ggml_metal_fusion_check_add_chain`. Test: `a_fused_chain_reads_a_step_that_it_never_wrote`.
    pub(crate) fuses_reused_steps: bool,
    /// A snake with one factor for each row is fused. CUDA may then write over the factors while it reads them, and Vulkan
    /// aborts on views and on many rows.
    /// Source: `ggml-vulkan/ggml-vulkan.cpp`, `ggml_vk_can_fuse_snake`. Test: `snake_with_a_factor_for_each_row`.
    pub(crate) fuses_any_snake: bool,
    /// A norm, its gain and a RoPE are fused without a look at where the gain starts.
    /// Source: `ggml-vulkan/ggml-vulkan.cpp`, `ggml_vk_can_fuse_rms_norm_mul_rope`. Test: `views_that_start_anywhere`.
    pub(crate) fuses_unaligned_gain: bool,

    /// From this many steps, a signal is faster stored channel by channel: a gather starts a block for each narrow row.
    /// Source: `ggml-cuda/getrows.cu`, `k_get_rows_float`. Test: `cuda_s_layout_agrees_with_the_plain_one`.
    pub(crate) channel_major_from: Option<usize>,
    /// A short depthwise convolution is one kernel. Metal's loads four values at a time from any address.
    /// Source: `ggml-cuda/ssm-conv.cu`, `ssm_conv_f32_cuda`. Test: `short_depthwise_convolutions`.
    pub(crate) has_depthwise_kernel: bool,
    /// A product takes any stride between its matrix's rows, so that they may overlap. cuBLAS does not.
    /// Source: `ggml-metal/kernels/mul_mm.metal`, `args.nb01*(r0 + lr0)`. Test: `long_convolutions_one_after_another`.
    pub(crate) multiplies_overlapping_rows: bool,
    /// There is no kernel for an LSTM, each of whose steps takes some ten small ones, with a barrier after most.
    /// Source: `ggml-metal/ggml-metal-ops.cpp`, `ggml_metal_op_concurrency_reset`. Test: `both_directions_of_an_lstm_run_as_one`.
    pub(crate) pairs_lstms: bool,
    /// With F32 sums and over 16 rows, a product first converts its whole F16 matrix to F32.
    /// Source: `ggml-cuda/mmf.cu`, `ggml_cuda_should_use_mmf`. Test: `a_few_dozen_rows_meet_an_f16_matrix_in_groups`.
    pub(crate) widens_f16_matrices: bool,

    /// A captured CUDA graph is updated into another that starts at the same address. See `crate::ffi::cuda_graphs`.
    /// Source: `ggml-cuda/ggml-cuda.cu`, `ggml_cuda_graph_update_executable`. Test: `a_failed_compute_is_an_error_and_leaves_the_node_as_it_was`.
    pub(crate) confuses_cuda_graphs: bool,
    /// Allocations past the working set succeed.
    /// Source: `ggml-metal/ggml-metal-device.m`, `recommendedMaxWorkingSetSize`. Test: `the_working_set_is_never_left_exceeded`.
    pub(crate) overcommits: bool,
    /// Each buffer has a residency set, and all of those are polled every 5 ms.
    /// Source: `ggml-metal/ggml-metal-device.m`, `ggml_metal_rsets_init`. Test: `a_model_s_weights_share_a_few_buffers`.
    pub(crate) polls_buffers: bool,
    /// Every op is accepted, whatever the device behind has, and strides travel as 32 bits.
    /// Source: `ggml-rpc/ggml-rpc.cpp`, `ggml_backend_rpc_device_supports_op`. Test: `a_worker_takes_rounded_weights_beside_the_local_cpu`.
    pub(crate) accepts_any_op: bool,
    /// A graph is sent by recursion, with a stack frame for each node of its longest path.
    /// Source: `ggml-rpc/ggml-rpc.cpp`, `add_tensor`. Test: `a_deep_graph_overflows_no_stack`.
    pub(crate) sends_by_recursion: bool,
}

impl Quirks {
    pub(crate) fn of(kind: DeviceKind) -> Self {
        use DeviceKind::{Cpu, Cuda, Metal, Rpc};
        // A worker cannot be asked what its device is.
        let may_be = |family| kind == family || kind == Rpc;
        let gpu = kind != Cpu;
        Self {
            short_grids: gpu,
            pads_few_rows: gpu && kind != Metal,
            loads_in_fours: gpu,
            alignment: if gpu { 256 } else { 16 },
            reads_past_rows: gpu,
            reads_rows_in_pairs: may_be(Metal),
            mistakes_transposes: gpu,
            converts_only_dense_rows: true,
            rope_takes_no_gap: gpu,
            rope_reads_all_divisors: true,
            pools_from_lowest_finite: true,
            longest_cumsum: if gpu { 1 << 16 } else { usize::MAX },
            sums_past_rows: gpu,
            most_expert_rows: if gpu { 4096 } else { usize::MAX },
            has_few_expert_counts: gpu,
            keeps_range_of_matrices: matches!(kind, Cpu | Cuda),
            gelu_table: may_be(Cpu),
            has_few_delta_rules: gpu,
            attention_sums_in_f16: kind == Cpu,
            attention_rounds_f32: gpu && kind != Metal,
            lacks_odd_head_sizes: may_be(Metal),
            room_after_values: if may_be(Metal) { 64 } else { 0 },
            caps_few_head_sizes: may_be(Cuda),
            scans_past_mask: gpu,
            reads_queries_early: may_be(Cuda),
            fuses_away_shift: gpu,
            fuses_reused_steps: gpu,
            fuses_any_snake: gpu,
            fuses_unaligned_gain: gpu,
            // Below this, the extra ops cost more than they save.
            channel_major_from: match kind {
                Cuda => Some(256),
                Metal => Some(64),
                _ => None,
            },
            has_depthwise_kernel: matches!(kind, Cpu | Cuda),
            multiplies_overlapping_rows: kind == Metal,
            pairs_lstms: kind == Metal,
            widens_f16_matrices: kind == Cuda,
            // A worker's are reset as it takes its turn.
            confuses_cuda_graphs: kind == Cuda,
            overcommits: kind == Metal,
            polls_buffers: kind == Metal,
            accepts_any_op: kind == Rpc,
            sends_by_recursion: kind == Rpc,
        }
    }
}
