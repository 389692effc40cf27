# AArch64 Linux. A cross build of ggml needs only the baseline, so this asks for what a native build on a Mac would use.
set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR aarch64)
set(CMAKE_C_COMPILER aarch64-linux-gnu-gcc)
set(CMAKE_CXX_COMPILER aarch64-linux-gnu-g++)
set(GGML_CPU_ARM_ARCH armv8.2-a+dotprod+fp16 CACHE STRING "")
# The tests run far less of ggml than they compile.
add_compile_options(-O1)
