# ggml's Metal back end as ggml-sys builds it, over an emulated Mac, as one module. `build.sh` gives the settings.
cmake_minimum_required(VERSION 3.18)

# ggml embeds its shaders with Mach-O's section and symbol names.
set(to_elf "sed -e 's/^.section.*/.section .rodata/' -e 's/_ggml_metallib/ggml_metallib/'")
set(CMAKE_ASM_COMPILE_OBJECT "${to_elf} <SOURCE> | <CMAKE_ASM_COMPILER> -x assembler -Wa,--noexecstack -c - -o <OBJECT>")
project(metal_emulator C CXX ASM)

foreach(framework FOUNDATION_LIBRARY METAL_FRAMEWORK METALKIT_FRAMEWORK)
    set(${framework} m CACHE FILEPATH "")
endforeach()
foreach(switch GGML_METAL GGML_METAL_EMBED_LIBRARY CMAKE_POSITION_INDEPENDENT_CODE)
    set(${switch} ON CACHE BOOL "")
endforeach()
foreach(switch BUILD_SHARED_LIBS GGML_OPENMP GGML_CCACHE GGML_ALL_WARNINGS)
    set(${switch} OFF CACHE BOOL "")
endforeach()
add_compile_options(-O1 -DNDEBUG)
add_subdirectory(../../ggml-sys ggml-sys EXCLUDE_FROM_ALL)

# With ObjFW's ABI, clang sends every message through objc_msg_lookup, which the emulator defines.
set(objective_c -fblocks -fobjc-runtime=objfw -fconstant-string-class=NSConstantString -fno-objc-exceptions)
# ggml counts on the headers that libc++ includes by the way.
set(implied -includealgorithm -includecmath -includecstring -includelimits -includememory)
target_compile_options(ggml-metal PRIVATE -w "$<$<COMPILE_LANGUAGE:C>:${objective_c}>" "$<$<COMPILE_LANGUAGE:CXX>:${implied}>")
target_include_directories(ggml-metal PRIVATE include)

file(GLOB sources CONFIGURE_DEPENDS emulator/*.cpp)
add_library(metal-emulator MODULE ${sources})
target_compile_features(metal-emulator PRIVATE cxx_std_20)
target_compile_options(metal-emulator PRIVATE -O2 -Wall -Wextra -Werror -fcf-protection=none)
target_compile_definitions(metal-emulator PRIVATE
    SHADER_TOOLS="${CMAKE_CURRENT_SOURCE_DIR}/shaders" SHADER_CACHE="${CMAKE_BINARY_DIR}/shaders" CLANG="${CMAKE_C_COMPILER}")
target_include_directories(metal-emulator PRIVATE shaders)
target_include_directories(metal-emulator SYSTEM PRIVATE "${GGML_SOURCE_DIR}/src" "${GGML_SOURCE_DIR}/src/ggml-metal")
target_link_libraries(metal-emulator PRIVATE ggml-metal ggml-base ${CMAKE_DL_LIBS})
# The module has its own copy of ggml-base, and must not meet the program's.
target_link_options(metal-emulator PRIVATE -Wl,--no-undefined,-Bsymbolic,--exclude-libs=ALL
    -Wl,--wrap=ggml_metal_graph_compute,--wrap=ggml_metal_op_init,--wrap=ggml_metal_op_encode)

# Kernels are compiled at their first use, and kept until the tools that compile them change.
file(GLOB shader_tools CONFIGURE_DEPENDS shaders/*.h shaders/*.py shaders/metal_*)
add_custom_command(OUTPUT shaders/stamp DEPENDS ${shader_tools}
    COMMAND rm -rf shaders COMMAND mkdir shaders COMMAND touch shaders/stamp)
add_custom_target(shader-cache ALL DEPENDS shaders/stamp)
