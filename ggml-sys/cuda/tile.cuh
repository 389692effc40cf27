// Multiplies one slot of a ring by a chunk of some rows of F32, on tensor cores.
//
// An input is split into a high and a low part, which are two columns of a tensor core's product.
#pragma once

#include "ring.cuh"

namespace ggml_rs::product {

// One part of a chunk of one input row: 256 bytes, then the scales of four blocks of 32.
struct alignas(16) Column {
    uint32_t words[64];
    float scales[4];
};

#if __CUDA_ARCH__ >= GGML_CUDA_CC_AMPERE

// Writes four values of each lane, which are the `quad`th 128 of a chunk, to a pair of columns.
//
// They are first scaled below 2^14 by a power of two, so that F32's whole range passes through F16 and integers. It
// gives the scale that undoes this, for `keep_scale`. With no branch here, several splits overlap.
template <ggml_type TYPE> static __device__ __forceinline__ float split(float4 x, int quad, Column *pair) {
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
        // Integers hold no NaN, so the scale does.
        return is_finite ? down * (1.0f / Format<TYPE>::QUANT_GAIN) : NAN;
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
        return down;
    }
}

// For every eighth lane.
static __device__ __forceinline__ void keep_scale(float scale, int quad, Column *pair) {
    pair[quad].scales[threadIdx.x % WARP_SIZE / 8] = scale;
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

// `(word & 0xf0f0f0f0) ^ 0x80808080`, for which the compiler takes two instructions.
static __device__ __forceinline__ uint32_t signed_high_nibbles(uint32_t word) {
    asm("lop3.b32 %0,%0,0xf0f0f0f0,0x80808080,0x6a;" : "+r"(word));
    return word;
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
                    a[side] = signed_high_nibbles(first << 4);
                    a[side + 2] = signed_high_nibbles(first);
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

#endif // __CUDA_ARCH__ >= GGML_CUDA_CC_AMPERE

} // namespace ggml_rs::product
