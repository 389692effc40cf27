# Builds ggml and our C and C++ beside it. The pinned copy of ggml has no ggml.pc.in, so it builds only as a subproject.
cmake_minimum_required(VERSION 3.18)
project(ggml_sys C CXX)

# Symbols are renamed after the build, which needs machine code and not a compiler's intermediate form.
if("${CMAKE_C_FLAGS} ${CMAKE_CXX_FLAGS}" MATCHES "-flto")
    add_compile_options($<$<COMPILE_LANGUAGE:C,CXX>:-fno-lto>)
endif()

add_subdirectory("${GGML_SOURCE_DIR}" ggml)

# Only the CPU module may be tuned: the other libraries run code as they load, before the CPU is checked.
if(GGML_RS_TUNE_MODULE)
    target_compile_options(ggml-cpu PRIVATE -march=native)
endif()

# Older MinGW headers lack a type that ggml uses unless it is built for Windows 7.
if(MINGW)
    include(CheckCSourceCompiles)
    check_c_source_compiles("#include <windows.h>\nint main() { THREAD_POWER_THROTTLING_STATE s; }" HAS_THROTTLING)
    if(NOT HAS_THROTTLING)
        target_compile_definitions(ggml-cpu PRIVATE $<$<COMPILE_LANGUAGE:C>:_WIN32_WINNT=0x0601>)
    endif()
endif()

# In ggml-base, which both the program and a CPU module link.
if(NOT WIN32)
    set(threads "${CMAKE_CURRENT_SOURCE_DIR}/shim/threads")
    target_sources(ggml-base PRIVATE "${threads}/threads.c")
    target_compile_options(ggml-cpu PRIVATE "$<$<COMPILE_LANGUAGE:C>:-include${threads}/redirect.h>")
endif()

# Our CUDA kernels join ggml's back end. `cuda/backend.cu` defines the entry points that these names step aside for.
if(TARGET ggml-cuda)
    target_sources(ggml-cuda PRIVATE "${CMAKE_CURRENT_SOURCE_DIR}/cuda/backend.cu")
    set(redirections
        ggml_backend_init=ggml_backend_stock_init
        ggml_backend_cuda_reg=ggml_backend_cuda_stock_reg
        ggml_cuda_cross_entropy_loss=ggml_cuda_our_op_or_loss)
    set_source_files_properties("${GGML_SOURCE_DIR}/src/ggml-cuda/ggml-cuda.cu"
        TARGET_DIRECTORY ggml-cuda PROPERTIES COMPILE_DEFINITIONS "${redirections}")
    set_source_files_properties("${GGML_SOURCE_DIR}/src/ggml-cuda/mmvq.cu" TARGET_DIRECTORY ggml-cuda
        PROPERTIES COMPILE_OPTIONS "--pre-include=${CMAKE_CURRENT_SOURCE_DIR}/cuda/wide-scales.cuh")
endif()

# `metal/backend.cpp` defines these functions of ggml's Metal back end in terms of the stock ones.
if(TARGET ggml-metal)
    set(metal "${GGML_SOURCE_DIR}/src/ggml-metal")
    function(step_aside file)
        list(TRANSFORM ARGN REPLACE "^.+$" "ggml_metal_\\0=ggml_metal_stock_\\0")
        set_source_files_properties("${metal}/${file}" TARGET_DIRECTORY ggml-metal PROPERTIES COMPILE_DEFINITIONS "${ARGN}")
    endfunction()
    step_aside(ggml-metal-device.m device_get_library device_supports_op library_compile_pipeline)
    step_aside(ggml-metal-context.m graph_compute graph_optimize)
    step_aside(ggml-metal-fusion.cpp fusion_add_alloc_deps)
    step_aside(ggml-metal-ops.cpp op_init op_encode)
    set_source_files_properties("${metal}/ggml-metal-device.m" TARGET_DIRECTORY ggml-metal
        PROPERTIES COMPILE_OPTIONS "-include${CMAKE_CURRENT_SOURCE_DIR}/metal/defer-library.h")
    target_sources(ggml-metal PRIVATE "${CMAKE_CURRENT_SOURCE_DIR}/metal/backend.cpp")
    target_include_directories(ggml-metal PRIVATE "${metal}")
    target_compile_features(ggml-metal PRIVATE cxx_std_17)
endif()

file(GLOB shim CONFIGURE_DEPENDS shim/*.cpp)
if(NOT GGML_RS_STRICT_DEVICE)
    list(FILTER shim EXCLUDE REGEX "/strict[^/]*$")
endif()
add_library(ggml-shim STATIC ${shim} src/cpu/required.c)
target_include_directories(ggml-shim PRIVATE "${GGML_SOURCE_DIR}/include" "${GGML_SOURCE_DIR}/src")
set_target_properties(ggml-shim PROPERTIES CXX_STANDARD 17)
install(TARGETS ggml-shim)

get_target_property(cpu_options ggml-cpu COMPILE_OPTIONS)
get_target_property(cpu_definitions ggml-cpu COMPILE_DEFINITIONS)
if(cpu_options)
    set_source_files_properties(src/cpu/required.c PROPERTIES COMPILE_OPTIONS "${cpu_options}")
endif()
if(cpu_definitions)
    set_source_files_properties(src/cpu/required.c PROPERTIES COMPILE_DEFINITIONS "${cpu_definitions}")
endif()
