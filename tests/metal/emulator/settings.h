// The emulated Mac, as the environment describes it. `docs/metal.md` lists the variables.
#pragma once

#include <cstdlib>
#include <string>

#include "ggml.h"

// Aborts where Metal's validation layer would, or where the emulator has not enough of Metal.
#define DEMAND(condition, ...) ((condition) ? void() : GGML_ABORT("Metal emulator: " __VA_ARGS__))

inline std::string variable(const char *name, const char *otherwise) {
    const char *value = std::getenv((std::string("GGML_EMULATOR_") + name).c_str());
    return value && *value ? value : otherwise;
}

struct Settings {
    std::string compute = variable("COMPUTE", "shaders");
    bool is_reversed = compute == "reversed";
    bool runs_shaders = is_reversed || compute == "shaders";
    std::string language = variable("LANGUAGE", "320");
    long family = std::stol(variable("FAMILY", "8"));
    size_t working_set = std::stoul(variable("MIB", "10922")) << 20;
    std::string broken = variable("BROKEN", "");
    std::string log = variable("LOG", "");

    Settings() { DEMAND(runs_shaders || compute == "cpu" || compute == "dry", "there is no way to compute called %s", compute.c_str()); }
};

// Like all that the emulator keeps, this is never destroyed: ggml still calls in while the process exits.
inline const Settings &settings() {
    static const Settings &settings = *new Settings;
    return settings;
}
