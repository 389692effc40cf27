// A convolution of `[time, channels]` with its bias, residual and snake, as an implicit product on tensor cores.
//
// A block owns a tile of steps by outputs, and goes through the channels 32 at a time, and for those through the taps.
// Taps that lie close together share one window of the input in shared memory. Operands are rounded to TF32, as in
// cuBLAS, and sums are in F32.
#pragma once

#include "launch.cuh"

namespace ggml_rs::convolution {

constexpr int DEPTH = 32; // values in each row of shared memory
constexpr int ROW_BYTES = DEPTH * sizeof(float);
constexpr int MAX_HALO = 56; // steps that a window has beyond its tile's
constexpr int MAX_OUTPUTS = 1 << 20; // for the grid
constexpr int FEW_OUTPUTS = 8; // as a waveform has; they leave time to multiply what rounding leaves over too

struct Problem {
    const float *kernel; // [outputs, taps, channels]
    Rows x, bias, residual; // the last two may be null
    const float *alpha, *inverse; // null for no snake
    float *result;
    int given, steps, channels, outputs; // the steps of the input, and of the result
    int taps, stride, dilation, before;
    bool loads_in_fours, stores_in_pairs;
    int window_taps, window_rows, windows; // the taps that share one are all or one; the windows are a ring
};

// A warp has `ACROSS` by `DOWN` squares of 16 outputs by 16 steps, and a block `WARPS_DOWN` by two warps. It keeps
// `STAGES` parts of the kernel, each for one tap and 32 channels.
template <int ACROSS_, int DOWN_, int WARPS_DOWN, int STAGES_> struct Tile {
    static constexpr int ACROSS = ACROSS_, DOWN = DOWN_, STAGES = STAGES_;
    static constexpr int THREADS = 2 * WARPS_DOWN * WARP_SIZE;
    static constexpr int STEPS = 16 * DOWN * WARPS_DOWN, OUTPUTS = 32 * ACROSS;
    static constexpr int STAGE_BYTES = OUTPUTS * ROW_BYTES;
};

#if __CUDA_ARCH__ >= GGML_CUDA_CC_AMPERE

// Where a row has one of its eight pieces of 16 bytes. The swizzle spreads rows over banks.
static __device__ __forceinline__ int place(int row, int piece) {
    return row * ROW_BYTES + (piece ^ (row & 7)) * 16;
}

// Four values to shared memory, of which only the first `count` exist. The others are zero.
template <bool IN_FOURS> static __device__ __forceinline__ void copy_four(uint32_t to, const float *base, uint32_t offset, int count) {
    if constexpr (IN_FOURS) {
        copy_or_zero(to, count > 0 ? base + offset : base, count > 0);
    } else {
#pragma unroll
        for (int at = 0; at < 4; at++) {
            asm volatile("cp.async.ca.shared.global [%0],[%1],4,%2;"
                         ::"r"(to + 4 * at), "l"(at < count ? base + offset + at : base), "r"(at < count ? 4 : 0) : "memory");
        }
    }
}

static __device__ __forceinline__ uint32_t to_tf32(float value) {
    uint32_t rounded;
#if __CUDA_ARCH__ >= GGML_CUDA_CC_HOPPER
    asm("cvt.rn.tf32.f32 %0,%1;" : "=r"(rounded) : "f"(value));
#else
    asm("cvt.rna.tf32.f32 %0,%1;" : "=r"(rounded) : "f"(value));
#endif
    return rounded;
}

static __device__ __forceinline__ void load_rounded(uint32_t (&to)[4], const char *row) {
    load_fragments(to, row);
#pragma unroll
    for (int at = 0; at < 4; at++) {
        to[at] = to_tf32(__uint_as_float(to[at]));
    }
}

static __device__ __forceinline__ void multiply(float (&c)[4], const uint32_t (&a)[4], const uint32_t *b) {
    asm("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 {%0,%1,%2,%3},{%4,%5,%6,%7},{%8,%9},{%0,%1,%2,%3};"
        : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3]) : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
}

// Fragments as the sum of a high and a low part. An infinity or a NaN is only in `whole`, which is otherwise `high`.
struct TwoParts {
    uint32_t whole[4], high[4], low[4];

    __device__ __forceinline__ explicit TwoParts(const char *row) {
        load_fragments(whole, row);
#pragma unroll
        for (int at = 0; at < 4; at++) {
            const float value = __uint_as_float(whole[at]), rounded = __uint_as_float(whole[at] = to_tf32(value));
            high[at] = isfinite(rounded) ? whole[at] : 0;
            low[at] = isfinite(rounded) ? __float_as_uint(value - rounded) : 0;
        }
    }
};

