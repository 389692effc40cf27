// Command buffers. Work is done as it is encoded, at each barrier, so a buffer is complete before it is committed.

#include <algorithm>
#include <cstdint>
#include <numeric>

#include "resources.h"
#include "settings.h"

namespace {

constexpr size_t MAX_BYTES = 4096;
constexpr size_t STATUS_COMPLETED = 4;

struct Encoder : Object {
    Dispatch next;
    // Since the last barrier. Metal may run them in any order.
    std::vector<Dispatch> concurrent;

    void run() {
        if (settings().is_reversed) {
            std::ranges::reverse(concurrent);
        }
        std::ranges::for_each(concurrent, execute);
        concurrent.clear();
    }
};

} // namespace

METHOD("commandBuffer", Object) { return (new Object)->autorelease(); };
METHOD("commandBufferWithUnretainedReferences", Object) { return (new Object)->autorelease(); };
METHOD("enqueue", Object) {};
METHOD("commit", Object) {};
METHOD("waitUntilCompleted", Object) {};
METHOD("status", Object) { return STATUS_COMPLETED; };
METHOD("computeCommandEncoderWithDispatchType:", Object) { return (new Encoder)->autorelease(); };

METHOD("setComputePipelineState:", Encoder, Pipeline *pipeline) { self->next.kernel = &pipeline->kernel; };

METHOD("setBytes:length:atIndex:", Encoder, const char *bytes, size_t length, size_t index) {
    DEMAND(length <= MAX_BYTES && index < self->next.addresses.size(), "%zu bytes cannot be argument %zu", length, index);
    self->next.bytes[index].assign(bytes, length);
};

METHOD("setBuffer:offset:atIndex:", Encoder, Buffer *buffer, size_t offset, size_t index) {
    DEMAND(!buffer || offset < buffer->size, "argument %zu starts past the end of its buffer", index);
    self->next.bytes.erase(index);
    self->next.addresses.at(index) = buffer ? buffer->data + offset : nullptr;
};

METHOD("setThreadgroupMemoryLength:atIndex:", Encoder, size_t length, size_t index) {
    self->next.threadgroup_bytes.at(index) = length;
};

METHOD("dispatchThreadgroups:threadsPerThreadgroup:", Encoder, Size grid, Size group) {
    Dispatch &dispatch = self->next;
    const char *name = dispatch.kernel->name.c_str();
    const size_t memory = std::reduce(dispatch.threadgroup_bytes.begin(), dispatch.threadgroup_bytes.end());
    DEMAND(memory <= MAX_THREADGROUP_MEMORY, "%s has %zu bytes of threadgroup memory", name, memory);
    DEMAND(group.count() > 0 && group.count() <= MAX_THREADS, "%s has %zu threads in a group", name, group.count());
    DEMAND(grid.count() > 0 && std::max({grid.x, grid.y, grid.z}) <= INT32_MAX, "%s has a grid of %zu by %zu by %zu", name,
           grid.x, grid.y, grid.z);
    dispatch.grid = grid;
    dispatch.group = group;
    count_dispatch(dispatch);
    if (settings().runs_shaders) {
        self->concurrent.push_back(dispatch);
    }
};

METHOD("memoryBarrierWithScope:", Encoder) { self->run(); };
METHOD("endEncoding", Object) {
    if (auto *encoder = dynamic_cast<Encoder *>(self)) {
        encoder->run();
    }
};

// For GPU captures, which have no methods here.
CLASS(MTLCaptureManager, Object)
CLASS(MTLCaptureDescriptor, Object)
CLASS(NSURL, Object)
