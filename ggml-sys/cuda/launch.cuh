// What our kernels share.
#pragma once

#include "ggml-cuda/common.cuh"

#include <algorithm>
#include <cstring>
#include <mutex>

namespace ggml_rs {

__host__ __device__ constexpr int divide_up(int count, int by) {
    return (count + by - 1) / by;
}

inline const ggml_cuda_device_info::cuda_device_info &card(const ggml_backend_cuda_context &context) {
    return ggml_cuda_info().devices[context.device];
}

// A newer card may run code that was built for an older one.
inline bool runs_hopper_code(const ggml_backend_cuda_context &context) {
    return ggml_cuda_highest_compiled_arch(card(context).cc) >= GGML_CUDA_CC_HOPPER;
}

constexpr size_t LEAST_SHARED_ROOM = 99 << 10;

// The most shared memory that a block can have.
inline int shared_room(const ggml_backend_cuda_context &context) {
    return int(card(context).smpbo);
}

// At least `bytes`, and so much that `PARTS` such blocks do not fit on a multiprocessor. Blocks that start early would
// otherwise crowd onto the first that have room, and leave others idle.
template <int PARTS> int over_a_part(int bytes, const ggml_backend_cuda_context &context) {
    return std::max(bytes, shared_room(context) / PARTS + 1536);
}

static __device__ __forceinline__ void prefetch(const void *address) {
    asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
}

static __device__ __forceinline__ float snake(float x, float alpha, float inverse) {
    const float wave = sinf(alpha * x);
    return x + wave * wave * inverse;
}

// The stride counts values, and is zero for one row that serves all.
struct Rows {
    const float *data;
    int64_t stride;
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

// Starts to copy 16 bytes to shared memory, or zeros if they do not exist.
static __device__ __forceinline__ void copy_or_zero(uint32_t to, const void *from, bool exists) {
    asm volatile("cp.async.cg.shared.global [%0],[%1],16,%2;" ::"r"(to), "l"(from), "r"(exists ? 16 : 0) : "memory");
}

// Keeps the work for some floats and addresses from moving to after the wait for the previous kernel.
template <typename... Values> static __device__ __forceinline__ void compute_now(Values &...values) {
    const auto one = [](auto &value) {
        if constexpr (sizeof value == sizeof(float)) {
            asm volatile("" : "+f"(value));
        } else {
            asm volatile("" : "+l"(value));
        }
    };
    (one(values), ...);
}

#endif // __CUDA_ARCH__ >= GGML_CUDA_CC_AMPERE

// With programmatic dependent launch: the kernel may start before earlier ones have ended, and until its
// `ggml_cuda_pdl_sync` it reads only weights. All get the same share of shared memory, so that they can run side by side.
template <auto KERNEL, typename... Arguments>
static void launch_early(ggml_backend_cuda_context &context, dim3 grid, int threads, size_t shared_bytes, Arguments... arguments) {
    static std::once_flag prepared[GGML_CUDA_MAX_DEVICES];
    std::call_once(prepared[context.device], [&] {
        if (shared_bytes > 0) {
            CUDA_CHECK(cudaFuncSetAttribute(KERNEL, cudaFuncAttributeMaxDynamicSharedMemorySize, shared_room(context)));
        }
        CUDA_CHECK(cudaFuncSetAttribute(KERNEL, cudaFuncAttributePreferredSharedMemoryCarveout, cudaSharedmemCarveoutMaxShared));
    });
    ggml_cuda_kernel_launch(KERNEL, {grid, dim3(threads), shared_bytes, context.stream()}, arguments...);
}

} // namespace ggml_rs
