// Attention of a few queries over an F16 cache, with the RoPE and the write to the cache that come before it.
//
// A block takes one query, up to eight heads that share a key head, and one split of the keys, which it brings to shared
// memory a tile at a time. The heads are the rows of a tensor core's product. Several splits take turns with the tiles, so
// that they share those that a mask shows, and a second kernel joins them in order.
//
// A short cache's time goes with the instructions that one warp runs after the wait for the previous kernel. So the first
// tile is loaded before that wait, and the warps share out both of a tile's products and leave nothing to add up.
#pragma once

#include "launch.cuh"

#include <cfloat>

namespace ggml_rs::attention {

constexpr int WARPS = 8;
constexpr int THREADS = WARPS * WARP_SIZE;
constexpr int TILE_KEYS = 8 * WARPS;
constexpr int BLOCK_HEADS = 8;
constexpr int MAX_SPLITS = 32;
constexpr int MAX_SPLIT_TILES = 1024;
constexpr int MAX_LENGTH = MAX_SPLITS * MAX_SPLIT_TILES * TILE_KEYS;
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
    bool has_early_inputs; // whether no earlier kernel writes the caches, the mask, the new rows, the positions or the divisors
    int tokens, queries, heads, kv_heads, size; // `queries` in each sequence
    float scale;
    const float *sinks; // for each head, a score whose weight goes to no value; may be null
    float *result;
    int split_tiles;
    float *partials; // [tokens, heads, splits], each of `size` sums, their largest score and their total weight
};

// The padding spreads rows over banks.
template <int SIZE> using Head = half[SIZE + 8];

template <int SIZE> struct Tile {
    Head<SIZE> keys[TILE_KEYS], values[TILE_KEYS];
};

// Two tiles follow it, or one if a split has no more, and then a bit for each of the split's keys: whether it is seen.
template <int SIZE> struct alignas(16) Scratch {
    Head<SIZE> query[2 * BLOCK_HEADS]; // the heads' high parts, and then their low ones
    float2 scores[WARP_SIZE][WARPS + 2]; // by the lane and the warp that computed them
};

#if __CUDA_ARCH__ >= GGML_CUDA_CC_AMPERE

constexpr float LOG2_E = 1.44269504f;

// Beside keys whose weights are `2^(score - top)`.
static __device__ __forceinline__ float weight_of_sink(const Problem &p, int head, float top) {
    return p.sinks ? exp2f(__ldcg(p.sinks + head) * LOG2_E - top) : 0.0f;
}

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

    __device__ void store(half *head, half2 x) const {
        head[first] = x.x;
        head[second] = x.y;
    }
};

// Adds `a @ b` to `upper`, for rows 0 to 7, and to `lower`.
static __device__ __forceinline__ void multiply(float2 &upper, float2 &lower, const uint32_t (&a)[4], const uint32_t *b) {
    asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0,%1,%2,%3},{%4,%5,%6,%7},{%8,%9},{%0,%1,%2,%3};"
        : "+f"(upper.x), "+f"(upper.y), "+f"(lower.x), "+f"(lower.y)
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
}

// As `load_fragments`, with each matrix transposed.
static __device__ __forceinline__ void load_transposed(uint32_t *to, const void *row) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0,%1,%2,%3},[%4];"
                 : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3]) : "r"(shared_address(row)) : "memory");
}

// Starts to copy the rows that are `seen`. The others become zeros, as zero times NaN would show a hidden value.
template <int SIZE> static __device__ __forceinline__ void request(Tile<SIZE> &tile, const Problem &p, int64_t start, uint64_t seen) {
    constexpr int PIECES = SIZE / 8;
#pragma unroll
    for (int first = 0; first < TILE_KEYS; first += THREADS / PIECES) {
        const int key = first + threadIdx.x / PIECES, column = threadIdx.x % PIECES * 8;
        const bool is_seen = seen >> key & 1;
        const int64_t at = is_seen ? start + key * p.row_stride + column : 0;
        copy_or_zero(shared_address(tile.keys[key] + column), p.keys + at, is_seen);
        copy_or_zero(shared_address(tile.values[key] + column), p.values + at, is_seen);
    }
}

