// `rms_norm(x) @ matrixᵀ` for up to 32 rows of F32, and then a bias and a residual, or SwiGLU. The matrix is in ggml's own layout.
//
// Both kernels start to fill their rings before they wait for the previous one. Their sums have a fixed order, which does
// not depend on the number of rows.
#pragma once

#include "tile.cuh"

namespace ggml_rs::product {

constexpr int FEW_ROWS = 8;
constexpr int MAX_ROWS = 32;
constexpr int MAX_SIDE = 1 << 24; // so that offsets within a tile, and counts of outputs, fit an `int`
constexpr int MAX_RESULTS = 512; // of one block of `multiply_rows`
constexpr int SLICE_WARPS = 8;
constexpr int JOIN_THREADS = 128;
constexpr int SLOT_CYCLES = 250; // in which a multiprocessor gets one of the widest slots at full bandwidth

struct Problem {
    Matrix matrix;
    Rows x, bias, residual; // the last two may be null
    const float *gain; // null for no norm
    Rows neighbour, neighbour_bias; // if they are not null, each row of their sum follows that of the product
    float *result;
    int rows, inputs;
    float eps;
    bool loads_in_fours; // whether the gain and each row of `x` are whole, aligned `float4`s
    bool is_second; // whether its input comes straight from a product that is not
    bool has_gelu; // whether the gates take GELU with `tanh`, and not SiLU
    int request_cycles; // between a block's first requests
    int block_outputs; // whole tiles
    int slice_chunks, slices;
    float2 *partials; // [slices, tiles, fours of rows, lanes]
    float *squares; // [slices, MAX_ROWS]
};

// A tensor core takes eight columns.
template <int ROWS> constexpr int GROUP_ROWS = ROWS < 4 ? ROWS : 4;

// The sums of `multiply_rows` that a block keeps apart until the end. It has as many warps, if registers allow.
// Narrow types take more work for each byte.
template <ggml_type TYPE> constexpr int WAYS = Format<TYPE>::CHUNK_BYTES < 256 ? 16 : 8;

// Whether a multiprocessor has the registers for two blocks of `multiply_rows`. If so, a product fills its rings while the
// one before it runs.
template <ggml_type TYPE, int ROWS> constexpr bool STARTS_EARLY = ROWS <= 2 && WAYS<TYPE> == 8;

// It follows the rings, and the sums follow it.
template <ggml_type TYPE, int ROWS, int WARPS> struct alignas(16) Scratch {
    Column columns[WARPS][2 * GROUP_ROWS<ROWS>];
    float squares[WAYS<TYPE>][ROWS];
};

template <ggml_type TYPE, int ROWS> using TileSums = float[WAYS<TYPE>][TILE * ROWS];

// One chunk of all rows, in `multiply_slice`. They follow the rings.
struct SliceChunk {
    Column columns[MAX_ROWS / 4][8];
    float squares[MAX_ROWS];
};

#if __CUDA_ARCH__ >= GGML_CUDA_CC_AMPERE

extern __shared__ __align__(128) char product_memory[];

// Four values, of which only the first `count` exist.
template <bool IN_FOURS> static __device__ __forceinline__ float4 load_four(const float *from, int count, float otherwise) {
    if constexpr (IN_FOURS) {
        return count > 0 ? __ldcg(reinterpret_cast<const float4 *>(from)) : float4{otherwise, otherwise, otherwise, otherwise};
    } else {
        const auto one = [&](int at) { return at < count ? __ldcg(from + at) : otherwise; };
        return {one(0), one(1), one(2), one(3)};
    }
}

static __device__ __forceinline__ int uniform_warp() {
    return __shfl_sync(~0u, threadIdx.x / WARP_SIZE, 0);
}

static __device__ __forceinline__ void pause(unsigned cycles) {
    for (const unsigned start = clock(); unsigned(clock()) - start < cycles;) {}
}

// A warp's copy of one chunk of some rows.
template <ggml_type TYPE, int ROWS> struct Inputs {
    static constexpr int QUADS = Format<TYPE>::CHUNK / 128, GROUP = GROUP_ROWS<ROWS>;

    float4 x[ROWS * QUADS], gain[QUADS];

    // Writes a group of up to four rows. A norm's division waits for the end, so a lane gets the sum of squares of that
    // row of the group.
    __device__ __forceinline__ float write(int group, Column *columns, bool has_norm) const {
        const int lane = threadIdx.x % WARP_SIZE;
        float squares[GROUP] = {}, scales[GROUP * QUADS], own = 0.0f;
#pragma unroll
        for (int at = 0; at < GROUP * QUADS; at++) {
            const float4 plain = x[group * GROUP * QUADS + at], by = gain[at % QUADS];
            float &sum = squares[at / QUADS];
            sum = fmaf(plain.w, plain.w, fmaf(plain.z, plain.z, fmaf(plain.y, plain.y, fmaf(plain.x, plain.x, sum))));
            scales[at] = split<TYPE>({plain.x * by.x, plain.y * by.y, plain.z * by.z, plain.w * by.w}, at % QUADS, columns + at / QUADS * 2);
        }
        if (has_norm) {
#pragma unroll
            for (int row = 0; row < GROUP; row++) {
                const float total = warp_reduce_sum(squares[row]);
                own = lane == row ? total : own;
            }
        }
        if (lane % 8 == 0) {
#pragma unroll
            for (int at = 0; at < GROUP * QUADS; at++) {
                keep_scale(scales[at], at % QUADS, columns + at / QUADS * 2);
            }
        }
        return own;
    }
};

// Reads chunks that lie equally far apart. Rows past the last repeat it.
template <ggml_type TYPE, int ROWS, bool IN_FOURS> struct Reader {
    static constexpr int QUADS = Inputs<TYPE, ROWS>::QUADS;

    const float *rows[ROWS], *gain;
    int column;

    __device__ __forceinline__ Reader(const Problem &p, int first_row, int chunk) : gain(p.gain) {
        column = chunk * Format<TYPE>::CHUNK + threadIdx.x % WARP_SIZE * 4;
#pragma unroll
        for (int row = 0; row < ROWS; row++) {
            rows[row] = p.x.data + min(first_row + row, p.rows - 1) * int(p.x.stride);
            compute_now(rows[row]);
        }
    }

    __device__ __forceinline__ void fetch(const Problem &p, Inputs<TYPE, ROWS> &to, int step) {
#pragma unroll
        for (int quad = 0; quad < QUADS; quad++) {
            const int left = p.inputs - column - 128 * quad;
#pragma unroll
            for (int row = 0; row < ROWS; row++) {
                to.x[row * QUADS + quad] = load_four<IN_FOURS>(rows[row] + column + 128 * quad, left, 0.0f);
            }
            to.gain[quad] = load_four<IN_FOURS>(gain + column + 128 * quad, gain ? left : 0, 1.0f);
        }
        column += step * Format<TYPE>::CHUNK;
    }
};

// The gain may still be being written, so it is only brought nearer.
static __device__ __forceinline__ void prefetch_gain(const Problem &p) {
    if (p.gain) {
        for (int at = (blockIdx.x * blockDim.x + threadIdx.x) * 8; at < p.inputs; at += gridDim.x * blockDim.x * 8) {
            prefetch(p.gain + at);
        }
    }
}

// What a row's sums are multiplied by.
static __device__ __forceinline__ float norm_scale(const Problem &p, float squares) {
    return p.gain ? rsqrtf(squares / p.inputs + p.eps) : 1.0f;
}

// `output` is the gate's place among the tiles.
static __device__ __forceinline__ void finish_gated(const Problem &p, int row, unsigned output, float gate, float up) {
    // Both are the gate times a sigmoid.
    const float inner = p.has_gelu ? gate * (1.5957692f + 0.044715f * 1.5957692f * gate * gate) : gate;
    p.result[row * (p.matrix.outputs / 2) + output / TILE * 8 + output % 8] = gate / (1.0f + expf(-inner)) * up;
}

// What goes with one result, loaded well before its sum is known.
struct Addends {
    float bias, residual, neighbour, neighbour_bias;

