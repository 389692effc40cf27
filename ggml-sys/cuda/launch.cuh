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

static __device__ __forceinline__ void prefetch(const void *address) {
    asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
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
