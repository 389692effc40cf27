# The toolchain of count.py: Clang, as on a Mac, with ggml's CPU back end built for the architecture in ARM_ARCH.
set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR aarch64)
set(CMAKE_C_COMPILER clang-19)
set(CMAKE_CXX_COMPILER clang++-19)
set(CMAKE_C_COMPILER_TARGET aarch64-linux-gnu)
set(CMAKE_CXX_COMPILER_TARGET aarch64-linux-gnu)
set(GGML_CPU_ARM_ARCH $ENV{ARM_ARCH} CACHE STRING "")
# Clang defines the macro only for Apple's targets, and ggml's attention takes larger tiles with it.
add_compile_options(-mtune=apple-m1 -D__ARM_NEON__)
