#include "base/file.h"
#include "base/input_watch.h"
#include "base/output.h"
#include "base/result.h"
#include "base/team.h"
#include "source/source.h"
#include "support/tiny_checkpoint.h"

#include <string.h>

/* Unlike assert_fails, it stays within the command. */
static void assert_stopped(fixture *test, bool ok) {
    assert_false(ok);
    assert_contains(snug_error(test->context), "input was changed or removed");
    context_forget_error(test->context);
}

static json_t *start(fixture *test) {
    context_begin(test->context);
    run_ok(test, "rm -f input; echo before > input");
    return result_new(test->context, "snug.test/1");
}

static bool add_input(fixture *test, json_t *result) {
    return result_add_input(test->context, result, "model", "input", NULL, 0);
}

static void nothing_is_stored_or_reported_after_a_change(void **state) {
    static const char *const CHANGES[] = {"cp -p input old; sleep 0.02; echo after. > input; touch -r old input",
                                          "echo more >> input", "cp -p input new; mv new input", "rm input"};
    fixture *test = *state;
    snug_context *context = test->context;
    for (size_t i = 0; i < COUNT_OF(CHANGES); i++) {
        json_t *result = start(test);
        output_file kept;
        assert_ok(test, add_input(test, result));
        assert_ok(test, output_resume(context, "kept", &kept) && output_write(&kept, "a", 1));
        run_ok(test, "%s", CHANGES[i]);
        assert_stopped(test, output_write(&kept, "b", 1));
        assert_int_equal(kept.size, i + 1);
        output_close(&kept);
        assert_stopped(test, output_save(context, "output", "c", 1));
        assert_false(file_exists("output"));
        assert_stopped(test, context_progress(context, "working", 1));
        context_record_error(context, "a NaN");
        assert_stopped(test, team_end(context, result, false));
    }
}

static void a_hash_must_be_of_what_was_read(void **state) {
    fixture *test = *state;
    json_t *result = start(test);
    assert_non_null(file_read_text(&test->memory, "input", 100, NULL));
    run_ok(test, "echo more >> input");
    assert_stopped(test, add_input(test, result));
    json_decref(result);

    result = start(test);
    assert_ok(test, add_input(test, result));
    run_ok(test, "echo more >> input");
    assert_stopped(test, file_read_text(&test->memory, "input", 100, NULL));
    json_decref(result);
}

static void a_log_may_grow(void **state) {
    fixture *test = *state;
    json_t *result = start(test);
    assert_non_null(file_read_text(&test->memory, "input", 100, NULL));
    run_ok(test, "echo more >> input");
    input_let_grow(test->context, "input");
    assert_ok(test, input_watch(test->context, "input") && inputs_unchanged(test->context));
    json_decref(result);
}

static void text_may_change_once_it_is_read_and_hashed(void **state) {
    fixture *test = *state;
    json_t *result = start(test);
    assert_ok(test, file_read_text(&test->memory, "input", 100, NULL) && add_input(test, result));
    run_ok(test, "echo more >> input");
    assert_ok(test, output_save(test->context, "output", "c", 1));
    json_decref(result);
}

static void edit_checkpoint(void *user, const char *phase, double fraction) {
    if (strcmp(phase, "converting") == 0 && fraction > 0.5)
        run_ok(user, "printf x | dd of=llama/model.safetensors bs=1 seek=9000 conv=notrunc");
}

static void a_checkpoint_may_change_only_once_it_is_converted(void **state) {
    fixture *test = *state;
    snug_context *context = test->context;
    model_file model;
    tiny_checkpoint_write(test, tiny_checkpoint_case(test, "llama"), "llama", 1);
    assert_ok(test, snug_configure(context, &(snug_settings){.progress = edit_checkpoint, .user = test}));
    assert_fails(test, source_open(context, "llama", MODEL_WITH_DATA, &model), "model.safetensors was changed");
    model_close(&model);
    assert_string_equal(run_ok(test, "find snug -name '*.gguf*'").out, "");

    assert_ok(test, snug_configure(context, &(snug_settings){0}));
    assert_ok(test, source_open(context, "llama", MODEL_WITH_DATA, &model));
    run_ok(test, "rm -r llama");
    assert_ok(test, output_save(context, "output", "c", 1));
    model_close(&model);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(nothing_is_stored_or_reported_after_a_change),
        TEST(a_hash_must_be_of_what_was_read),
        TEST(a_log_may_grow),
        TEST(text_may_change_once_it_is_read_and_hashed),
        TEST(a_checkpoint_may_change_only_once_it_is_converted),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
