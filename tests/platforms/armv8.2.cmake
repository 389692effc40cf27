# The toolchain of cross.sh: AArch64 Linux, with ggml's CPU back end built for ARMv8.2.
set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR aarch64)
set(CMAKE_C_COMPILER aarch64-linux-gnu-gcc)
set(CMAKE_CXX_COMPILER aarch64-linux-gnu-g++)
set(GGML_CPU_ARM_ARCH armv8.2-a+dotprod+fp16 CACHE STRING "")