    __device__ __forceinline__ void load(const Problem &p, int row, int output) {
        const auto of = [&](Rows rows) { return rows.data ? __ldcg(rows.data + row * int(rows.stride) + output) : 0.0f; };
        *this = {of(p.bias), of(p.residual), of(p.neighbour), of(p.neighbour_bias)};
    }

    __device__ __forceinline__ void finish(const Problem &p, int row, int output, float sum, float scale) const {
        float *to = p.result + (p.neighbour.data ? 2 * row : row) * p.matrix.outputs + output;
        to[0] = fmaf(sum, scale, bias) + residual;
        if (p.neighbour.data) {
            to[p.matrix.outputs] = neighbour + neighbour_bias;
        }
    }
};

// A lane's results of a tile and four rows: two outputs of one row, which lie eight apart.
struct TwoResults {
    int row, output;
    Addends addends[2];

    __device__ __forceinline__ TwoResults(int first_output, int four) : row(4 * four + threadIdx.x % 4), output(first_output + threadIdx.x % WARP_SIZE / 4) {}

    __device__ __forceinline__ bool has(const Problem &p, int at) const { return row < p.rows && output + 8 * at < p.matrix.outputs; }

    __device__ __forceinline__ void load_addends(const Problem &p) {
#pragma unroll
        for (int at = 0; at < 2; at++) {
            if (!p.matrix.is_gated && has(p, at)) {
                addends[at].load(p, row, output + 8 * at);
            }
        }
    }

