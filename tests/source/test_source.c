/* Naming a model, and the cache of conversions. */
#include "source/source.h"
#include "support/tiny_checkpoint.h"

#include <signal.h>
#include <stdlib.h>
#include <string.h>

static void short_names(void **state) {
    fixture *test = *state;
    run_ok(test, "mkdir -p My-Model hub/models--Qwen--Qwen3-0.6B/snapshots/%040d", 7);
    static const char *const cases[][2] = {
        {"HuggingFaceTB/SmolLM2-135M-Instruct", "SmolLM2-135M-Instruct"},
        {"Qwen/Qwen3-0.6B@refs/pr/1", "Qwen3-0.6B"},
        {"unsloth/Qwen3-0.6B-GGUF:UD-Q4_K_XL@main", "Qwen3-0.6B"},
        {"a/b/BF16/GLM-4.6-BF16-00001-of-00015.gguf@v1", "GLM-4.6"},
        {"models/Qwen3-0.6B-BF16.gguf", "Qwen3-0.6B"},
        {"GLM-4.6-UD-IQ3_XXS-00002-of-00005.gguf", "GLM-4.6"},
        {"llama-2-7b.q4_k_m.GGUF", "llama-2-7b"},
        {"My-Model/.", "My-Model"},
        {"hub/models--Qwen--Qwen3-0.6B/snapshots/0000000000000000000000000000000000000007", "Qwen3-0.6B"},
        {"--a b;\n模型.gguf", "a-b--模型"},
        {".gguf", "model"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_string_equal(source_short_name(&test->memory, cases[i][0]), cases[i][1]);
}

static void a_mistyped_path_reads_as_one(void **state) {
    fixture *test = *state;
    run_ok(test, "mkdir -p models/granite && touch models/small.gguf");
    write_safetensors("models/model.safetensors", "{}", NULL, 0);
    assert_refused(run(test, "snug inspect models/smal.gguf"),
                   "cannot read models/smal.gguf: No such file or directory (did you mean models/small.gguf?)");
    assert_refused(run(test, "snug inspect ./models/granit"), "(did you mean ./models/granite?)");
    assert_refused(run(test, "snug inspect models/granit"),
                   "there is no file or folder models/granit (did you mean models/granite?), and as a hub name");
    assert_refused(run(test, "snug inspect SmolLM2"), "a hub name reads OWNER/NAME");
    assert_refused(run(test, "snug inspect https://hub.invalid/a/b"), "as OWNER/NAME");
    assert_refused(run(test, "snug inspect models/model.safetensors"), "name its folder");
    assert_refused(run(test, "snug inspect models"), "has no config.json");
    assert_fails(test, snug_inspect(test->context, &(snug_inspect_options){0}), "name a model");
    assert_fails(test, snug_import(test->context, &(snug_import_options){0}), "name a model");
}

static const char *cached_files(fixture *test) {
    return run_ok(test, "find snug/converted -type f ! -name .lock -printf '%%p %%i %%C@\\n'").out;
}

static void a_checkpoint_is_converted_once_and_again_when_it_changes(void **state) {
    fixture *test = *state;
    tiny_checkpoint_write(test, tiny_checkpoint_case(test, "llama"), "model", 2);
    const char *before = run_ok(test, "snug inspect model --hash | tail -1 | cut -c1-64").out,
               *files = cached_files(test);
    run_ok(test, "snug inspect ./model/ --hash && snug inspect \"$PWD/model\" --hash");
    assert_string_equal(cached_files(test), files);
    /* The same size, and the same time of modification. */
    run_ok(test, "f=model/model-00002-of-00002.safetensors; cp -p $f old; truncate -s -4 $f; printf '\\0\\0\\x10\\x41' "
                 ">> $f; touch -r old $f");
    assert_string_not_equal(run_ok(test, "snug inspect model --hash | tail -1 | cut -c1-64").out, before);
    assert_string_equal(strchr(cached_files(test), '\n'), "\n");
}

static void runs_at_once_share_one_conversion(void **state) {
    fixture *test = *state;
    tiny_checkpoint_write(test, tiny_checkpoint_case(test, "qwen3-experts"), "model", 1);
    run_ok(test, "for i in 1 2 3 4; do snug inspect model --hash > $i.txt & done; wait; "
                 "test -s 1.txt && cmp 1.txt 2.txt && cmp 1.txt 3.txt && cmp 1.txt 4.txt");
    run_ok(test, "snug import model -o direct.gguf && cmp direct.gguf snug/converted/*/*/model.gguf");
}

static void a_run_waits_for_the_lock_and_can_be_interrupted(void **state) {
    fixture *test = *state;
    tiny_checkpoint_write(test, tiny_checkpoint_case(test, "llama"), "model", 1);
    run_ok(test, "snug inspect model --hash && rm snug/converted/*/*/model.gguf");
    outcome ran = run(test, "exec 9< snug/converted/*/.lock; flock 9; snug inspect model --hash 2> log & "
                            "for i in $(seq 600); do grep -q waiting log && break; sleep 0.05; done; "
                            "kill $!; wait $!; status=$?; cat log >&2; exit $status");
    assert_contains(ran.err, "waiting for another run");
    assert_contains(ran.err, "interrupted");
    assert_int_equal(ran.status, 128 + SIGTERM);
}

static void no_output_replaces_a_checkpoints_file(void **state) {
    fixture *test = *state;
    tiny_checkpoint_write(test, tiny_checkpoint_case(test, "llama"), "model", 1);
    static const char *const COMMANDS[] = {"fit model --bpw 10 --tokens 64 --row-length 32", "recipe show model",
                                           "imatrix make model --tokens 64 -c 32",
                                           "panel build model --built-in held-out"};
    for (size_t i = 0; i < COUNT_OF(COMMANDS); i++)
        assert_refused(run(test, "snug %s -o model/config.json --force", COMMANDS[i]), "also an input");
}

static void results_keep_the_cache_and_a_final_slash_to_themselves(void **state) {
    fixture *test = *state;
    tiny_checkpoint_write(test, tiny_checkpoint_case(test, "llama"), "model", 1);
    assert_null(strstr(run_ok(test, "snug compare model/ model/ --tokens 64 --json | tee r.json").out, test->folder));
    assert_null(strstr(run_ok(test, "snug recipe show model --json").out, test->folder));
    assert_contains(run_ok(test, "snug report r.json -o card.md && cat card.md").out, "| model/ |");
}

static void a_licence_that_cannot_be_read_is_pointed_out(void **state) {
    fixture *test = *state;
    tiny_checkpoint_write(test, tiny_checkpoint_case(test, "llama"), "model", 1);
    write_string("card", "---\nlicense:\n- mit\n- other\n---\n");
    assert_contains(run_ok(test, "cp card model/README.md; snug import model -o a.gguf").err, "not one plain name");
    assert_contains(run_ok(test, "iconv -t UTF-16 card > model/README.md; snug import model -o b.gguf").err, "UTF-16");
}

int main(void) {
    setenv("HF_HUB_OFFLINE", "1", 1);
    const struct CMUnitTest tests[] = {
        TEST(short_names),
        TEST(results_keep_the_cache_and_a_final_slash_to_themselves),
        TEST(no_output_replaces_a_checkpoints_file),
        TEST(a_licence_that_cannot_be_read_is_pointed_out),
        TEST(a_mistyped_path_reads_as_one),
        TEST(a_checkpoint_is_converted_once_and_again_when_it_changes),
        TEST(runs_at_once_share_one_conversion),
        TEST(a_run_waits_for_the_lock_and_can_be_interrupted),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
