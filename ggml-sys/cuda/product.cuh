// `before(x) @ matrixᵀ + bias + residual` for a few rows of F32, with the matrix in ggml's own layout.
//
// A block owns consecutive outputs, in tiles of 16. Its warps split the inputs into chunks, and each streams its share
// of the matrix through a ring in shared memory. The rings are filled before the wait for the previous kernel.
//
// An input is split into a high and a low part, which are two columns of a tensor core's product. Sums have a fixed
// order, which depends only on the number of inputs.
#pragma once

#include "launch.cuh"

namespace ggml_rs::product {

constexpr int WARPS = 8;
constexpr int THREADS = WARPS * WARP_SIZE;
constexpr int TILE = 16;
constexpr int SLOTS = 2; // of a ring; more are no faster
constexpr int MAX_ROWS = 8;
constexpr int MAX_SIDE = 1 << 24; // so that offsets within a tile, and counts of outputs, fit an `int`
constexpr int MAX_RESULTS = 2 * THREADS; // of one block

enum class Before : int32_t { NOTHING, RMS_NORM, SWIGLU };

// The stride counts values, and is zero for one row that serves all.
struct Rows {
    const float *data;
    int64_t stride;
};

struct Problem {
    const char *matrix;
    int row_bytes;
    Rows x, factor, bias, residual; // the factor is a norm's gain or SwiGLU's `up`; all but `x` may be null
    float *result;
    int rows, inputs, outputs;
    Before before;
    float eps;
    bool loads_in_fours; // whether each row of `x` and `factor` is whole, aligned `float4`s
    int block_outputs; // whole tiles
};

// A slot holds one chunk of a tile. With these strides, eight rows start in different banks.
template <ggml_type TYPE> struct Format {
    static constexpr bool IS_QUANTIZED = TYPE != GGML_TYPE_F16 && TYPE != GGML_TYPE_BF16;
    static constexpr int CHUNK = IS_QUANTIZED ? 256 : 128;
    static constexpr int CHUNK_BYTES = TYPE == GGML_TYPE_Q8_0   ? 8 * sizeof(block_q8_0)
                                       : TYPE == GGML_TYPE_Q4_0 ? 8 * sizeof(block_q4_0)
                                       : TYPE == GGML_TYPE_Q4_K ? sizeof(block_q4_K)
                                       : TYPE == GGML_TYPE_Q6_K ? sizeof(block_q6_K)
                                                                : 2 * CHUNK;
    static constexpr int STRIDE = TYPE == GGML_TYPE_Q6_K ? 240 : IS_QUANTIZED ? CHUNK_BYTES : CHUNK_BYTES + 16;
    // Signed quants are moved to the top of their bytes, which multiplies them by this.
    static constexpr float QUANT_GAIN = TYPE == GGML_TYPE_Q4_0 ? 16.0f : TYPE == GGML_TYPE_Q6_K ? 4.0f : 1.0f;
    static constexpr int SLOT_BYTES = TILE * STRIDE;
};

// One part of a chunk of one input row: 256 bytes, then the scales of four blocks of 32.
struct Column {
    uint32_t words[64];
    float scales[4];
};

// A tensor core takes eight columns.
template <int ROWS> constexpr int GROUP_ROWS = ROWS < 4 ? ROWS : 4;

// Shared memory holds this, then each warp's sums, then each warp's ring.
template <int ROWS> struct alignas(16) Scratch {
    Column columns[WARPS][2 * GROUP_ROWS<ROWS>];
    float squares[WARPS][ROWS];
};

#if __CUDA_ARCH__ >= GGML_CUDA_CC_AMPERE

static __device__ __forceinline__ uint32_t shared_address(const void *pointer) {
    return static_cast<uint32_t>(__cvta_generic_to_shared(pointer));
}

// Four matrices of 8 rows of 16 bytes. Each lane names one row.
static __device__ __forceinline__ void load_fragments(uint32_t *to, const void *row) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3},[%4];"
                 : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3]) : "r"(shared_address(row)) : "memory");
}

