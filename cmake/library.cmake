# libsnug, and `internals`: the same code as an archive, through which tests reach private functions.

file(GLOB_RECURSE library_sources CONFIGURE_DEPENDS src/*.c)
list(FILTER library_sources EXCLUDE REGEX "/src/(kernel/simd|report/text)/")
add_registry(library_sources src/report/text "extern const text_renderer NAME_text" "{\"snug.NAME/\", &NAME_text}"
  src/report/renderers.c.in)
include(cmake/built_in_text.cmake)
add_library(objects OBJECT ${library_sources})
target_include_directories(objects PUBLIC include src)
target_link_libraries(objects PUBLIC dependencies)
set_property(SOURCE src/base/result.c PROPERTY COMPILE_DEFINITIONS
  SNUG_VERSION="${PROJECT_VERSION}" SNUG_LLAMA_BUILD="${LLAMA_VERSION}")
set_property(SOURCE src/os/linked_llama.c src/os/cpu_back_end.c PROPERTY COMPILE_DEFINITIONS
  SNUG_LLAMA_BUILD="${LLAMA_VERSION}" SNUG_LLAMA_MODULES="${LLAMA_MODULES}" "SNUG_LLAMA_FILES=${LLAMA_FILES}")
set_property(SOURCE src/convert/stock_converter.c PROPERTY COMPILE_DEFINITIONS SNUG_LLAMA_SOURCE="${LLAMA_SOURCE}")
# Without `dependencies`, whose flags are the C compiler's.
add_library(guard OBJECT src/engine/guard.cpp)
target_include_directories(guard PRIVATE include src)
set(library_objects $<TARGET_OBJECTS:objects> $<TARGET_OBJECTS:guard>)

# The vector kernels are written once and compiled for each instruction set.
file(GLOB simd_sources CONFIGURE_DEPENDS src/kernel/simd/*.c)
macro(add_instruction_set name)
  if(simd_sources)
    add_library(simd_${name} OBJECT ${simd_sources})
    target_include_directories(simd_${name} PRIVATE include src)
    target_link_libraries(simd_${name} PRIVATE dependencies)
    target_compile_options(simd_${name} PRIVATE ${ARGN})
    # Under the sanitizers these take most of a fit's time, and twice as long at -O1.
    if(SNUG_SANITIZE)
      target_compile_options(simd_${name} PRIVATE -O2)
    endif()
    list(APPEND library_objects $<TARGET_OBJECTS:simd_${name}>)
  endif()
endmacro()
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  add_instruction_set(avx2 -mavx2 -mfma -mf16c)
  add_instruction_set(avx512 -mavx2 -mfma -mf16c -mavx512f -mavx512bw -mavx512dq -mavx512vl)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  add_instruction_set(neon)
endif()

add_library(libsnug SHARED ${library_objects})
set_target_properties(libsnug PROPERTIES OUTPUT_NAME snug VERSION ${PROJECT_VERSION} SOVERSION 0 LINKER_LANGUAGE C)
target_include_directories(libsnug PUBLIC include)
target_link_libraries(libsnug PRIVATE dependencies)
target_link_options(libsnug PRIVATE -Wl,--version-script=${CMAKE_CURRENT_LIST_DIR}/exports.map -Wl,--no-undefined)

add_library(internals STATIC EXCLUDE_FROM_ALL ${library_objects})
target_include_directories(internals PUBLIC include src)
target_link_libraries(internals PUBLIC dependencies)
