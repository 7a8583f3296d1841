#include "gate_support.h"

#include "base/random.h"
#include "format/model_file.h"

#include <stdio.h>
#include <string.h>

static void overwrite(const model_file *model, const uint8_t *place, const void *bytes, size_t size) {
    FILE *file = fopen(model->paths[0], "r+b");
    assert_non_null(file);
    assert_int_equal(fseek(file, place - model->parts[0].bytes, SEEK_SET), 0);
    assert_int_equal(fwrite(bytes, 1, size, file), size);
    assert_int_equal(fclose(file), 0);
}

void damage_rows(fixture *test, const char *path, const char *tensor, int64_t first, int64_t rows) {
    model_file model;
    assert_ok(test, model_open(test->context, path, MODEL_WITH_DATA, &model));
    const model_tensor *found = model_find_tensor(&model, tensor);
    rows = rows ? rows : model_tensor_rows(found);
    uint64_t row_bytes = tensor_type_row_bytes(&found->type, found->shape[0]), half = rows / 2 * row_bytes;
    const uint8_t *start = found->data + first * row_bytes, *copy = pool_copy(&test->memory, start, rows * row_bytes);
    overwrite(&model, start, copy + half, rows * row_bytes - half);
    overwrite(&model, start + rows * row_bytes - half, copy, half);
    model_close(&model);
}

void damage_with_nan(fixture *test, const char *path, const char *tensor) {
    model_file model;
    assert_ok(test, model_open(test->context, path, MODEL_WITH_DATA, &model));
    overwrite(&model, model_find_tensor(&model, tensor)->data, "\xff\x7f\xff\x7f", 4);
    model_close(&model);
}

void write_decisions(const char *path, int count, const char *ending, const char *scoring) {
    FILE *file = fopen(path, "w");
    assert_non_null(file);
    uint64_t random = 1;
    for (int i = 0; i < count; i++)
        fprintf(file, "{\"id\": \"q%d\", \"source\": \"s%d\", \"prompt\": \"%06x%s\", %s}\n", i, i % 3,
                (unsigned)random_below(&random, 1 << 24), ending, scoring);
    assert_int_equal(fclose(file), 0);
}

json_t *run_for_verdict(fixture *test, const char *verdict, const char *format, ...) {
    char words[2048];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(words, sizeof words, format, arguments);
    va_end(arguments);
    outcome ran = run(test, "snug %s --json --passages -q", words);
    int expected = strcmp(verdict, "PASS") == 0 ? 0 : strcmp(verdict, "FAIL") == 0 ? 1 : 3;
    if (ran.status != expected)
        fail_msg("snug %s exited with %d, not %d: %s\n%s", words, ran.status, expected, ran.err,
                 ran.status == 2 ? "" : snug_result_text(printed_json(test, ran)));
    json_t *result = printed_json(test, ran);
    assert_string_equal(snug_result_string(result, "verdict"), verdict);
    return result;
}

const json_t *find_named(const json_t *list, const char *name) {
    for (size_t i = 0; i < json_array_size(list); i++)
        if (strcmp(snug_result_string(json_array_get(list, i), "name"), name) == 0)
            return json_array_get(list, i);
    fail_msg("nothing is named %s", name);
    return NULL;
}

void assert_check(const json_t *report, const char *name, const char *status) {
    assert_string_equal(snug_result_string(find_named(json_object_get(report, "checks"), name), "status"), status);
}

void assert_red(const json_t *report, const char *arm) {
    assert_true(json_is_true(json_object_get(find_named(json_object_get(report, "red_arms"), arm), "red")));
}
