cmake_minimum_required(VERSION 3.25)
project(snug VERSION 0.1.0 LANGUAGES C CXX)

option(SNUG_TESTS "Define the tests and benchmarks, which need cmocka" ON)
option(SNUG_WERROR "Treat warnings as errors" OFF)
option(SNUG_SANITIZE "Build with ASan and UBSan" OFF)
option(SNUG_FUZZ "Build the parsers for libFuzzer, with clang" OFF)

set(CMAKE_C_STANDARD 11)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_CXX_STANDARD 17)
# One small file is C++. The C compiler still links, since its OpenMP and sanitizers are the ones in use.
set(CMAKE_CXX_LINKER_PREFERENCE_PROPAGATES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
if(NOT CMAKE_BUILD_TYPE)
  add_compile_options($<IF:$<BOOL:${SNUG_SANITIZE}>,-O1,-O2> -g1)
endif()
add_compile_definitions(_GNU_SOURCE _FILE_OFFSET_BITS=64)
add_compile_options(-Wall -Wextra -Wshadow -Wvla -Wformat=2 "$<$<COMPILE_LANGUAGE:C>:-Wstrict-prototypes;-Wmissing-prototypes>"
  -fno-math-errno)
# Exceptions from llama.cpp cross C frames on their way to src/engine/guard.cpp.
add_compile_options(-funwind-tables)
if(SNUG_WERROR)
  add_compile_options(-Werror)
endif()
if(SNUG_SANITIZE)
  add_compile_options(-fsanitize=address,undefined -fno-sanitize-recover=all)
  add_link_options(-fsanitize=address,undefined)
endif()

include(cmake/dependencies.cmake)
include(cmake/registry.cmake)
include(cmake/library.cmake)

file(GLOB command_sources CONFIGURE_DEPENDS cli/*.c)
add_registry(command_sources cli/commands "extern const command NAME_command" "&NAME_command" cli/commands.c.in)
add_executable(snug ${command_sources})
target_include_directories(snug PRIVATE cli)
target_link_libraries(snug PRIVATE libsnug m ${CMAKE_DL_LIBS})

include(cmake/mpi.cmake)
include(cmake/install.cmake)

if(SNUG_TESTS)
  enable_testing()
  include(cmake/tests.cmake)
  include(cmake/fuzz.cmake)
endif()
