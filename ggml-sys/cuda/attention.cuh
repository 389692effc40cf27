// Attention of a few queries over an F16 cache, with the RoPE and the write to the cache that come before it.
//
// A block takes one query, up to eight heads that share a key head, and one split of the keys. The heads are the rows
// of a tensor core's product, and keys and values go straight from memory to its operands. If there are several
// splits, a second kernel joins them in order.
#pragma once

#include "launch.cuh"

#include <cfloat>

namespace ggml_rs::attention {

constexpr int WARPS = 4;
constexpr int THREADS = WARPS * WARP_SIZE;
constexpr int WARP_KEYS = 16;
constexpr int BLOCK_KEYS = WARPS * WARP_KEYS;
constexpr int BLOCK_HEADS = 8;
constexpr int MAX_SPLITS = 32;
constexpr int MAX_TOKENS = WARP_SIZE;

// `[tokens, heads, size]`. The strides count values.
struct Heads {
    const float *data;
    int64_t token_stride, head_stride;

    __device__ const float *at(int token, int head) const { return data + token * token_stride + head * head_stride; }
};

struct Rope {
    const int *positions; // one for each token; null for no rotation
    const float *divisors; // may be null
    int dims;
    bool pairs_halves;
    float log2_ratio; // of one pair's frequency to the one before
    float position_scale, gain;
};

struct Problem {
    Heads q;
    half *keys, *values; // [rows, kv_heads, size]
    int64_t row_stride; // of both, in values
    int first_row, sequence_rows, length; // sequence `s` sees `length` rows from `first_row + s * sequence_rows`
    const half *mask; // zero where a key is seen; may be null
    int64_t mask_sequence_stride, mask_query_stride;
    Heads new_keys, new_values;
    const int *new_rows; // one for each token, all distinct; null if nothing is written
    Rope rope;
    bool rotates_new_keys;
    bool has_early_inputs; // whether no kernel writes the mask, the new rows, the positions or the divisors
    int tokens, queries, heads, kv_heads, size; // `queries` in each sequence
    float scale;
    float *result;
    int split_keys;
    float *partials; // [tokens, heads, splits], each of `size` sums, their largest score and their total weight
};

#if __CUDA_ARCH__ >= GGML_CUDA_CC_AMPERE

// Two values of a head, and how fast they turn.
struct Pair {
    const Rope &rope;
    int first, second;
    float frequency, divisor;
    bool turns;

    __device__ Pair(const Rope &rope, int pair) : rope(rope), turns(rope.positions && 2 * pair < rope.dims) {
        first = turns && rope.pairs_halves ? pair : 2 * pair;
        second = first + (turns && rope.pairs_halves ? rope.dims / 2 : 1);
        frequency = exp2f(pair * rope.log2_ratio);
        divisor = turns && rope.divisors ? __ldcg(rope.divisors + pair) : 1.0f;
    }

    // Its cosine and sine.
    __device__ float2 angle(int position) const {
        float cosine, sine;
        sincospif(position * frequency / divisor * rope.position_scale * 0.318309886f, &sine, &cosine); // unlike fast math's `sinf`, exact for large angles
        return {cosine * rope.gain, sine * rope.gain};
    }

    __device__ float2 load(const float *head) const { return {__ldcg(head + first), __ldcg(head + second)}; }

    __device__ float2 turn(float2 x, float2 angle) const {
        return turns ? float2{x.x * angle.x - x.y * angle.y, x.x * angle.y + x.y * angle.x} : x;
    }

    __device__ void store(half *head, float2 x) const {
        head[first] = __float2half(x.x);
        head[second] = __float2half(x.y);
    }
};

// Writes the new rows of the `wanted` tokens. A lane has one token's row and position. Blocks that write one row write
// the same bits.
template <int SIZE>
static __device__ __forceinline__ void append(const Problem &p, const Pair &pair, int kv_head, unsigned wanted, int own_row, int own_position) {
    for (int turn = 0; wanted; wanted &= wanted - 1, turn++) {
        const int token = __ffs(wanted) - 1, position = __shfl_sync(~0u, own_position, token);
        const int64_t at = __shfl_sync(~0u, own_row, token) * p.row_stride + kv_head * SIZE;
        // Each thread takes one pair of a token's values.
        if (turn % (2 * THREADS / SIZE) == threadIdx.x / (SIZE / 2)) {
            const float2 key = pair.load(p.new_keys.at(token, kv_head));
            const float2 value = pair.load(p.new_values.at(token, kv_head));
            const float2 turned = pair.turn(key, pair.angle(position));
            pair.store(p.keys + at, p.rotates_new_keys ? turned : key);
            pair.store(p.values + at, value);
        }
    }
}

// Adds `a @ b` to `upper`, for rows 0 to 7, and to `lower`.
static __device__ __forceinline__ void multiply(float2 &upper, float2 &lower, uint4 a, uint32_t b0, uint32_t b1) {
    asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0,%1,%2,%3},{%4,%5,%6,%7},{%8,%9},{%0,%1,%2,%3};"
        : "+f"(upper.x), "+f"(upper.y), "+f"(lower.x), "+f"(lower.y)
        : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b0), "r"(b1));
}

