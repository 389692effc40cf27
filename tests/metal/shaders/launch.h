// What the emulator and a compiled kernel share.
#pragma once

constexpr int SIMD_WIDTH = 32;

// What a lane shows to the others of its simdgroup.
struct Posted {
    float words[4];
};

enum class Scope { SIMDGROUP, THREADGROUP };

struct Launch {
    void *buffer[31];
    void *threadgroup_memory[4];

    // The attributes that a kernel's parameters can name.
    unsigned threadgroup_position_in_grid[3], threadgroups_per_grid[3];
    unsigned thread_position_in_threadgroup[3], thread_position_in_grid[3], threads_per_threadgroup[3];
    unsigned thread_index_in_threadgroup[1], thread_index_in_simdgroup[1];
    unsigned simdgroup_index_in_threadgroup[1], simdgroups_per_threadgroup[1];

    // Suspends the running thread until the others in its scope have waited too, or ended.
    void (*wait)(Scope);
    int lane;              // of the running thread
    unsigned active_lanes; // that took part in the last wait of its simdgroup
    Posted *posting;       // by lane, for the next wait
    const Posted *posted;  // by lane, before the last wait
};
