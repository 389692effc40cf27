// The positions of each row's `k` largest values, largest first, with no sort of the row.
//
// A value and its position make one key, so no two are equal: a NaN ranks highest, and the first of equal values wins.
// Each block keeps the best `k` of its part of a row, and further launches do the same with what was kept.
#pragma once

#include "launch.cuh"

namespace ggml_rs::ranking {

constexpr int THREADS = 256;
constexpr int THREAD_KEYS = 16;
constexpr int BLOCK_KEYS = THREADS * THREAD_KEYS;
constexpr int MAX_K = THREADS;
constexpr int MAX_WIDTH = 1 << 24; // positions are given as floats

using Key = unsigned long long; // zero for none

struct Problem {
    Rows x;
    float *result; // [rows, k]
    int rows, width, k;
    const Key *keys; // [rows, width], in place of `x` after the first launch
    Key *kept; // [rows, k, parts]; null in the last launch
};

static __device__ __forceinline__ Key key_of(float value, int position) {
    const uint32_t bits = __float_as_uint(value), magnitude = bits & 0x7fffffffu;
    const uint32_t order = magnitude > 0x7f800000u ? ~0u : bits >> 31 ? 0x80000000u - magnitude : 0x80000000u + magnitude;
    return Key(order) << 32 | ~uint32_t(position);
}

static __device__ __forceinline__ int count_above(const Key *keys, int count, Key own) {
    int above = 0;
#pragma unroll 8
    for (int at = 0; at < count; at++) {
        above += keys[at] > own;
    }
    return above;
}

// The grid is rows by parts.
static __global__ void __launch_bounds__(THREADS) keep_best(const Problem p) {
    __shared__ Key maxima[THREADS], candidates[MAX_K * THREAD_KEYS], least;
    __shared__ int count;
    const int64_t row = blockIdx.x;
    ggml_cuda_pdl_lc();
    ggml_cuda_pdl_sync();

    Key own[THREAD_KEYS], best = 0;
    const auto load = [&](auto key_at) {
#pragma unroll
        for (int turn = 0; turn < THREAD_KEYS; turn++) {
            const int at = blockIdx.y * BLOCK_KEYS + turn * THREADS + threadIdx.x;
            const Key key = key_at(min(at, p.width - 1));
            own[turn] = at < p.width ? key : 0;
            best = max(best, own[turn]);
        }
    };
    if (p.keys) {
        load([&](int at) { return __ldcg(p.keys + row * p.width + at); });
    } else {
        load([&](int at) { return key_of(__ldcg(p.x.data + row * p.x.stride + at), at); });
    }
    maxima[threadIdx.x] = best;
    if (threadIdx.x == 0) {
        least = 1;
        count = 0;
    }
    __syncthreads();

    // At least `k` keys reach the `k`th of the threads' maxima, and only `k` threads have any that do.
    if (best && count_above(maxima, THREADS, best) == p.k - 1) {
        least = best;
    }
    __syncthreads();
#pragma unroll
    for (int turn = 0; turn < THREAD_KEYS; turn++) {
        if (own[turn] >= least) {
            candidates[atomicAdd(&count, 1)] = own[turn];
        }
    }
    __syncthreads();

    for (int at = threadIdx.x; at < max(count, p.k); at += THREADS) {
        const Key key = at < count ? candidates[at] : 0;
        const int rank = key ? count_above(candidates, count, key) : at;
        if (rank < p.k && p.kept) {
            p.kept[(row * p.k + rank) * gridDim.y + blockIdx.y] = key; // so the best go to different threads
        } else if (rank < p.k) {
            p.result[row * p.k + rank] = ~uint32_t(key);
        }
    }
}

static void launch(Problem p, ggml_backend_cuda_context &context) {
    const int parts = divide_up(p.width, BLOCK_KEYS);
    ggml_cuda_pool_alloc<Key> kept(context.pool());
    p.kept = parts > 1 ? kept.alloc(size_t(p.rows) * p.k * parts) : nullptr;
    launch_early<keep_best>(context, dim3(p.rows, parts), THREADS, 0, p);
    if (parts > 1) {
        p.keys = p.kept;
        p.width = p.k * parts;
        launch(p, context);
    }
}

} // namespace ggml_rs::ranking
