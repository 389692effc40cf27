# cmake -S examples/c -B target/examples-c -DCMAKE_PREFIX_PATH="$PWD/target/capi" && cmake --build target/examples-c
cmake_minimum_required(VERSION 3.18)
project(ggml_models_examples C)

set(GGML_MODELS_PACKAGE ggml_models_static CACHE STRING "ggml_models_static for the archive, or ggml_models")
find_package(PkgConfig REQUIRED)
pkg_check_modules(GgmlModels REQUIRED IMPORTED_TARGET ${GGML_MODELS_PACKAGE})

foreach(name speak chat)
    add_executable(${name} ${name}.c)
    target_compile_features(${name} PRIVATE c_std_99)
    target_link_libraries(${name} PRIVATE PkgConfig::GgmlModels)
endforeach()
