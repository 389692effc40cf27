// Included before ggml-metal-device.m, which both defines `ggml_metal_library_init` and calls it for each new device.
// The first token of the argument tells the two apart: the definition is renamed, and the call gives an empty library.
// `backend.cpp` compiles the real one at its first use.
#pragma once

#include "ggml-metal-device.h"

#define ggml_metal_library_init(argument) GGML_RS_LIBRARY_##argument)
#define GGML_RS_LIBRARY_ggml_metal_device_t ggml_metal_stock_library_init(ggml_metal_device_t
#define GGML_RS_LIBRARY_dev calloc(1, sizeof(struct ggml_metal_library)
