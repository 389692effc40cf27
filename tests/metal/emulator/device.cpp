// An M2, and its memory.

#include <unistd.h>

#include "resources.h"
#include "settings.h"

namespace {

// As `MTLGPUFamily`.
constexpr long APPLE_1 = 1001, METAL_3 = 5001;

// Half of a Mac's memory, of which the working set is two thirds.
size_t max_buffer_length() { return settings().working_set / 4 * 3; }

} // namespace

extern "C" Object *MTLCreateSystemDefaultDevice() { return settings().broken == "gpu" ? nullptr : new Object; }
extern "C" Object *MTLCopyAllDevices() { return new Array; }

METHOD("name", Object) { return (new String("Apple M2"))->autorelease(); };
METHOD("supportsFamily:", Object, long family) { return (family >= APPLE_1 && family < APPLE_1 + settings().family) || (family == METAL_3 && settings().family > 5); };
METHOD("hasUnifiedMemory", Object) { return true; };
METHOD("maxThreadgroupMemoryLength", Object) { return MAX_THREADGROUP_MEMORY; };
METHOD("maxBufferLength", Object) { return max_buffer_length(); };
METHOD("recommendedMaxWorkingSetSize", Object) { return settings().working_set; };
METHOD("currentAllocatedSize", Object) { return live_bytes.load(); };
METHOD("newCommandQueue", Object) { return new Object; };
METHOD("newSharedEvent", Object) { return new Object; };

METHOD("newBufferWithBytesNoCopy:length:options:deallocator:", Object, char *data, size_t size) {
    const size_t page = sysconf(_SC_PAGESIZE);
    DEMAND(reinterpret_cast<size_t>(data) % page == 0 && size % page == 0, "a buffer must be whole pages");
    return size <= max_buffer_length() ? new Buffer(data, size) : nullptr;
};

// ggml fills one private byte as it starts, which nothing reads.
METHOD("newBufferWithLength:options:", Object, size_t size) { return new Buffer(nullptr, size); };
METHOD("blitCommandEncoder", Object) { return (new Object)->autorelease(); };
METHOD("fillBuffer:range:value:", Object, Buffer *buffer) { DEMAND(buffer->size == 1, "there are no private buffers"); };

// All memory is resident.
CLASS(MTLResidencySetDescriptor, Object)
METHOD("setLabel:", Object) {};
METHOD("setInitialCapacity:", Object) {};
METHOD("newResidencySetWithDescriptor:error:", Object, Object *, Object **error) {
    *error = nullptr;
    return new Object;
};
METHOD("addAllocation:", Object) {};
METHOD("removeAllAllocations", Object) {};
METHOD("requestResidency", Object) {};
METHOD("endResidency", Object) {};
