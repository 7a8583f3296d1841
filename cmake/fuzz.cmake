# `fuzz`, from a clang build of its own. Only the code that reads strangers' bytes is instrumented.

set(fuzz_flags -fsanitize=address,undefined -fno-sanitize-recover=all)
file(GLOB parser_sources CONFIGURE_DEPENDS src/base/*.c src/format/*.c src/panel/*.c
  src/engine/buffer_log.c src/machine/server_log.c src/measure/capture_file.c
  src/measure/decision_answers.c src/measure/decision_records.c src/measure/rule.c fuzz/parsers.c)
add_executable(fuzz EXCLUDE_FROM_ALL fuzz/parsers.c)
set_target_properties(fuzz PROPERTIES OUTPUT_NAME fuzz_parsers)
target_link_libraries(fuzz PRIVATE internals)
if(SNUG_FUZZ)
  set_property(SOURCE ${parser_sources} APPEND PROPERTY COMPILE_OPTIONS ${fuzz_flags} -fsanitize=fuzzer-no-link)
  # libFuzzer links the system's libstdc++, which may lack what oneDNN finds in its own when it runs.
  target_link_options(fuzz PRIVATE ${fuzz_flags} -fsanitize=fuzzer -Wl,--allow-shlib-undefined)
endif()

# From the ordinary build.
add_executable(fuzz_seeds EXCLUDE_FROM_ALL fuzz/seeds.c)
target_link_libraries(fuzz_seeds PRIVATE test_support)
add_dependencies(fuzz_seeds snug)
