// Answers each line of its input with the GB/s at which THREADS threads read a gigabyte in huge pages: the best of
// several ways to read it, so that it is a limit.   usage: bandwidth THREADS
#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <cstring>
#include <iostream>
#include <string>
#include <sys/mman.h>
#include <thread>
#include <vector>

// A vector that is wider than the CPU's registers would be summed on the stack, at a fraction of the memory's speed.
#if defined(__AVX512F__)
typedef long Vector __attribute__((vector_size(64)));
#elif defined(__AVX2__)
typedef long Vector __attribute__((vector_size(32)));
#else
typedef long Vector __attribute__((vector_size(16)));
#endif
struct Line {
    Vector parts[64 / sizeof(Vector)];
};
volatile long sink;

static void read_lines(const Line *lines, size_t count, size_t streams, size_t ahead) {
    Vector sum = {};
    const size_t each = count / streams;
    for (size_t at = 0; at < each; at++)
        for (size_t stream = 0; stream < streams; stream++) {
            if (ahead) __builtin_prefetch(lines + stream * each + at + ahead);
#pragma GCC unroll 4
            for (const Vector &part : lines[stream * each + at].parts) sum ^= part;
        }
    for (size_t lane = 0; lane < sizeof(Vector) / sizeof(long); lane++) sink = sum[lane];
}

int main(int, char **argv) {
    const size_t bytes = 1 << 30, threads = atoi(argv[1]), share = bytes / sizeof(Line) / threads;
    Line *lines = (Line *)aligned_alloc(2 << 20, bytes + (2 << 20));
    madvise(lines, bytes, MADV_HUGEPAGE);
    memset(lines, 1, bytes);
    for (std::string line; std::getline(std::cin, line);) {
        double best = 0;
        for (size_t streams : {1, 2})
            for (size_t ahead : {0, 64, 128}) {
                auto started = std::chrono::steady_clock::now();
                std::vector<std::thread> readers;
                for (size_t at = 0; at < threads; at++) readers.emplace_back(read_lines, lines + at * share, share, streams, ahead);
                for (auto &reader : readers) reader.join();
                best = std::max(best, bytes / 1e9 / std::chrono::duration<double>(std::chrono::steady_clock::now() - started).count());
            }
        std::cout << best << std::endl;
    }
}
