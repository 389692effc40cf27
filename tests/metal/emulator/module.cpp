// The module's entry point, and what it checks and counts as ggml encodes a graph. The linker wraps three functions.

#include <algorithm>
#include <fstream>
#include <mutex>
#include <set>
#include <span>
#include <sstream>
#include <utility>

#include "counts.h"
#include "ggml-backend-impl.h"
#include "ggml-impl.h"
#include "ggml-metal-context.h"
#include "ggml-metal-ops.h"
#include "ggml-metal.h"
#include "settings.h"

extern "C" {
decltype(ggml_metal_graph_compute) __real_ggml_metal_graph_compute;
decltype(ggml_metal_op_init) __real_ggml_metal_op_init;
decltype(ggml_metal_op_encode) __real_ggml_metal_op_encode;
}

namespace {

struct Counts {
    size_t dispatches = 0, threadgroups = 0;
    // Each operand read once and the result written once, after fusion. Weights and states are counted apart.
    size_t bytes = 0, stored_bytes = 0;
};

// One graph is encoded at a time.
struct Encoding {
    std::mutex mutex;
    ggml_backend_t cpu = nullptr;
    // Of the command buffer, as `ggml_metal_op_encode` numbers them.
    std::vector<const ggml_tensor *> nodes;
    std::map<std::string, Counts> by_kernel;
    std::string last_kernel;
    // That any graph has read.
    std::set<ggml_backend_buffer_t> weight_buffers;
};
Encoding &encoding = *new Encoding;

ggml_backend_buffer_t buffer_of(const ggml_tensor *tensor) { return tensor->view_src ? tensor->view_src->buffer : tensor->buffer; }

// An op's scratch memory lies behind its result.
void check_binding(const ggml_tensor *node, const ggml_tensor *tensor) {
    const ggml_backend_buffer_t buffer = buffer_of(tensor);
    DEMAND(buffer && !ggml_backend_buffer_is_host(buffer), "%s has a tensor that is in no Metal buffer", ggml_op_desc(node));
    const size_t offset = static_cast<char *>(tensor->data) - static_cast<char *>(ggml_backend_buffer_get_base(buffer));
    const size_t length = tensor == node ? ggml_backend_buffer_get_alloc_size(buffer, tensor) : ggml_nbytes(tensor);
    DEMAND(offset <= buffer->size && length <= buffer->size - offset, "%s has a tensor outside its buffer", ggml_op_desc(node));
}

// Rows that overlap or repeat count once.
void count_rows(Counts &counts, const ggml_tensor *tensor, int64_t rows) {
    const bool is_stored = buffer_of(tensor)->usage != GGML_BACKEND_BUFFER_USAGE_COMPUTE;
    (is_stored ? counts.stored_bytes : counts.bytes) += std::min(ggml_row_size(tensor->type, tensor->ne[0]) * rows, ggml_nbytes(tensor));
}

void count_bytes(Counts &counts, std::span<const ggml_tensor *> fused) {
    const ggml_tensor *last = fused.back();
    std::set<const ggml_tensor *> seen(fused.begin(), fused.end());
    count_rows(counts, last, ggml_nrows(last->op == GGML_OP_SET_ROWS ? last->src[0] : last));
    for (const ggml_tensor *node : fused) {
        for (const ggml_tensor *source : node->src) {
            const bool is_written = node->op == GGML_OP_SET_ROWS && source == node->src[2];
            if (source && !is_written && seen.insert(source).second) {
                count_rows(counts, source, ggml_nrows(node->op == GGML_OP_GET_ROWS && source == node->src[0] ? node : source));
            }
        }
    }
}

void log_graph() {
    std::ostringstream line;
    line << R"({"buffers": )" << live_buffers << R"(, "weight_buffers": )" << encoding.weight_buffers.size()
         << R"(, "allocated": )" << live_bytes << R"(, "kernels": {)";
    const char *comma = "";
    for (const auto &[name, counts] : encoding.by_kernel) {
        line << std::exchange(comma, ", ") << '"' << name << R"(": {"dispatches": )" << counts.dispatches
             << R"(, "threadgroups": )" << counts.threadgroups << R"(, "bytes": )" << counts.bytes
             << R"(, "stored_bytes": )" << counts.stored_bytes << "}";
    }
    log_line(line.str() + "}}");
}

} // namespace

void log_line(const std::string &json) {
    if (!settings().log.empty()) {
        std::ofstream(settings().log, std::ios::app) << json + "\n";
    }
}

void count_dispatch(const Dispatch &dispatch) {
    Counts &counts = encoding.by_kernel[encoding.last_kernel = dispatch.kernel->name];
    counts.dispatches += 1;
    counts.threadgroups += dispatch.grid.count();
}

extern "C" {

ggml_metal_op_t __wrap_ggml_metal_op_init(ggml_metal_device_t device, ggml_metal_cmd_buf_t commands, ggml_cgraph *graph,
                                          ggml_metal_fusion_info *fusions, int start, int end, bool is_concurrent,
                                          bool is_captured, int debug) {
    encoding.nodes.clear();
    std::copy_if(graph->nodes + start, graph->nodes + end, std::back_inserter(encoding.nodes),
                 [](const ggml_tensor *node) { return !ggml_op_is_empty(node->op) && !ggml_is_empty(node); });
    return __real_ggml_metal_op_init(device, commands, graph, fusions, start, end, is_concurrent, is_captured, debug);
}

int __wrap_ggml_metal_op_encode(ggml_metal_op_t encoder, int index) {
    const int count = __real_ggml_metal_op_encode(encoder, index);
    if (count > 0) {
        count_bytes(encoding.by_kernel[encoding.last_kernel], std::span(encoding.nodes).subspan(index, count));
    }
    return count;
}

ggml_status __wrap_ggml_metal_graph_compute(ggml_metal_t backend, ggml_cgraph *graph) {
    const std::lock_guard lock(encoding.mutex);
    for (const ggml_tensor *node : std::span(graph->nodes, graph->n_nodes)) {
        if (ggml_op_is_empty(node->op)) {
            continue; // a view is not encoded, and may be of the CPU's memory
        }
        for (const ggml_tensor *source : node->src) {
            if (source) {
                check_binding(node, source);
                if (buffer_of(source)->usage == GGML_BACKEND_BUFFER_USAGE_WEIGHTS) {
                    encoding.weight_buffers.insert(buffer_of(source));
                }
            }
        }
        check_binding(node, node);
    }
    encoding.by_kernel.clear();
    const ggml_status status = __real_ggml_metal_graph_compute(backend, graph);
    log_graph();
    // Metal's buffers are the host's memory.
    return status == GGML_STATUS_SUCCESS && encoding.cpu ? ggml_backend_graph_compute(encoding.cpu, graph) : status;
}

// The module has a copy of ggml's core, which takes the program's callbacks. `cpu` is the program's device.
ggml_backend_reg_t ggml_metal_emulator(ggml_log_callback log, ggml_abort_callback_t report_abort, ggml_backend_dev_t cpu) {
    ggml_log_set(log, nullptr);
    ggml_set_abort_callback(report_abort);
    if (settings().compute == "cpu") {
        encoding.cpu = ggml_backend_dev_init(cpu, nullptr);
        void *set_threads = ggml_backend_reg_get_proc_address(cpu->reg, "ggml_backend_set_n_threads");
        reinterpret_cast<ggml_backend_set_n_threads_t>(set_threads)(encoding.cpu, 1);
    }
    return ggml_backend_metal_reg();
}

} // extern "C"
