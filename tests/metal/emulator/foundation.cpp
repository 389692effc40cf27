// The Objective-C runtime, and as much of Foundation as ggml uses.

#include <cstring>
#include <mutex>
#include <string_view>
#include <unordered_map>

#include "objects.h"
#include "settings.h"

struct Selector {
    const char *name;
};

namespace {

std::unordered_map<std::string_view, void *> &methods() {
    static auto &methods = *new std::unordered_map<std::string_view, void *>;
    return methods;
}

// A linked list, because a thread's destructors run before those of ggml's statics, which still use pools.
struct Autoreleased {
    Object *object;
    Autoreleased *older;
};
thread_local Autoreleased *newest;

struct Literal {
    const void *isa;
    const char *text;
};

struct Number : Object {
    int value = 0;
};

struct Lock : Object {
    std::mutex mutex;
};

struct FastEnumeration {
    unsigned long is_started;
    Object **items;
    unsigned long *mutations;
};

long message_to_nil() { return 0; }

} // namespace

CLASS(NSConstantString, Object)
CLASS(NSString, String)
CLASS(NSNumber, Number)
CLASS(NSMutableArray, Array)
CLASS(NSMutableDictionary, Dictionary)
CLASS(NSLock, Lock)

void define_method(const char *selector, void *function) { methods()[selector] = function; }

extern "C" void *objc_msg_lookup(Object *receiver, Selector *selector) {
    const auto method = methods().find(selector->name);
    DEMAND(!receiver || method != methods().end(), "there is no method %s", selector->name);
    return receiver ? method->second : reinterpret_cast<void *>(message_to_nil);
}

extern "C" void __objc_exec_class() {}
extern "C" void objc_enumerationMutation() {}
extern "C" void *objc_autoreleasePoolPush() { return newest; }

extern "C" void objc_autoreleasePoolPop(void *pool) {
    while (newest != pool) {
        const Autoreleased last = *newest;
        delete newest;
        newest = last.older;
        last.object->release();
    }
}

Object *Object::autorelease() {
    newest = new Autoreleased{this, newest};
    return this;
}

const char *text_of(const Object *string) {
    Literal literal;
    std::memcpy(&literal, static_cast<const void *>(string), sizeof literal);
    return literal.isa == &_OBJC_CLASS_NSConstantString ? literal.text : static_cast<const String *>(string)->text.c_str();
}

Array::~Array() {
    for (Object *item : items) {
        item->release();
    }
}

METHOD("alloc", Class) { return self->allocate(); };
METHOD("new", Class) { return self->allocate(); };
METHOD("init", Object) { return self; };
METHOD("retain", Object) { return self->retain(); };
METHOD("release", Object) { self->release(); };

METHOD("lock", Lock) { self->mutex.lock(); };
METHOD("unlock", Lock) { self->mutex.unlock(); };

METHOD("stringWithUTF8String:", Class, const char *text) { return (new String(text))->autorelease(); };
METHOD("initWithBytes:length:encoding:", String, const char *bytes, size_t length) {
    self->text.assign(bytes, length);
    return self;
};
METHOD("UTF8String", Object) { return text_of(self); };
METHOD("containsString:", Object, Object *part) { return std::strstr(text_of(self), text_of(part)) != nullptr; };
// An error is its message.
METHOD("description", String) { return self; };

METHOD("numberWithInt:", Class, int value) {
    auto *number = new Number;
    number->value = value;
    return number;
};
METHOD("intValue", Number) { return self->value; };

METHOD("dictionary", Class) { return self->allocate()->autorelease(); };
METHOD("setObject:forKey:", Dictionary, Object *value, Object *key) { self->entries[text_of(key)] = value; };
METHOD("setObject:forKeyedSubscript:", Dictionary, Object *value, Object *key) { self->entries[text_of(key)] = value; };
METHOD("objectForKeyedSubscript:", Dictionary, Object *key) {
    const auto entry = self->entries.find(text_of(key));
    return entry == self->entries.end() ? nullptr : entry->second;
};

METHOD("count", Array) { return self->items.size(); };
METHOD("objectAtIndexedSubscript:", Array, size_t index) { return self->items.at(index); };
METHOD("addObject:", Array, Object *item) { self->items.push_back(item->retain()); };
METHOD("removeObject:", Array, Object *item) {
    for (size_t removed = std::erase(self->items, item); removed > 0; removed--) {
        item->release();
    }
};
METHOD("removeAllObjects", Array) { Array().items.swap(self->items); };
METHOD("countByEnumeratingWithState:objects:count:", Array, FastEnumeration *state) {
    static unsigned long no_mutations;
    const size_t count = state->is_started ? 0 : self->items.size();
    *state = {1, self->items.data(), &no_mutations};
    return count;
};
