// Runs compiled kernels on the calling thread.
#pragma once

#include <array>
#include <map>
#include <string>

#include "launch.h"

constexpr unsigned MAX_THREADS = 1024;
constexpr size_t MAX_THREADGROUP_MEMORY = 32768;

// As `MTLSize`.
struct Size {
    size_t x, y, z;
    size_t count() const { return x * y * z; }
};

struct Kernel {
    std::string name;
    std::map<int, int> constants;
    // The rest is unset unless shaders run.
    void (*prepare)(const Launch *, int (*constant_at)(int)) = nullptr;
    void (*run_thread)() = nullptr;
    bool waits = false;
};

struct Dispatch {
    const Kernel *kernel = nullptr;
    // An argument is an address in a buffer, or bytes of its own.
    std::array<void *, std::extent_v<decltype(Launch::buffer)>> addresses{};
    std::map<size_t, std::string> bytes;
    std::array<size_t, std::extent_v<decltype(Launch::threadgroup_memory)>> threadgroup_bytes{};
    Size grid{}, group{};
};

// One call at a time.
void execute(Dispatch &dispatch);