static __device__ __forceinline__ void await_copies() {
    asm volatile("cp.async.wait_all;" ::: "memory");
}

// A lane's share of a weighted sum of values for head `lane / 4`, whose weights are `2^(score - top)`.
template <int SIZE> struct Sums {
    static constexpr int EIGHTS = SIZE / 8 / WARPS; // of the values, for each warp

    float2 sums[EIGHTS + 1] = {}; // the last are of the weights alone
    float top = -FLT_MAX;

    __device__ __forceinline__ void add(const float2 *scores, const Tile<SIZE> &tile) {
        uint32_t values[EIGHTS][2 * TILE_KEYS / 16];
#pragma unroll
        for (int at = 0; at < 2 * EIGHTS; at++) {
            load_transposed(values[at / 2] + at % 2 * 4, tile.values[at % 2 * WARP_SIZE + threadIdx.x % WARP_SIZE] + first_value(at / 2));
        }
        float4 own[WARPS / 2];
        float tops[WARPS / 2];
#pragma unroll
        for (int at = 0; at < WARPS / 2; at++) {
            own[at] = reinterpret_cast<const float4 *>(scores)[at];
            tops[at] = fmaxf(fmaxf(own[at].x, own[at].y), fmaxf(own[at].z, own[at].w));
        }
        const float new_top = fmaxf(top, warp_reduce_max<4>(fmaxf(fmaxf(tops[0], tops[1]), fmaxf(tops[2], tops[3]))));
        const float decay = exp2f(top - new_top);
        top = new_top;
        float2 unused[EIGHTS + 1] = {};
#pragma unroll
        for (float2 &sum : sums) {
            sum = {sum.x * decay, sum.y * decay};
        }
#pragma unroll
        for (int at = 0; at < WARPS / 2; at++) {
            const auto weigh = [&](float a, float b) {
                const half2 two = __floats2half2_rn(exp2f(a - top), exp2f(b - top));
                return reinterpret_cast<const uint32_t &>(two);
            };
            const uint32_t weights[4] = {weigh(own[at].x, own[at].y), 0, weigh(own[at].z, own[at].w), 0}, ones[2] = {0x3c003c00, 0x3c003c00};
#pragma unroll
            for (int eight = 0; eight <= EIGHTS; eight++) {
                multiply(sums[eight], unused[eight], weights, eight < EIGHTS ? values[eight] + 2 * at : ones);
            }
        }
    }

    __device__ __forceinline__ float total() const { return sums[EIGHTS].x; }

    static __device__ __forceinline__ int first_value(int eight) { return (threadIdx.x / WARP_SIZE * EIGHTS + eight) * 8; }
};

#endif // __CUDA_ARCH__ >= GGML_CUDA_CC_AMPERE

