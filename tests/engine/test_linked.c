/* Which llama.cpp a build takes, and that it runs with no other. */
#include "support/tiny_model.h"

static const char *loaded_path(fixture *test, const char *name) {
    return run_ok(test, "ldd \"$(command -v snug)\" | sed -n 's/^.%s.so.* => \\(.*\\) (.*/\\1/p' | tr -d '\\n'", name)
        .out;
}

static void a_copy_will_do_and_another_build_is_refused(void **state) {
    fixture *test = *state;
    tiny_model_write(test, "m.gguf", (tiny_model_options){.width = 32, .layers = 1});
    /* A copy has lost the way to the libraries that it needs, and ASan wants to be loaded first. */
    const char *inspect =
        pool_format(&test->memory,
                    "ASAN_OPTIONS=$ASAN_OPTIONS:verify_asan_link_order=0 "
                    "LD_LIBRARY_PATH=$(dirname '%s'):$(dirname '%s') LD_PRELOAD=./copy.so snug inspect m.gguf",
                    loaded_path(test, "libllama"), loaded_path(test, "libstdc++"));
    for (const char *const *name = (const char *const[]){"libllama", "libggml-base", NULL}; *name; name++) {
        run_ok(test, "cp '%s' copy.so && %s", loaded_path(test, *name), inspect);
        /* The loader never reads the last byte. */
        assert_refused(run(test, "truncate -s -1 copy.so && printf x >>copy.so && %s", inspect),
                       "copy.so is not the library that snug was built against");
    }
}

static void the_build_has_a_name(void **state) {
    run_ok(*state, "snug --version | grep -E 'llama.cpp (b[0-9]{4,}|unnumbered-[0-9a-f]{7})$'");
}

/* Only cmake/llama.cmake is run, which stops before it needs a compiler. */
static void assert_not_taken(fixture *test, const char *path, const char *cause) {
    outcome ran = run(test, "cmake -S . -B out --fresh -G Ninja -DSNUG_LLAMA='%s' 2>&1 | tr -s ' \\n' ' '", path);
    assert_contains(ran.out, cause);
    assert_contains(ran.out, "Configuring incomplete");
}

static void a_path_without_a_usable_build_is_explained(void **state) {
    fixture *test = *state;
    write_string("CMakeLists.txt", "cmake_minimum_required(VERSION 3.25)\nproject(probe NONE)\n"
                                   "add_library(dependencies INTERFACE)\n"
                                   "include(\"" SOURCE_FOLDER "/cmake/llama.cmake\")\n");
    assert_not_taken(test, "absent", "is not a folder");
    run_ok(test, "mkdir 'my llama'");
    assert_not_taken(test, "my llama", "Found no llama.cpp");
    run_ok(test, "cd 'my llama' && mkdir -p include ggml/include cpu/bin gpu/bin && "
                 "touch include/llama.h ggml/include/ggml.h cpu/CMakeCache.txt gpu/CMakeCache.txt");
    assert_not_taken(test, "my llama", "BUILD_SHARED_LIBS=ON");
    run_ok(test,
           "cd 'my llama' && for name in llama ggml ggml-base; do touch -d yesterday {cpu,gpu}/bin/lib$name.so; done");
    assert_not_taken(test, "my llama", "several builds");
    assert_not_taken(test, "my llama/gpu", "newer than its libraries");
    run_ok(test, "touch 'my llama'/gpu/bin/*");
    assert_not_taken(test, "my llama/gpu/bin", "has no libggml-cpu");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(a_copy_will_do_and_another_build_is_refused),
        TEST(the_build_has_a_name),
        TEST(a_path_without_a_usable_build_is_explained),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