// Four values, of which only the first `count` exist. The others are zero.
template <bool IN_FOURS> static __device__ __forceinline__ float4 load_four(const float *from, int count) {
    if constexpr (IN_FOURS) {
        return count > 0 ? __ldcg(reinterpret_cast<const float4 *>(from)) : float4{};
    } else {
        const auto one = [&](int at) { return at < count ? __ldcg(from + at) : 0.0f; };
        return {one(0), one(1), one(2), one(3)};
    }
}

// To shared memory. Only two bytes cannot be copied in the background.
template <int SIZE> static __device__ __forceinline__ void copy_piece(uint32_t to, const char *from) {
    if constexpr (SIZE == 16) {
        asm volatile("cp.async.cg.shared.global [%0],[%1],16;" ::"r"(to), "l"(from) : "memory");
    } else if constexpr (SIZE == 4) {
        asm volatile("cp.async.ca.shared.global [%0],[%1],4;" ::"r"(to), "l"(from) : "memory");
    } else {
        asm volatile("st.shared.u16 [%0],%1;" ::"r"(to), "h"(*reinterpret_cast<const uint16_t *>(from)) : "memory");
    }
}

static __device__ __forceinline__ int misalignment(const char *address) {
    return reinterpret_cast<uintptr_t>(address) % 16;
}

// One warp's slots. It goes through the block's tiles for each of the warp's chunks.
template <ggml_type TYPE> struct Ring {
    using F = Format<TYPE>;

    const Problem &p;
    const char *matrix; // the block's first row
    int outputs;
    char *slots;
    int chunk;
    int first_output = 0;
    int slot = 0;

    // Starts to fill the oldest slot, which becomes the newest.
    __device__ __forceinline__ void request() {
        const int bytes = p.row_bytes - chunk * F::CHUNK_BYTES;
        if (bytes > 0) {
            const char *from = matrix + int64_t(first_output) * p.row_bytes + chunk * F::CHUNK_BYTES;
            const int rows = outputs - first_output;
            if constexpr (TYPE == GGML_TYPE_Q6_K) {
                copy_around(from, rows);
            } else if (p.row_bytes % 16 == 0) {
                copy<uint4>(from, rows, bytes);
            } else if (p.row_bytes % 4 == 0) {
                copy<uint32_t>(from, rows, bytes);
            } else {
                copy<uint16_t>(from, rows, bytes);
            }
            first_output += TILE;
            if (first_output >= outputs) {
                first_output = 0;
                chunk += WARPS;
            }
        }
        asm volatile("cp.async.commit_group;" ::: "memory");
        slot = slot + 1 == SLOTS ? 0 : slot + 1;
    }

    // Waits for the oldest slot.
    __device__ __forceinline__ const char *oldest() const {
        asm volatile("cp.async.wait_group %0;" ::"n"(SLOTS - 1) : "memory");
        __syncwarp();
        return slots + slot * F::SLOT_BYTES;
    }

    // For chunks that start on any even address. A row gets the aligned pieces that hold its chunk, up to the matrix's end.
    __device__ __forceinline__ void copy_around(const char *from, int rows) {
        const int lane = threadIdx.x % WARP_SIZE;
#pragma unroll
        for (int row = lane / 16; row < TILE; row += 2) {
            const char *start = from + row * p.row_bytes;
            const int offset = lane % 16 * 16 - misalignment(start);
            if (row < rows && offset < F::CHUNK_BYTES) {
                asm volatile("cp.async.cg.shared.global [%0],[%1],16,%2;"
                             ::"r"(shared_address(slots + slot * F::SLOT_BYTES + row * F::STRIDE + lane % 16 * 16)),
                               "l"(start + offset), "r"(min(16, F::CHUNK_BYTES - offset)) : "memory");
            }
        }
    }

    // Rows are padded with zeros. Those past the last keep what they held, which reaches no result.
    template <typename Piece> __device__ __forceinline__ void copy(const char *from, int rows, int bytes) {
        constexpr int SIZE = sizeof(Piece);
        constexpr int LANES = F::CHUNK_BYTES / SIZE <= 16 ? 16 : WARP_SIZE; // for each row
        constexpr int STEP = WARP_SIZE / LANES;
        const int lane = threadIdx.x % WARP_SIZE;
#pragma unroll 1
        for (int byte = lane % LANES * SIZE; byte < F::CHUNK_BYTES; byte += LANES * SIZE) {
            char *to = slots + slot * F::SLOT_BYTES + lane / LANES * F::STRIDE + byte;
            const char *source = from + lane / LANES * p.row_bytes + byte;
            if (byte >= bytes) {
#pragma unroll 1
                for (int row = 0; row < TILE; row += STEP) {
                    *reinterpret_cast<Piece *>(to + row * F::STRIDE) = Piece{};
                }
                continue;
            }
            const auto copy_row = [&, address = shared_address(to)](int row) {
                copy_piece<SIZE>(address + row * F::STRIDE, source + uint64_t(unsigned(p.row_bytes)) * row);
            };
            if (SIZE == 16 && rows >= TILE) {
#pragma unroll
                for (int row = 0; row < TILE; row += STEP) {
                    copy_row(row);
                }
            } else {
#pragma unroll 4
                for (int row = 0; row < min(rows, TILE) - lane / LANES; row += STEP) {
                    copy_row(row);
                }
            }
        }
    }
};

