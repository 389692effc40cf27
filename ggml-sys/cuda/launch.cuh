// What our kernels share.
#pragma once

#include "ggml-cuda/common.cuh"

#include <algorithm>
#include <mutex>

namespace ggml_rs {

constexpr int divide_up(int count, int by) {
    return (count + by - 1) / by;
}

inline const ggml_cuda_device_info::cuda_device_info &card(const ggml_backend_cuda_context &context) {
    return ggml_cuda_info().devices[context.device];
}

static __device__ __forceinline__ void prefetch(const void *address) {
    asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
}

// With programmatic dependent launch: the kernel may start before earlier ones have ended, and until its
// `ggml_cuda_pdl_sync` it reads only weights. All get the same share of shared memory, so that they can run side by side.
template <auto KERNEL, typename... Arguments>
static void launch_early(ggml_backend_cuda_context &context, dim3 grid, int threads, size_t shared_bytes, Arguments... arguments) {
    static std::once_flag prepared[GGML_CUDA_MAX_DEVICES];
    std::call_once(prepared[context.device], [&] {
        if (shared_bytes > 0) {
            CUDA_CHECK(cudaFuncSetAttribute(KERNEL, cudaFuncAttributeMaxDynamicSharedMemorySize, int(card(context).smpbo)));
        }
        CUDA_CHECK(cudaFuncSetAttribute(KERNEL, cudaFuncAttributePreferredSharedMemoryCarveout, cudaSharedmemCarveoutMaxShared));
    });
    ggml_cuda_kernel_launch(KERNEL, {grid, dim3(threads), shared_bytes, context.stream()}, arguments...);
}

} // namespace ggml_rs
