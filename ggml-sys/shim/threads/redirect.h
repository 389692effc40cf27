// Included ahead of the C files of ggml's CPU back end, so that its pools start and join their threads through
// `threads.c`.
#pragma once

#include <pthread.h>

int ggml_threads_create(pthread_t *thread, const pthread_attr_t *attributes, void *(*run)(void *), void *argument);
int ggml_threads_join(pthread_t thread, void **result);

#define pthread_create ggml_threads_create
#define pthread_join ggml_threads_join
