// Each channel of `[time, channels]` by itself: a norm over time, a scale, a shift, and a leaky ReLU or a snake.
//
// A lane has one channel, and the grid is runs of rows by runs of channels.
#pragma once

#include "launch.cuh"

namespace ggml_rs::channels {

constexpr int WARPS = 8;
constexpr int LANE_ROWS = 8; // that a lane loads at once
constexpr int BLOCK_ROWS = WARPS * LANE_ROWS;
constexpr int MAX_PARTS = WARPS * LANE_ROWS; // of the rows, whose moments are found apart
constexpr int MAX_CHANNELS = 1 << 20; // for the grid

// Of some values, with `squares` about their mean. They are merged as by Chan, Golub and LeVeque, so nothing cancels.
struct alignas(16) Moments {
    float count, mean, squares;

    __device__ __forceinline__ void merge(Moments other) {
        const float share = other.count / fmaxf(count + other.count, 1.0f), gap = other.mean - mean;
        *this = {count + other.count, mean + gap * share, squares + other.squares + (gap * count) * (gap * share)};
    }
};

struct Problem {
    Rows x;
    const float *scale, *shift, *alpha, *inverse; // may be null
    float *result;
    int rows, channels;
    bool has_norm;
    float eps, slope;
    int parts;
    Moments *partials; // [parts, channels]
};

// Those of all warps, in order.
static __device__ __forceinline__ Moments merge_warps(Moments own) {
    __shared__ Moments of_warps[WARPS][WARP_SIZE];
    of_warps[threadIdx.x / WARP_SIZE][threadIdx.x % WARP_SIZE] = own;
    __syncthreads();
    Moments all = {};
#pragma unroll
    for (int warp = 0; warp < WARPS; warp++) {
        all.merge(of_warps[warp][threadIdx.x % WARP_SIZE]);
    }
    return all;
}

// Gives `work` each run of a lane's rows: the first, how many there are, and their values.
template <typename Work> static __device__ __forceinline__ void for_each_run(const Problem &p, int channel, Work work) {
    for (int64_t first = blockIdx.x * BLOCK_ROWS + threadIdx.x / WARP_SIZE * LANE_ROWS; first < p.rows; first += gridDim.x * BLOCK_ROWS) {
        const int count = min(LANE_ROWS, p.rows - int(first));
        float x[LANE_ROWS];
#pragma unroll
        for (int at = 0; at < LANE_ROWS; at++) {
            x[at] = at < count ? __ldcg(p.x.data + (int(first) + at) * int(p.x.stride) + channel) : 0.0f;
        }
        work(first, count, x);
    }
}

static __global__ void __launch_bounds__(WARPS * WARP_SIZE) find_moments(const Problem p) {
    const int channel = blockIdx.y * WARP_SIZE + threadIdx.x % WARP_SIZE;
    ggml_cuda_pdl_lc();
    ggml_cuda_pdl_sync();
    Moments own = {};
    for_each_run(p, min(channel, p.channels - 1), [&](int64_t, int count, const float *x) {
        // Distances from the first are exact where values lie close together.
        float sum = 0.0f, squares = 0.0f;
#pragma unroll
        for (int at = 0; at < LANE_ROWS; at++) {
            sum += at < count ? x[at] - x[0] : 0.0f;
        }
        const float mean = x[0] + sum / count;
#pragma unroll
        for (int at = 0; at < LANE_ROWS; at++) {
            squares += at < count ? (x[at] - mean) * (x[at] - mean) : 0.0f;
        }
        own.merge({float(count), mean, squares});
    });
    const Moments all = merge_warps(own);
    if (threadIdx.x < WARP_SIZE && channel < p.channels) {
        p.partials[blockIdx.x * p.channels + channel] = all;
    }
}

static __global__ void __launch_bounds__(WARPS * WARP_SIZE) transform(const Problem p) {
    const int wanted = blockIdx.y * WARP_SIZE + threadIdx.x % WARP_SIZE, channel = min(wanted, p.channels - 1);
    ggml_cuda_pdl_lc();
    ggml_cuda_pdl_sync();
    const auto of = [&](const float *row, float otherwise) { return row ? __ldca(row + channel) : otherwise; };
    const float scale = of(p.scale, 1.0f), shift = of(p.shift, 0.0f), alpha = of(p.alpha, 0.0f), inverse = of(p.inverse, 0.0f);
    float mean = 0.0f, evening = 1.0f;
    if (p.has_norm) {
        float4 parts[MAX_PARTS / WARPS];
#pragma unroll
        for (int at = 0; at < MAX_PARTS / WARPS; at++) {
            const int part = at * WARPS + threadIdx.x / WARP_SIZE;
            parts[at] = part < p.parts ? __ldcg(reinterpret_cast<const float4 *>(p.partials + part * p.channels + channel)) : float4{};
        }
        Moments own = {};
#pragma unroll
        for (int at = 0; at < MAX_PARTS / WARPS; at++) {
            own.merge({parts[at].x, parts[at].y, parts[at].z});
        }
        const Moments all = merge_warps(own);
        mean = all.mean;
        evening = rsqrtf(all.squares / p.rows + p.eps);
    }
    for_each_run(p, channel, [&](int64_t first, int count, const float *x) {
#pragma unroll
        for (int at = 0; at < LANE_ROWS; at++) {
            const float y = (x[at] - mean) * evening * scale + shift;
            if (at < count && wanted < p.channels) {
                p.result[(first + at) * p.channels + channel] = p.alpha ? snake(y, alpha, inverse) : y < 0.0f ? y * p.slope : y;
            }
        }
    });
}

// Chooses `parts` and `partials`.
static void launch(Problem p, ggml_backend_cuda_context &context) {
    const int down = divide_up(p.rows, BLOCK_ROWS), across = divide_up(p.channels, WARP_SIZE);
    ggml_cuda_pool_alloc<Moments> partials(context.pool());
    if (p.has_norm) {
        p.parts = std::min(down, MAX_PARTS);
        p.partials = partials.alloc(size_t(p.parts) * p.channels);
        launch_early<find_moments>(context, dim3(p.parts, across), WARPS * WARP_SIZE, 0, p);
    }
    launch_early<transform>(context, dim3(std::min(down, divide_up(4 * card(context).nsm, across)), across), WARPS * WARP_SIZE, 0, p);
}

} // namespace ggml_rs::channels
