// What the encoder did, which GGML_EMULATOR_LOG gets as a line of JSON for each graph.
#pragma once

#include <atomic>
#include <string>

#include "gpu.h"

inline std::atomic<size_t> live_buffers, live_bytes;

void count_dispatch(const Dispatch &dispatch);
void log_line(const std::string &json);