    __device__ __forceinline__ void finish(const Problem &p, float2 sums, float squares) const {
        const float scale = norm_scale(p, squares);
        if (p.matrix.is_gated && has(p, 0)) {
            finish_gated(p, row, output, sums.x * scale, sums.y * scale);
        }
#pragma unroll
        for (int at = 0; at < 2; at++) {
            if (!p.matrix.is_gated && has(p, at)) {
                addends[at].finish(p, row, output + 8 * at, at ? sums.y : sums.x, scale);
            }
        }
    }
};

static __device__ __forceinline__ float2 *partial(const Problem &p, int slice, int tile, int four) {
    return p.partials + ((int64_t(slice) * divide_up(p.matrix.outputs, TILE) + tile) * divide_up(p.rows, 4) + four) * WARP_SIZE + threadIdx.x % WARP_SIZE;
}

#endif // __CUDA_ARCH__ >= GGML_CUDA_CC_AMPERE

// For a few rows. A block owns consecutive outputs, and its warps take turns with the chunks of the inputs.
//
// `ROWS` is at least `p.rows`, and `ROWS * p.block_outputs` at most `MAX_RESULTS`.
template <ggml_type TYPE, int ROWS, int WARPS, bool IN_FOURS>
static __global__ void __launch_bounds__(WARPS * WARP_SIZE, 1 + STARTS_EARLY<TYPE, ROWS>) multiply_rows(const __grid_constant__ Problem p) {
#if __CUDA_ARCH__ >= GGML_CUDA_CC_AMPERE
    using F = Format<TYPE>;
    constexpr int THREADS = WARPS * WARP_SIZE;
    constexpr int GROUPS = ROWS / GROUP_ROWS<ROWS>;

    const int lane = threadIdx.x % WARP_SIZE;
    const int warp = uniform_warp();
    const int first = blockIdx.x * p.block_outputs;
    const int outputs = min(p.block_outputs, p.matrix.outputs - first);
    auto &scratch = *reinterpret_cast<Scratch<TYPE, ROWS, WARPS> *>(product_memory + RING_BYTES<TYPE, WARPS>);
    auto *tile_sums = reinterpret_cast<TileSums<TYPE, ROWS> *>(&scratch + 1);

    constexpr bool EARLY = STARTS_EARLY<TYPE, ROWS>;
    if (EARLY) {
        ggml_cuda_pdl_lc();
        if (outputs <= 0) {
            return ggml_cuda_pdl_sync();
        }
    }
    Ring<TYPE> ring(p.matrix, product_memory, warp);
    auto request = [&, output = 0, chunk = warp]() mutable {
        ring.request(chunk * F::CHUNK < p.inputs, first + output, chunk);
        output += TILE;
        if (output >= outputs) {
            output = 0;
            chunk += WARPS;
        }
    };
    // Other loads queue behind these. So an early block spaces them out, and any other keeps one until it has asked for its inputs.
#pragma unroll 1
    for (int slot = 0; slot < SLOTS - !EARLY; slot++) {
        if (EARLY) {
            pause((slot ? WARPS : warp) * p.request_cycles);
        }
        request();
    }
    prefetch_gain(p);
    // A way is one warp's alone until the end.
    for (int way = warp; way < WAYS<TYPE>; way += WARPS) {
        if (lane < ROWS) {
            scratch.squares[way][lane] = 0.0f;
        }
#pragma unroll 1
        for (unsigned at = lane; at < p.block_outputs * ROWS; at += WARP_SIZE) {
            tile_sums[at / (TILE * ROWS)][way][at % (TILE * ROWS)] = 0.0f;
        }
    }
    __syncwarp();
    Reader<TYPE, ROWS, IN_FOURS> reader(p, 0, warp);
    ggml_cuda_pdl_sync();

    Inputs<TYPE, ROWS> inputs;
    reader.fetch(p, inputs, WARPS);
    if (!EARLY) {
        ggml_cuda_pdl_lc();
        request();
    }
    Addends addends[MAX_RESULTS / THREADS] = {};
    const auto load_addends = [&] {
#pragma unroll
        for (int turn = 0; turn < MAX_RESULTS / THREADS; turn++) {
            const int output = (turn * THREADS + threadIdx.x) / ROWS;
            if (output < outputs && threadIdx.x % ROWS < p.rows) {
                addends[turn].load(p, threadIdx.x % ROWS, first + output);
            }
        }
    };
    // With more rows, registers are too scarce to load anything long before its use.
    constexpr bool LOADS_EARLY = ROWS <= 4;
    if (LOADS_EARLY) {
        load_addends();
    }

    for (unsigned chunk = warp; chunk * F::CHUNK < p.inputs; chunk += WARPS) {
        const int way = chunk % WAYS<TYPE>;
        Operand<TYPE> operands[GROUPS];
#pragma unroll
        for (int group = 0; group < GROUPS; group++) {
            const float squares = inputs.write(group, scratch.columns[warp], p.gain);
            if (group == GROUPS - 1) {
                reader.fetch(p, inputs, WARPS);
            }
            __syncwarp();
            operands[group].load(scratch.columns[warp]);
            if (lane < GROUP_ROWS<ROWS>) {
                scratch.squares[way][4 * group + lane] += squares;
            }
            __syncwarp();
        }
#pragma unroll 1
        for (int output = 0; output < outputs; output += TILE) {
            float2 sums[GROUPS] = {};
            multiply(ring.oldest(first + output, chunk), operands, sums);
            request();
#pragma unroll
            for (int group = 0; group < GROUPS; group++) {
                if (lane % 4 < ROWS) {
                    float *to = tile_sums[unsigned(output) / TILE][way] + lane / 4 * ROWS + group * 4 + lane % 4;
                    const float2 before = {to[0], to[8 * ROWS]};
                    to[0] = before.x + sums[group].x;
                    to[8 * ROWS] = before.y + sums[group].y;
                }
            }
        }
    }
    if (!LOADS_EARLY) {
        load_addends();
    }
    __syncthreads();

    const auto total = [](const float *first_way, int stride) {
        float sums[4] = {};
#pragma unroll
        for (int way = 0; way < WAYS<TYPE>; way++) {
            sums[way % 4] = way < 4 ? first_way[way * stride] : sums[way % 4] + first_way[way * stride];
        }
        return (sums[0] + sums[1]) + (sums[2] + sums[3]);
    };
#pragma unroll
    for (int turn = 0; turn < MAX_RESULTS / THREADS; turn++) {
        const unsigned at = turn * THREADS + threadIdx.x;
        const int row = threadIdx.x % ROWS, output = at / ROWS;
        if (output < outputs && row < p.rows) {
            const float *ways = tile_sums[at / (TILE * ROWS)][0] + at % (TILE * ROWS);
            const float sum = total(ways, TILE * ROWS), scale = norm_scale(p, total(scratch.squares[0] + row, ROWS));
            if (!p.matrix.is_gated) {
                addends[turn].finish(p, row, first + output, sum, scale);
            } else if (output % TILE < 8) {
                finish_gated(p, row, first + output, sum * scale, total(ways + 8 * ROWS, TILE * ROWS) * scale);
            }
        }
    }
#else
    GGML_UNUSED(p);
    NO_DEVICE_CODE;
#endif // __CUDA_ARCH__ >= GGML_CUDA_CC_AMPERE
}

// For more rows, whose inputs would take longer to read than the matrix if every block read them all. A block takes one
// slice of the inputs, which it keeps in shared memory, and its warps take turns with the tiles of its outputs.
//
// The grid is slices by runs of outputs. If there are several slices, `join_slices` adds them in order.
template <ggml_type TYPE> static __global__ void __launch_bounds__(SLICE_WARPS * WARP_SIZE, 1) multiply_slice(const __grid_constant__ Problem p) {
#if __CUDA_ARCH__ >= GGML_CUDA_CC_AMPERE
    using F = Format<TYPE>;
    constexpr int FETCHES = 512 / F::CHUNK; // that a warp has under way
    constexpr int GROUPS = 4; // that it multiplies at once

    const int warp = uniform_warp();
    const int first_chunk = blockIdx.x * p.slice_chunks;
    const int chunks = min(p.slice_chunks, divide_up(p.inputs, F::CHUNK) - first_chunk);
    const int first = blockIdx.y * p.block_outputs + warp * TILE;
    const int end = min(int(blockIdx.y + 1) * p.block_outputs, p.matrix.outputs);
    auto *slice = reinterpret_cast<SliceChunk *>(product_memory + RING_BYTES<TYPE, SLICE_WARPS>);

    Ring<TYPE> ring(p.matrix, product_memory, warp);
    auto request = [&, output = first, chunk = 0]() mutable {
        ring.request(output < end, output, first_chunk + chunk);
        if (++chunk == chunks) {
            chunk = 0;
            output += SLICE_WARPS * TILE;
        }
    };
#pragma unroll 1
    for (int slot = 0; slot < SLOTS; slot++) {
        request();
    }
    prefetch_gain(p);
    // A warp prepares four rows: all their chunks, or every other one if there are warps to spare.
    const int step = p.rows <= MAX_ROWS / 2 ? 2 : 1, group = warp / step;
    Reader<TYPE, 4, true> reader(p, 4 * group, first_chunk + warp % step);
    ggml_cuda_pdl_sync();
    ggml_cuda_pdl_lc();

#pragma unroll 1
    for (int start = warp % step; start < chunks; start += FETCHES * step) {
        Inputs<TYPE, 4> inputs[FETCHES];
#pragma unroll
        for (int at = 0; at < FETCHES; at++) {
            if (start + at * step < chunks) {
                reader.fetch(p, inputs[at], step);
            }
        }
#pragma unroll
        for (int at = 0; at < FETCHES; at++) {
            if (start + at * step < chunks) {
                SliceChunk &to = slice[start + at * step];
                const float squares = inputs[at].write(0, to.columns[group], p.gain);
                if (threadIdx.x % WARP_SIZE < 4) {
                    to.squares[4 * group + threadIdx.x % WARP_SIZE] = squares;
                }
            }
        }
    }
    __syncthreads();
    float squares = 0.0f; // of the lane's row
    if (const int row = threadIdx.x % WARP_SIZE; p.gain && row < p.rows) {
        for (int chunk = 0; chunk < chunks; chunk++) {
            squares += slice[chunk].squares[row];
        }
        if (p.slices > 1 && blockIdx.y == 0 && warp == 0) {
            p.squares[blockIdx.x * MAX_ROWS + row] = squares;
        }
    }

    for (int output = first; output < end; output += SLICE_WARPS * TILE) {
        float2 totals[MAX_ROWS / 4] = {};
#pragma unroll 1
        for (int chunk = 0; chunk < chunks; chunk++) {
            const char *slot = ring.oldest(output, first_chunk + chunk);
#pragma unroll
            for (int start = 0; start < MAX_ROWS / 4; start += GROUPS) {
                if (4 * start < p.rows) {
                    Operand<TYPE> operands[GROUPS];
                    float2 sums[GROUPS] = {};
#pragma unroll
                    for (int at = 0; at < GROUPS; at++) {
                        operands[at].load(slice[chunk].columns[start + at]);
                    }
                    multiply(slot, operands, sums);
#pragma unroll
                    for (int at = 0; at < GROUPS; at++) {
                        totals[start + at] = {totals[start + at].x + sums[at].x, totals[start + at].y + sums[at].y};
                    }
                }
            }
            request();
        }
        float2 *partials = partial(p, blockIdx.x, output / TILE, 0);
#pragma unroll
        for (int four = 0; four < MAX_ROWS / 4; four++) {
            if (4 * four < p.rows && p.slices > 1) {
                partials[four * WARP_SIZE] = totals[four];
            } else if (4 * four < p.rows) {
                TwoResults results(output, four);
                results.load_addends(p);
                results.finish(p, totals[four], __shfl_sync(~0u, squares, results.row));
            }
        }
    }
#else
    GGML_UNUSED(p);
    NO_DEVICE_CODE;
#endif // __CUDA_ARCH__ >= GGML_CUDA_CC_AMPERE
}

// A warp has four rows of a tile. The grid is runs of tiles by fours of rows.
static __global__ void __launch_bounds__(JOIN_THREADS) join_slices(const __grid_constant__ Problem p) {
#if __CUDA_ARCH__ >= GGML_CUDA_CC_AMPERE
    constexpr int AT_ONCE = WARP_SIZE / 4;
    const int tile = (blockIdx.x * JOIN_THREADS + threadIdx.x) / WARP_SIZE;
    const float2 *from = partial(p, 0, tile, blockIdx.y);
    int64_t stride = partial(p, 1, tile, blockIdx.y) - from;
    TwoResults results(tile * TILE, blockIdx.y);
    ggml_cuda_pdl_lc();
    compute_now(from, stride);
    ggml_cuda_pdl_sync();
    if (tile * TILE >= p.matrix.outputs) {
        return;
    }
    float2 sums = {};
    float squares = 0.0f; // of every eighth slice
#pragma unroll 1
    for (int first = 0; first < p.slices; first += AT_ONCE) {
        float2 loaded[AT_ONCE];
#pragma unroll
        for (int at = 0; at < AT_ONCE; at++, from += stride) {
            loaded[at] = first + at < p.slices ? __ldcg(from) : float2{};
        }
        const int slice = first + threadIdx.x % WARP_SIZE / 4;
        const float more = p.gain && slice < p.slices && results.row < p.rows ? __ldca(p.squares + slice * MAX_ROWS + results.row) : 0.0f;
        if (first == 0) {
            results.load_addends(p);
        }
#pragma unroll
        for (int at = 0; at < AT_ONCE; at++) {
            sums = {sums.x + loaded[at].x, sums.y + loaded[at].y};
        }
        squares += more;
    }
#pragma unroll
    for (int distance = 4; distance < WARP_SIZE; distance *= 2) {
        squares += __shfl_xor_sync(~0u, squares, distance);
    }
    results.finish(p, sums, squares);
#else
    GGML_UNUSED(p);
    NO_DEVICE_CODE;
#endif // __CUDA_ARCH__ >= GGML_CUDA_CC_AMPERE
}

template <ggml_type TYPE, int ROWS, bool IN_FOURS = true, int WARPS = ROWS <= 2 ? WAYS<TYPE> : 8>
static void launch_rows(Problem p, ggml_backend_cuda_context &context) {
    constexpr int FIXED_BYTES = RING_BYTES<TYPE, WARPS> + sizeof(Scratch<TYPE, ROWS, WARPS>);
    constexpr int TILE_BYTES = sizeof(TileSums<TYPE, ROWS>);
    const int most_tiles = std::min(MAX_RESULTS / ROWS / TILE, (shared_room(context) - FIXED_BYTES) / TILE_BYTES);
    if constexpr (WARPS > 8) {
        if (most_tiles < 1) {
            return launch_rows<TYPE, 4>(p, context);
        }
    }
    const int multiprocessors = card(context).nsm, tiles = divide_up(p.matrix.outputs, TILE);
    const int block_tiles = divide_up(tiles, multiprocessors * divide_up(tiles, multiprocessors * most_tiles));
    p.block_outputs = block_tiles * TILE;
    const int needed = FIXED_BYTES + block_tiles * TILE_BYTES;
    int blocks = divide_up(tiles, block_tiles), bytes = over_a_part<2>(needed, context);
    if (STARTS_EARLY<TYPE, ROWS> && runs_hopper_code(context) && bytes + needed < shared_room(context)) {
        // The first of two products has a block on every multiprocessor, if only to wait, and leaves room for one of the second.
        blocks = std::max(blocks, multiprocessors);
        bytes = p.is_second ? over_a_part<3>(needed, context) : bytes;
        p.request_cycles = SLOT_CYCLES;
    }
    launch_early<multiply_rows<TYPE, ROWS, WARPS, IN_FOURS>>(context, blocks, WARPS * WARP_SIZE, bytes, p);
}

template <ggml_type TYPE> static void launch_slices(Problem p, ggml_backend_cuda_context &context) {
    constexpr int RINGS = RING_BYTES<TYPE, SLICE_WARPS>;
    const int multiprocessors = card(context).nsm, tiles = divide_up(p.matrix.outputs, TILE);
    const int chunks = divide_up(p.inputs, Format<TYPE>::CHUNK);
    const int longest = std::min(chunks, (shared_room(context) - RINGS) / int(sizeof(SliceChunk)));
    // Long slices take longer to prepare, and short ones to join. The unit is a warp's time for a slot, near a microsecond.
    // The rows have no say, as the slices fix the order of the sums.
    float least = INFINITY;
    for (int length = 1; length <= longest; length++) {
        const int slices = divide_up(chunks, length);
        const int block_tiles = divide_up(tiles, std::max(1, multiprocessors / slices));
        const float joining = slices > 1 ? 2.0f + slices * (0.03f + tiles / 900.0f) : 0.0f;
        const float cost = divide_up(slices, multiprocessors) * length * (0.5f + divide_up(block_tiles, SLICE_WARPS)) + joining;
        if (cost < least) {
            least = cost;
            p.slice_chunks = length;
            p.slices = slices;
            p.block_outputs = block_tiles * TILE;
        }
    }
    const int fours = divide_up(p.rows, 4);
    ggml_cuda_pool_alloc<float2> partials(context.pool());
    ggml_cuda_pool_alloc<float> squares(context.pool());
    if (p.slices > 1) {
        p.partials = partials.alloc(size_t(p.slices) * tiles * fours * WARP_SIZE);
        p.squares = squares.alloc(p.slices * MAX_ROWS);
    }
    const dim3 grid(p.slices, divide_up(p.matrix.outputs, p.block_outputs));
    launch_early<multiply_slice<TYPE>>(context, grid, SLICE_WARPS * WARP_SIZE, over_a_part<2>(RINGS + p.slice_chunks * sizeof(SliceChunk), context), p);
    if (p.slices > 1) {
        launch_early<join_slices>(context, dim3(divide_up(tiles * WARP_SIZE, JOIN_THREADS), fours), JOIN_THREADS, 0, p);
    }
}

// Chooses the rest of the problem. More than `FEW_ROWS` must load in fours.
template <ggml_type TYPE> static void launch(Problem p, ggml_backend_cuda_context &context) {
    encode_map<TYPE>(p.matrix, context);
    const auto fitting = p.rows > FEW_ROWS   ? launch_slices<TYPE>
                         : !p.loads_in_fours ? launch_rows<TYPE, FEW_ROWS, false>
                         : p.rows == 1       ? launch_rows<TYPE, 1>
                         : p.rows == 2       ? launch_rows<TYPE, 2>
                         : p.rows <= 4       ? launch_rows<TYPE, 4>
                                             : launch_rows<TYPE, FEW_ROWS>;
    fitting(p, context);
}

// Null for a type that has no kernel.
inline auto launch_for(ggml_type type) -> void (*)(Problem, ggml_backend_cuda_context &) {
    switch (type) {
        case GGML_TYPE_F16: return launch<GGML_TYPE_F16>;
        case GGML_TYPE_BF16: return launch<GGML_TYPE_BF16>;
        case GGML_TYPE_Q8_0: return launch<GGML_TYPE_Q8_0>;
        case GGML_TYPE_Q4_0: return launch<GGML_TYPE_Q4_0>;
        case GGML_TYPE_Q4_K: return launch<GGML_TYPE_Q4_K>;
        case GGML_TYPE_Q6_K: return launch<GGML_TYPE_Q6_K>;
        default: return nullptr;
    }
}

} // namespace ggml_rs::product
