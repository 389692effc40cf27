#include "strict.h"

#ifdef __GNUC__
#pragma GCC diagnostic ignored "-Wunused-function" // ggml's private headers define many
#endif

#include <atomic>
#include <cmath>
#include <memory>
#include <mutex>
#include <set>
#include <string>
#include <vector>

#include "ggml-backend-impl.h"
#include "strict-memory.h"
#include "strict-rules.h"

namespace {

struct Device {
    ggml_backend_reg reg{};
    ggml_backend_device handle{};
    ggml_backend_buffer_type buffer_type{};
    ggml_strict_options options{};
    std::string name;
    std::set<std::string> refused;

    std::mutex mutex; // for what follows
    ggml_strict_counts counts{};
    size_t until_fault[GGML_STRICT_FAULT_LATE_COMPUTE + 1]{};

    // The caller holds the mutex.
    bool strikes(ggml_strict_fault fault) {
        const bool now = until_fault[fault] > 0 && --until_fault[fault] == 0;
        counts.faults += now;
        return now;
    }

    bool accepts(const ggml_tensor *op) const { return metal::accepts(op, options.bf16) && !refused.count(ggml_op_desc(op)); }
};

struct Stream {
    ggml_backend handle{};
    ggml_backend_t cpu = nullptr;
    bool doomed = false; // a compute has failed
    bool broken = false; // and `synchronize` has noticed
};

using Lock = std::lock_guard<std::mutex>;

Device &owner(ggml_backend_dev_t device) { return *static_cast<Device *>(device->context); }
Stream &stream(ggml_backend_t backend) { return *static_cast<Stream *>(backend->context); }
Memory &memory(ggml_backend_buffer_t buffer) { return *static_cast<Memory *>(buffer->context); }

// ggml does not say when it plans a graph's memory again, but only then does it wait for the back ends between
// splitting the graph and placing its tensors.
thread_local enum class Step { OTHER, SPLIT, WAITED_AFTER_SPLIT } last_step = Step::OTHER;

// Like Metal, this does not ask whether there is a buffer.
char *locate(const ggml_tensor *tensor) {
    const ggml_backend_buffer_t buffer = tensor->view_src ? tensor->view_src->buffer : tensor->buffer;
    char *bytes = memory(buffer).find(tensor->data, ggml_nbytes(tensor));
    metal::demand(tensor, bytes != nullptr, "a tensor to lie inside its buffer");
    return bytes;
}

void free_buffer(ggml_backend_buffer_t buffer) {
    delete &memory(buffer);
    Device &device = owner(buffer->buft->device);
    const Lock lock(device.mutex);
    device.counts.buffers -= 1;
    device.counts.bytes -= buffer->size;
}

ggml_status place_tensor(ggml_backend_buffer_t buffer, ggml_tensor *) {
    if (buffer->usage == GGML_BACKEND_BUFFER_USAGE_COMPUTE && last_step == Step::WAITED_AFTER_SPLIT) {
        Device &device = owner(buffer->buft->device);
        const Lock lock(device.mutex);
        device.counts.replans += 1;
    }
    last_step = Step::OTHER;
    return GGML_STATUS_SUCCESS;
}

ggml_backend_buffer_t allocate(ggml_backend_buffer_type_t type, size_t size) {
    Device &device = owner(type->device);
    const Lock lock(device.mutex);
    ggml_strict_counts &counts = device.counts;
    counts.allocations += 1;
    const bool fits = device.options.overcommit || size <= device.options.budget - counts.bytes;
    auto granted = !device.strikes(GGML_STRICT_FAULT_ALLOCATION) && fits ? std::make_unique<Memory>(size) : nullptr;
    if (!granted || !granted->base()) {
        return nullptr;
    }
    counts.buffers += 1;
    counts.bytes += size;
    counts.peak_bytes = std::max(counts.peak_bytes, counts.bytes);

    ggml_backend_buffer_i calls{};
    calls.free_buffer = free_buffer;
    calls.init_tensor = place_tensor;
    calls.get_base = [](ggml_backend_buffer_t buffer) { return memory(buffer).base(); };
    calls.memset_tensor = [](ggml_backend_buffer_t, ggml_tensor *tensor, uint8_t value, size_t offset, size_t length) {
        std::memset(locate(tensor) + offset, value, length);
    };
    calls.set_tensor = [](ggml_backend_buffer_t, ggml_tensor *tensor, const void *data, size_t offset, size_t length) {
        std::memcpy(locate(tensor) + offset, data, length);
    };
    calls.get_tensor = [](ggml_backend_buffer_t, const ggml_tensor *tensor, void *data, size_t offset, size_t length) {
        std::memcpy(data, locate(tensor) + offset, length);
    };
    calls.clear = [](ggml_backend_buffer_t buffer, uint8_t value) {
        std::memset(memory(buffer).find(memory(buffer).base(), buffer->size), value, buffer->size);
    };
    return ggml_backend_buffer_init(type, calls, granted.release(), size);
}

// A description of `tensor` that the CPU can use.
ggml_tensor on_host(ggml_backend_t backend, const ggml_tensor *tensor) {
    ggml_tensor copy = *tensor;
    copy.data = locate(tensor);
    const ggml_backend_buffer_t buffer = tensor->view_src ? tensor->view_src->buffer : tensor->buffer;
    metal::demand(tensor, buffer->buft->device == backend->device, "a tensor to be on the device that uses it");
    copy.buffer = nullptr;
    copy.view_src = nullptr;
    return copy;
}

void run_on_cpu(ggml_backend_t backend, ggml_tensor *node) {
    ggml_cgraph graph{};
    graph.n_nodes = 1;
    graph.nodes = &node;
    GGML_ASSERT(ggml_backend_graph_compute(stream(backend).cpu, &graph) == GGML_STATUS_SUCCESS);
}

// Replaces `tensor` by a dense F32 copy in `values`.
void widen(ggml_backend_t backend, ggml_tensor &tensor, std::vector<float> &values) {
    values.resize(ggml_nelements(&tensor));
    ggml_tensor source = tensor;
    tensor.type = GGML_TYPE_F32;
    tensor.data = values.data();
    for (int axis = 0; axis < GGML_MAX_DIMS; axis++) {
        tensor.nb[axis] = axis == 0 ? sizeof(float) : tensor.nb[axis - 1] * tensor.ne[axis - 1];
    }
    ggml_tensor copy = tensor;
    copy.op = GGML_OP_CPY;
    copy.flags = GGML_TENSOR_FLAG_COMPUTE;
    copy.src[0] = &source;
    copy.src[1] = &tensor;
    run_on_cpu(backend, &copy);
}

// Rows are counted through all outer axes.
template <typename T> T *row_of(const ggml_tensor *x, int64_t row) {
    const int64_t matrix = row / x->ne[1];
    const size_t offset = row % x->ne[1] * x->nb[1] + matrix % x->ne[2] * x->nb[2] + matrix / x->ne[2] * x->nb[3];
    return reinterpret_cast<T *>(static_cast<char *>(x->data) + offset);
}

// What Metal takes for granted of the values in `node`'s sources, which are on the host.
void check_values(const ggml_tensor *node) {
    const ggml_tensor *indices = node->op == GGML_OP_SET_ROWS ? node->src[1] : node->op == GGML_OP_MUL_MAT_ID ? node->src[2] : nullptr;
    for (int64_t row = 0; indices && indices->type == GGML_TYPE_I32 && row < ggml_nrows(indices); row++) {
        const int32_t *list = row_of<int32_t>(indices, row);
        const std::set<int32_t> distinct(list, list + indices->ne[0]);
        metal::demand(node, static_cast<int64_t>(distinct.size()) == indices->ne[0], "each row or expert to be named once");
    }
    // Without an order, the padding of a bitonic sort can end up among the positions.
    for (int64_t row = 0; node->op == GGML_OP_ARGSORT && row < ggml_nrows(node); row++) {
        const float *x = row_of<float>(node->src[0], row);
        metal::demand(node, std::none_of(x, x + node->ne[0], [](float value) { return std::isnan(value); }), "no NaN in a sort");
    }
}

// The CPU's kernel would read this from a table of F16.
bool is_gelu_tanh(const ggml_tensor *op) {
    const bool is_plain = op->op == GGML_OP_UNARY && ggml_get_unary_op(op) == GGML_UNARY_OP_GELU;
    const bool is_gated = op->op == GGML_OP_GLU && ggml_get_glu_op(op) == GGML_GLU_OP_GEGLU && op->src[1];
    return op->type == GGML_TYPE_F32 && (is_plain || is_gated);
}

void gelu_tanh(const ggml_tensor *node) {
    for (int64_t row = 0; row < ggml_nrows(node); row++) {
        const float *gate = row_of<float>(node->src[0], row);
        const float *up = node->src[1] ? row_of<float>(node->src[1], row) : nullptr;
        float *out = row_of<float>(node, row);
        for (int64_t at = 0; at < node->ne[0]; at++) {
            const float x = gate[at];
            out[at] = 0.5f * x * (1.0f + std::tanh(0.7978845608f * x * (1.0f + 0.044715f * x * x))) * (up ? up[at] : 1.0f);
        }
    }
}

// Metal gives -1 for a row with nothing above minus infinity, and of equal values any. This takes the last.
void argmax(const ggml_tensor *node) {
    const ggml_tensor *source = node->src[0];
    for (int64_t row = 0; row < ggml_nrows(source); row++) {
        const float *x = row_of<float>(source, row);
        int32_t best = -1;
        for (int32_t at = 0; at < source->ne[0]; at++) {
            best = (best < 0 ? x[at] > -INFINITY : x[at] >= x[best]) ? at : best;
        }
        static_cast<int32_t *>(node->data)[row] = best;
    }
}

void run(ggml_backend_t backend, const ggml_tensor *op) {
    ggml_tensor node = on_host(backend, op), sources[GGML_MAX_SRC];
    for (int at = 0; at < GGML_MAX_SRC; at++) {
        if (op->src[at]) {
            sources[at] = on_host(backend, op->src[at]);
            node.src[at] = &sources[at];
        }
    }
    metal::check(op);
    const ggml_tensor *first = op->src[0];
    if (metal::is_product(op) && !first->view_src && first->buffer->usage == GGML_BACKEND_BUFFER_USAGE_WEIGHTS) {
        metal::demand(op, memory(first->buffer).find(first->data, metal::bytes_read(op)), "room after a matrix's last row");
    }
    if (metal::is_product(op) && first->buffer->usage == GGML_BACKEND_BUFFER_USAGE_COMPUTE) {
        const size_t room = ggml_nbytes(first->view_src ? first->view_src : first) - first->view_offs;
        metal::demand(op, metal::bytes_read(op) <= room, "room after a computed matrix's last row");
    }
    check_values(&node);
    // Metal sums attention in F32, where the CPU would use the values' type.
    std::vector<float> keys, values;
    if (op->op == GGML_OP_FLASH_ATTN_EXT && sources[2].type != GGML_TYPE_F32) {
        widen(backend, sources[1], keys);
        widen(backend, sources[2], values);
    }
    if (is_gelu_tanh(op)) {
        gelu_tanh(&node);
    } else if (op->op == GGML_OP_ARGMAX) {
        argmax(&node);
    } else {
        run_on_cpu(backend, &node);
    }
}

ggml_status compute(ggml_backend_t backend, ggml_cgraph *graph) {
    Device &device = owner(backend->device);
    last_step = Step::OTHER;
    if (stream(backend).broken) {
        GGML_LOG_ERROR("an earlier compute failed, and the back end must be started again\n");
        return GGML_STATUS_FAILED;
    }
    std::unique_lock<std::mutex> lock(device.mutex);
    device.counts.computes += 1;
    const bool fails = device.strikes(GGML_STRICT_FAULT_COMPUTE);
    stream(backend).doomed |= device.strikes(GGML_STRICT_FAULT_LATE_COMPUTE);
    lock.unlock();

    for (int at = 0; at < graph->n_nodes; at++) {
        const ggml_tensor *op = graph->nodes[at];
        if (ggml_op_is_empty(op->op) || ggml_is_empty(op)) {
            continue;
        }
        metal::demand(op, device.accepts(op), "an op that it accepts");
        if (fails || stream(backend).doomed) {
            std::memset(locate(op), POISON, ggml_nbytes(op));
        } else {
            run(backend, op);
        }
    }
    if (fails) {
        GGML_LOG_ERROR("injected failure\n");
    }
    return fails ? GGML_STATUS_FAILED : GGML_STATUS_SUCCESS;
}

void synchronize(ggml_backend_t backend) {
    last_step = last_step == Step::OTHER ? Step::OTHER : Step::WAITED_AFTER_SPLIT;
    if (stream(backend).doomed) {
        GGML_LOG_ERROR("injected late failure\n");
        stream(backend).broken = true;
    }
}

void stop(ggml_backend_t backend) {
    Device &device = owner(backend->device);
    ggml_backend_free(stream(backend).cpu);
    delete &stream(backend);
    const Lock lock(device.mutex);
    device.counts.backends -= 1;
}

ggml_backend_t start(ggml_backend_dev_t handle, const char *) {
    Device &device = owner(handle);
    std::unique_lock<std::mutex> lock(device.mutex);
    if (device.strikes(GGML_STRICT_FAULT_START) || !device.options.compiles) {
        lock.unlock();
        GGML_LOG_ERROR("the kernel library did not compile\n");
        return nullptr;
    }
    device.counts.backends += 1;
    lock.unlock();

    // The CPU is reached through the registry, because it may be a module.
    auto *self = new Stream;
    self->cpu = ggml_backend_init_by_type(GGML_BACKEND_DEVICE_TYPE_CPU, nullptr);
    GGML_ASSERT(self->cpu);
    const ggml_backend_reg_t cpu = ggml_backend_dev_backend_reg(ggml_backend_get_device(self->cpu));
    void *set_threads = ggml_backend_reg_get_proc_address(cpu, "ggml_backend_set_n_threads");
    reinterpret_cast<ggml_backend_set_n_threads_t>(set_threads)(self->cpu, 1);

    static ggml_guid guid = {'g', 'g', 'm', 'l', '-', 'r', 's', ' ', 's', 't', 'r', 'i', 'c', 't'};
    self->handle = {&guid, {}, handle, self};
    ggml_backend_i &calls = self->handle.iface;
    calls.get_name = [](ggml_backend_t backend) { return ggml_backend_dev_name(backend->device); };
    calls.free = stop;
    calls.synchronize = synchronize;
    calls.graph_compute = compute;
    calls.graph_optimize = [](ggml_backend_t, ggml_cgraph *, ggml_backend_graph_optimize_params *) { last_step = Step::SPLIT; };
    return &self->handle;
}

void describe(ggml_backend_dev_t device, ggml_backend_dev_props *props) {
    props->name = ggml_backend_dev_name(device);
    props->description = ggml_backend_dev_description(device);
    props->type = ggml_backend_dev_type(device);
    ggml_backend_dev_memory(device, &props->memory_free, &props->memory_total);
}

} // namespace

