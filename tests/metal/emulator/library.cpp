// Shader libraries and pipelines, which `shaders/compile.py` builds at their first use.

#include <dlfcn.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstring>
#include <filesystem>
#include <fstream>
#include <sstream>

#include "counts.h"
#include "objects.h"
#include "resources.h"
#include "settings.h"

namespace {

struct CompileOptions : Object {
    std::string macros;
};

struct ConstantValues : Object {
    std::map<int, int> values;
};

struct Library : Object {
    std::string preprocessed;
    // Its kernels' files start with this. The macros and the language only choose which kernels there are.
    std::string stem;
};

struct Function : Object {
    const Library *library;
    Kernel kernel;
};

// As `MTLDataType`.
enum class DataType : size_t { INT = 29, SHORT = 37, BOOL = 53 };

void compile(std::vector<std::string> arguments) {
    arguments.insert(arguments.begin(), {"python3", "-S", SHADER_TOOLS "/compile.py", CLANG});
    std::vector<char *> pointers;
    for (std::string &argument : arguments) {
        pointers.push_back(argument.data());
    }
    pointers.push_back(nullptr);
    pid_t child;
    int status = -1;
    if (posix_spawnp(&child, pointers[0], nullptr, nullptr, pointers.data(), environ) == 0) {
        waitpid(child, &status, 0);
    }
    DEMAND(status == 0, "cannot compile %s", arguments.back().c_str());
}

std::string cached(const std::string &text) { return SHADER_CACHE "/" + std::to_string(std::hash<std::string>()(text)); }

Function *new_function(const Library *library, const Object *name, std::map<int, int> constants) {
    auto *function = new Function;
    function->library = library;
    function->kernel = {text_of(name), std::move(constants)};
    return function;
}

void load(Kernel &kernel, const Library &library) {
    const std::string file = library.stem + "-" + kernel.name + ".so";
    if (!std::filesystem::exists(file)) {
        compile({"kernel", library.preprocessed, file, kernel.name});
    }
    void *object = dlopen(file.c_str(), RTLD_NOW);
    DEMAND(object, "%s", dlerror());
    kernel.prepare = reinterpret_cast<decltype(kernel.prepare)>(dlsym(object, "prepare"));
    kernel.run_thread = reinterpret_cast<decltype(kernel.run_thread)>(dlsym(object, "run_thread"));
    kernel.waits = dlsym(object, "wait_for_threads") != nullptr;
}

} // namespace

CLASS(MTLCompileOptions, CompileOptions)
CLASS(MTLFunctionConstantValues, ConstantValues)

METHOD("setPreprocessorMacros:", CompileOptions, Dictionary *macros) {
    for (const auto &[name, value] : macros->entries) {
        self->macros += "#define " + name + " " + text_of(value) + "\n";
    }
};

METHOD("setConstantValue:type:atIndex:", ConstantValues, const void *value, DataType type, size_t index) {
    self->values[index] = type == DataType::INT     ? *static_cast<const int *>(value)
                          : type == DataType::SHORT ? *static_cast<const short *>(value)
                                                    : *static_cast<const bool *>(value);
};

METHOD("newLibraryWithSource:options:error:", Object, String *source, CompileOptions *options, Object **error)->Library * {
    log_line(R"({"library": )" + std::to_string(source->text.size()) + "}");
    if (settings().broken == "library") {
        *error = (new String("this library is set not to compile"))->autorelease();
        return nullptr;
    }
    const std::string text = "#define __METAL_VERSION__ " + settings().language + "\n" + options->macros + source->text;
    auto *library = new Library;
    library->preprocessed = cached(text) + ".metal";
    library->stem = cached(source->text);
    if (!std::filesystem::exists(library->preprocessed)) {
        const std::string file = library->preprocessed + ".source" + std::to_string(getpid());
        std::ofstream(file) << text;
        compile({"library", file, library->preprocessed});
        std::filesystem::remove(file);
    }
    return library;
};

METHOD("functionNames", Library) {
    std::string line;
    std::getline(std::ifstream(self->preprocessed), line);
    std::istringstream words(line.substr(std::strlen("//")));
    auto *names = new Array;
    for (std::string name; words >> name;) {
        names->items.push_back(new String(name));
    }
    return names->autorelease();
};

METHOD("newFunctionWithName:", Library, Object *name) { return new_function(self, name, {}); };
METHOD("newFunctionWithName:constantValues:error:", Library, Object *name, ConstantValues *constants) {
    return new_function(self, name, constants->values);
};

METHOD("newComputePipelineStateWithFunction:error:", Object, Function *function, Object **error)->Pipeline * {
    if (!settings().broken.empty() && function->kernel.name.starts_with(settings().broken)) {
        *error = (new String("this kernel is set not to compile"))->autorelease();
        return nullptr;
    }
    auto *pipeline = new Pipeline;
    pipeline->kernel = function->kernel;
    if (settings().runs_shaders) {
        load(pipeline->kernel, *function->library);
    }
    return pipeline;
};

METHOD("maxTotalThreadsPerThreadgroup", Pipeline) { return size_t{MAX_THREADS}; };
METHOD("threadExecutionWidth", Pipeline) { return size_t{SIMD_WIDTH}; };