// The grid is splits by groups of heads by tokens.
template <int SIZE> static __global__ void __launch_bounds__(THREADS, 3) attend(const __grid_constant__ Problem p) {
#if __CUDA_ARCH__ >= GGML_CUDA_CC_AMPERE
    extern __shared__ __align__(16) char attention_memory[];
    auto &scratch = *reinterpret_cast<Scratch<SIZE> *>(attention_memory);
    auto *tiles = reinterpret_cast<Tile<SIZE> *>(&scratch + 1);
    auto *seen = reinterpret_cast<uint64_t *>(tiles + min(p.split_tiles, 2));

    const int warp = threadIdx.x / WARP_SIZE, lane = threadIdx.x % WARP_SIZE;
    const int token = blockIdx.z;
    const int kv_head = blockIdx.y % p.kv_heads;
    const int sharing = p.heads / p.kv_heads;
    const int skipped_heads = blockIdx.y / p.kv_heads * BLOCK_HEADS;
    const int first_head = kv_head * sharing + skipped_heads;
    const int heads = min(BLOCK_HEADS, sharing - skipped_heads);
    const int first_row = p.first_row + token / p.queries * p.sequence_rows;
    const auto first_key = [&](int tile) { return int(tile * gridDim.x + blockIdx.x) * TILE_KEYS; };
    const auto start_of = [&](int row) { return row * p.row_stride + kv_head * SIZE; };

    ggml_cuda_pdl_lc();
    if (!p.has_early_inputs) {
        ggml_cuda_pdl_sync();
    }
    // A lane has one token's row and position.
    const int own_row = p.new_rows && lane < p.tokens ? __ldcg(p.new_rows + lane) : -1;
    const int own_position = p.rope.positions && lane < p.tokens ? __ldcg(p.rope.positions + lane) : 0;
    // A thread has one pair of each of some heads.
    constexpr int HEADS_AT_ONCE = THREADS / (SIZE / 2);
    const int own_head = threadIdx.x / (SIZE / 2);
    const Pair pair(p.rope, threadIdx.x % (SIZE / 2));

    const half *marks = p.mask + token / p.queries * p.mask_sequence_stride + token % p.queries * p.mask_query_stride;
#pragma unroll 4
    for (int at = threadIdx.x; at < p.split_tiles * TILE_KEYS; at += THREADS) {
        const int key = first_key(at / TILE_KEYS) + at % TILE_KEYS;
        const unsigned bits = __ballot_sync(~0u, key < p.length && (!p.mask || __half2float(__ldcg(marks + key)) == 0.0f));
        if (lane == 0) {
            reinterpret_cast<unsigned *>(seen)[at / WARP_SIZE] = bits;
        }
    }
    __syncthreads();
    // Requests the first tile from `tile` on that has a seen key.
    const auto request_from = [&](int tile, Tile<SIZE> &to) {
        while (tile < p.split_tiles && !seen[tile]) {
            tile++;
        }
        if (tile < p.split_tiles) {
            request(to, p, start_of(first_row + first_key(tile)), seen[tile]);
        }
        return tile;
    };
    int tile = request_from(0, tiles[0]);

    // A block writes the new rows that it will read, and its share of all. Blocks that write one row write the same bits.
    const unsigned own_key = own_row - first_row;
    const unsigned new_reads = __ballot_sync(~0u, own_key < unsigned(p.length) && own_key / TILE_KEYS % gridDim.x == blockIdx.x);
    unsigned writes = new_reads | (p.new_rows && blockIdx.x == 0 ? 1u << token : 0);
    struct NewRow {
        const float *key_from, *value_from;
        float2 angle, key, value;
        int row;
    };
    // Each group of threads that has a head takes the next of them.
    const auto take_write = [&] {
        const int other = __fns(writes, 0, HEADS_AT_ONCE - own_head);
        for (int turn = 0; turn < HEADS_AT_ONCE; turn++) {
            writes &= writes - 1;
        }
        NewRow next;
        next.row = other < 0 ? -1 : __shfl_sync(~0u, own_row, other);
        next.key_from = p.new_keys.at(other, kv_head);
        next.value_from = p.new_values.at(other, kv_head);
        next.angle = p.rotates_new_keys ? pair.angle(__shfl_sync(~0u, own_position, other)) : float2{};
        return next;
    };
    const auto load_write = [&](NewRow &next) {
        if (next.row >= 0) {
            next.key = pair.load(next.key_from);
            next.value = pair.load(next.value_from);
        }
    };
    const auto store_write = [&](const NewRow &next) {
        if (next.row >= 0) {
            const half2 key = __float22half2_rn(p.rotates_new_keys ? pair.turn(next.key, next.angle) : next.key);
            const half2 value = __float22half2_rn(next.value);
            // The first tile has its old values.
            if (const unsigned at = next.row - first_row - first_key(tile); tile < p.split_tiles && at < TILE_KEYS && seen[tile] >> at & 1) {
                pair.store(tiles[0].keys[at], key);
                pair.store(tiles[0].values[at], value);
            }
            pair.store(p.keys + start_of(next.row), key);
            pair.store(p.values + start_of(next.row), value);
        }
    };
    NewRow new_row = take_write();
    float2 angle = pair.angle(__shfl_sync(~0u, own_position, token));
    const float *q = p.q.at(token, first_head + own_head);
    const int64_t result_row = int64_t(token) * p.heads + first_head + lane / 4;
    float *result = gridDim.x == 1 ? p.result + result_row * SIZE : p.partials + (result_row * gridDim.x + blockIdx.x) * (SIZE + 2);
    compute_now(q, result, new_row.key_from, new_row.value_from, angle.x, angle.y, new_row.angle.x, new_row.angle.y);
    ggml_cuda_pdl_sync();

    float2 plain[BLOCK_HEADS / HEADS_AT_ONCE];
#pragma unroll
    for (int turn = 0; turn < BLOCK_HEADS / HEADS_AT_ONCE; turn++) {
        plain[turn] = turn * HEADS_AT_ONCE + own_head < heads ? pair.load(q + turn * HEADS_AT_ONCE * p.q.head_stride) : float2{};
    }
    load_write(new_row);
    await_copies();
    __syncthreads();
#pragma unroll
    for (int turn = 0; turn < BLOCK_HEADS / HEADS_AT_ONCE; turn++) {
        const float2 turned = pair.turn(plain[turn], angle), x = {turned.x * p.scale, turned.y * p.scale};
        const half2 high = __float22half2_rn(x);
        pair.store(scratch.query[turn * HEADS_AT_ONCE + own_head], high);
        pair.store(scratch.query[turn * HEADS_AT_ONCE + own_head + BLOCK_HEADS], __floats2half2_rn(x.x - float(high.x), x.y - float(high.y)));
    }
    store_write(new_row);
    while (writes) {
        new_row = take_write();
        load_write(new_row);
        store_write(new_row);
    }
    __syncthreads();

    Sums<SIZE> sums;
    for (int stage = 0; tile < p.split_tiles; stage ^= 1) {
        const unsigned sees = seen[tile] >> (8 * warp + lane % 4 * 2);
        tile = request_from(tile + 1, tiles[stage ^ 1]);

        // A warp has the scores of eight keys.
        float2 of_high[2] = {}, of_low[2] = {};
#pragma unroll
        for (int part = 0; part < SIZE; part += 32) {
            uint32_t of_keys[4], of_query[4];
            load_fragments(of_keys, tiles[stage].keys[8 * warp + lane % 8] + part + lane / 8 * 8);
#pragma unroll
            for (int side = 0; side < 2; side++) {
                load_fragments(of_query, scratch.query[lane % 16] + part + side * 16 + lane / 16 * 8);
                multiply(of_high[side], of_low[side], of_query, of_keys + 2 * side);
            }
        }
        scratch.scores[lane][warp] = {sees & 1 ? ((of_high[0].x + of_high[1].x) + (of_low[0].x + of_low[1].x)) * LOG2_E : -INFINITY,
                                      sees & 2 ? ((of_high[0].y + of_high[1].y) + (of_low[0].y + of_low[1].y)) * LOG2_E : -INFINITY};
        __syncthreads();
        sums.add(scratch.scores[lane], tiles[stage]);
        if (tile < p.split_tiles) {
            await_copies();
            __syncthreads();
        }
    }

    if (lane / 4 < heads) {
        const float scale = gridDim.x == 1 ? 1.0f / (sums.total() + weight_of_sink(p, first_head + lane / 4, sums.top)) : 1.0f;
#pragma unroll
        for (int eight = 0; eight < sums.EIGHTS; eight++) {
            reinterpret_cast<float2 *>(result + sums.first_value(eight))[lane % 4] = {sums.sums[eight].x * scale, sums.sums[eight].y * scale};
        }
        if (gridDim.x > 1 && warp == 0 && lane % 4 == 0) {
            *reinterpret_cast<float2 *>(result + SIZE) = {sums.top, sums.total()};
        }
    }
#else
    GGML_UNUSED(p);
    NO_DEVICE_CODE;
#endif // __CUDA_ARCH__ >= GGML_CUDA_CC_AMPERE
}

