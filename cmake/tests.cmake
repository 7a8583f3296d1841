# tests/FOLDER/test_NAME.c becomes the program FOLDER_NAME and the test FOLDER/NAME.

add_library(test_framework INTERFACE)
depend_on(test_framework cmocka.h cmocka)

file(GLOB support_sources CONFIGURE_DEPENDS tests/support/*.c)
add_library(test_support STATIC EXCLUDE_FROM_ALL ${support_sources})
target_include_directories(test_support PUBLIC tests)
target_link_libraries(test_support PUBLIC internals test_framework)
target_compile_definitions(test_support PUBLIC
  SOURCE_FOLDER="${PROJECT_SOURCE_DIR}" BUILD_FOLDER="${PROJECT_BINARY_DIR}" LLAMA_TOOLS="${LLAMA_TOOLS}")

# GNU's default linker takes six times as long as these over each of the many test programs.
include(CheckLinkerFlag)
foreach(linker gold lld)
  check_linker_flag(C -fuse-ld=${linker} has_${linker})
  if(has_${linker})
    target_link_options(test_support INTERFACE -fuse-ld=${linker})
    break()
  endif()
endforeach()

# Tests run side by side, and a spinning thread would steal its neighbour's core. Left unset, ggml would set KMP_BLOCKTIME,
# which overrides the policy. Ranks stay off the network.
# oneDNN and libllama free hundreds of megabytes in a small run. ASan's usual quarantine would replace them with fresh pages.
set(test_environment OMP_WAIT_POLICY=passive KMP_BLOCKTIME=0 UCX_TLS=self,sm HYDRA_IFACE=lo
  "LSAN_OPTIONS=print_suppressions=0:suppressions='${PROJECT_SOURCE_DIR}/tests/support/leaks.txt'"
  "ASAN_OPTIONS=quarantine_size_mb=32:suppressions='${PROJECT_SOURCE_DIR}/tests/support/overreads.txt'")

add_custom_target(tests DEPENDS snug man_page)
file(GLOB test_sources CONFIGURE_DEPENDS tests/*/test_*.c)
foreach(source ${test_sources})
  string(REGEX MATCH "([^/]+)/test_([^/]+)\\.c$" matched ${source})
  set(program ${CMAKE_MATCH_1}_${CMAKE_MATCH_2})
  add_executable(${program} EXCLUDE_FROM_ALL ${source})
  set_target_properties(${program} PROPERTIES RUNTIME_OUTPUT_DIRECTORY tests)
  target_link_libraries(${program} PRIVATE test_support)
  add_dependencies(tests ${program})
  add_test(NAME ${CMAKE_MATCH_1}/${CMAKE_MATCH_2} COMMAND ${program})
  set_tests_properties(${CMAKE_MATCH_1}/${CMAKE_MATCH_2} PROPERTIES TIMEOUT 900 ENVIRONMENT "${test_environment}")
endforeach()

# It stands in for functions that llama.cpp's modules call.
set_target_properties(engine_tricks PROPERTIES ENABLE_EXPORTS ON)

# Examples are built against an installed library by their test; this gives the linter their flags.
file(GLOB example_sources CONFIGURE_DEPENDS examples/*.c)
add_library(examples OBJECT EXCLUDE_FROM_ALL ${example_sources})
target_include_directories(examples PRIVATE include)

# bench/NAME.c becomes the program bench/NAME.
add_custom_target(benchmarks DEPENDS snug)
file(GLOB bench_sources CONFIGURE_DEPENDS bench/*.c)
foreach(source ${bench_sources})
  get_filename_component(name ${source} NAME_WE)
  add_executable(bench_${name} EXCLUDE_FROM_ALL ${source})
  set_target_properties(bench_${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY bench OUTPUT_NAME ${name})
  target_link_libraries(bench_${name} PRIVATE internals)
  add_dependencies(benchmarks bench_${name})
endforeach()

# The programs that bench/gpu_kit/pack.py gathers.
add_library(kit_blas MODULE EXCLUDE_FROM_ALL bench/gpu_kit/blas.c)
target_link_libraries(kit_blas PRIVATE dependencies)
get_directory_property(device_tests BUILDSYSTEM_TARGETS)
list(FILTER device_tests INCLUDE REGEX "^device_")
add_custom_target(gpu_kit DEPENDS snug bench_device_peak bench_products kit_blas ${device_tests})