ggml_backend_dev_t ggml_strict_new(ggml_strict_options options) {
    static std::atomic<size_t> made{0};
    auto *self = new Device;
    self->options = options;
    self->name = "Strict" + std::to_string(made++);

    self->reg = {GGML_BACKEND_API_VERSION, {}, self};
    ggml_backend_reg_i &reg = self->reg.iface;
    reg.get_name = [](ggml_backend_reg_t) { return "MTL"; }; // what Metal's is called
    reg.get_device_count = [](ggml_backend_reg_t) { return size_t{1}; };
    reg.get_device = [](ggml_backend_reg_t entry, size_t) { return &static_cast<Device *>(entry->context)->handle; };

    self->buffer_type = {{}, &self->handle, self};
    ggml_backend_buffer_type_i &buffers = self->buffer_type.iface;
    buffers.get_name = [](ggml_backend_buffer_type_t type) { return ggml_backend_dev_name(type->device); };
    buffers.alloc_buffer = allocate;
    buffers.get_alignment = [](ggml_backend_buffer_type_t) { return size_t{32}; };

    self->handle = {{}, &self->reg, self};
    ggml_backend_device_i &calls = self->handle.iface;
    calls.get_name = [](ggml_backend_dev_t device) { return owner(device).name.c_str(); };
    calls.get_description = [](ggml_backend_dev_t) { return "a test device with Metal's rules"; };
    calls.get_type = [](ggml_backend_dev_t) { return GGML_BACKEND_DEVICE_TYPE_GPU; };
    calls.get_props = describe;
    calls.get_memory = [](ggml_backend_dev_t device, size_t *free, size_t *total) {
        *total = owner(device).options.budget;
        *free = *total - ggml_strict_count(device).bytes; // wraps past the budget, as Metal's does
    };
    calls.init_backend = start;
    calls.get_buffer_type = [](ggml_backend_dev_t device) { return &owner(device).buffer_type; };
    calls.supports_op = [](ggml_backend_dev_t device, const ggml_tensor *op) { return owner(device).accepts(op); };
    calls.supports_buft = [](ggml_backend_dev_t device, ggml_backend_buffer_type_t type) { return type->device == device; };
    return &self->handle;
}

bool ggml_strict_refuse(ggml_backend_dev_t device, const char *name) {
    std::set<std::string> known;
    for (int op = 0; op < GGML_OP_COUNT; op++) {
        known.insert(ggml_op_name(static_cast<ggml_op>(op)));
    }
    for (int op = 0; op < GGML_UNARY_OP_COUNT; op++) {
        known.insert(ggml_unary_op_name(static_cast<ggml_unary_op>(op)));
    }
    for (int op = 0; op < GGML_GLU_OP_COUNT; op++) {
        known.insert(ggml_glu_op_name(static_cast<ggml_glu_op>(op)));
    }
    owner(device).refused.insert(name);
    return known.count(name) > 0;
}

void ggml_strict_fail(ggml_backend_dev_t device, ggml_strict_fault fault, size_t nth) {
    const Lock lock(owner(device).mutex);
    owner(device).until_fault[fault] = nth;
}

ggml_strict_counts ggml_strict_count(ggml_backend_dev_t device) {
    const Lock lock(owner(device).mutex);
    return owner(device).counts;
}