// A block for each head of each token, and a thread for each of its values. A lane weighs one split.
template <int SIZE, int MOST> static __global__ void __launch_bounds__(SIZE) join_splits(const __grid_constant__ Problem p, int splits) {
#if __CUDA_ARCH__ >= GGML_CUDA_CC_AMPERE
    const int own_split = threadIdx.x % MOST;
    const float *partials = p.partials + int64_t(blockIdx.x) * splits * (SIZE + 2);
    const float *own_sums = partials + threadIdx.x, *own_weights = partials + own_split * (SIZE + 2) + SIZE;
    float *result = p.result + int64_t(blockIdx.x) * SIZE + threadIdx.x;
    ggml_cuda_pdl_lc();
    compute_now(own_sums, own_weights, result);
    ggml_cuda_pdl_sync();

    const auto [top, total] = own_split < splits ? __ldcg(reinterpret_cast<const float2 *>(own_weights)) : float2{-FLT_MAX, 0.0f};
    float sums[MOST];
#pragma unroll
    for (int split = 0; split < MOST; split++) {
        sums[split] = split < splits ? __ldcg(own_sums + split * (SIZE + 2)) : 0.0f;
    }
    const float highest = warp_reduce_max<MOST>(top), weight = exp2f(top - highest);
    float sum = 0.0f;
#pragma unroll
    for (int split = 0; split < MOST; split++) {
        sum = fmaf(sums[split], __shfl_sync(~0u, weight, split), sum);
    }
    *result = sum / (warp_reduce_sum<MOST>(total * weight) + weight_of_sink(p, blockIdx.x % p.heads, highest));
#else
    GGML_UNUSED_VARS(p, splits);
    NO_DEVICE_CODE;
#endif // __CUDA_ARCH__ >= GGML_CUDA_CC_AMPERE
}