static __device__ __forceinline__ uint32_t word(uint4 words, int at) {
    return at == 0 ? words.x : at == 1 ? words.y : at == 2 ? words.z : words.w;
}

// A weighted sum whose weights are `2^(score - top)`.
struct Softmax {
    float sum = 0.0f, top = -FLT_MAX, total = 0.0f;

    template <int COUNT> static __device__ __forceinline__ Softmax of(const Softmax (&parts)[COUNT]) {
        Softmax all;
#pragma unroll
        for (int at = 0; at < COUNT; at++) {
            all.top = fmaxf(all.top, parts[at].top);
        }
#pragma unroll
        for (int at = 0; at < COUNT; at++) {
            const float weight = exp2f(parts[at].top - all.top);
            all.sum += parts[at].sum * weight;
            all.total += parts[at].total * weight;
        }
        return all;
    }
};

#endif // __CUDA_ARCH__ >= GGML_CUDA_CC_AMPERE

// The grid is splits by groups of heads by tokens.
template <int SIZE> static __global__ void __launch_bounds__(THREADS, 2) attend(const __grid_constant__ Problem p) {
#if __CUDA_ARCH__ >= GGML_CUDA_CC_AMPERE
    // A query's high and low parts are rows `head` and `head + 8` of the product. The padding spreads rows over banks.
    __shared__ alignas(16) half query[2][BLOCK_HEADS][SIZE + 32];
    __shared__ float warp_sums[WARPS][BLOCK_HEADS][SIZE + 1];
    __shared__ float2 warp_weights[WARPS][BLOCK_HEADS];

    const int warp = threadIdx.x / WARP_SIZE;
    const int quad = threadIdx.x % WARP_SIZE / 4;
    const int in_quad = threadIdx.x % 4;
    const int token = blockIdx.z;
    const int kv_head = blockIdx.y % p.kv_heads;
    const int sharing = p.heads / p.kv_heads;
    const int skipped_heads = blockIdx.y / p.kv_heads * BLOCK_HEADS;
    const int first_head = kv_head * sharing + skipped_heads;
    const int heads = min(BLOCK_HEADS, sharing - skipped_heads);
    const int first_key = blockIdx.x * p.split_keys;
    const int keys = min(p.split_keys, p.length - first_key);
    const int first_row = p.first_row + token / p.queries * p.sequence_rows + first_key;
    const auto head_in = [&](const half *cache, int key) { return cache + (first_row + key) * p.row_stride + kv_head * SIZE; };

    // The cache may still be being written, so it is only brought nearer.
    for (int key = threadIdx.x / 2; key < min(keys, 4 * BLOCK_KEYS); key += THREADS / 2) {
        prefetch(head_in(p.keys, key) + threadIdx.x % 2 * SIZE / 2);
        prefetch(head_in(p.values, key) + threadIdx.x % 2 * SIZE / 2);
    }
    if (!p.has_early_inputs) {
        ggml_cuda_pdl_sync();
    }

    // A lane has the scores of four of its warp's keys, for head `quad`.
    const auto own_key = [&](int start, int at) { return start + at / 2 * 8 + 2 * in_quad + at % 2; };
    const int64_t mask_row = token / p.queries * p.mask_sequence_stride + token % p.queries * p.mask_query_stride + first_key;
    half marks[4];
    const auto load_marks = [&](int start) {
#pragma unroll
        for (int at = 0; at < 4; at++) {
            const int key = own_key(start, at);
            marks[at] = key >= keys ? half(1.0f) : half(0.0f);
            if (key < keys && p.mask) {
                marks[at] = __ldcg(p.mask + mask_row + key);
            }
        }
    };
    load_marks(warp * WARP_KEYS);

    bool sees[4];
    uint4 k[2][SIZE / 32], v[4][SIZE / 64];
    const auto load_keys = [&](int start) {
        // A product sums its terms in any order, so each lane takes eight values that lie together.
#pragma unroll
        for (int at = 0; at < 2 * SIZE / 32; at++) {
            const half *head = head_in(p.keys, min(start + at % 2 * 8 + quad, keys - 1));
            k[at % 2][at / 2] = __ldcg(reinterpret_cast<const uint4 *>(head) + at / 2 * 4 + in_quad);
        }
#pragma unroll
        for (int at = 0; at < 4 * SIZE / 64; at++) {
            // A hidden value is not read, as zero times NaN would show it.
            const uint4 *head = reinterpret_cast<const uint4 *>(head_in(p.values, own_key(start, at % 4)));
            v[at % 4][at / 4] = sees[at % 4] ? __ldcg(head + at / 4 * 8 + quad) : uint4{};
        }
    };
    const auto sees_any = [&] {
#pragma unroll
        for (int at = 0; at < 4; at++) {
            sees[at] = __half2float(marks[at]) == 0.0f;
        }
        return __any_sync(~0u, sees[0] || sees[1] || sees[2] || sees[3]);
    };

    const int lane = threadIdx.x % WARP_SIZE;
    const int own_row = p.new_rows && lane < p.tokens ? __ldcg(p.new_rows + lane) : -1;
    const int own_position = p.rope.positions && lane < p.tokens ? __ldcg(p.rope.positions + lane) : 0;
    const Pair pair(p.rope, threadIdx.x % (SIZE / 2));
    const float2 angle = pair.angle(__shfl_sync(~0u, own_position, token));
    // A block writes the new rows that it will read, and its share of all.
    const unsigned new_reads = __ballot_sync(~0u, own_row >= first_row && own_row < first_row + keys);
    const unsigned share = p.new_rows && blockIdx.x == 0 ? 1u << token : 0;
    const bool loads_early = sees_any() && !new_reads;
    ggml_cuda_pdl_sync();
    ggml_cuda_pdl_lc();

    constexpr int HEADS_AT_ONCE = THREADS / (SIZE / 2);
    float2 plain[BLOCK_HEADS / HEADS_AT_ONCE];
#pragma unroll
    for (int turn = 0; turn < BLOCK_HEADS / HEADS_AT_ONCE; turn++) {
        const int head = turn * HEADS_AT_ONCE + threadIdx.x / (SIZE / 2);
        plain[turn] = pair.load(p.q.at(token, first_head + min(head, heads - 1)));
    }
    if (loads_early) {
        load_keys(warp * WARP_KEYS);
    }
    append<SIZE>(p, pair, kv_head, new_reads | share, own_row, own_position);
#pragma unroll
    for (int turn = 0; turn < BLOCK_HEADS / HEADS_AT_ONCE; turn++) {
        const int head = turn * HEADS_AT_ONCE + threadIdx.x / (SIZE / 2);
        const float2 turned = pair.turn(plain[turn], angle);
        const float2 x = {turned.x * p.scale, turned.y * p.scale};
        const float2 high = __half22float2(__float22half2_rn(x));
        pair.store(query[0][head], high);
        pair.store(query[1][head], {x.x - high.x, x.y - high.y});
    }
    __syncthreads();

    float top = -FLT_MAX, total = 0.0f;
    float2 sums[SIZE / 64][8] = {};
    for (int start = warp * WARP_KEYS; start < keys; start += BLOCK_KEYS) {
        const bool is_seen = sees_any();
        if (is_seen && (start >= BLOCK_KEYS || !loads_early)) {
            load_keys(start);
        }
        if (start + BLOCK_KEYS < keys) {
            load_marks(start + BLOCK_KEYS);
        }
        if (!is_seen) {
            continue;
        }

        float2 of_high[2] = {}, of_low[2] = {};
#pragma unroll
        for (int part = 0; part < SIZE / 32; part++) {
            const uint4 high = reinterpret_cast<const uint4 *>(query[0][quad])[part * 4 + in_quad];
            const uint4 low = reinterpret_cast<const uint4 *>(query[1][quad])[part * 4 + in_quad];
#pragma unroll
            for (int eight = 0; eight < 2; eight++) {
                multiply(of_high[eight], of_low[eight], {high.x, low.x, high.y, low.y}, k[eight][part].x, k[eight][part].y);
                multiply(of_high[eight], of_low[eight], {high.z, low.z, high.w, low.w}, k[eight][part].z, k[eight][part].w);
            }
        }

        float scores[4], new_top = top;
#pragma unroll
        for (int at = 0; at < 4; at++) {
            const float score = at % 2 ? of_high[at / 2].y + of_low[at / 2].y : of_high[at / 2].x + of_low[at / 2].x;
            scores[at] = sees[at] ? score * 1.44269504f : -INFINITY;
            new_top = fmaxf(new_top, scores[at]);
        }
        new_top = warp_reduce_max<4>(new_top);
        const float decay = exp2f(top - new_top);
        top = new_top;
        total *= decay;
        uint32_t weights[2];
#pragma unroll
        for (int eight = 0; eight < 2; eight++) {
            const half2 two = __floats2half2_rn(exp2f(scores[2 * eight] - top), exp2f(scores[2 * eight + 1] - top));
            total += __low2float(two) + __high2float(two);
            weights[eight] = reinterpret_cast<const uint32_t &>(two);
        }

#pragma unroll
        for (int at = 0; at < SIZE / 8; at++) {
            const auto of_two_keys = [&](int key) {
                return __byte_perm(word(v[key][at / 8], at % 8 / 2), word(v[key + 1][at / 8], at % 8 / 2), at % 2 ? 0x7632 : 0x5410);
            };
            float2 &sum = sums[at / 8][at % 8];
            float2 unused = {};
            sum = {sum.x * decay, sum.y * decay};
            multiply(sum, unused, {weights[0], 0, weights[1], 0}, of_two_keys(0), of_two_keys(2));
        }
    }

#pragma unroll
    for (int at = 0; at < SIZE / 8; at++) {
        float *to = warp_sums[warp][quad] + at / 8 * 64 + 16 * in_quad + at % 8;
        to[0] = sums[at / 8][at % 8].x;
        to[8] = sums[at / 8][at % 8].y;
    }
    total = warp_reduce_sum<4>(total);
    if (in_quad == 0) {
        warp_weights[warp][quad] = {top, total};
    }
    __syncthreads();

    // A warp joins the warps' sums of one head at a time.
#pragma unroll
    for (int head = warp; head < BLOCK_HEADS; head += WARPS) {
        if (head >= heads) {
            break;
        }
        Softmax parts[WARPS];
#pragma unroll
        for (int other = 0; other < WARPS; other++) {
            parts[other] = {0.0f, warp_weights[other][head].x, warp_weights[other][head].y};
        }
        const int64_t row = int64_t(token) * p.heads + first_head + head;
        float *to = gridDim.x == 1 ? p.result + row * SIZE : p.partials + (row * gridDim.x + blockIdx.x) * (SIZE + 2);
        Softmax all;
#pragma unroll
        for (int value = 0; value < SIZE; value += WARP_SIZE) {
#pragma unroll
            for (int other = 0; other < WARPS; other++) {
                parts[other].sum = warp_sums[other][head][value + lane];
            }
            all = Softmax::of(parts);
            to[value + lane] = gridDim.x == 1 ? all.sum / all.total : all.sum;
        }
        if (gridDim.x > 1 && lane == 0) {
            to[SIZE] = all.top;
            to[SIZE + 1] = all.total;
        }
    }
#else
    GGML_UNUSED(p);
    NO_DEVICE_CODE;
#endif // __CUDA_ARCH__ >= GGML_CUDA_CC_AMPERE
}