// Writes four values of each lane, which are the `quad`th 128 of a chunk, to a pair of columns.
//
// They are first scaled below 2^14 by a power of two, so that F32's whole range passes through F16 and integers.
template <ggml_type TYPE> static __device__ __forceinline__ void split(float4 x, int quad, Column *pair) {
    const int lane = threadIdx.x % WARP_SIZE;
    const auto magnitude = [](float value) { return __float_as_uint(value) & 0x7fffffffu; };
    uint32_t top = max(max(magnitude(x.x), magnitude(x.y)), max(magnitude(x.z), magnitude(x.w)));
    if constexpr (Format<TYPE>::IS_QUANTIZED) {
#pragma unroll
        for (int distance = 1; distance < 8; distance *= 2) {
            top = max(top, __shfl_xor_sync(~0u, top, distance));
        }
    } else {
        top = __reduce_max_sync(~0u, top);
    }
    const uint32_t exponent = max(top >> 23, 20u);
    const bool is_finite = exponent < 255;
    const float up = __uint_as_float((267 - exponent) << 23);
    const float down = __uint_as_float((exponent - 13) << 23);

    if constexpr (Format<TYPE>::IS_QUANTIZED) {
        // The sum's two low bytes are those of the rounded value plus 128.
        const auto digits = [&](float value) { return __float_as_uint(fmaf(value, up, 12582912.0f + 128.0f)); };
        const uint32_t xy = __byte_perm(digits(x.x), digits(x.y), 0x5140);
        const uint32_t zw = __byte_perm(digits(x.z), digits(x.w), 0x5140);
        pair[0].words[quad * WARP_SIZE + lane] = __byte_perm(xy, zw, 0x7632);
        pair[1].words[quad * WARP_SIZE + lane] = __byte_perm(xy, zw, 0x5410) ^ 0x80808080u;
        if (lane % 8 == 0) {
            // Integers hold no NaN, so the scale does.
            pair[quad].scales[lane / 8] = is_finite ? down / Format<TYPE>::QUANT_GAIN : NAN;
        }
    } else {
        using Two = std::conditional_t<TYPE == GGML_TYPE_F16, half2, nv_bfloat162>;
        const auto round = [](float a, float b) {
            if constexpr (TYPE == GGML_TYPE_F16) {
                return __floats2half2_rn(a, b);
            } else {
                return __floats2bfloat162_rn(a, b);
            }
        };
        const auto rest = [&](float value, float high) { return is_finite ? value * up - high : 0.0f; };
        const Two xy = round(x.x * up, x.y * up);
        const Two zw = round(x.z * up, x.w * up);
        struct alignas(8) Four { Two xy, zw; };
        reinterpret_cast<Four *>(pair[0].words)[lane] = {xy, zw};
        reinterpret_cast<Four *>(pair[1].words)[lane] = {round(rest(x.x, xy.x), rest(x.y, xy.y)),
                                                         round(rest(x.z, zw.x), rest(x.w, zw.y))};
        if (lane == 0) {
            pair[0].scales[0] = down;
        }
    }
}

