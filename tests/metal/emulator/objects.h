// Objective-C objects, as C++ ones. A selector has one method, whatever the receiver's class.
#pragma once

#include <atomic>
#include <map>
#include <string>
#include <vector>

struct Object {
    std::atomic<int> references = 1;

    virtual ~Object() = default;
    Object *retain() {
        references++;
        return this;
    }
    void release() {
        if (--references == 0) {
            delete this;
        }
    }
    // Gives this reference to the thread's innermost autorelease pool.
    Object *autorelease();
};

struct Class : Object {
    Object *(*allocate)();
    explicit Class(Object *(*allocate)()) : allocate(allocate) {}
};

// The symbols by which clang refers to a class.
#define CLASS(name, Type)                                            \
    extern "C" {                                                     \
    Class _OBJC_CLASS_##name([]() -> Object * { return new Type; }); \
    char __objc_class_name_##name;                                   \
    }

struct String : Object {
    std::string text;
    explicit String(std::string text = "") : text(std::move(text)) {}
};

// Of a `String`, or of a literal that clang made.
const char *text_of(const Object *string);

struct Array : Object {
    std::vector<Object *> items;
    ~Array() override;
};

// Values are never released, as literals among them cannot be.
struct Dictionary : Object {
    std::map<std::string, Object *> entries;
};

struct Selector;
void define_method(const char *selector, void *function);

// METHOD("count", Array) { return self->items.size(); };
struct MethodName {
    const char *selector;
    template <class Lambda> bool operator+(Lambda method) const {
        define_method(selector, reinterpret_cast<void *>(+method));
        return true;
    }
};
#define JOIN_(a, b) a##b
#define JOIN(a, b) JOIN_(a, b)
#define METHOD(selector, Receiver, ...)                     \
    [[maybe_unused]] static const bool JOIN(method_, __LINE__) = \
        MethodName{selector} + []([[maybe_unused]] Receiver * self, Selector *__VA_OPT__(, ) __VA_ARGS__)
