// Streams a matrix in ggml's own layout into shared memory, a chunk of a tile at a time.
//
// Each warp has a ring of its own. Hopper's tensor memory accelerator (TMA) fills a slot in one instruction if rows
// start on 16 bytes. Otherwise the warp's lanes copy it with `cp.async`.
#pragma once

#include "launch.cuh"

#if defined(GGML_USE_VMM) && CUDART_VERSION >= 12000 // ggml then links the driver, which encodes tensor maps
#define GGML_RS_USE_TMA
#endif

namespace ggml_rs::product {

constexpr int TILE = 16; // outputs
constexpr int SLOTS = 2; // of a ring; more delay the loads of the inputs, and are slower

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

struct Matrix {
    alignas(64) uint64_t map[16]; // a `CUtensorMap`, if it has one
    bool has_map;
    const char *data;
    int row_bytes, outputs;
    // If so, a tile is eight rows of the upper half, which are gates, and the same eight of the lower. All tiles are full.
    bool is_gated;
};

constexpr int BARRIER_BYTES = 16 * SLOTS * sizeof(uint64_t); // for up to 16 warps

// The start of a block's shared memory: a barrier for each slot, and then the slots.
template <ggml_type TYPE, int WARPS> constexpr int RING_BYTES = BARRIER_BYTES + WARPS * SLOTS * Format<TYPE>::SLOT_BYTES;

// TMA sees the matrix as words, and gives zeros past its edges.
template <ggml_type TYPE> static void encode_map(Matrix &matrix, ggml_backend_cuda_context &context) {
#ifdef GGML_RS_USE_TMA
    if (runs_hopper_code(context) && matrix.row_bytes % 16 == 0) {
        const cuuint32_t parts = matrix.is_gated ? 2 : 1;
        const cuuint64_t row_bytes = matrix.row_bytes, rows = matrix.outputs / parts;
        const cuuint64_t sizes[] = {row_bytes / 4, rows, parts}, strides[] = {row_bytes, rows * row_bytes};
        const cuuint32_t box[] = {Format<TYPE>::STRIDE / 4, TILE / parts, parts}, steps[] = {1, 1, 1};
        CUtensorMap map;
        matrix.has_map = cuTensorMapEncodeTiled(&map, CU_TENSOR_MAP_DATA_TYPE_UINT32, 3, const_cast<char *>(matrix.data), sizes, strides,
                                                box, steps, CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_NONE,
                                                CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE) == CUDA_SUCCESS;
        std::memcpy(matrix.map, &map, sizeof matrix.map);
    }
#else
    GGML_UNUSED_VARS(matrix, context);
#endif // GGML_RS_USE_TMA
}

#if __CUDA_ARCH__ >= GGML_CUDA_CC_AMPERE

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

// One warp's slots. All are first given a `request`, and then each in turn is read and given another.
template <ggml_type TYPE> struct Ring {
    using F = Format<TYPE>;

    const Matrix &matrix;
    uint32_t barriers;
    char *slots;
    int slot = 0;
    uint32_t phase = 1;

    __device__ __forceinline__ Ring(const Matrix &matrix, char *memory, int warp) : matrix(matrix) {
        barriers = shared_address(memory) + warp * SLOTS * sizeof(uint64_t);
        slots = memory + BARRIER_BYTES + warp * SLOTS * F::SLOT_BYTES;
        if (threadIdx.x % WARP_SIZE == 0) {
#pragma unroll
            for (int at = 0; at < SLOTS; at++) {
                asm volatile("mbarrier.init.shared.b64 [%0],%1;" ::"r"(barriers + 8 * at), "r"(matrix.has_map ? 1 : WARP_SIZE) : "memory");
            }
#if __CUDA_ARCH__ >= GGML_CUDA_CC_HOPPER
            asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
#endif
        }
    }

    // Starts to fill the oldest slot, if there is anything left to fetch. It becomes the newest.
    __device__ __forceinline__ void request(bool exists, int output, int chunk) {
        __syncwarp();
        if (__builtin_expect(matrix.has_map, true)) {
            request_by_map(exists, output, chunk);
        } else if (exists) {
            const char *from = source(output, chunk);
            const int rows = matrix.outputs - output, bytes = matrix.row_bytes - chunk * F::CHUNK_BYTES;
            if constexpr (TYPE == GGML_TYPE_Q6_K) {
                copy_around(from, rows);
            } else if (matrix.row_bytes % 16 == 0) {
                copy<uint4>(from, rows, bytes);
            } else if (matrix.row_bytes % 4 == 0) {
                copy<uint32_t>(from, rows, bytes);
            } else {
                copy<uint16_t>(from, rows, bytes);
            }
            asm volatile("cp.async.mbarrier.arrive.noinc.shared.b64 [%0];" ::"r"(barriers + 8 * slot) : "memory");
        }
        if (++slot == SLOTS) {
            slot = 0;
            phase ^= 1;
        }
    }

    // Waits for the oldest slot, which was requested for this output and chunk.
    __device__ __forceinline__ const char *oldest(int output, int chunk) const {
#if __CUDA_ARCH__ >= GGML_CUDA_CC_HOPPER
#define WAIT "try_wait"
#else
#define WAIT "test_wait"
#endif
        for (uint32_t is_full = 0; !is_full;) {
            asm volatile("{.reg .pred p; mbarrier." WAIT ".parity.shared.b64 p,[%1],%2; selp.u32 %0,1,0,p;}"
                         : "=r"(is_full) : "r"(barriers + 8 * slot), "r"(phase) : "memory");
        }
#undef WAIT
        __syncwarp();
        // A lane's two rows are shifted alike.
        const int shift = TYPE == GGML_TYPE_Q6_K ? misalignment(row_in(source(output, chunk), threadIdx.x % WARP_SIZE / 4)) : 0;
        return slots + slot * F::SLOT_BYTES + shift;
    }

private:
    __device__ __forceinline__ int first_row(int output) const { return output >> matrix.is_gated; }

    __device__ __forceinline__ const char *source(int output, int chunk) const {
        return matrix.data + int64_t(first_row(output)) * matrix.row_bytes + chunk * F::CHUNK_BYTES;
    }

    __device__ __forceinline__ const char *row_in(const char *tile, int row) const {
        return tile + uint64_t(unsigned(matrix.row_bytes)) * unsigned(matrix.is_gated && row >= 8 ? matrix.outputs / 2 + row - 8 : row);
    }

    __device__ __forceinline__ void request_by_map([[maybe_unused]] bool exists, [[maybe_unused]] int output, [[maybe_unused]] int chunk) const {
#if __CUDA_ARCH__ >= GGML_CUDA_CC_HOPPER
        if (exists && threadIdx.x % WARP_SIZE == 0) {
            // Weights are read once, so they should not push activations and caches out of the L2 cache.
            uint64_t policy;
            asm("createpolicy.fractional.L2::evict_first.b64 %0,1.0;" : "=l"(policy));
            asm volatile("mbarrier.arrive.expect_tx.shared.b64 _,[%0],%1;" ::"r"(barriers + 8 * slot), "n"(F::SLOT_BYTES) : "memory");
            asm volatile("cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint [%0],[%1,{%2,%3,%4}],[%5],%6;"
                         ::"r"(shared_address(slots + slot * F::SLOT_BYTES)), "l"(matrix.map), "r"(chunk * F::CHUNK_BYTES / 16 * 4),
                           "r"(first_row(output)), "r"(0), "r"(barriers + 8 * slot), "l"(policy) : "memory");
        }
#endif
    }

    // For chunks that start on any even address. A row gets the aligned pieces that hold its chunk, up to the matrix's end.
    __device__ __forceinline__ void copy_around(const char *from, int rows) {
        const int lane = threadIdx.x % WARP_SIZE;
#pragma unroll
        for (int row = lane / 16; row < TILE; row += 2) {
            const char *start = row_in(from, row);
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
            const char *source = from + lane / LANES * matrix.row_bytes + byte;
            if (byte >= bytes) {
#pragma unroll 1
                for (int row = 0; row < TILE; row += STEP) {
                    *reinterpret_cast<Piece *>(to + row * F::STRIDE) = Piece{};
                }
                continue;
            }
            const auto copy_row = [&, address = shared_address(to)](int row) {
                copy_piece<SIZE>(address + row * F::STRIDE, row_in(source, row));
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

#endif // __CUDA_ARCH__ >= GGML_CUDA_CC_AMPERE

} // namespace ggml_rs::product
