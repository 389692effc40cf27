// The strict device's memory. Tensors point into a range of addresses that any access faults on, and only the device
// knows where the bytes are. Nothing is ever unprotected, so threads cannot uncover memory for each other.
#pragma once

#include <cstdint>
#include <cstring>
#include <new>

#ifdef _WIN32
#define NOMINMAX
#define WIN32_LEAN_AND_MEAN
#include <windows.h>
#else
#include <sys/mman.h>
#endif

// Every bit set is a NaN in F32, F16 and BF16, and -1 as an index.
constexpr int POISON = 0xff;

class Memory {
  public:
    explicit Memory(size_t size) : size(size) {
#ifdef _WIN32
        addresses = VirtualAlloc(nullptr, size, MEM_RESERVE, PAGE_NOACCESS);
#else
        addresses = mmap(nullptr, size, PROT_NONE, MAP_PRIVATE | MAP_ANON, -1, 0);
        addresses = addresses == MAP_FAILED ? nullptr : addresses;
#endif
        bytes = addresses ? static_cast<char *>(::operator new(size, ALIGNMENT, std::nothrow)) : nullptr;
        if (bytes) {
            std::memset(bytes, POISON, size);
        }
    }

    Memory(const Memory &) = delete;
    Memory &operator=(const Memory &) = delete;

    ~Memory() {
        ::operator delete(bytes, ALIGNMENT);
        if (addresses) {
#ifdef _WIN32
            VirtualFree(addresses, 0, MEM_RELEASE);
#else
            munmap(addresses, size);
#endif
        }
    }

    // Null if the system had no room.
    void *base() const { return bytes ? addresses : nullptr; }

    // Where the `length` bytes at `address` really are, or null unless they are all in this memory.
    char *find(const void *address, size_t length) const {
        const uintptr_t offset = reinterpret_cast<uintptr_t>(address) - reinterpret_cast<uintptr_t>(addresses);
        return offset <= size && length <= size - offset ? bytes + offset : nullptr;
    }

  private:
    static constexpr std::align_val_t ALIGNMENT{64};
    size_t size;
    void *addresses;
    char *bytes;
};
