// The strict test device, which the `strict-device` feature builds: a back end that computes on the CPU, has a GPU's
// memory and Metal's ops, and can be made to fail.
#pragma once

#include "ggml-backend.h"

#ifdef __cplusplus
extern "C" {
#endif

struct ggml_strict_options {
    size_t budget;   // the working set, in bytes
    bool overcommit; // whether allocations may pass it
    bool bf16;
    bool compiles; // if not, the device is listed but never starts
};

enum ggml_strict_fault {
    GGML_STRICT_FAULT_START,
    GGML_STRICT_FAULT_ALLOCATION,
    GGML_STRICT_FAULT_COMPUTE,
    GGML_STRICT_FAULT_LATE_COMPUTE,
};

struct ggml_strict_counts {
    size_t backends, buffers, bytes; // alive now
    size_t peak_bytes, allocations, computes, replans, faults;
};

// A device with a registry entry of its own, which ggml does not list. It is never freed.
ggml_backend_dev_t ggml_strict_new(struct ggml_strict_options options);

// Makes the device refuse the op that ggml_op_desc calls `name`, before its first use. False if there is no such op.
bool ggml_strict_refuse(ggml_backend_dev_t device, const char *name);

// Makes the `nth` such event from now fail, counting from 1. Zero calls it off.
void ggml_strict_fail(ggml_backend_dev_t device, enum ggml_strict_fault fault, size_t nth);

struct ggml_strict_counts ggml_strict_count(ggml_backend_dev_t device);

#ifdef __cplusplus
}
#endif
