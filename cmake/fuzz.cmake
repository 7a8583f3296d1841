# `fuzz`, from a clang build of its own. Only the code that reads strangers' bytes is instrumented and optimised.

file(GLOB harness_sources CONFIGURE_DEPENDS fuzz/*.c)
list(FILTER harness_sources EXCLUDE REGEX "/seeds[^/]*$")
set(flag_sources ${command_sources})
list(FILTER flag_sources EXCLUDE REGEX "/main\\.c$")
add_executable(fuzz EXCLUDE_FROM_ALL ${harness_sources} ${flag_sources})
set_target_properties(fuzz PROPERTIES OUTPUT_NAME fuzz_parsers)
target_include_directories(fuzz PRIVATE cli tests)
target_link_libraries(fuzz PRIVATE internals)

if(SNUG_FUZZ)
  set(fuzz_flags -fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all)
  file(GLOB parser_sources CONFIGURE_DEPENDS
    src/base/*.c src/format/*.c src/convert/*.c src/convert/*/*.c src/hub/*.c src/source/*.c src/os/*.c src/types/*.c src/types/ik/*.c src/panel/*.c src/report/*.c src/report/sections/*.c
    src/report/text/bench.c src/report/text/verify.c src/engine/buffer_log.c src/engine/chat.c src/engine/tokenizer.c
    src/speed/server_*.c src/ledger/server_log.c src/ledger/settings*.c src/ledger/gpus.c src/speed/chat_stream.c src/speed/bench_server.c
    src/measure/capture_file.c src/gate/decisions/*.c src/gate/rules/rule.c src/gate/seen.c
    src/bisect/journal.c src/bisect/selection.c src/fit/target.c
    src/work/journal.c src/curvature/file.c src/curvature/checkpoint.c src/allocate/plan.c
    src/curvature/kept_activations.c src/curvature/work_check.c
    cli/flags.c cli/pasted_flags.c cli/find.c)
  set_property(SOURCE ${parser_sources} APPEND PROPERTY COMPILE_OPTIONS
    -O2 -g1 -DSNUG_POISON_SLACK ${fuzz_flags} -fsanitize=fuzzer-no-link)
  # Tracing every comparison of a loop over text takes most of the time, and guides nothing.
  file(GLOB text_sources src/base/text.c src/base/file.c src/base/suggest.c src/base/pool.c src/base/limited_json.c
    src/report/*.c src/report/sections/*.c)
  set_property(SOURCE ${text_sources} APPEND PROPERTY COMPILE_OPTIONS -fno-sanitize-coverage=trace-cmp)
  set_property(SOURCE ${harness_sources} APPEND PROPERTY COMPILE_OPTIONS -O2 -g1 ${fuzz_flags})
  # libFuzzer links the system's libstdc++, which may lack what oneDNN finds in its own when it runs.
  target_link_options(fuzz PRIVATE ${fuzz_flags} -fsanitize=fuzzer -Wl,--allow-shlib-undefined)
endif()

# From the ordinary build.
file(GLOB seed_sources CONFIGURE_DEPENDS fuzz/seeds*.c)
add_executable(fuzz_seeds EXCLUDE_FROM_ALL ${seed_sources})
target_link_libraries(fuzz_seeds PRIVATE test_support)
add_dependencies(fuzz_seeds snug)
add_executable(fuzz_models EXCLUDE_FROM_ALL fuzz/models/sweep.c)
target_link_libraries(fuzz_models PRIVATE test_support)
