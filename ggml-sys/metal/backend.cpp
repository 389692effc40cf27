// Stands between the parts of ggml's Metal back end. `CMakeLists.txt` renames the stock functions that these replace.
//
// Stock ggml compiles every shader library as it lists its devices, reports BF16 even if the shading language left those
// kernels out, aborts on a kernel that it lacks, and can give two live tensors the same memory.

#include <functional>
#include <map>
#include <mutex>
#include <stdexcept>
#include <string>

#include "ggml-impl.h"
#include "ggml-metal-context.h"
#include "ggml-metal-fusion.h"
#include "ggml-metal-ops.h"

extern "C" {
decltype(ggml_metal_library_init) ggml_metal_stock_library_init;
decltype(ggml_metal_library_compile_pipeline) ggml_metal_stock_library_compile_pipeline;
decltype(ggml_metal_device_supports_op) ggml_metal_stock_device_supports_op;
decltype(ggml_metal_graph_compute) ggml_metal_stock_graph_compute;
decltype(ggml_metal_graph_optimize) ggml_metal_stock_graph_optimize;
decltype(ggml_metal_fusion_add_alloc_deps) ggml_metal_stock_fusion_add_alloc_deps;
decltype(ggml_metal_op_init) ggml_metal_stock_op_init;
decltype(ggml_metal_op_encode) ggml_metal_stock_op_encode;
}

namespace {

// Never destroyed, as other threads may compute while the process exits.
struct Shared {
    std::mutex compiling;
    std::map<ggml_metal_device_t, ggml_metal_library_t> libraries; // null if it did not compile
    std::mutex failing;
    std::map<const ggml_cgraph *, std::string> failures;
};

Shared &shared() {
    static Shared &shared = *new Shared;
    return shared;
}

// Several threads encode parts of one graph.
thread_local const ggml_cgraph *being_encoded;

thread_local std::function<void()> after_reordering;

// Below version 3.1 the language has no BF16. The version follows macOS, and the SDK of the program that loaded us.
void withdraw_missing_bf16(ggml_metal_device_t device, ggml_metal_library_t library) {
    auto *props = const_cast<ggml_metal_device_props *>(ggml_metal_device_get_props(device));
    const char *kernel = "kernel_get_rows_bf16";
    if (props->has_bfloat && !ggml_metal_stock_library_compile_pipeline(library, kernel, kernel, nullptr).pipeline) {
        props->has_bfloat = false;
    }
}

} // namespace

ggml_metal_library_t ggml_metal_device_get_library(ggml_metal_device_t device) {
    const std::lock_guard<std::mutex> lock(shared().compiling);
    const auto [entry, is_new] = shared().libraries.try_emplace(device, nullptr);
    if (is_new) {
        // ggml-rs passes a line with this prefix on to the user.
        GGML_LOG_INFO("notice: compiling Metal's shaders\n");
        if ((entry->second = ggml_metal_stock_library_init(device))) {
            withdraw_missing_bf16(device, entry->second);
        }
    }
    return entry->second;
}

// A back end that gets no library asks for another, which would fail as the first did.
ggml_metal_library_t ggml_metal_library_init(ggml_metal_device_t device) { return ggml_metal_device_get_library(device); }

bool ggml_metal_device_supports_op(ggml_metal_device_t device, const ggml_tensor *op) {
    ggml_metal_device_get_library(device); // which settles BF16
    return ggml_metal_stock_device_supports_op(device, op);
}

// Only C++ frames lie between this and `ggml_metal_op_encode`.
ggml_metal_pipeline_with_params ggml_metal_library_compile_pipeline(ggml_metal_library_t library, const char *kernel,
                                                                    const char *name, ggml_metal_cv_t constants) {
    const auto compiled = ggml_metal_stock_library_compile_pipeline(library, kernel, name, constants);
    if (!compiled.pipeline) {
        throw std::runtime_error(std::string("Metal has no pipeline for ") + kernel);
    }
    return compiled;
}

// This keeps the sources of neighbours that look fusable alive until the last of them. Stock ggml reorders afterwards, and
// can move that node ahead of those sources, which corrupts the memory plan.
void ggml_metal_fusion_add_alloc_deps(void *plan, void (*keep)(void *, ggml_tensor *, ggml_tensor *), ggml_cgraph *graph) {
    after_reordering = [=] {
        // The scheduler makes a view of what is kept, and cannot make one of overlapping rows.
        auto keep_owner = [&](ggml_tensor *source, ggml_tensor *until) { keep(plan, source->view_src ? source->view_src : source, until); };
        const auto call = [](void *function, ggml_tensor *source, ggml_tensor *until) {
            (*static_cast<decltype(keep_owner) *>(function))(source, until);
        };
        ggml_metal_stock_fusion_add_alloc_deps(&keep_owner, call, graph);
    };
}

void ggml_metal_graph_optimize(ggml_metal_t backend, ggml_cgraph *graph) {
    ggml_metal_stock_graph_optimize(backend, graph);
    after_reordering();
}

ggml_metal_op_t ggml_metal_op_init(ggml_metal_device_t device, ggml_metal_cmd_buf_t commands, ggml_cgraph *graph,
                                   ggml_metal_fusion_info *fusions, int start, int end, bool is_concurrent,
                                   bool is_captured, int debug) {
    being_encoded = graph;
    return ggml_metal_stock_op_init(device, commands, graph, fusions, start, end, is_concurrent, is_captured, debug);
}

// Gives the number of nodes encoded. Zero ends the command buffer early.
int ggml_metal_op_encode(ggml_metal_op_t encoder, int node) {
    try {
        return ggml_metal_stock_op_encode(encoder, node);
    } catch (const std::exception &error) {
        const std::lock_guard<std::mutex> lock(shared().failing);
        shared().failures.try_emplace(being_encoded, error.what());
        return 0;
    }
}

ggml_status ggml_metal_graph_compute(ggml_metal_t backend, ggml_cgraph *graph) {
    const ggml_status status = ggml_metal_stock_graph_compute(backend, graph);
    std::unique_lock<std::mutex> lock(shared().failing);
    const auto failure = shared().failures.extract(graph);
    lock.unlock();
    if (!failure) {
        return status;
    }
    ggml_metal_synchronize(backend);
    GGML_LOG_ERROR("%s\n", failure.mapped().c_str());
    return GGML_STATUS_FAILED;
}