#endif // __CUDA_ARCH__ >= GGML_CUDA_CC_AMPERE

// The grid is tiles of steps by tiles of outputs.
template <typename T, bool IN_FOURS> static __global__ void __launch_bounds__(T::THREADS, 2) convolve(const Problem p) {
#if __CUDA_ARCH__ >= GGML_CUDA_CC_AMPERE
    extern __shared__ __align__(128) char stages[];
    const int lane = threadIdx.x % WARP_SIZE, warp = threadIdx.x / WARP_SIZE;
    const int first_step = blockIdx.x * T::STEPS, first_output = blockIdx.y * T::OUTPUTS;
    const int warp_step = warp / 2 * 16 * T::DOWN, warp_output = warp % 2 * 16 * T::ACROSS;

    char *windows = stages + T::STAGES * T::STAGE_BYTES;
    const int window_bytes = p.window_rows * ROW_BYTES;

    // Where the loads are, or the products.
    struct Cursor {
        int stage = 0, window = 0, tap = 0, channel = 0;
    };
    const auto advance = [&](Cursor &at) {
        at.stage = at.stage + 1 == T::STAGES ? 0 : at.stage + 1;
        if (++at.tap == p.taps) {
            at.tap = 0;
            at.channel += DEPTH;
        }
        if (at.tap == 0 || p.window_taps == 1) {
            at.window = at.window + 1 == p.windows ? 0 : at.window + 1;
        }
    };
    auto request = [&, next = Cursor{}]() mutable {
        constexpr int ROWS_AT_ONCE = T::THREADS / 8;
        const int row = threadIdx.x / 8, channel = next.channel + threadIdx.x % 8 * 4, left = p.channels - channel;
        if (next.channel < p.channels) {
            if (next.tap == 0 || p.window_taps == 1) {
                const uint32_t to = shared_address(windows) + next.window * window_bytes + place(row, threadIdx.x % 8);
#pragma unroll
                for (int at = 0; at < T::STEPS + MAX_HALO; at += ROWS_AT_ONCE) {
                    const uint32_t step = uint32_t(first_step + row + at) * p.stride + next.tap * p.dilation - p.before;
                    if (at < T::STEPS || row + at < p.window_rows) {
                        copy_four<IN_FOURS>(to + place(at, 0), p.x.data, step * uint32_t(p.x.stride) + channel, step < uint32_t(p.given) ? left : 0);
                    }
                }
            }
            const uint32_t to = shared_address(stages) + next.stage * T::STAGE_BYTES + place(row, threadIdx.x % 8);
#pragma unroll
            for (int at = 0; at < T::OUTPUTS; at += ROWS_AT_ONCE) {
                const uint32_t output = first_output + row + at;
                copy_four<IN_FOURS>(to + place(at, 0), p.kernel, (output * p.taps + next.tap) * p.channels + channel, output < uint32_t(p.outputs) ? left : 0);
            }
        }
        asm volatile("cp.async.commit_group;" ::: "memory");
        advance(next);
    };
    ggml_cuda_pdl_sync();
#pragma unroll 1
    for (int stage = 0; stage < T::STAGES - 1; stage++) {
        request();
    }

    float sums[T::DOWN][2 * T::ACROSS][4] = {};
#pragma unroll 1
    for (Cursor now; now.channel < p.channels; advance(now)) {
        asm volatile("cp.async.wait_group %0;" ::"n"(T::STAGES - 2) : "memory");
        __syncthreads();
        request();
        const char *stage = stages + now.stage * T::STAGE_BYTES, *window = windows + now.window * window_bytes;
        const int own_step = warp_step + lane % 16 + (p.window_taps == 1 ? 0 : now.tap * p.dilation);
        const auto of_steps = [&](int piece) { return window + place(own_step, piece + lane / 16); };
        const auto of_outputs = [&](int piece) { return stage + place(warp_output + lane / 16 * 8 + lane % 8, piece + lane / 8 % 2); };
        if (T::DOWN * T::ACROSS == 1 && p.outputs <= FEW_OUTPUTS) {
#pragma unroll
            for (int piece = 0; piece < 8 && warp_output == 0; piece += 2) {
                const TwoParts a(of_steps(piece)), b(of_outputs(piece));
                multiply(sums[0][0], a.low, b.high);
                multiply(sums[0][0], a.high, b.low);
                multiply(sums[0][0], a.whole, b.whole);
            }
            continue;
        }
#pragma unroll
        for (int piece = 0; piece < 8; piece += 2) {
            uint32_t a[T::DOWN][4];
#pragma unroll
            for (int down = 0; down < T::DOWN; down++) {
                load_rounded(a[down], of_steps(piece) + place(16 * down, 0));
            }
#pragma unroll
            for (int across = 0; across < T::ACROSS; across++) {
                uint32_t b[4];
                load_rounded(b, of_outputs(piece) + place(16 * across, 0));
#pragma unroll
                for (int at = 0; at < 2 * T::DOWN; at++) {
                    multiply(sums[at / 2][2 * across + at % 2], a[at / 2], b + at % 2 * 2);
                }
            }
        }
    }
    ggml_cuda_pdl_lc();

    // All loads come before the first store, which could otherwise hold them up.
    const auto for_each_pair = [&](auto work) {
#pragma unroll
        for (int at = 0; at < 4 * T::DOWN * T::ACROSS; at++) {
            const int eight = at / (2 * T::ACROSS), across = at % (2 * T::ACROSS);
            const int step = first_step + warp_step + 8 * eight + lane / 4, output = first_output + warp_output + 8 * across + lane % 4 * 2;
            if (step < p.steps && output < p.outputs) {
                work(sums[eight / 2][across] + eight % 2 * 2, step, output);
            }
        }
    };
    // Through the L1 cache, as every warp of the grid would otherwise queue for the bias at one slice of the L2.
    const auto add = [&](Rows rows) {
        if (rows.data) {
            for_each_pair([&](float *pair, int step, int output) {
                const float *from = rows.data + step * int(rows.stride) + output;
                pair[0] += __ldca(from);
                pair[1] += output + 1 < p.outputs ? __ldca(from + 1) : 0.0f;
            });
        }
    };
    add(p.bias);
    add(p.residual);
    if (p.alpha) {
        for_each_pair([&](float *pair, int, int output) {
            const int second = min(output + 1, p.outputs - 1);
            pair[0] = snake(pair[0], __ldca(p.alpha + output), __ldca(p.inverse + output));
            pair[1] = snake(pair[1], __ldca(p.alpha + second), __ldca(p.inverse + second));
        });
    }
    for_each_pair([&](float *pair, int step, int output) {
        float *to = p.result + step * p.outputs + output;
        if (p.stores_in_pairs) {
            *reinterpret_cast<float2 *>(to) = {pair[0], pair[1]};
        } else {
            to[0] = pair[0];
            if (output + 1 < p.outputs) {
                to[1] = pair[1];
            }
        }
    });
#else
    GGML_UNUSED(p);
    NO_DEVICE_CODE;
#endif // __CUDA_ARCH__ >= GGML_CUDA_CC_AMPERE
}

