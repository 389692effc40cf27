// Blocks, libdispatch and Mach's allocator.

#include <sys/mman.h>
#include <unistd.h>

#include <cstring>
#include <thread>

#include "settings.h"

namespace {

struct Block {
    void *isa;
    int flags, reserved;
    void (*invoke)(Block *, size_t);
    struct {
        size_t reserved, size;
    } *descriptor;
};

// As `include/Foundation/Foundation.h` numbers it.
constexpr long QOS_CLASS_DEFAULT = 0;

const size_t PAGE = sysconf(_SC_PAGESIZE);

} // namespace

extern "C" {

char _NSConcreteStackBlock, _NSConcreteGlobalBlock;

// No block that ggml copies captures an object or a `__block` variable.
Block *_Block_copy(const Block *block) {
    return static_cast<Block *>(std::memcpy(std::malloc(block->descriptor->size), block, block->descriptor->size));
}
void _Block_release(Block *block) { std::free(block); }
void _Block_object_assign(void **to, void *from) { *to = from; }
void _Block_object_dispose() {}

// A queue is its class of service, and a group is a thread or nothing.
long dispatch_get_global_queue(long quality) { return quality; }
std::thread *dispatch_queue_create() { return nullptr; }
std::thread *dispatch_group_create() { return new std::thread; }
void dispatch_release(std::thread *group) { delete group; }

// Only the loop that keeps memory resident needs a thread.
void dispatch_group_async(std::thread *group, long queue, Block *block) {
    if (queue != QOS_CLASS_DEFAULT) {
        return block->invoke(block, 0);
    }
    *group = std::thread([copy = _Block_copy(block)] {
        copy->invoke(copy, 0);
        _Block_release(copy);
    });
}

void dispatch_group_wait(std::thread *group) {
    if (group->joinable()) {
        group->join();
    }
}

void dispatch_apply(size_t count, void *, Block *block) {
    for (size_t index = 0; index < count; index++) {
        block->invoke(block, index);
    }
}

void dispatch_semaphore_create() { DEMAND(false, "there are no private buffers"); }
void dispatch_semaphore_signal() {}
void dispatch_semaphore_wait() {}

// A page that faults lies on each side.
int vm_allocate(int, char **address, size_t size) {
    void *all = mmap(nullptr, size + 2 * PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    *address = static_cast<char *>(all) + PAGE;
    return all == MAP_FAILED || mprotect(*address, size, PROT_READ | PROT_WRITE) != 0;
}

int vm_deallocate(int, char *address, size_t size) { return munmap(address - PAGE, size + 2 * PAGE); }

} // extern "C"