// Chooses `split_tiles` and `partials`.
template <int SIZE> static void launch(Problem p, ggml_backend_cuda_context &context) {
    const int groups = p.kv_heads * divide_up(p.heads / p.kv_heads, BLOCK_HEADS);
    const int wanted = std::clamp(2 * card(context).nsm / (groups * p.tokens), 1, MAX_SPLITS);
    const int tiles = divide_up(p.length, TILE_KEYS);
    p.split_tiles = std::min(divide_up(tiles, wanted), MAX_SPLIT_TILES);
    const int splits = divide_up(tiles, p.split_tiles);
    ggml_cuda_pool_alloc<float> partials(context.pool());
    if (splits > 1) {
        p.partials = partials.alloc(size_t(p.tokens) * p.heads * splits * (SIZE + 2));
    }
    const int bytes = sizeof(Scratch<SIZE>) + std::min(p.split_tiles, 2) * sizeof(Tile<SIZE>) + p.split_tiles * sizeof(uint64_t);
    const bool has_few_blocks = splits * groups * p.tokens <= card(context).nsm;
    launch_early<attend<SIZE>>(context, dim3(splits, groups, p.tokens), THREADS, has_few_blocks ? over_a_part<3>(bytes, context) : bytes, p);
    if (splits > 1) {
        const auto join = splits <= 4    ? launch_early<join_splits<SIZE, 4>, Problem, int>
                          : splits <= 16 ? launch_early<join_splits<SIZE, 16>, Problem, int>
                                         : launch_early<join_splits<SIZE, MAX_SPLITS>, Problem, int>;
        join(context, p.tokens * p.heads, SIZE, 0, p, splits);
    }
}

} // namespace ggml_rs::attention
