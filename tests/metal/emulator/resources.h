// The Metal objects that an encoder binds.
#pragma once

#include "counts.h"
#include "gpu.h"
#include "objects.h"

struct Pipeline : Object {
    Kernel kernel;
};

struct Buffer : Object {
    char *const data;
    const size_t size;

    Buffer(char *data, size_t size) : data(data), size(size) {
        live_buffers++;
        live_bytes += size;
    }
    ~Buffer() override {
        live_buffers--;
        live_bytes -= size;
    }
};
