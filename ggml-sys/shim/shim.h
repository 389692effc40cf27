// ggml throws C++ exceptions through its C API (std::bad_alloc, and most Vulkan failures), and unwinding into Rust
// aborts. Each function here calls the ggml function of the same name, and returns NULL or the exception's message,
// which lasts until the thread's next call. ggml's own result is written to `result` unless it threw.
#pragma once

#include "ggml-alloc.h"
#include "ggml-backend.h"
#include "ggml-cpu.h"
#include "strict.h"
#include "threads/threads.h"

#ifdef __cplusplus
extern "C" {
#endif

const char *ggml_try_backend_load_all_from_path(const char *folder);
const char *ggml_try_backend_dev_count(size_t *result);
const char *ggml_try_backend_dev_init(ggml_backend_dev_t device, ggml_backend_t *result);
const char *ggml_try_backend_dev_memory(ggml_backend_dev_t device, size_t *free, size_t *total);
const char *ggml_try_backend_dev_buffer_type(ggml_backend_dev_t device, ggml_backend_buffer_type_t *result);
const char *ggml_try_backend_dev_supports_op(ggml_backend_dev_t device, const struct ggml_tensor *op, bool *result);
const char *ggml_try_backend_buft_alloc_buffer(ggml_backend_buffer_type_t type, size_t size, ggml_backend_buffer_t *result);
const char *ggml_try_backend_buffer_clear(ggml_backend_buffer_t buffer, uint8_t value);
const char *ggml_try_backend_tensor_alloc(ggml_backend_buffer_t buffer, struct ggml_tensor *tensor, void *address, enum ggml_status *result);
const char *ggml_try_backend_tensor_set(struct ggml_tensor *tensor, const void *data, size_t offset, size_t size);
const char *ggml_try_backend_tensor_get(const struct ggml_tensor *tensor, void *data, size_t offset, size_t size);
const char *ggml_try_backend_sched_new(ggml_backend_t *backends, int count, size_t graph_size, ggml_backend_sched_t *result);
const char *ggml_try_backend_sched_reserve(ggml_backend_sched_t sched, struct ggml_cgraph *graph, bool *result);
const char *ggml_try_backend_sched_alloc_graph(ggml_backend_sched_t sched, struct ggml_cgraph *graph, bool *result);
const char *ggml_try_backend_sched_graph_compute_async(ggml_backend_sched_t sched, struct ggml_cgraph *graph, enum ggml_status *result);
const char *ggml_try_backend_sched_synchronize(ggml_backend_sched_t sched);
const char *ggml_try_backend_graph_compute(ggml_backend_t backend, struct ggml_cgraph *graph, enum ggml_status *result);
const char *ggml_try_backend_free(ggml_backend_t backend);
const char *ggml_try_backend_buffer_free(ggml_backend_buffer_t buffer);
const char *ggml_try_backend_sched_free(ggml_backend_sched_t sched);

// Calls `ggml_backend_rpc_add_server`, which has an address and no symbol when RPC is a module.
const char *ggml_try_backend_rpc_add_server(ggml_backend_reg_t (*add_server)(const char *), const char *endpoint, ggml_backend_reg_t *result);

#ifdef __cplusplus
}
#endif