// A block for each head of each token, and a thread for each of its values.
template <int SIZE, int MOST> static __global__ void __launch_bounds__(SIZE, 1) join_splits(const float *partials, int splits, float *result) {
#if __CUDA_ARCH__ >= GGML_CUDA_CC_AMPERE
    partials += int64_t(blockIdx.x) * splits * (SIZE + 2);
    ggml_cuda_pdl_lc();
    ggml_cuda_pdl_sync();
    Softmax parts[MOST];
#pragma unroll
    for (int at = 0; at < MOST; at++) {
        if (at < splits) {
            const float *partial = partials + at * (SIZE + 2);
            parts[at] = {__ldcg(partial + threadIdx.x), __ldcg(partial + SIZE), __ldcg(partial + SIZE + 1)};
        }
    }
    const Softmax all = Softmax::of(parts);
    result[int64_t(blockIdx.x) * SIZE + threadIdx.x] = all.sum / all.total;
#else
    GGML_UNUSED_VARS(partials, splits, result);
    NO_DEVICE_CODE;
#endif // __CUDA_ARCH__ >= GGML_CUDA_CC_AMPERE
}

// Chooses `split_keys` and `partials`.
template <int SIZE> static void launch(Problem p, ggml_backend_cuda_context &context) {
    const int groups = p.kv_heads * divide_up(p.heads / p.kv_heads, BLOCK_HEADS);
    const int wanted = std::clamp(2 * card(context).nsm / (groups * p.tokens), 1, MAX_SPLITS);
    p.split_keys = GGML_PAD(divide_up(p.length, wanted), BLOCK_KEYS);
    const int splits = divide_up(p.length, p.split_keys);
    ggml_cuda_pool_alloc<float> partials(context.pool());
    if (splits > 1) {
        p.partials = partials.alloc(size_t(p.tokens) * p.heads * splits * (SIZE + 2));
    }
    launch_early<attend<SIZE>>(context, dim3(splits, groups, p.tokens), THREADS, 0, p);
    if (splits > 1) {
        const auto join = splits <= 8 ? launch_early<join_splits<SIZE, 8>, float *, int, float *> : launch_early<join_splits<SIZE, MAX_SPLITS>, float *, int, float *>;
        join(context, p.tokens * p.heads, SIZE, 0, p.partials, splits, p.result);
    }
}

} // namespace ggml_rs::attention
