#include "shim.h"

#include <cstdio>
#include <exception>

template <typename Call> static const char *guarded(Call call) noexcept {
    static thread_local char message[256];
    try {
        call();
        return nullptr;
    } catch (const std::exception &error) {
        std::snprintf(message, sizeof message, "%s", error.what());
        return message;
    } catch (...) {
        return "unknown C++ exception";
    }
}

const char *ggml_try_backend_load_all_from_path(const char *folder) {
    return guarded([&] { ggml_backend_load_all_from_path(folder); });
}

const char *ggml_try_backend_dev_count(size_t *result) {
    return guarded([&] { *result = ggml_backend_dev_count(); });
}

const char *ggml_try_backend_dev_init(ggml_backend_dev_t device, ggml_backend_t *result) {
    return guarded([&] { *result = ggml_backend_dev_init(device, nullptr); });
}

const char *ggml_try_backend_dev_memory(ggml_backend_dev_t device, size_t *free, size_t *total) {
    return guarded([&] { ggml_backend_dev_memory(device, free, total); });
}

const char *ggml_try_backend_dev_buffer_type(ggml_backend_dev_t device, ggml_backend_buffer_type_t *result) {
    return guarded([&] { *result = ggml_backend_dev_buffer_type(device); });
}

const char *ggml_try_backend_dev_supports_op(ggml_backend_dev_t device, const struct ggml_tensor *op, bool *result) {
    return guarded([&] { *result = ggml_backend_dev_supports_op(device, op); });
}

const char *ggml_try_backend_buft_alloc_buffer(ggml_backend_buffer_type_t type, size_t size, ggml_backend_buffer_t *result) {
    return guarded([&] { *result = ggml_backend_buft_alloc_buffer(type, size); });
}

const char *ggml_try_backend_buffer_clear(ggml_backend_buffer_t buffer, uint8_t value) {
    return guarded([&] { ggml_backend_buffer_clear(buffer, value); });
}

const char *ggml_try_backend_tensor_alloc(ggml_backend_buffer_t buffer, struct ggml_tensor *tensor, void *address, enum ggml_status *result) {
    return guarded([&] { *result = ggml_backend_tensor_alloc(buffer, tensor, address); });
}

const char *ggml_try_backend_tensor_set(struct ggml_tensor *tensor, const void *data, size_t offset, size_t size) {
    return guarded([&] { ggml_backend_tensor_set(tensor, data, offset, size); });
}

const char *ggml_try_backend_tensor_get(const struct ggml_tensor *tensor, void *data, size_t offset, size_t size) {
    return guarded([&] { ggml_backend_tensor_get(tensor, data, offset, size); });
}

const char *ggml_try_backend_sched_new(ggml_backend_t *backends, int count, size_t graph_size, ggml_backend_sched_t *result) {
    return guarded([&] { *result = ggml_backend_sched_new(backends, nullptr, count, graph_size, false, false); });
}

const char *ggml_try_backend_sched_reserve(ggml_backend_sched_t sched, struct ggml_cgraph *graph, bool *result) {
    return guarded([&] { *result = ggml_backend_sched_reserve(sched, graph); });
}

const char *ggml_try_backend_sched_alloc_graph(ggml_backend_sched_t sched, struct ggml_cgraph *graph, bool *result) {
    return guarded([&] { *result = ggml_backend_sched_alloc_graph(sched, graph); });
}

const char *ggml_try_backend_sched_graph_compute_async(ggml_backend_sched_t sched, struct ggml_cgraph *graph, enum ggml_status *result) {
    return guarded([&] { *result = ggml_backend_sched_graph_compute_async(sched, graph); });
}

const char *ggml_try_backend_sched_synchronize(ggml_backend_sched_t sched) {
    return guarded([&] { ggml_backend_sched_synchronize(sched); });
}

const char *ggml_try_backend_graph_compute(ggml_backend_t backend, ggml_cgraph *graph, ggml_status *result) {
    return guarded([&] { *result = ggml_backend_graph_compute(backend, graph); });
}

const char *ggml_try_backend_free(ggml_backend_t backend) {
    return guarded([&] { ggml_backend_free(backend); });
}

const char *ggml_try_backend_buffer_free(ggml_backend_buffer_t buffer) {
    return guarded([&] { ggml_backend_buffer_free(buffer); });
}

const char *ggml_try_backend_sched_free(ggml_backend_sched_t sched) {
    return guarded([&] { ggml_backend_sched_free(sched); });
}

const char *ggml_try_backend_rpc_add_server(ggml_backend_reg_t (*add_server)(const char *), const char *endpoint, ggml_backend_reg_t *result) {
    return guarded([&] { *result = add_server(endpoint); });
}