template <typename T, bool IN_FOURS = true> static void launch_tiles(Problem p, ggml_backend_cuda_context &context) {
    const int halo = (p.taps - 1) * p.dilation;
    p.window_taps = p.stride == 1 && halo <= MAX_HALO ? p.taps : 1;
    p.window_rows = T::STEPS + (p.window_taps > 1 ? GGML_PAD(halo, 8) : 0);
    p.windows = 1 + divide_up(T::STAGES - 1, p.window_taps);
    const dim3 grid(divide_up(p.steps, T::STEPS), divide_up(p.outputs, T::OUTPUTS));
    launch_early<convolve<T, IN_FOURS>>(context, grid, T::THREADS, T::STAGES * T::STAGE_BYTES + p.windows * p.window_rows * ROW_BYTES, p);
}

// Every tile sums in the same order.
static void launch(Problem p, ggml_backend_cuda_context &context) {
    using Small = Tile<1, 1, 2, 6>;
    using Medium = Tile<2, 2, 2, 4>;
    using Large = Tile<3, 2, 4, 3>;
    const auto blocks_each = [&](auto tile) { return float(divide_up(p.steps, tile.STEPS)) * divide_up(p.outputs, tile.OUTPUTS) / card(context).nsm; };
    const auto fitting = !p.loads_in_fours                                                  ? launch_tiles<Tile<1, 1, 4, 4>, false>
                         : p.outputs <= Small::OUTPUTS || blocks_each(Medium{}) < 0.75f    ? launch_tiles<Small>
                         : p.outputs % Large::OUTPUTS == 0 && blocks_each(Large{}) > 1.5f ? launch_tiles<Large>
                                                                                          : launch_tiles<Medium>;
    fitting(p, context);
}

} // namespace ggml_rs::convolution
