// Stand-in for the system headers beneath Foundation, on a target that is not Apple's.
#pragma once

#include <stddef.h>
#include <stdint.h>

// Availability: macOS, with the SDK of version 15

#define TARGET_OS_OSX 1
#define __MAC_OS_X_VERSION_MAX_ALLOWED 150000
#define API_AVAILABLE(...)

// The Objective-C runtime

typedef signed char BOOL;
typedef long NSInteger;
typedef unsigned long NSUInteger;

#define YES 1
#define NO 0
#define nil ((void *)0)

@class NSString;

@protocol NSObject
- (id)retain;
- (void)release;
- (NSString *)description;
@end

__attribute__((objc_root_class))
@interface NSObject <NSObject>
+ (instancetype)alloc;
+ (instancetype)new;
- (instancetype)init;
@end

// Blocks

void *_Block_copy(const void *block);
void _Block_release(const void *block);

#define Block_copy(...) ((__typeof(__VA_ARGS__))_Block_copy((const void *)(__VA_ARGS__)))
#define Block_release(...) _Block_release((const void *)(__VA_ARGS__))

// libdispatch

typedef void *dispatch_queue_t, *dispatch_group_t, *dispatch_semaphore_t;

enum { QOS_CLASS_DEFAULT, QOS_CLASS_USER_INITIATED };

#define DISPATCH_TIME_FOREVER (~0ull)
#define DISPATCH_QUEUE_CONCURRENT 0

dispatch_queue_t dispatch_get_global_queue(long priority, long flags);
dispatch_queue_t dispatch_queue_create(const char *label, void *attributes);
void dispatch_apply(size_t count, dispatch_queue_t queue, void (^work)(size_t));
void dispatch_release(void *object);

dispatch_group_t dispatch_group_create(void);
void dispatch_group_async(dispatch_group_t group, dispatch_queue_t queue, void (^work)(void));
void dispatch_group_wait(dispatch_group_t group, uint64_t timeout);

dispatch_semaphore_t dispatch_semaphore_create(long value);
void dispatch_semaphore_signal(dispatch_semaphore_t semaphore);
void dispatch_semaphore_wait(dispatch_semaphore_t semaphore, uint64_t timeout);

// Mach's virtual memory

typedef int kern_return_t, vm_map_t;
typedef uintptr_t vm_address_t;

enum { KERN_SUCCESS = 0, VM_FLAGS_ANYWHERE = 1 };

#define mach_task_self() 0

kern_return_t vm_allocate(vm_map_t task, void *address, size_t size, int flags);
kern_return_t vm_deallocate(vm_map_t task, vm_address_t address, size_t size);
