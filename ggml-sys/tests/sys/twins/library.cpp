// A library with every kind of symbol that ggml has, built as two objects (PART) and in two versions (VERSION). It
// includes nothing, so that it compiles for any target.
extern "C" int ggml_table[1];
extern "C" int ggml_sum();
extern "C" int tiny(); // short enough for COFF to keep it out of the string table

namespace ggml {
struct traits {
    int value;
    __attribute__((noinline)) traits() : value(VERSION) {} // GCC gives its COMDAT group a local name
    virtual int get() { return value * VERSION; }
};

template <typename T> __attribute__((noinline)) T &shared() {
    static T value = VERSION;
    return value;
}
} // namespace ggml

#if PART == 0
#if defined(__APPLE__) && VERSION == 2
int objective_c_class __asm__("_OBJC_CLASS_$_Second") = 1;
#endif
int ggml_table[1] = {VERSION};
int tiny() { return ggml::shared<int>()++; }
#else
int ggml_sum() {
    ggml::traits traits, *volatile unknown = &traits;
    int before = tiny();
    return ggml_table[0] * 1000 + unknown->get() * 100 + before * 10 + ggml::shared<int>();
}
#endif
