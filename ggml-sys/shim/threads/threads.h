// ggml aborts when a thread of a new pool cannot start. Between these two calls, on this thread, the pool is made all
// the same, and lacks that thread and the later ones. Not on Windows, which has no limit on threads but memory.
#pragma once

#ifdef __cplusplus
extern "C" {
#endif

void ggml_threads_begin_pool(void);

// How many threads the pool lacks. It must be run with that many fewer.
int ggml_threads_end_pool(void);

#ifdef __cplusplus
}
#endif