// Sixteen rows of 32 signed bytes times an input's two digits, for outputs `lane / 4` and `lane / 4 + 8`.
static __device__ __forceinline__ int2 multiply_32(const uint32_t (&a)[4], const uint32_t *b) {
    int c[4];
    asm("mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32 {%0,%1,%2,%3},{%4,%5,%6,%7},{%8,%9},{0,0,0,0};"
        : "=r"(c[0]), "=r"(c[1]), "=r"(c[2]), "=r"(c[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
    return {c[0] * 256 + c[1], c[2] * 256 + c[3]};
}

// The same for 16 bytes.
static __device__ __forceinline__ int2 multiply_16(const uint32_t (&a)[2], uint32_t b) {
    int c[4];
    asm("mma.sync.aligned.m16n8k16.row.col.s32.s8.s8.s32 {%0,%1,%2,%3},{%4,%5},{%6},{0,0,0,0};"
        : "=r"(c[0]), "=r"(c[1]), "=r"(c[2]), "=r"(c[3]) : "r"(a[0]), "r"(a[1]), "r"(b));
    return {c[0] * 256 + c[1], c[2] * 256 + c[3]};
}

// A chunk of up to four rows, as a tensor core takes it. A lane's results are for row `lane % 4`.
template <ggml_type TYPE> struct Operand {
    using F = Format<TYPE>;

    uint32_t words[16];
    float scales[F::IS_QUANTIZED ? 8 : 1];
    float totals[TYPE == GGML_TYPE_Q4_K ? 8 : 1]; // of each block's values, for its minimum

    template <int COLUMNS> __device__ __forceinline__ void load(const Column (&columns)[COLUMNS]) {
        const int lane = threadIdx.x % WARP_SIZE;
#pragma unroll
        for (int at = 0; at < 16; at += 4) {
            load_fragments(words + at, columns[lane % COLUMNS].words + 4 * (at + lane / 8));
        }
#pragma unroll
        for (int block = 0; block < (F::IS_QUANTIZED ? 8 : 1); block++) {
            scales[block] = columns[2 * lane % COLUMNS + block / 4].scales[block % 4];
            if constexpr (TYPE == GGML_TYPE_Q4_K) {
                const uint32_t ones[4] = {0x01010101, 0x01010101, 0x01010101, 0x01010101};
                totals[block] = multiply_32(ones, words + 2 * block).x * scales[block];
            }
        }
    }
};

// Four bytes that start on an even address.
static __device__ __forceinline__ uint32_t word_at(const char *aligned, int offset) {
    const uint32_t *words = reinterpret_cast<const uint32_t *>(aligned) + offset / 4;
    return offset % 4 == 0 ? words[0] : __byte_perm(words[0], words[1], 0x5432);
}

// Each `multiply` gives the sums of outputs `lane / 4` and `lane / 4 + 8` of a slot.
template <int GROUPS>
static __device__ __forceinline__ void multiply(const char *slot, const Operand<GGML_TYPE_Q4_K> (&x)[GROUPS], float2 (&sums)[GROUPS]) {
    const int lane = threadIdx.x % WARP_SIZE;
    const uint32_t *quants[2];
    uint32_t scales[2][2], minima[2][2]; // four in a word
    float2 factors[2];
#pragma unroll
    for (int side = 0; side < 2; side++) {
        const char *row = slot + (lane / 4 + 8 * side) * Format<GGML_TYPE_Q4_K>::STRIDE;
        const uint4 header = *reinterpret_cast<const uint4 *>(row);
        factors[side] = __half22float2(reinterpret_cast<const half2 &>(header.x));
        scales[side][0] = header.y & 0x3f3f3f3f;
        minima[side][0] = header.z & 0x3f3f3f3f;
        scales[side][1] = (header.w & 0x0f0f0f0f) | (header.y >> 2 & 0x30303030);
        minima[side][1] = (header.w >> 4 & 0x0f0f0f0f) | (header.z >> 2 & 0x30303030);
        quants[side] = reinterpret_cast<const uint32_t *>(row + sizeof header) + lane % 4;
    }
    float2 scaled[GROUPS] = {}, offsets[GROUPS] = {};
#pragma unroll
    for (int block = 0; block < 8; block++) {
        const auto nibbles = [&](int side, int at) { return quants[side][block / 2 * 8 + at] >> block % 2 * 4 & 0x0f0f0f0f; };
        const auto own = [&](const uint32_t (&words)[2]) { return int(__byte_perm(words[block / 4], 0, 0x4440 + block % 4)); };
        const uint32_t a[4] = {nibbles(0, 0), nibbles(1, 0), nibbles(0, 4), nibbles(1, 4)};
#pragma unroll
        for (int group = 0; group < GROUPS; group++) {
            const int2 c = multiply_32(a, x[group].words + 2 * block);
            scaled[group].x = fmaf(c.x * own(scales[0]), x[group].scales[block], scaled[group].x);
            scaled[group].y = fmaf(c.y * own(scales[1]), x[group].scales[block], scaled[group].y);
            offsets[group].x = fmaf(own(minima[0]), x[group].totals[block], offsets[group].x);
            offsets[group].y = fmaf(own(minima[1]), x[group].totals[block], offsets[group].y);
        }
    }
#pragma unroll
    for (int group = 0; group < GROUPS; group++) {
        sums[group] = {scaled[group].x * factors[0].x - offsets[group].x * factors[0].y,
                       scaled[group].y * factors[1].x - offsets[group].y * factors[1].y};
    }
}

// Here `slot` is shifted to the start of this lane's chunks.
template <int GROUPS>
static __device__ __forceinline__ void multiply(const char *slot, const Operand<GGML_TYPE_Q6_K> (&x)[GROUPS], float2 (&sums)[GROUPS]) {
    const int lane = threadIdx.x % WARP_SIZE;
    const int odd_bytes = shared_address(slot) % 4;
    const auto row = [&](int side) { return slot + (lane / 4 + 8 * side) * Format<GGML_TYPE_Q6_K>::STRIDE; };
    const auto word = [&](int side, int offset) {
        const uint32_t *words = reinterpret_cast<const uint32_t *>(row(side) - odd_bytes + offset);
        return __funnelshift_r(words[0], words[1], 8 * odd_bytes);
    };
#pragma unroll
    for (int block = 0; block < 8; block++) {
        float2 of_block[GROUPS] = {};
#pragma unroll
        for (int sixteen = 0; sixteen < 2; sixteen++) {
            uint32_t a[2];
            float scale[2];
#pragma unroll
            for (int side = 0; side < 2; side++) {
                const int at = 16 * sixteen + lane % 4 * 4;
                const uint32_t low = word(side, block / 4 * 64 + block % 2 * 32 + at);
                const uint32_t high = word(side, offsetof(block_q6_K, qh) + block / 4 * 32 + at);
                const uint32_t middle_bits = (block % 4 < 2 ? low << 2 : low >> 2) & 0x3c3c3c3c;
                a[side] = (middle_bits | (high << (6 - block % 4 * 2) & 0xc0c0c0c0)) ^ 0x80808080;
                scale[side] = int8_t(row(side)[offsetof(block_q6_K, scales) + 2 * block + sixteen]);
            }
#pragma unroll
            for (int group = 0; group < GROUPS; group++) {
                const int2 c = multiply_16(a, x[group].words[2 * block + sixteen]);
                of_block[group] = {fmaf(c.x, scale[0], of_block[group].x), fmaf(c.y, scale[1], of_block[group].y)};
            }
        }
#pragma unroll
        for (int group = 0; group < GROUPS; group++) {
            sums[group].x = fmaf(of_block[group].x, x[group].scales[block], sums[group].x);
            sums[group].y = fmaf(of_block[group].y, x[group].scales[block], sums[group].y);
        }
    }
    const auto factor = [&](int side) { return float(*reinterpret_cast<const half *>(row(side) + offsetof(block_q6_K, d))); };
#pragma unroll
    for (int group = 0; group < GROUPS; group++) {
        sums[group] = {sums[group].x * factor(0), sums[group].y * factor(1)};
    }
}

template <ggml_type TYPE, int GROUPS>
static __device__ __forceinline__ void multiply(const char *slot, const Operand<TYPE> (&x)[GROUPS], float2 (&sums)[GROUPS]) {
    using F = Format<TYPE>;
    const int lane = threadIdx.x % WARP_SIZE;
    if constexpr (F::IS_QUANTIZED) {
#pragma unroll
        for (int block = 0; block < 8; block++) {
            const int start = block * F::CHUNK_BYTES / 8;
            uint32_t a[4];
            float d[2];
#pragma unroll
            for (int side = 0; side < 2; side++) {
                const char *row = slot + (lane / 4 + 8 * side) * F::STRIDE;
                const uint32_t first = word_at(row + lane % 4 * 4, start + sizeof(half));
                d[side] = *reinterpret_cast<const half *>(row + start);
                if constexpr (TYPE == GGML_TYPE_Q8_0) {
                    a[side] = first;
                    a[side + 2] = word_at(row + lane % 4 * 4, start + sizeof(half) + 16);
                } else {
                    a[side] = (first << 4 & 0xf0f0f0f0u) ^ 0x80808080u;
                    a[side + 2] = (first & 0xf0f0f0f0u) ^ 0x80808080u;
                }
            }
#pragma unroll
            for (int group = 0; group < GROUPS; group++) {
                const int2 c = multiply_32(a, x[group].words + 2 * block);
                sums[group].x = fmaf(c.x * d[0], x[group].scales[block], sums[group].x);
                sums[group].y = fmaf(c.y * d[1], x[group].scales[block], sums[group].y);
            }
        }
    } else {
        float c[GROUPS][4] = {};
#pragma unroll
        for (int step = 0; step < 8; step++) {
            uint32_t a[4];
            load_fragments(a, slot + lane % 16 * F::STRIDE + step * 32 + lane / 16 * 16);
#pragma unroll
            for (int group = 0; group < GROUPS; group++) {
                const uint32_t *b = x[group].words + 2 * step;
#define MULTIPLY(type)                                                                                                    \
    asm("mma.sync.aligned.m16n8k16.row.col.f32." type "." type ".f32 {%0,%1,%2,%3},{%4,%5,%6,%7},{%8,%9},{%0,%1,%2,%3};" \
        : "+f"(c[group][0]), "+f"(c[group][1]), "+f"(c[group][2]), "+f"(c[group][3])                                      \
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]))
                if constexpr (TYPE == GGML_TYPE_F16) {
                    MULTIPLY("f16");
                } else {
                    MULTIPLY("bf16");
                }
#undef MULTIPLY
            }
        }
#pragma unroll
        for (int group = 0; group < GROUPS; group++) {
            sums[group].x = (c[group][0] + c[group][1]) * x[group].scales[0];
            sums[group].y = (c[group][2] + c[group][3]) * x[group].scales[0];
        }
    }
}

// Applies `each` to the values of `x` and their factors.
template <typename Each> static __device__ __forceinline__ void update(float4 &x, float4 factor, Each each) {
    x = {each(x.x, factor.x), each(x.y, factor.y), each(x.z, factor.z), each(x.w, factor.w)};
}

#endif // __CUDA_ARCH__ >= GGML_CUDA_CC_AMPERE

// `ROWS` is at least `p.rows`, and `ROWS * p.block_outputs` at most `MAX_RESULTS`.
template <ggml_type TYPE, int ROWS, bool IN_FOURS>
static __global__ void __launch_bounds__(THREADS, ROWS <= 2 ? 2 : 1) multiply_rows(const Problem p) {
#if __CUDA_ARCH__ >= GGML_CUDA_CC_AMPERE
    using F = Format<TYPE>;
    constexpr int QUADS = F::CHUNK / 128;
    constexpr int GROUPS = ROWS / GROUP_ROWS<ROWS>;
    extern __shared__ uint4 product_memory[];

    const int lane = threadIdx.x % WARP_SIZE;
    const int warp = threadIdx.x / WARP_SIZE;
    const int first = blockIdx.x * p.block_outputs;
    const int outputs = min(p.block_outputs, p.outputs - first);
    const int warp_sums = p.block_outputs * ROWS;
    auto &scratch = *reinterpret_cast<Scratch<ROWS> *>(product_memory);
    float *all_sums = reinterpret_cast<float *>(&scratch + 1); // [warp][output][row]
    char *slots = reinterpret_cast<char *>(all_sums + WARPS * warp_sums) + warp * SLOTS * F::SLOT_BYTES;

    ggml_cuda_pdl_lc();
    Ring<TYPE> ring{p, p.matrix + int64_t(first) * p.row_bytes, outputs, slots, warp};
#pragma unroll 1
    for (int slot = 0; slot < SLOTS; slot++) {
        ring.request();
    }
    if (p.before == Before::RMS_NORM) {
        // The gain may still be being written, so it is only brought nearer.
        for (int at = (blockIdx.x * THREADS + threadIdx.x) * 8; at < p.inputs; at += gridDim.x * THREADS * 8) {
            prefetch(p.factor.data + at);
        }
    }

    float4 x[ROWS * QUADS];
    float4 factor[ROWS * QUADS];
    const auto fetch = [&](int chunk) {
        const auto load = [&](float4 *to, Rows from, int rows) {
#pragma unroll
            for (int at = 0; at < rows * QUADS; at++) {
                const int column = chunk * F::CHUNK + at % QUADS * 128 + lane * 4;
                to[at] = load_four<IN_FOURS>(from.data + min(at / QUADS, p.rows - 1) * from.stride + column, p.inputs - column);
            }
        };
        load(x, p.x, ROWS);
        if (p.before == Before::RMS_NORM) {
            load(factor, p.factor, 1);
        } else if (p.before == Before::SWIGLU) {
            load(factor, p.factor, ROWS);
        }
    };
    ggml_cuda_pdl_sync();
    fetch(warp);

    float bias[MAX_RESULTS / THREADS];
    float residual[MAX_RESULTS / THREADS];
#pragma unroll
    for (int turn = 0; turn < MAX_RESULTS / THREADS; turn++) {
        const int output = (turn * THREADS + threadIdx.x) / ROWS;
        const int row = threadIdx.x % ROWS;
        const auto addend = [&](Rows rows) {
            return rows.data && output < outputs && row < p.rows ? __ldcg(rows.data + row * rows.stride + first + output) : 0.0f;
        };
        bias[turn] = addend(p.bias);
        residual[turn] = addend(p.residual);
    }

    float squares[ROWS] = {};
    for (int chunk = warp; chunk * F::CHUNK < p.inputs; chunk += WARPS) {
        if (p.before == Before::RMS_NORM) {
            // The division waits for the end.
#pragma unroll
            for (int at = 0; at < ROWS * QUADS; at++) {
                update(x[at], factor[at % QUADS], [&](float value, float gain) {
                    squares[at / QUADS] += value * value;
                    return value * gain;
                });
            }
        } else if (p.before == Before::SWIGLU) {
#pragma unroll
            for (int at = 0; at < ROWS * QUADS; at++) {
                update(x[at], factor[at], [](float gate, float up) { return gate / (1.0f + expf(-gate)) * up; });
            }
        }
        Operand<TYPE> operands[GROUPS];
#pragma unroll
        for (int row = 0; row < ROWS; row++) {
#pragma unroll
            for (int quad = 0; quad < QUADS; quad++) {
                split<TYPE>(x[row * QUADS + quad], quad, scratch.columns[warp] + row % 4 * 2);
            }
            if ((row + 1) % GROUP_ROWS<ROWS> == 0) {
                __syncwarp();
                operands[row / 4].load(scratch.columns[warp]);
                __syncwarp();
            }
        }
        if ((chunk + WARPS) * F::CHUNK < p.inputs) {
            fetch(chunk + WARPS);
        }
#pragma unroll 1
        for (int output = lane / 4; output - lane / 4 < outputs; output += TILE) {
            float2 sums[GROUPS] = {};
            if constexpr (TYPE == GGML_TYPE_Q6_K) {
                const char *source = ring.matrix + int64_t(output) * p.row_bytes + chunk * F::CHUNK_BYTES;
                multiply(ring.oldest() + misalignment(source), operands, sums); // rows eight apart are shifted alike
            } else {
                multiply(ring.oldest(), operands, sums);
            }
            __syncwarp();
            ring.request();
#pragma unroll
            for (int group = 0; group < GROUPS; group++) {
                if (lane % 4 < ROWS) {
                    float *to = all_sums + warp * warp_sums + output * ROWS + group * 4 + lane % 4;
                    to[0] = sums[group].x + (chunk == warp ? 0.0f : to[0]);
                    to[8 * ROWS] = sums[group].y + (chunk == warp ? 0.0f : to[8 * ROWS]);
                }
            }
        }
    }
    if (p.before == Before::RMS_NORM) {
#pragma unroll
        for (int row = 0; row < ROWS; row++) {
            const float total = warp_reduce_sum(squares[row]);
            if (lane == 0) {
                scratch.squares[warp][row] = total;
            }
        }
    }
    __syncthreads();

#pragma unroll
    for (int turn = 0; turn < MAX_RESULTS / THREADS; turn++) {
        const int at = turn * THREADS + threadIdx.x;
        const int row = threadIdx.x % ROWS;
        if (at / ROWS < outputs && row < p.rows) {
            float sum = 0.0f;
            float square = 0.0f;
#pragma unroll
            for (int other = 0; other < WARPS; other++) {
                sum += other * F::CHUNK < p.inputs ? all_sums[other * warp_sums + at] : 0.0f;
                square += p.before == Before::RMS_NORM ? scratch.squares[other][row] : 0.0f;
            }
            if (p.before == Before::RMS_NORM) {
                sum *= rsqrtf(square / p.inputs + p.eps);
            }
            p.result[int64_t(row) * p.outputs + first + at / ROWS] = sum + bias[turn] + residual[turn];
        }
    }
#else
    GGML_UNUSED(p);
    NO_DEVICE_CODE;
#endif // __CUDA_ARCH__ >= GGML_CUDA_CC_AMPERE
}

template <ggml_type TYPE, int ROWS, bool IN_FOURS = true>
static void launch_rows(Problem p, ggml_backend_cuda_context &context) {
    const int multiprocessors = card(context).nsm;
    const int waves = divide_up(p.outputs, multiprocessors * (MAX_RESULTS / ROWS));
    p.block_outputs = GGML_PAD(divide_up(p.outputs, multiprocessors * waves), TILE);
    const size_t needed = sizeof(Scratch<ROWS>) + WARPS * (p.block_outputs * ROWS * sizeof(float) + SLOTS * Format<TYPE>::SLOT_BYTES);
    // Blocks that start early would otherwise pair up on one multiprocessor, and leave another idle.
    const size_t bytes = std::max(needed, card(context).smpbo / 2 + 1536);
    launch_early<multiply_rows<TYPE, ROWS, IN_FOURS>>(context, divide_up(p.outputs, p.block_outputs), THREADS, bytes, p);
}

// Chooses `block_outputs`.
template <ggml_type TYPE> static void launch(Problem p, ggml_backend_cuda_context &context) {
    const auto fitting = !p.loads_in_fours ? launch_rows<TYPE, MAX_ROWS, false>
                         : p.rows == 1     ? launch_rows<TYPE, 1>
                         : p.rows == 2     ? launch_rows<TYPE, 2>
                         : p.rows <= 4     ? launch_rows<TYPE, 4>
                                           : launch_rows<TYPE, MAX_ROWS>;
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
