#include "threads.h"

#include <pthread.h>
#include <stdbool.h>
#include <string.h>

static _Thread_local bool making_pool;
static _Thread_local int missing;

// The handle of a thread that never started.
static const pthread_t absent;

void ggml_threads_begin_pool(void) {
    making_pool = true;
    missing = 0;
}

int ggml_threads_end_pool(void) {
    making_pool = false;
    return missing;
}

int ggml_threads_create(pthread_t *thread, const pthread_attr_t *attributes, void *(*run)(void *), void *argument) {
    if (!making_pool) {
        return pthread_create(thread, attributes, run, argument);
    }
    // A run uses a pool's first threads, so none may start after one has failed.
    if (missing > 0 || pthread_create(thread, attributes, run, argument) != 0) {
        *thread = absent;
        missing += 1;
    }
    return 0;
}

int ggml_threads_join(pthread_t thread, void **result) {
    return memcmp(&thread, &absent, sizeof thread) == 0 ? 0 : pthread_join(thread, result);
}
